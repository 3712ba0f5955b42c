package gate

import (
	"bytes"
	"context"
	"io"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

const (
	// maxShared is the size of the largest file that waits in memory to share a cut.
	maxShared = 512 << 10
	// shareFor is how long after the start of one shared cut a run's further changes gather for the next.
	shareFor = 10 * time.Millisecond
)

// writer is a run under one revision of its grant.
type writer struct {
	run    string
	claims *grant.Claims
}

// sharer is a change that shares a cut with others.
type sharer struct {
	run    *Run
	change api.Change
	data   []byte

	done chan struct{}
	// With neither an outcome nor an error, the change was left undone and may have been in another's way.
	result api.Result
	err    error
}

// Write commits one change, whose inline bytes body supplies, for a caller that is there to hear of a conflict: that
// ends in api.CodeConflict, and nothing is held. A run's small changes that come at once share a cut, and with it the
// checks, the index's objects and the ledger's transaction, but each succeeds or fails by itself.
func (g *Gate) Write(ctx context.Context, run *Run, change api.Change, body io.Reader) (api.Result, error) {
	c, err := g.strictCommit(run, []api.Change{change}, body)
	if err != nil {
		return api.Result{}, err
	}
	if err := c.authorize(ctx, false); err != nil {
		return api.Result{}, err
	}
	// A change that has to wait for its keys must not make others wait with it.
	if size := c.sender.left; size <= maxShared && !g.writes.keys.contested(c.locks()) && g.writes.lendRoom.TryAcquire(size) {
		defer g.writes.lendRoom.Release(size)
		s := &sharer{run: run, change: change, data: make([]byte, size), done: make(chan struct{})}
		if err := c.sender.read(s.data); err != nil {
			return api.Result{}, err
		}
		// The cut is others' too, so it goes on if this caller leaves.
		_, _ = g.writes.sharing.Do(context.WithoutCancel(ctx), writer{run.ID, run.Claims}, s) // only s tells how it went
		if <-s.done; s.err != nil || s.result.Outcome != "" {
			return s.result, s.err
		}
		c.sender = &inflow{r: bytes.NewReader(s.data), left: size}
	}
	err = c.carryOutStrictly(ctx)
	return c.steps[0].result, err
}

func (g *Gate) strictCommit(run *Run, changes []api.Change, body io.Reader) (*commit, error) {
	c, err := g.newCommit(run, &api.Cut{ID: api.NewID(), Changes: changes}, body)
	if err == nil {
		c.strict, c.prompt = true, true
	}
	return c, err
}

// carryOutStrictly locks the run for a cut that is never sent again and makes no later one hold. Those that publish need
// not take turns.
func (c *commit) carryOutStrictly(ctx context.Context) error {
	ctx, unlock, err := c.g.writes.runs.lock(ctx, lockSet{c.run.ID: c.run.Claims.Mode != grant.Direct})
	if err != nil {
		return err
	}
	defer unlock()
	return c.carryOut(ctx)
}

// startShared starts a cut of changes that are authorised, and returns when the run's next one may start.
func (g *Gate) startShared(_ context.Context, _ writer, sharers []*sharer) (struct{}, error) {
	go func() {
		g.commitShared(g.writes.lifetime, sharers)
		for _, s := range sharers {
			close(s.done)
		}
	}()
	select {
	case <-sharers[0].done:
	case <-time.After(shareFor):
	}
	return struct{}{}, nil
}

func (g *Gate) commitShared(ctx context.Context, sharers []*sharer) {
	changes, bodies := make([]api.Change, len(sharers)), make([]io.Reader, len(sharers))
	for i, s := range sharers {
		changes[i], bodies[i] = s.change, bytes.NewReader(s.data)
	}
	c, err := g.strictCommit(sharers[0].run, changes, io.MultiReader(bodies...))
	if err != nil { // they contradict each other
		return
	}
	err = c.carryOutStrictly(ctx)
	// One change's conflict stops the others. They can go again, unless one may have landed without a reply.
	if api.CodeOf(err) == api.CodeConflict && len(sharers) > 1 && c.accounted.Load() {
		err = nil
	} else if api.CodeOf(err) == api.CodeConflict && len(sharers) > 1 {
		err = errMoved
	}
	for i, s := range sharers {
		s.result, s.err = c.steps[i].result, err
	}
}
