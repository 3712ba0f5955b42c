package staging

import (
	"iter"
	"math"

	"github.com/google/btree"
)

// These values of extent.Spool name no spool.
const (
	fromOrigin = 0
	hole       = math.MaxUint64 // only in records: gaps between extents read as zeros
)

// extent is a stretch of a file. Its bytes lie at the same offset in its spool or in the inode's origin.
type extent struct {
	Off, Len int64
	Spool    uint64
}

func (e extent) end() int64 { return e.Off + e.Len }

// extentSet holds extents that do not overlap. Most files have just one, and then need no tree.
type extentSet struct {
	only extent // unless it is empty
	tree *btree.BTreeG[extent]
}

var extentNodes = btree.NewFreeListG[extent](btree.DefaultFreeListSize)

func (s *extentSet) add(e extent) {
	if s.only.Len > 0 {
		s.tree = btree.NewWithFreeListG(16, func(a, b extent) bool { return a.Off < b.Off }, extentNodes)
		s.tree.ReplaceOrInsert(s.only)
		s.only = extent{}
	}
	if s.tree == nil {
		s.only = e
	} else {
		s.tree.ReplaceOrInsert(e)
	}
}

// remove takes one of the set's extents.
func (s *extentSet) remove(e extent) {
	s.only = (extent{})
	if s.tree != nil {
		s.tree.Delete(e)
	}
}

// around visits, in order, the extents that overlap or touch a range, and perhaps one beside it.
func (s *extentSet) around(off, end int64, visit func(extent) bool) {
	if s.tree == nil {
		if s.only.Len > 0 {
			visit(s.only)
		}
		return
	}
	first := extent{Off: off}
	s.tree.DescendLessOrEqual(extent{Off: off - 1}, func(e extent) bool {
		first = e
		return false
	})
	s.tree.AscendGreaterOrEqual(first, func(e extent) bool { return e.Off <= end && visit(e) })
}

// clone takes constant time.
func (s *extentSet) clone() *extentSet {
	c := *s
	if s.tree != nil {
		c.tree = s.tree.Clone()
	}
	return &c
}

// within yields the extents that overlap a range, cut to fit it.
func (s *extentSet) within(off, end int64) iter.Seq[extent] {
	return func(yield func(extent) bool) {
		s.around(off, end, func(e extent) bool {
			from, to := max(e.Off, off), min(e.end(), end)
			return from >= to || yield(extent{from, to - from, e.Spool})
		})
	}
}

// put replaces whatever lies under e, and merges e with neighbours from the same place. It tells account how many bytes
// each place gains or loses.
func (s *extentSet) put(e extent, account func(spool uint64, bytes int64)) {
	touching := make([]extent, 0, 2)
	s.around(e.Off, e.end(), func(old extent) bool {
		if old.end() >= e.Off && old.Off <= e.end() {
			touching = append(touching, old)
		}
		return true
	})
	insert := func(e extent) {
		if e.Len > 0 {
			s.add(e)
			account(e.Spool, e.Len)
		}
	}
	merged := e
	for _, old := range touching {
		s.remove(old)
		account(old.Spool, -old.Len)
		if old.Spool == e.Spool {
			from := min(merged.Off, old.Off)
			merged = extent{from, max(merged.end(), old.end()) - from, e.Spool}
			continue
		}
		insert(extent{old.Off, e.Off - old.Off, old.Spool})
		insert(extent{e.end(), old.end() - e.end(), old.Spool})
	}
	if e.Spool != hole {
		insert(merged)
	}
}

// shared returns the stretches for which two sorted lists name the same spool.
func shared(a, b []extent) (both []extent) {
	for len(a) > 0 && len(b) > 0 {
		x, y := a[0], b[0]
		if from, to := max(x.Off, y.Off), min(x.end(), y.end()); from < to && x.Spool == y.Spool && x.Spool != fromOrigin {
			both = append(both, extent{from, to - from, x.Spool})
		}
		if x.end() < y.end() {
			a = a[1:]
		} else {
			b = b[1:]
		}
	}
	return both
}
