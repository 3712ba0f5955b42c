package staging

import (
	"math"

	"github.com/google/btree"
)

// Where an extent's bytes are, if not in the spool with that id.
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

// extentSet holds extents that do not overlap. Most files have just one, and are spared the memory of a tree.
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
	if s.only = (extent{}); s.tree != nil {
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
	s.tree.DescendLessOrEqual(extent{Off: off - 1}, func(e extent) bool { first = e; return false })
	s.tree.AscendGreaterOrEqual(first, func(e extent) bool { return e.Off <= end && visit(e) })
}
