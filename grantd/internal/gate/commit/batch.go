package commit

import (
	"bytes"
	"context"
	"io"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/fair"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/lock"
)

const (
	// MaxBatched is the size of the largest file that waits in memory to share a cut.
	MaxBatched = 512 << 10
	// maxBatch keeps a burst in several cuts, so that some write while others wait for their checks.
	maxBatch = 16
	// defaultGatherFor is short beside a round trip to the store.
	defaultGatherFor = 3 * time.Millisecond
)

// batchKey is a run under one revision of its grant.
type batchKey struct {
	run    string
	claims *grant.Claims
}

// batchedWrite is a change that shares a cut with others.
type batchedWrite struct {
	run    *access.Run
	change api.Change
	data   []byte

	// With neither an outcome nor an error, the change was left undone because of a failure that may have been another's.
	result api.Result
	err    error
}

// Write commits one change, whose inline bytes body supplies, for a caller that is there to hear of a conflict: that ends in
// api.CodeConflict, and nothing is held. A run's small changes that come at once share a cut, and with it the checks, the
// index's objects and the ledger's transaction, but each succeeds or fails by itself.
func (c *Committer) Write(ctx context.Context, run *access.Run, change api.Change, body io.Reader) (api.Result, error) {
	cut, err := c.authorize(ctx, writeRequest(run, body, change))
	if err != nil {
		return api.Result{}, err
	}
	size := cut.changes[0].inlineSize()
	if release, ok := c.retainBatched(ctx, size); ok {
		defer release()
		w := &batchedWrite{run: run, change: change, data: make([]byte, size)}
		if err := cut.body.Fill(w.data); err != nil {
			return api.Result{}, err
		}
		if !c.Locks.Keys.Contended(cut.locks()) { // a change that has to wait for its keys must not make others wait with it
			// The cut is no one caller's, so it goes on if they leave.
			if _, err := c.batches.Do(fair.For(c.lifetime, fair.Of(ctx)), batchKey{run.ID, run.Claims}, w); err != nil {
				return api.Result{}, err
			}
		}
		if w.err != nil || w.result.Outcome != "" {
			return w.result, w.err
		}
		body = bytes.NewReader(w.data)
	}
	outcomes, err := c.commitWrites(ctx, writeRequest(run, body, change))
	if len(outcomes) == 0 {
		return api.Result{}, err
	}
	return outcomes[0].result, err
}

func (c *Committer) retainBatched(ctx context.Context, size int64) (release func(), ok bool) {
	if size > MaxBatched {
		return nil, false
	}
	return c.Objects.Retain(ctx, size)
}

// Gathered returns how many of a run's writes are waiting to share its next cut.
func (c *Committer) Gathered(run *access.Run) int {
	return c.batches.Gathered(batchKey{run.ID, run.Claims})
}

func writeRequest(run *access.Run, body io.Reader, changes ...api.Change) Request {
	req := Request{Run: run, Mode: modeWrite, ID: api.NewID(), Body: body}
	for _, change := range changes {
		req.Changes = append(req.Changes, Change{Change: change})
	}
	return req
}

// commitWrites returns no outcomes if it fails before it has tried any change.
func (c *Committer) commitWrites(ctx context.Context, req Request) ([]outcome, error) {
	cut, err := admit(req)
	if err != nil {
		return nil, err
	}
	// These cuts are never sent again and make no later one hold, so those that publish need not take turns.
	ctx, unlock, err := c.Locks.Runs.Lock(ctx, lock.Set{req.Run.ID: req.Run.Claims.Mode != grant.Direct})
	if err != nil {
		return nil, err
	}
	defer unlock()
	return c.carryOut(ctx, cut)
}

// commitBatch commits authorised writes as one cut. One change's failure stops the rest. Those that are sure to be undone
// get no answer, so that each is tried again alone.
func (c *Committer) commitBatch(ctx context.Context, _ batchKey, writes []*batchedWrite) (struct{}, error) {
	changes, bodies := make([]api.Change, len(writes)), make([]io.Reader, len(writes))
	for i, w := range writes {
		changes[i] = w.change
		bodies[i] = bytes.NewReader(w.data)
	}
	outcomes, err := c.commitWrites(ctx, writeRequest(writes[0].run, io.MultiReader(bodies...), changes...))
	for i, o := range outcomes {
		switch w := writes[i]; {
		case err == nil || o.recorded:
			w.result = o.result
		case o.uncertain != nil:
			w.err = o.uncertain
		case !o.undecided() || len(writes) == 1:
			w.err = err
		}
	}
	return struct{}{}, nil
}
