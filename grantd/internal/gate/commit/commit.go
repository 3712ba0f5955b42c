// Package commit is the one write path to a workspace. It takes a cut and either publishes it or holds it, in such a way
// that the same cut can be sent again after any failure, and that other runs never see half of it.
//
// A request is admitted (admit.go) and authorised (authorize.go). An attempt (attempt.go) then locks its keys and takes it
// through phases, each of which returns what the next needs:
//
//	inspect  what the bucket holds at each key, and whether the conditions hold  inspect.go
//	plan     each change's bytes and properties, and what it replaces            plan.go
//	write    the objects, or the held content                                    write.go, remove.go, hold.go
//	record   the results, in the index and the ledger                            index.go, record.go
//
// A cut that has begun to publish and cannot finish is rolled back (rollback.go). For a run in a fork, the fork takes the
// place of the workspace (fork.go).
package commit

import (
	"cmp"
	"context"
	"io"
	"path"
	"sync"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/fork"
	"github.com/grantfs/grantfs/grantd/internal/gate/held"
	"github.com/grantfs/grantfs/grantd/internal/gate/history"
	"github.com/grantfs/grantfs/grantd/internal/gate/lock"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/gate/view"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/pool"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// Ledger is what a Committer needs of grantd's database.
type Ledger interface {
	Standing(ctx context.Context, run string) (ledger.Standing, error)
	Follow(c *grant.Claims) (news <-chan struct{}, stop func())

	BeginCut(ctx context.Context, c ledger.RecentCut, priors []ledger.Prior) error
	Record(ctx context.Context, run string, r *ledger.CutRecord) error
	Progress(ctx context.Context, run, cut string) (ledger.Progress, error)
	AbandonedCuts(ctx context.Context) ([]ledger.RecentCut, error)
	Wrote(ctx context.Context, run string, versions []api.Source) ([]bool, error)

	Append(ctx context.Context, run string, events []receipt.Event) error
	Events(ctx context.Context, run string, each func(receipt.Event) error) error
}

// Options are what a Committer is made of.
type Options struct {
	Objects *objects.Client
	Index   *index.Index
	History *history.History
	Held    *held.Log
	Forks   *fork.Forks
	Access  *access.Checker
	View    *view.Viewer
	Ledger  Ledger
	Locks   *lock.Tables
	// Started is when this process began, and so the last moment at which an earlier one can have sent a write.
	Started time.Time
	// SpoolDir is where a cut's bytes wait if they have to be read twice.
	SpoolDir string
	// GatherFor, if set, is how long a write waits for others to share its cut while its run has one under way.
	GatherFor time.Duration
}

// Committer commits the cuts of all runs. It is safe for concurrent use.
type Committer struct {
	Options
	batches    *pool.Pool[batchKey, *batchedWrite, struct{}]
	lifetime   context.Context
	background sync.WaitGroup
}

// New returns a committer whose background work goes on until lifetime ends.
func New(lifetime context.Context, opts Options) *Committer {
	c := &Committer{Options: opts, lifetime: lifetime}
	c.batches = pool.New(lifetime, 1, c.commitBatch)
	c.batches.MaxWait = cmp.Or(opts.GatherFor, defaultGatherFor)
	c.batches.MaxBatch = maxBatch
	return c
}

// Wait returns once the background work has ended.
func (c *Committer) Wait() { c.background.Wait() }

// Prepare starts to probe the store, which the run's first cut would otherwise wait for. It returns at once.
func (c *Committer) Prepare(run *access.Run) {
	if run.Claims.Mode.Writes() && !run.Replay {
		c.background.Go(func() {
			_, _ = c.Objects.Conditions(c.lifetime, run.Claims.Workspace) // the first cut tries again, and reports
		})
	}
}

// Commit publishes or holds a node's cut, whose inline bytes body supplies. After any failure the same cut can be sent
// again. It also serves a run whose grant is no longer in force, and then holds.
func (c *Committer) Commit(ctx context.Context, run *access.Run, sent *api.Cut, body io.Reader) (*api.CutResult, error) {
	req := Request{Run: run, Mode: ModeCut, ID: sent.ID, Changes: make([]Change, len(sent.Changes)), Body: body}
	var captureDir string
	if sent.Capture {
		captureDir = path.Join(run.Claims.Outputs, grant.CaptureDir)
	}
	for i, change := range sent.Changes {
		req.Changes[i] = Change{Change: change, CaptureDir: captureDir}
	}
	cut, err := c.authorize(ctx, req)
	if err != nil {
		return nil, err
	}
	ctx, unlock, err := c.Locks.Runs.Lock(ctx, lock.Set{run.ID: true})
	if err != nil {
		return nil, err
	}
	defer unlock()
	outcomes, err := c.carryOut(ctx, cut)
	if err := c.Objects.LimitRetries("cut "+run.ID, err); err != nil {
		return nil, err
	}
	return &api.CutResult{Results: resultsOf(outcomes)}, nil
}

// Do carries out a request, and returns a result for each change. The caller has authorised the request, and has locked
// its run and its holder.
func (c *Committer) Do(ctx context.Context, req Request) ([]api.Result, error) {
	cut, err := admit(req)
	if err != nil {
		return nil, err
	}
	if err := cut.refuseScratch(); err != nil {
		return nil, err
	}
	outcomes, err := c.carryOut(ctx, cut)
	return resultsOf(outcomes), err
}

// Pin copies versions to history, so that a later cut can take bytes from them whoever writes meanwhile.
func (c *Committer) Pin(ctx context.Context, run *access.Run, req api.PinRequest) error {
	if err := access.CheckCount(len(req.Sources), api.MaxChanges, "versions"); err != nil {
		return err
	}
	var versions []api.Source
	var reads []access.Request
	seen := map[api.Source]bool{}
	for _, src := range req.Sources {
		src.Offset = 0
		if !held.IsVersion(src.Version) && !seen[src] {
			seen[src] = true
			versions = append(versions, src)
			reads = append(reads, access.Read(src))
		}
	}
	if err := c.Access.Allow(ctx, run, reads); err != nil {
		return err
	}
	return c.Objects.LimitRetries("pin "+run.ID, c.History.Pin(ctx, run.Claims.Workspace, run.ID, versions))
}
