// Package gate is the one way from a run to the bucket. It checks every action against the run's grant, and trusts no
// check made on a node.
package gate

import (
	"context"
	"slices"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/pool"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// Options tune a gate.
type Options struct {
	// History is how long replaced versions and packs are kept. The default is 7 days.
	History time.Duration
	// SoleWriter says that nothing but this gate writes to the workspaces. Its own locks then keep updates from being
	// lost, and it publishes even to a store that ignores conditions.
	SoleWriter bool
	// Started, if set, is when this process began, and so the last moment at which an earlier one can have sent a write.
	Started time.Time
	// Runs, if set, says which other workspaces overlap one. Without it, only listings show the indexes inside a workspace.
	Runs index.Runs
}

// Gate serves the runs of one store. It is safe for concurrent use.
type Gate struct {
	store  *storage.Store
	index  *index.Index
	ledger Ledger
	opts   Options

	// logging lets a run's concurrent calls share a transaction of the ledger.
	logging *pool.Pool[string, []receipt.Event, struct{}]
	reads   *lru.Cache[readID, struct{}]
	// readRoom bounds the bytes that all reads together hold in memory.
	readRoom *semaphore.Weighted
	writes   *writeState
	// reached has the workspaces to which the store has let grantd through.
	reached *lru.Cache[grant.Workspace, struct{}]
	// rewinds has, by a replay's id, what takes the workspace back for it.
	rewinds *lru.Cache[string, []api.HeldChange]
}

// New returns a gate, which must be closed.
func New(store *storage.Store, ledger Ledger, opts Options) *Gate {
	if opts.History == 0 {
		opts.History = 7 * 24 * time.Hour
	}
	reads, _ := lru.New[readID, struct{}](rememberedReads) // fails only for a size below 1
	rewinds, _ := lru.New[string, []api.HeldChange](rememberedRewinds)
	reached, _ := lru.New[grant.Workspace, struct{}](rememberedWorkspaces)
	g := &Gate{
		store: store, index: index.New(store, opts.Runs), ledger: ledger, opts: opts, rewinds: rewinds, reached: reached,
		reads: reads, readRoom: semaphore.NewWeighted(gateReadBytes), writes: newWriteState(ledger),
	}
	g.logging = pool.New(g.writes.lifetime, 1, func(ctx context.Context, run string, calls [][]receipt.Event) (struct{}, error) {
		return struct{}{}, ledger.Append(ctx, run, slices.Concat(calls...))
	})
	return g
}

// Close stops the gate's background work.
func (g *Gate) Close() {
	g.writes.close()
	g.index.Close()
}

// Run is a run as the gate sees it for one call. The caller has verified the grant, and that it is in force.
type Run struct {
	ID      string
	Claims  *grant.Claims
	Rules   *grant.Rules
	Started time.Time
	// View, if set, is the run through whose eyes this one reads: it sees that run's held changes, and only what both
	// grants show.
	View *Run
	// Replay means that the run sees the workspace as View did in its time, and that its cuts change nothing.
	Replay bool
	// Resumed means that the run sees the changes that it took over and still holds.
	Resumed bool
}

// SeesBucket reports whether the run sees the workspace as it is, with no held or undone change laid over it.
func (r *Run) SeesBucket() bool { return r.View == nil && !r.Resumed }
