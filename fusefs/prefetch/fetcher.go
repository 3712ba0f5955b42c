package prefetch

import (
	"github.com/grantfs/grantfs/fusefs/cache"
	"github.com/grantfs/grantfs/grantd/api"
)

// Each small stored file that a run opens adds to its credit, in bytes, and prefetching spends that credit.
const (
	// smallFile is the largest size at which a round trip costs more than the bytes do. Only such files add credit.
	// Files of up to one cache block are prefetched too, if the credit covers them.
	smallFile = 1 << 20
	// minCost is what a tiny file counts for, since its request costs the same.
	minCost = 16 << 10
	// freeOpens is how many files a run opens before they add credit, so that cat or diff downloads nothing extra.
	// None is free for a run that begins as an earlier one did.
	freeOpens = 2
	// walkBonus counts as opened, once, when a thread opens files as it walks the tree, as grep -r and tar do. It is
	// then likely to want them all, so it starts with 4 MiB of credit.
	walkBonus = 128 << 10
	// The credit is earlyGain times the bytes opened, to get ahead of the reader quickly. Beyond earlyBudget it grows
	// by lateGain, which is enough to stay ahead and bounds the waste on a large workspace.
	earlyGain, lateGain = 32, 2
	earlyBudget         = 64 << 20
	// A run that does not walk the tree jumps about, as a module loader does, and must not spend all its credit in one
	// place. Each file that was not prefetched begins a streak, which may fetch minStreakStart, plus streakGain times
	// the bytes opened in it. Each further streak in one directory begins with streakGain times as much as the last,
	// up to minCost for each of the directory's entries.
	minStreakStart, streakGain = 512 << 10, 4
	// maxBatch bounds what is chosen at once, so that prefetching follows a reader that moves.
	maxBatch = 16 << 20
)

type account struct{ opened, spent int64 }

// Fetcher plans a run's downloads of small files.
type Fetcher[N comparable] struct {
	tree   Tree[N]
	lister *Lister[N]

	opens         int
	total, streak account
	streakStart   int64
	last          N    // the file that was opened last
	walking       bool // some thread has opened files as it walked the tree
	exhausted     bool // there is nothing to fetch until more has been listed

	history history
	trace   trace
}

// NewFetcher returns a Fetcher for the lister's tree.
func NewFetcher[N comparable](lister *Lister[N]) *Fetcher[N] {
	return &Fetcher[N]{tree: lister.tree, lister: lister}
}

func cost(o cache.Object) int64 { return max(minCost, o.Size) }

// NoteCreated records that the run has made a file, so that opening it never adds credit.
func (u *FileUsage) NoteCreated() { u.opened, u.requested = true, true }

// NoteOpen records that a thread has opened a file to read it, and reports whether that added credit.
func (f *Fetcher[N]) NoteOpen(file N, thread uint32) bool {
	object, usage := f.tree.File(file)
	if usage.opened {
		return false
	}
	missed := !usage.requested
	usage.opened, usage.requested = true, true
	if object.Size == 0 || object.Size > smallFile {
		return false
	}
	f.history.note(object.Path)
	if !f.walking && f.startsWalk(file, thread) {
		f.walking, f.history.ascending = true, scanOpens
		f.total.opened += walkBonus
	}
	switch {
	case f.trace.noteOpen(object.Path, cost(object)):
		f.history.noteHit()
		f.walking = false // a module loader reads directories too, and can look like a walk
	case f.history.scanning():
		f.trace.followed = false
	case missed:
		f.history.noteMiss()
	}
	f.lister.fileOpened = true
	f.opens++
	if f.opens <= freeOpens && !f.walking && !f.trace.followed {
		return false
	}
	f.total.opened += cost(object)
	if f.trace.followed {
		return true
	}
	if dir := f.tree.Parent(file); missed && !f.walking && !isNone(dir) {
		d := f.tree.Dir(dir)
		d.streakStart = max(minStreakStart, min(d.streakStart*streakGain, int64(d.Entries)*minCost, maxBatch))
		f.streak, f.streakStart, f.exhausted = account{}, d.streakStart, false
	}
	f.streak.opened += cost(object)
	f.last = file
	return true
}

