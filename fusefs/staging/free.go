package staging

import (
	"slices"

	"golang.org/x/sys/unix"
)

// releaseSpools closes, shortens and removes the spools that in no longer needs.
func (a *Area) releaseSpools(in *Inode) {
	in.spools = slices.DeleteFunc(in.spools, func(s *spool) bool {
		if s.users > 0 {
			return false
		}
		dead := !s.needed()
		needed := in.Size
		if s.checkpointed > 0 {
			needed = max(needed, in.checkpoint.size)
		}
		if s.size > needed && !dead && !s.frozen { // the quota has stopped counting the rest
			a.shorten(s, needed)
		}
		if tail := s.tail; tail != nil && (dead || in.opens == 0 && in != a.lastClosed) {
			s.tail = nil
			a.later(func() { _ = tail.Close() })
		}
		if dead {
			a.syncer.freeWhenSafe(s)
		}
		return dead
	})
}

func (s *spool) needed() bool { return s.bytes > 0 || s.checkpointed > 0 || s.frozen }

// keepSpoolOpen keeps in's spool open until another file is closed, because a log is often opened anew for each line.
func (a *Area) keepSpoolOpen(in *Inode) {
	last := a.lastClosed
	a.lastClosed = in
	if last != nil {
		a.releaseSpools(last)
	}
}

// freeWhenSafe frees a spool that nothing needs, but not while a power cut could still undo the change that made it
// unneeded. A file that was fsynced and then replaced would otherwise come back with neither its old bytes nor its new ones.
func (sy *syncer) freeWhenSafe(s *spool) {
	if !s.fsynced || sy.area.journal.synced == sy.area.journal.size() {
		sy.area.spools.free(s)
		return
	}
	sy.deferred = append(sy.deferred, s)
	sy.deferredBytes += s.size + blockSize
	if sy.deferredBytes > maxGarbage {
		sy.area.later(func() { _ = sy.syncJournal() })
	}
}

// takeDeferred returns a function that frees the spools deferred so far. Call it once the journal is synced, or cannot be.
func (sy *syncer) takeDeferred() (free func()) {
	spools := sy.deferred
	sy.deferred, sy.deferredBytes = nil, 0
	return func() {
		for _, s := range spools {
			sy.area.spools.free(s)
		}
	}
}

func (st *spoolStore) free(s *spool) {
	if s.hasTail {
		st.later(func() { _ = unix.Unlink(st.tailPath(s.id)) })
	}
	st.leave(s)
}

func (a *Area) shorten(s *spool, size int64) {
	if s.fsynced {
		_ = a.syncer.syncLocked() // for the same reason as in freeWhenSafe
	}
	if s.hasTail {
		_ = unix.Truncate(a.spools.tailPath(s.id), size) // only space is at stake
	}
	if kept := (size + blockSize - 1) / blockSize * blockSize; kept < min(s.size, headSize) {
		s.slab.punch(headOffset(s.id)+kept, headSize-kept)
	}
	s.size = size
}
