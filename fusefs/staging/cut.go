package staging

import (
	"cmp"
	"fmt"
	"io"
	"slices"

	"github.com/grantfs/grantfs/fusefs/cache"
	"github.com/grantfs/grantfs/grantd/api"
)

// Cut is a frozen set of changes. It stays pending, across crashes, until Complete is called.
type Cut struct {
	api.Cut
	area  *Area
	parts []part // one for each change
	done  chan struct{}
}

// part is the staged side of a change.
type part struct {
	change  *api.Change // in the cut
	op      api.Op
	slot    *slot
	inode   *Inode // nil but for a put
	version version
	extents []extent
	size    int64
}

// Pending returns the cut that was begun and not completed, if there is one.
func (a *Area) Pending() *Cut {
	a.mu.Lock()
	defer a.unlock()
	return a.pending
}

// Cut freezes what has changed. It returns nil if that amounts to nothing. No other cut may be pending.
func (a *Area) Cut(kind Kind) (*Cut, error) { return a.cut(kind, a.planner().choose) }

// CutRest follows Cut. It freezes, to be held, the files that the kind does not count as whole.
func (a *Area) CutRest(kind Kind) (*Cut, error) { return a.cut(kind, a.planner().chooseRest) }

func (a *Area) cut(kind Kind, choose func(Kind) cutRecord) (*Cut, error) {
	a.freeze.Lock()
	defer a.freeze.Unlock()
	a.mu.Lock()
	defer a.unlock()
	defer a.compact()
	defer a.resetBacklog()
	a.passthrough.collectAll()
	// A cut drops the checkpoints of the files that it takes, so their present content must first be as durable.
	var checkpointed []*Inode
	for _, s := range a.changed {
		if s.inode != nil && s.inode.checkpoint != nil {
			checkpointed = append(checkpointed, s.inode)
		}
	}
	_ = a.syncer.syncWhole(checkpointed, kind) // a failing disk is all the more reason to publish
	if err := a.passthrough.unshareFor(kind); err != nil {
		return nil, err
	}
	chosen := choose(kind)
	if len(chosen.Paths) == 0 {
		return nil, nil
	}
	err := a.commitDurably(record{Cut: &chosen}) // if a power cut lost the record, what the cut published would become conflicts
	return a.pending, err
}

// commitDurably commits r so that it survives a power cut, if the workload has ever called fsync.
func (a *Area) commitDurably(r record) error {
	if err := a.commit([]record{r}); err != nil || !a.journal.durable {
		return err
	}
	return a.syncer.syncLocked()
}

func (a *Area) beginCut(r cutRecord) {
	parts := make([]part, 0, len(r.Paths))
	parents := map[string]bool{}
	for _, p := range slices.Backward(r.Paths) { // entries before their directories
		s := a.slots[p]
		if s.Dirty || parents[p] {
			before := len(parts)
			parts = s.appendParts(parts, r.Earlier[p])
			s.sending = len(parts) > before
			parents[parent(p)] = parents[parent(p)] || s.sending && s.Dirty
		}
	}
	slices.Reverse(parts)
	slices.SortStableFunc(parts, func(p, q part) int { return p.rank() - q.rank() })
	unfinished := a.unfinishedDirs(r)
	changes := make([]api.Change, len(parts))
	for i := range parts {
		p := &parts[i]
		p.change = &changes[i]
		*p.change = p.describe(cmp.Or(p.slot.Hold, r.Holds[p.slot.Path]))
		// A directory exists in the bucket only through a marker or through what is in it.
		p.change.Empty = p.change.Empty || p.op == api.OpMkdir && unfinished[p.slot.Path]
	}
	for _, p := range parts {
		if in := p.inode; in != nil {
			a.used -= in.charge()
			in.dropCheckpoint()
			a.used += in.charge()
		}
	}
	a.markTaken(r, unfinished)
	if len(parts) > 0 {
		cut := api.Cut{ID: r.ID, Capture: a.opts.Capture, Changes: changes}
		a.pending = &Cut{Cut: cut, area: a, parts: parts, done: make(chan struct{})}
	}
}

// unfinishedDirs returns the directories that have a new file which the cut leaves out.
func (a *Area) unfinishedDirs(r cutRecord) map[string]bool {
	dirs := map[string]bool{}
	if len(r.Paths) == len(a.changed) {
		return dirs
	}
	for p, s := range a.changed {
		if _, taken := slices.BinarySearch(r.Paths, p); !taken && s.Dirty && s.isFile() && !s.hasFile() {
			dirs[parent(p)] = true
		}
	}
	return dirs
}

// markTaken leaves in a.changed what a later cut has to take.
func (a *Area) markTaken(r cutRecord, unfinished map[string]bool) {
	for _, p := range r.Paths {
		s := a.slots[p]
		s.Dirty, s.Touched = r.Earlier[p] != current, s.Touched && unfinished[p]
		s.Rebound, s.Fsynced, s.reported = false, false, false
		if s.Dirty || s.Touched {
			continue
		}
		delete(a.changed, p)
		if s.inode == nil && !s.sending && !s.diverged && s.completed == 0 && s.Base == "" { // it was created and removed between two cuts
			delete(a.slots, p)
		}
	}
	clear(a.rebound)
	for _, s := range a.changed {
		a.noteRebound(s)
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

func (s *slot) appendParts(parts []part, v version) []part {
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
		p := part{slot: s, op: api.OpPut, inode: in, version: v}
		p.extents, p.size = in.content(v)
		parts = append(parts, p)
	}
	return parts
}

// content returns the extents and the size of one of the file's versions.
func (in *Inode) content(v version) ([]extent, int64) {
	switch {
	case v == current:
		return in.all(), in.Size
	case v == lastSynced:
		return in.checkpoint.all(), in.checkpoint.size
	case v == original && in.origin.Size > 0:
		return []extent{{0, in.origin.Size, fromOrigin}}, in.origin.Size
	}
	return nil, 0
}

func (p part) describe(hold string) api.Change {
	s, in := p.slot, p.slot.inode
	c := api.Change{Op: p.op, Path: s.Path, Hold: hold, Synced: s.Fsynced}
	switch p.op {
	case api.OpDelete:
		c.Base = s.Base
	case api.OpMkdir:
		c.Attr, c.Empty = in.Attr, in.Empty
	case api.OpPut:
		c.Base, c.Attr, c.Target = s.putBase(), in.Attr, in.Target
		c.Content = pieces(p.extents, p.size, in.origin)
		c.Incomplete = in.Damaged && p.version == current
		if p.version == lastSynced {
			c.Attr.Mtime, c.Attr.Ctime = in.checkpoint.mtime, in.checkpoint.ctime
		}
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
		pieces = append(pieces, piece)
		at = e.end()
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
