package tree

import (
	"math"
	"time"
)

// What is listed ahead is wasted unless the run gets to it while it is trusted. So a call lists aheadGain times what the
// run has read lately, where lately is a fadesPerTrust'th of that time. At a steady pace, be it the reader's or the
// store's, the run is then through with it in half the time that it holds.
const (
	aheadGain     = 4
	fadesPerTrust = 2 * aheadGain
)

// pace follows how fast a run goes through directories.
type pace struct {
	// read counts the directories that it has read, and their entries.
	read int
	// lately is the like count, fading, as of at.
	lately float64
	at     time.Time
	// misses counts the calls made for lookups since the run last rested, other than on the way to the first file.
	misses int
	last   *node // the directory that it read last
}

// visit is what a walk has done in one directory.
type visit struct {
	// reader is the thread that read it last, and readAt is what pace.read was then.
	reader uint32
	readAt int
	// entered counts the subdirectories that have been read since.
	entered int
}

// inWalk reports whether the run seems to be going through the directory's subdirectories.
func (d *directory) inWalk() bool { return d.expiring || d.readAt > 0 && d.entered > 1 }

// passed reports whether a directory, which is not the root, has been read since its parent was.
func passed(dir *node) bool { return dir.dir.readAt > dir.parent().dir.readAt }

// nextInWalk reports whether reading dir would carry on a walk of its parent.
func nextInWalk(dir *node) bool {
	return dir.parent() != nil && dir.parent().dir.inWalk() && !passed(dir)
}

// paceNow brings the pace up to date. A run that has rested for as long as listings hold starts afresh.
func (t *Tree) paceNow() *pace {
	p := &t.lister.pace
	rest := time.Since(p.at)
	if rest >= t.opts.RefreshEvery {
		p.misses, p.last = 0, nil
	}
	p.lately, p.at = p.lately*math.Exp(-fadesPerTrust*float64(rest)/float64(t.opts.RefreshEvery)), time.Now()
	return p
}

// earned returns how many objects a call may list ahead.
func (t *Tree) earned() int { return min(max(int(aheadGain*t.paceNow().lately), minAhead), maxAhead) }

// noteMiss counts a lookup that needs a listing, and returns how many have.
func (t *Tree) noteMiss() int {
	p := t.paceNow()
	p.lately += minAhead / aheadGain
	p.misses++
	return p.misses
}

// visit lists a directory that is about to be read from its start, and counts that.
func (t *Tree) visit(c Caller, dir *node) error {
	if p := t.paceNow(); !nextInWalk(dir) {
		p.lately = max(p.lately, minAhead) // a walk that begins has no pace yet
	}
	if err := t.load(c, dir, ""); err != nil {
		return err
	}
	if parent := dir.parent(); parent != nil && !passed(dir) {
		parent.dir.entered++
	}
	p, size := t.paceNow(), 1+len(dir.dir.byName)
	p.read, p.lately, p.last = p.read+size, p.lately+float64(size), dir
	dir.dir.visit = visit{reader: c.PID, readAt: p.read}
	return nil
}

// walkIsBelow reports whether a walk has come through dir and is still in it.
func (t *Tree) walkIsBelow(dir *node) bool {
	n := t.paceNow().last
	for n != nil && n != dir {
		n = n.parent()
	}
	return n != nil && dir.dir.readAt > 0
}
