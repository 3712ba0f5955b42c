package staging

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/grantfs/grantfs/fusefs/cache"
	"github.com/grantfs/grantfs/grantd/api"
)

// Complete records what became of the cut's changes, and frees what was published.
func (c *Cut) Complete(results []api.Result) error {
	if len(results) != len(c.parts) {
		return fmt.Errorf("grantd answered a cut of %d changes with %d results", len(c.parts), len(results))
	}
	a := c.area
	a.mu.Lock()
	defer a.unlock()
	defer a.compact()
	return a.commitDurably(record{Results: results})
}

func (a *Area) applyResults(results []api.Result) {
	parts := a.pending.parts
	close(a.pending.done)
	a.pending = nil
	a.epoch++
	rebased := map[*Inode]bool{}
	moves := make([]cacheMove, 0, len(parts))
	for i, part := range parts {
		published := results[i].Outcome == api.Published
		a.totals.add(results[i].Outcome)
		part.slot.applyResult(part, published, results[i].Version)
		part.slot.completed = a.epoch
		if published && part.slot.inode == nil {
			a.removed = append(a.removed, part.slot)
		}
		if published && part.inode != nil && !rebased[part.inode] {
			a.rebase(part, results[i].Version)
			rebased[part.inode] = true
			if in, e := part.inode, part.extents; a.opts.Cache != nil && len(e) == 1 && e[0].Len == in.origin.Size && e[0].Spool != fromOrigin {
				s := in.spool(e[0].Spool)
				if s.slab != nil && s.bytes+s.checkpointed == 0 { // this process wrote it, and has no other use for it
					moves = append(moves, cacheMove{in.origin, in, s})
				}
			}
		}
	}
	a.cacheMover.moveToCache(moves)
	for _, part := range parts {
		if part.inode != nil {
			for _, s := range part.inode.spools {
				s.frozen = false
			}
			a.releaseSpools(part.inode)
		}
	}
}

func (t *Totals) add(outcome api.Outcome) {
	switch outcome {
	case api.Published:
		t.Published++
	case api.Held:
		t.Held++
	case api.Lost:
		t.Lost++
	}
}

func (s *slot) applyResult(p part, published bool, version string) {
	s.sending, s.diverged = false, !published
	switch p.change.Op {
	case api.OpMkdir, api.OpRmdir:
		s.WasDir = p.change.Op == api.OpMkdir
	case api.OpPut:
		s.HeldPut = !published
		if published {
			s.Base, s.stored = version, version
		}
	case api.OpDelete:
		s.HeldPut = false
		if published {
			s.Base, s.stored = "", ""
		}
	}
}

// rebase makes the published version the origin of whatever the file has in common with it.
func (a *Area) rebase(p part, version string) {
	in := p.inode
	a.used -= in.charge()
	in.origin = cache.Object{Path: p.change.Path, Version: version, Size: p.size}
	in.originSpool = nil
	now := in.all()
	for _, e := range shared(now, p.extents) {
		in.put(extent{e.Off, e.Len, fromOrigin})
	}
	if c := in.checkpoint; c != nil && c.size == p.size && slices.Equal(c.all(), p.extents) {
		in.dropCheckpoint()
	} else if c != nil {
		in.rebaseCheckpoint(p.extents)
	}
	for _, s := range in.spools {
		s.published = s.published || s.frozen
	}
	if in.Size == p.size && slices.Equal(now, p.extents) {
		in.extents, in.stored = nil, 0
	}
	a.used += in.charge()
	delete(a.pinned, in)
	if p.slot.Dirty {
		a.requestPin(in)
	}
}

// Rebased reports whether in now has another origin than the given one. It first waits for a pending cut that publishes in.
func (a *Area) Rebased(ctx context.Context, in *Inode, origin cache.Object) bool {
	a.mu.Lock()
	defer a.unlock()
	if cut := a.pending; cut != nil && in.origin == origin && slices.ContainsFunc(cut.parts, func(p part) bool { return p.inode == in }) {
		a.unlock()
		select {
		case <-cut.done:
		case <-ctx.Done():
		case <-time.After(cache.OutageTimeout):
		}
		a.mu.Lock()
	}
	return in.origin != origin
}
