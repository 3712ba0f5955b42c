package staging

import (
	"slices"

	"golang.org/x/sys/unix"
)

// tidy closes, shortens and removes the spools that in no longer needs.
func (a *Area) tidy(in *Inode) {
	in.spools = slices.DeleteFunc(in.spools, func(s *spool) bool {
		if s.users > 0 {
			return false
		}
		dead := s.bytes == 0 && s.checkpointed == 0 && !s.frozen
		needed := in.Size
		if s.checkpointed > 0 {
			needed = max(needed, in.checkpoint.size)
		}
		if s.size > needed && !dead && !s.frozen { // the quota has stopped counting the rest
			a.shorten(s, needed)
		}
		if tail := s.tail; tail != nil && (dead || in.opens == 0 && in != a.lingering) {
			s.tail = nil
			a.trash = append(a.trash, func() { _ = tail.Close() })
		}
		if dead {
			a.retire(s)
		}
		return dead
	})
}

// linger keeps in's spool open until another file takes its place. A log is often opened anew for each line.
func (a *Area) linger(in *Inode) {
	last := a.lingering
	if a.lingering = in; last != nil {
		a.tidy(last)
	}
}

// retire frees a spool that nothing needs, unless a power cut could still undo what made it so. Otherwise a file that
// was fsynced and then replaced would come back with neither its old bytes nor its new ones.
func (a *Area) retire(s *spool) {
	if !s.promised || a.journal.synced == a.journal.size() {
		a.free(s)
		return
	}
	a.retired = append(a.retired, s)
	if a.retiredBytes += s.size + blockSize; a.retiredBytes > maxLitter {
		a.trash = append(a.trash, func() { _ = a.syncJournal() })
	}
}

// takeRetired returns what frees the spools that are retired by now. Call that once the journal is synced, or cannot be.
func (a *Area) takeRetired() (free func()) {
	spools := a.retired
	a.retired, a.retiredBytes = nil, 0
	return func() {
		for _, s := range spools {
			a.free(s)
		}
	}
}

func (a *Area) free(s *spool) {
	if s.hasTail {
		a.trash = append(a.trash, func() { _ = unix.Unlink(a.tailPath(s.id)) })
	}
	a.leave(s)
}

func (a *Area) shorten(s *spool, size int64) {
	if s.promised {
		_ = a.syncLocked() // for the same reason as in retire
	}
	if s.hasTail {
		_ = unix.Truncate(a.tailPath(s.id), size) // only space is at stake
	}
	if kept := (size + blockSize - 1) / blockSize * blockSize; kept < min(s.size, headSize) {
		s.rack.punch(headOffset(s.id)+kept, headSize-kept)
	}
	s.size = size
}
