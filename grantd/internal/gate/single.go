package gate

import (
	"bytes"
	"context"
	"io"
	"sync"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

const (
	// maxShared is the size of the largest file that waits in memory to share a cut.
	maxShared = 512 << 10
	// maxSharers keeps a burst in several cuts, so that some write while others wait for their checks.
	maxSharers = 16
	// gatherFor is how long a cut waits for more changes, if its run has another under way.
	gatherFor = 3 * time.Millisecond
)

// writer is a run under one revision of its grant.
type writer struct {
	run    string
	claims *grant.Claims
}

// sharing gathers changes into cuts.
type sharing struct {
	mu        sync.Mutex
	gathering map[writer]*party
	// cuts counts those that are gathering or under way.
	cuts map[writer]int
}

// party is the changes of one cut.
type party struct {
	sharers    []*sharer
	full, done chan struct{}
}

// sharer is a change that shares a cut with others.
type sharer struct {
	run    *Run
	change api.Change
	data   []byte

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
	if size := c.sender.left; size <= maxShared && g.writes.lendRoom.TryAcquire(size) {
		defer g.writes.lendRoom.Release(size)
		s := &sharer{run: run, change: change, data: make([]byte, size)}
		if err := c.sender.read(s.data); err != nil {
			return api.Result{}, err
		}
		if !g.writes.keys.contested(c.locks()) { // a change that has to wait for its keys must not make others wait with it
			g.writes.sharing.join(s, g.commitShared)
		}
		if s.err != nil || s.result.Outcome != "" {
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
		c.accounted.Store(true) // there was no earlier attempt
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

// join returns once the cut that has s is over. The first to join a cut commits it, at once unless the run is busy.
func (sh *sharing) join(s *sharer, commit func([]*sharer)) {
	w := writer{s.run.ID, s.run.Claims}
	sh.mu.Lock()
	if p := sh.gathering[w]; p != nil {
		if p.sharers = append(p.sharers, s); len(p.sharers) == maxSharers {
			delete(sh.gathering, w)
			close(p.full)
		}
		sh.mu.Unlock()
		<-p.done
		return
	}
	p := &party{sharers: []*sharer{s}, full: make(chan struct{}), done: make(chan struct{})}
	defer close(p.done)
	if sh.cuts[w]++; sh.cuts[w] > 1 {
		sh.gathering[w] = p
		sh.mu.Unlock()
		select {
		case <-p.full:
		case <-time.After(gatherFor):
		}
		if sh.mu.Lock(); sh.gathering[w] == p {
			delete(sh.gathering, w)
		}
	}
	sh.mu.Unlock()

	commit(p.sharers)
	sh.mu.Lock()
	defer sh.mu.Unlock()
	if sh.cuts[w]--; sh.cuts[w] == 0 {
		delete(sh.cuts, w)
	}
}

// commitShared commits changes that are authorised. The cut is no one caller's, so it goes on if they leave.
func (g *Gate) commitShared(sharers []*sharer) {
	changes, bodies := make([]api.Change, len(sharers)), make([]io.Reader, len(sharers))
	for i, s := range sharers {
		changes[i], bodies[i] = s.change, bytes.NewReader(s.data)
	}
	c, err := g.strictCommit(sharers[0].run, changes, io.MultiReader(bodies...))
	if err != nil { // they contradict each other
		return
	}
	err = c.carryOutStrictly(g.writes.lifetime)
	// One change's failure stops the rest. Those that are sure to be undone go again, each alone, and so find out whose it was.
	for i, s := range sharers {
		switch step := c.steps[i]; {
		case err == nil || step.recorded:
			s.result = step.result
		case step.unsure != nil:
			s.err = step.unsure
		case !step.open() || len(sharers) == 1:
			s.err = err
		}
	}
}
