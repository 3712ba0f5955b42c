package prefetch

import (
	"math"
	"time"
)

// A listing is wasted unless the run gets to it before it expires. So a call lists ahead aheadGain times what the run
// has read recently, where "recently" is the time to live divided by decaysPerTTL. At a steady pace, whether the reader
// or the store sets it, the run then gets through what was listed in half the time to live.
const (
	aheadGain    = 4
	decaysPerTTL = 2 * aheadGain
)

// pace measures how fast a run goes through directories.
type pace[N comparable] struct {
	// read counts the directories that the run has read, and their entries.
	read int
	// recent is the same count with exponential decay, as of updated.
	recent  float64
	updated time.Time
	// misses counts the lookups that have needed a listing, and lastRead is the directory that was read last. Both are
	// reset once the run has been idle for the time to live.
	misses   int
	lastRead N
}

// decay brings the pace up to date.
func (l *Lister[N]) decay() {
	now := l.now()
	idle := now.Sub(l.updated)
	if idle >= l.ttl {
		var none N
		l.misses, l.lastRead = 0, none
	}
	l.recent *= math.Exp(-decaysPerTTL * float64(idle) / float64(l.ttl))
	l.updated = now
}

// budget returns how many objects a call may list ahead.
func (l *Lister[N]) budget() int {
	l.decay()
	return min(max(int(aheadGain*l.recent), minAhead), maxAhead)
}

// noteMiss counts a lookup that needs a listing, which adds a page to the budget. It returns the count.
func (l *Lister[N]) noteMiss() int {
	l.decay()
	l.recent += minAhead / aheadGain
	l.misses++
	return l.misses
}

// BeforeRead notes that a directory is about to be read from its start. A new walk has no pace yet, so it is credited
// with having read one page.
func (l *Lister[N]) BeforeRead(dir N) {
	l.decay()
	if !l.continuesWalk(dir) {
		l.recent = max(l.recent, minAhead)
	}
}

// NoteRead notes that a thread reads a directory from its start, now that its entries are known.
func (l *Lister[N]) NoteRead(dir N, thread uint32) {
	d := l.tree.Dir(dir)
	if parent := l.tree.Parent(dir); !isNone(parent) && !d.readSince(l.tree.Dir(parent)) {
		l.tree.Dir(parent).entered++
	}
	l.decay()
	l.read += 1 + d.Entries
	l.recent += float64(1 + d.Entries)
	l.lastRead = dir
	d.reader, d.readAt, d.entered = thread, l.read, 0
}

// beingWalked reports whether the run seems to be going through the directory's subdirectories.
func (d Dir) beingWalked() bool { return d.RecentlyRead || d.readAt > 0 && d.entered > 1 }

// readSince reports whether d has been read since other last was.
func (d Dir) readSince(other Dir) bool { return d.readAt > other.readAt }

// continuesWalk reports whether reading dir would be the next step in a walk of its parent.
func (l *Lister[N]) continuesWalk(dir N) bool {
	if isNone(l.tree.Parent(dir)) {
		return false
	}
	parent := l.tree.Dir(l.tree.Parent(dir))
	return parent.beingWalked() && !l.tree.Dir(dir).readSince(parent)
}

// walkIsBelow reports whether a walk has entered dir and not yet left it.
func (l *Lister[N]) walkIsBelow(dir N) bool {
	l.decay()
	for n := l.lastRead; !isNone(n); n = l.tree.Parent(n) {
		if n == dir {
			return l.tree.Dir(dir).readAt > 0
		}
	}
	return false
}
