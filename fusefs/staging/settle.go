package staging

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/grantfs/grantfs/fusefs/cache"
	"github.com/grantfs/grantfs/grantd/api"
)

// Settle records what became of the cut's changes, and frees what was published.
func (c *Cut) Settle(results []api.Result) error {
	if len(results) != len(c.parts) {
		return fmt.Errorf("grantd answered a cut of %d changes with %d results", len(c.parts), len(results))
	}
	a := c.area
	a.mu.Lock()
	defer a.unlock()
	defer a.compact()
	return a.commitDurably(record{Settle: results})
}

func (a *Area) settleCut(results []api.Result) {
	parts := a.pending.parts
	close(a.pending.settled)
	a.pending = nil
	a.epoch++
	rebased := map[*Inode]bool{}
	adoptions := make([]adoption, 0, len(parts))
	for i, part := range parts {
		published := results[i].Outcome == api.Published
		a.totals.add(results[i].Outcome)
		part.slot.settle(part, published, results[i].Version)
		part.slot.settled = a.epoch
		if published && part.inode != nil && !rebased[part.inode] {
			a.rebase(part, results[i].Version)
			rebased[part.inode] = true
			if in, e := part.inode, part.extents; a.opts.Cache != nil && len(e) == 1 && e[0].Len == in.origin.Size && e[0].Spool != fromOrigin {
				s := in.spool(e[0].Spool)
				if s.rack != nil && s.bytes+s.checkpointed == 0 { // this process wrote it, and has no other use for it
					adoptions = append(adoptions, adoption{in.origin, in, s})
				}
			}
		}
	}
	a.adopt(adoptions)
	for _, part := range parts {
		if part.inode != nil {
			for _, s := range part.inode.spools {
				s.frozen = false
			}
			a.tidy(part.inode)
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

func (s *slot) settle(p part, published bool, version string) {
	s.sending, s.diverged = false, !published
	switch p.change.Op {
	case api.OpMkdir, api.OpRmdir:
		s.WasDir = p.change.Op == api.OpMkdir
	case api.OpPut:
		if s.HeldPut = !published; published {
			s.Base, s.stored = version, version
		}
	case api.OpDelete:
		if s.HeldPut = false; published {
			s.Base, s.stored = "", ""
		}
	}
}

// rebase makes the published version the origin of whatever the file has in common with it.
func (a *Area) rebase(p part, version string) {
	in := p.inode
	a.used -= in.charge()
	in.origin, in.originSpool = cache.Object{Path: p.change.Path, Version: version, Size: p.size}, nil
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
		s.spent = s.spent || s.frozen
	}
	if in.Size == p.size && slices.Equal(now, p.extents) {
		in.extents, in.stored = nil, 0
	}
	a.used += in.charge()
	delete(a.resting, in)
	if p.slot.Dirty {
		a.rest(in)
	}
}

// Rebased reports whether in has stopped resting on origin. It first waits for a pending cut that publishes in.
func (a *Area) Rebased(ctx context.Context, in *Inode, origin cache.Object) bool {
	a.mu.Lock()
	defer a.unlock()
	if cut := a.pending; cut != nil && in.origin == origin && slices.ContainsFunc(cut.parts, func(p part) bool { return p.inode == in }) {
		a.unlock()
		select {
		case <-cut.settled:
		case <-ctx.Done():
		case <-time.After(cache.Patience):
		}
		a.mu.Lock()
	}
	return in.origin != origin
}
