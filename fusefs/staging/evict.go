package staging

import (
	"slices"

	"github.com/grantfs/grantfs/fusefs/cache"
)

// Evicted is all that the area knew of a path and its inode, when both were as the bucket has them.
type Evicted struct {
	Meta   meta
	Origin cache.Object
	Unread bool
	// The rest is its slot, if it had one.
	Slot      *slotState
	Stored    string
	Completed Epoch
}

// Evict makes the area forget an inode that has only that path, unless it has anything of it that the bucket lacks. The
// caller must Restore it before it names the path again.
func (a *Area) Evict(path string, in *Inode) (Evicted, bool) {
	a.mu.Lock()
	defer a.unlock()
	s := a.slots[path]
	_, pinned := a.pinned[in]
	if in.opens > 0 || in.extents != nil || len(in.spools) > 0 || in.checkpoint != nil || pinned || !storable(in) ||
		a.passthrough.backings[in] != nil {
		return Evicted{}, false
	}
	e := Evicted{Meta: in.meta, Origin: in.origin, Unread: in.unread}
	if s == nil {
		return e, len(in.slots) == 0
	}
	if s.inode != in || len(in.slots) > 1 || s.Local || s.newerThan(a.epoch) || a.changed[path] != nil {
		return Evicted{}, false
	}
	e.Slot, e.Stored, e.Completed = &s.slotState, s.stored, s.completed
	delete(a.slots, path)
	return e, true
}

// Restore undoes Evict, with a new inode.
func (a *Area) Restore(e Evicted) *Inode {
	a.mu.Lock()
	defer a.unlock()
	a.lastID++
	in := &Inode{id: a.lastID, meta: e.Meta, origin: e.Origin, unread: e.Unread}
	if e.Slot != nil {
		s := a.setSlot(*e.Slot, in)
		s.stored, s.completed = e.Stored, e.Completed
	}
	return in
}

// ForgetRemoved drops the paths whose removal was published by that epoch. They only keep an older listing from bringing
// them back, so the caller must have no such listing left.
func (a *Area) ForgetRemoved(by Epoch) {
	a.mu.Lock()
	defer a.unlock()
	a.removed = slices.DeleteFunc(a.removed, func(s *slot) bool {
		if a.slots[s.Path] == s && s.inode == nil && s.slotState == (slotState{Path: s.Path}) && !s.newerThan(by) {
			delete(a.slots, s.Path)
		}
		return s.completed <= by
	})
}
