package staging

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path"
	"slices"
	"time"

	"github.com/grantfs/grantfs/fusefs/cache"
	"github.com/grantfs/grantfs/grantd/api"
)

// Cut is a frozen set of changes. It stays pending, across crashes, until it is settled.
type Cut struct {
	api.Cut
	area    *Area
	parts   []part // one for each change
	settled chan struct{}
}

// part is the staged side of a change.
type part struct {
	change  *api.Change // in the cut
	op      api.Op
	slot    *slot
	inode   *Inode // nil but for a put
	extents []extent
	synced  bool
}

// Pending returns the cut that was begun and not settled, if there is one.
func (a *Area) Pending() *Cut {
	a.mu.Lock()
	defer a.unlock()
	return a.pending
}

// Cut freezes what has changed. It returns nil if that amounts to nothing. No other cut may be pending.
func (a *Area) Cut(kind Kind) (*Cut, error) {
	a.freeze.Lock()
	defer a.freeze.Unlock()
	a.mu.Lock()
	defer a.unlock()
	defer a.compact()
	chosen := a.choose(kind)
	if len(chosen.Paths) == 0 {
		return nil, nil
	}
	err := a.commitDurably(record{Cut: &chosen}) // or a power cut would turn what it published into conflicts
	return a.pending, err
}

// commitDurably commits r so that it survives a power cut, if anything in the area has been promised to.
func (a *Area) commitDurably(r record) error {
	if err := a.commit([]record{r}); err != nil || !a.journal.durable {
		return err
	}
	return a.syncLocked()
}

func (a *Area) beginCut(r cutRecord) {
	parts := make([]part, 0, len(r.Paths))
	parents := map[string]bool{}
	for _, p := range slices.Backward(r.Paths) { // entries before their directories
		s := a.slots[p]
		if s.Dirty || parents[p] {
			before := len(parts)
			parts = s.appendParts(parts)
			s.sending = len(parts) > before
			parents[path.Dir(p)] = parents[path.Dir(p)] || s.sending && s.Dirty
		}
		s.Dirty, s.Touched, s.reported = false, false, false
		delete(a.changed, p)
		if s.inode == nil && !s.sending && !s.diverged && s.settled == 0 && s.Base == "" { // it came and went
			delete(a.slots, p)
		}
	}
	if len(parts) == 0 {
		return
	}
	slices.Reverse(parts)
	slices.SortStableFunc(parts, func(p, q part) int { return p.rank() - q.rank() })
	a.pending = &Cut{Cut: api.Cut{ID: r.ID, Capture: a.opts.Capture}, area: a, parts: parts, settled: make(chan struct{})}
	a.pending.Changes = make([]api.Change, len(parts))
	for i := range parts {
		p := &parts[i]
		p.change = &a.pending.Changes[i]
		*p.change = p.describe(cmp.Or(p.slot.Hold, r.Holds[p.slot.Path]))
	}
}

// rank puts new objects first, replacements next and removals last.
func (p part) rank() int {
	switch {
	case p.op == api.OpDelete || p.op == api.OpRmdir:
		return 2
	case p.op == api.OpPut && p.slot.putBase() != "":
		return 1
	}
	return 0
}

func (s *slot) appendParts(parts []part) []part {
	if s.removesFile() {
		parts = append(parts, part{slot: s, op: api.OpDelete})
	}
	if s.removesDir() {
		parts = append(parts, part{slot: s, op: api.OpRmdir})
	}
	switch in := s.inode; {
	case s.isDir():
		parts = append(parts, part{slot: s, op: api.OpMkdir})
	case s.isFile():
		for _, spool := range in.spools {
			spool.frozen = true
		}
		parts = append(parts, part{slot: s, op: api.OpPut, inode: in, extents: in.all(), synced: in.Synced})
	}
	return parts
}

func (p part) describe(hold string) api.Change {
	s, in := p.slot, p.slot.inode
	c := api.Change{Op: p.op, Path: s.Path, Hold: hold}
	switch p.op {
	case api.OpDelete:
		c.Base = s.Base
	case api.OpMkdir:
		c.Attr, c.Empty = in.Attr, in.Empty
	case api.OpPut:
		c.Base, c.Attr, c.Target, c.Hold = s.putBase(), in.Attr, in.Target, cmp.Or(hold, in.suspect)
		c.Content = pieces(p.extents, in.Size, in.origin)
	}
	return c
}

func pieces(extents []extent, size int64, origin cache.Object) []api.Piece {
	var pieces []api.Piece
	var at int64
	zerosUpTo := func(off int64) {
		if off > at {
			pieces = append(pieces, api.Piece{Size: off - at, Zero: true})
		}
	}
	for _, e := range extents {
		zerosUpTo(e.Off)
		piece := api.Piece{Size: e.Len}
		if e.Spool == fromOrigin {
			piece.From = &api.Source{Path: origin.Path, Version: origin.Version, Offset: e.Off}
		}
		pieces, at = append(pieces, piece), e.end()
	}
	zerosUpTo(size)
	return pieces
}

// Body writes the inline bytes of one change.
func (c *Cut) Body(change int, w io.Writer) error {
	a, in := c.area, c.parts[change].inode
	for _, e := range c.parts[change].extents {
		if e.Spool == fromOrigin {
			continue
		}
		a.mu.Lock()
		s := in.spool(e.Spool)
		a.unlock()
		if err := a.reading(in, s, e.end(), func() error { return s.send(w, e) }); err != nil {
			return fmt.Errorf("sending %s: %w", c.Changes[change].Path, err)
		}
	}
	return nil
}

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
				if s.rack != nil { // this process wrote it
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

// rebase makes the published version the origin of whatever has not been written since the cut.
func (a *Area) rebase(p part, version string) {
	in := p.inode
	size := p.change.Size() - int64(len(p.change.Target))
	in.origin, in.originSpool = cache.Object{Path: p.change.Path, Version: version, Size: size}, nil

	a.used -= in.charge()
	now := in.all()
	for _, e := range now {
		if e.Spool != fromOrigin && in.spool(e.Spool).frozen {
			in.put(extent{e.Off, e.Len, fromOrigin})
		}
	}
	for _, s := range in.spools {
		s.spent = s.spent || s.frozen
	}
	if in.Size == size && slices.Equal(now, p.extents) {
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