// NoteListing records that a listing has arrived, in which there may be more to fetch.
func (f *Fetcher[N]) NoteListing() { f.exhausted, f.trace.listed = false, true }

// startsWalk reports whether file is the first in its directory, and the thread has read that and the one above.
func (f *Fetcher[N]) startsWalk(file N, thread uint32) bool {
	readByThread := func(dir N) bool { return !isNone(dir) && f.tree.Dir(dir).reader == thread }
	dir := f.tree.Parent(file)
	if thread == 0 || !readByThread(dir) || !readByThread(f.tree.Parent(dir)) {
		return false
	}
	for n := range children(f.tree, dir) {
		if f.tree.Dir(n).DirUsage == nil {
			return n == file
		}
	}
	return false
}

// Batch is what to ask for next. It may be empty.
type Batch struct {
	// Files are in the order in which a scan would reach them.
	Files []cache.Object
	// List, if set, asks for directories in which to find more.
	List *api.ListRequest
}

// Next spends the credit. It lets credit build up first, so that each batch of a streak is about as large as all before
// it. Call it again once the batch's files have been requested.
func (f *Fetcher[N]) Next() Batch {
	credit := min(f.total.opened*earlyGain, earlyBudget+f.total.opened*lateGain) - f.total.spent
	if batch := f.nextHinted(credit); f.trace.followed || len(batch.Files) > 0 || batch.List != nil {
		return batch
	}
	return f.nextNearby(credit)
}

// nextNearby plans files near the one that was opened last.
func (f *Fetcher[N]) nextNearby(credit int64) Batch {
	if !f.walking {
		credit = min(credit, f.streakStart+f.streak.opened*streakGain-f.streak.spent)
	}
	if f.exhausted || isNone(f.last) || isNone(f.tree.Parent(f.last)) || credit <= min(f.streak.spent, maxBatch/2) {
		return Batch{}
	}
	credit = min(credit, maxBatch)
	s := scan[N]{tree: f.tree, lister: f.lister, credit: credit}
	for after, dir := f.last, f.tree.Parent(f.last); !isNone(dir) && !s.done(); after, dir = dir, f.tree.Parent(dir) {
		s.directory(dir, after)
	}
	f.total.spent += credit - s.credit
	f.streak.spent += credit - s.credit
	f.exhausted = len(s.files) == 0

	batch := Batch{Files: s.files}
	if len(s.unlisted) > 0 && len(f.lister.calls) == 0 {
		// The first is named, so that every call makes progress.
		batch.List = &api.ListRequest{Likely: s.unlisted[:1], Near: s.unlisted[1:], Ahead: f.lister.budget()}
	}
	return batch
}

// scan collects files, depth first, until its credit runs out.
type scan[N comparable] struct {
	tree     Tree[N]
	lister   *Lister[N]
	credit   int64
	files    []cache.Object
	unlisted []string
	// blocked is set at a directory whose listing is on its way. Files beyond it would delay those that are needed first.
	blocked bool
}

func (s *scan[N]) done() bool { return s.blocked || s.credit <= 0 || len(s.unlisted) >= MaxDirs }

// directory visits the entries after one of them and then the rest. It reports whether nothing below is left to fetch.
func (s *scan[N]) directory(dir, after N) bool {
	if s.tree.Dir(dir).scanned {
		return true
	}
	s.tree.Expand(dir)
	d := s.tree.Dir(dir)
	if !d.Listed {
		if s.lister.comingSoon(d) {
			s.blocked = true
		} else if !d.Large {
			s.unlisted = append(s.unlisted, d.Path)
		}
		return false
	}
	var none N
	complete := true
	for n := range s.tree.Children(dir, after) {
		switch {
		case s.done():
			return false
		case s.tree.Dir(n).DirUsage == nil:
			s.file(n)
		case !s.directory(n, none):
			complete = false
		}
	}
	d.scanned = complete
	return complete
}

func (s *scan[N]) file(n N) {
	object, usage := s.tree.File(n)
	if usage.requested {
		return
	}
	usage.requested = true
	if object.Size > 0 && object.Size <= max(smallFile, min(s.credit, cache.BlockSize)) {
		s.files = append(s.files, object)
		s.credit -= cost(object)
	}
}
