package staging

import (
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
)

// slotState is what the journal keeps of a slot.
type slotState struct {
	Path string
	// Base is the version on which a write to the path is conditional.
	Base string
	// Unread is set if Base appeared where the run saw nothing. Until the run opens it, overwriting it is a conflict.
	Unread bool
	// WasDir is set if the bucket may know the path as a directory.
	WasDir bool
	// HeldPut is set if a file is held for the path, which a deletion must withdraw.
	HeldPut bool
	// Dirty is set if the path has changed since the last cut took it.
	Dirty bool
	// Touched marks a directory whose entries have changed. It goes into a cut only along with one of them.
	Touched bool
	// Rebound is set if the path has come to lead to another inode, or to none, since the last cut took it.
	Rebound bool
	// Fsynced is set if its file, or its directory after it was Rebound, has been fsynced since then.
	Fsynced bool
	Hold    string
	// Local marks a path that is never published, which the journal leaves out.
	Local bool
}

// slot is a path that the run has changed or is about to, or that has changed in the bucket since the run saw it.
type slot struct {
	slotState
	inode *Inode
	// stored is the version that the bucket has for inode at this path.
	stored    string
	sending   bool  // in the pending cut
	diverged  bool  // the bucket will not follow: the path is held, or is scratch and has changed
	reported  bool  // NewlyStaged has returned it
	completed Epoch // when the last cut that took it completed
}

// newerThan reports whether the run's view of the path is newer than a listing that began at since.
func (s *slot) newerThan(since Epoch) bool {
	return s.Dirty || s.Touched || s.sending || s.diverged || s.completed > since ||
		s.inode != nil && (s.inode.writers > 0 || !storable(s.inode))
}

func storable(in *Inode) bool {
	return in.Type() == api.TypeFile || in.Type() == api.TypeSymlink || in.Type() == api.TypeDir
}

func (a *Area) stateOf(path string) slotState {
	if s := a.slots[path]; s != nil {
		return s.slotState
	}
	return slotState{Path: path, Local: a.opts.Local != nil && a.opts.Local(path)}
}

// Local reports whether a change to a path will never be published.
func (a *Area) Local(path string) bool {
	a.mu.Lock()
	defer a.unlock()
	return a.stateOf(path).Local
}

func (a *Area) setSlot(state slotState, in *Inode) *slot {
	s := a.slots[state.Path]
	if s == nil {
		s = new(slot)
		a.slots[state.Path] = s
	}
	if old := s.inode; old != in {
		if old != nil {
			old.slots = slices.DeleteFunc(old.slots, func(o *slot) bool { return o == s })
			if state.Dirty && (old.opens > 0 || len(old.slots) > 0) {
				a.requestPin(old)
			}
		}
		if in != nil {
			in.slots = append(in.slots, s)
		}
	}
	if in != nil && state.Dirty {
		a.requestPin(in)
	}
	listed := s.awaitsSync()
	old := s.inode
	s.slotState, s.inode = state, in
	a.noteLocal(old)
	a.noteLocal(in)
	if !listed {
		a.noteRebound(s)
	}
	if s.Local {
		s.diverged, s.Dirty, s.Touched = s.diverged || s.Dirty, false, false
		if in == nil && s.Base == "" && !s.WasDir {
			delete(a.slots, s.Path)
		}
	} else if s.Dirty || s.Touched {
		a.noteChanged(s)
	}
	return s
}

// noteLocal follows a change of an inode's paths. One that has lost them all stays as it was.
func (a *Area) noteLocal(in *Inode) {
	if in != nil && len(in.slots) > 0 {
		a.used -= in.charge()
		in.local = !slices.ContainsFunc(in.slots, func(s *slot) bool { return !s.Local })
		a.used += in.charge()
	}
}

// awaitsSync reports whether an fsync of the slot's directory would change its state.
func (s *slot) awaitsSync() bool { return s.Rebound && !s.Fsynced && !s.Local }

func (a *Area) noteRebound(s *slot) {
	if s.awaitsSync() {
		dir := parent(s.Path)
		a.rebound[dir] = append(a.rebound[dir], s)
	}
}

// parent returns "" for an entry of the root.
func parent(path string) string { return path[:max(0, strings.LastIndexByte(path, '/'))] }

// dirty appends the records that put every path of in into the next cut.
func (in *Inode) dirty(records []record) []record {
	for _, s := range in.slots {
		if !s.Dirty && (!s.Local || !s.diverged) {
			state := s.slotState
			state.Dirty = true
			records = append(records, record{in: in, Slot: &state})
		}
	}
	return records
}

// Track notes that a listing has shown in at path. It must precede any change to that path.
func (a *Area) Track(path string, in *Inode) {
	a.mu.Lock()
	defer a.unlock()
	a.track(path, in)
}

func (a *Area) track(path string, in *Inode) *slot {
	if s := a.slots[path]; s != nil && s.inode == in {
		return s
	}
	state := a.stateOf(path)
	if state.Base == "" {
		state.Base, state.Unread = in.origin.Version, in.unread
	}
	state.WasDir = state.WasDir || in.Type() == api.TypeDir
	s := a.setSlot(state, in)
	s.stored = in.origin.Version
	return s
}

// Appeared notes that in has turned up at a path where the run had seen nothing.
func (a *Area) Appeared(in *Inode) {
	a.mu.Lock()
	defer a.unlock()
	in.unread = true
}

// putBase returns the version on which storing the slot's file is conditional.
func (s *slot) putBase() string {
	if in := s.inode; s.Unread && (in.extents != nil || in.origin.Path != s.Path) {
		return ""
	}
	return s.Base
}

// Opened makes the version that the run has opened the one on which its writes to the path, and to the inode's
// other tracked paths, are conditional.
func (a *Area) Opened(path string, in *Inode) {
	a.mu.Lock()
	defer a.unlock()
	in.unread = false
	if s := a.slots[path]; s != nil && s.inode == nil {
		a.track(path, in).Base = in.origin.Version
	}
	for _, s := range in.slots {
		if !s.Dirty && !s.sending && !s.diverged {
			s.Base, s.Unread = s.stored, false
		}
	}
}

// Version returns the stored version for which in, which may be nil, stands at path. It returns false if a listing that
// began at since says nothing of use about the path, because the run's own view is newer.
func (a *Area) Version(path string, in *Inode, since Epoch) (string, bool) {
	a.mu.Lock()
	defer a.unlock()
	switch s := a.slots[path]; {
	case s != nil && s.newerThan(since):
		return "", false
	case s != nil && s.inode == in:
		return s.stored, true
	case in != nil:
		return in.origin.Version, true
	}
	return "", true
}

// Superseded notes that the bucket no longer has in at path. Writes there stay conditional on what the run saw.
func (a *Area) Superseded(path string, in *Inode) {
	a.mu.Lock()
	defer a.unlock()
	state := a.track(path, in).slotState
	state.WasDir = false
	a.setSlot(state, nil)
}

// Extend gives an unchanged file that has lost its name the content and times of a stored version that begins with its
// own bytes. It reports false if the file is not such a one.
func (a *Area) Extend(in *Inode, to Stat) bool {
	a.mu.Lock()
	defer a.unlock()
	if in.extents != nil || in.writers > 0 || len(in.slots) > 0 {
		return false
	}
	in.origin, in.originSpool, in.Size, in.Mtime, in.Ctime = to.Origin, nil, to.Origin.Size, to.Mtime, to.Ctime
	return true
}

// Refresh takes over attributes that changed in the bucket.
func (a *Area) Refresh(in *Inode, attr api.Attr) {
	a.mu.Lock()
	defer a.unlock()
	in.Attr = attr
}
