package tree

import (
	"iter"
	"math/bits"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
)

const (
	// Listing ahead is earned. The way to a run's first file lists firstAhead objects ahead, which is enough to look into
	// one or two subdirectories, and later lookups minAhead. A walk of the tree gets what its pace has earned.
	onePage    = 1 // the least for which a Likely directory is tried
	firstAhead = 100
	minAhead   = 1000
	maxAhead   = 64_000
	// maxFrontier bounds the unlisted directories that one call takes along.
	maxFrontier = 512

	// fewCalls is how many may be under way before a lookup waits for one that may bring its directory as an extra.
	fewCalls = 4
	// coverFor is how long a call that may bring a directory as an extra is waited for. Then the directory is listed alone.
	coverFor = 250 * time.Millisecond
)

// callFor returns a call that will settle name or, if that is "", list dir; or nil if it is worth waiting for one that may.
func (t *Tree) callFor(dir *node, name string) *listCall {
	switch {
	case name != "" && !dir.dir.large:
		return t.listToLookUp(dir)
	case t.mayStat(dir, name):
		return t.statInLarge(dir, name)
	}
	if call, likely := t.coming(dir.dir); call != nil || likely {
		return call
	}
	req := api.ListRequest{Dirs: []string{dir.dir.path}}
	if !t.awaited(dir.dir) { // or what is below it is on its way
		req.Ahead = t.earned()
	}
	return t.list(req, dir)
}

// sweepFrom starts on a directory and on those that a walk will reach after it, if the run has read its parent. That
// brings their subtrees a round trip sooner than listing it by name would.
func (t *Tree) sweepFrom(dir *node) {
	if nextInWalk(dir) && t.unlisted(dir) {
		ahead := t.earned()
		t.list(api.ListRequest{Near: t.upcoming(dir, ahead), Ahead: ahead}, nil)
	}
}

// listToLookUp is callFor for a call that lists dir or finds it large.
func (t *Tree) listToLookUp(dir *node) *listCall {
	call, likely := t.coming(dir.dir)
	if call != nil || likely && (t.beginning() || len(t.lister.calls) >= fewCalls) {
		return call
	}
	req := api.ListRequest{Likely: []string{dir.dir.path}, Ahead: minAhead}
	switch {
	case likely || t.awaited(dir.dir) || t.walkIsBelow(dir):
		req.Ahead = onePage // what is below it is on its way, or the walk's to ask for
	case t.beginning():
		req.Ahead = firstAhead
	default:
		if misses := t.noteMiss(); powerOfFour(misses) {
			req.Near, req.Ahead = t.neighbours(dir), min(t.earned(), misses*minAhead)
		}
	}
	return t.list(req, dir)
}

func powerOfFour(n int) bool { return n&(n-1) == 0 && bits.TrailingZeros(uint(n))%2 == 0 }

// coming returns the call under way that names a directory, or else whether one is likely to bring it along soon.
func (t *Tree) coming(d *directory) (named *listCall, likely bool) {
	for call := range t.lister.calls {
		if slices.Contains(call.Dirs, d.path) || !d.large && slices.Contains(call.Likely, d.path) {
			return call, true
		}
		likely = likely || time.Since(call.began) < coverFor && call.mayBring(d)
	}
	return nil, likely
}

// awaited reports whether a call under way may bring a directory along, however late.
func (t *Tree) awaited(d *directory) bool {
	for call := range t.lister.calls {
		if call.mayBring(d) {
			return true
		}
	}
	return false
}

func (call *listCall) mayBring(d *directory) bool {
	covers := func(dir string) bool {
		rest, below := strings.CutPrefix(d.path, dir)
		return below && (dir == "" || rest == "" || rest[0] == '/')
	}
	switch {
	case d.large:
	case call.Ahead == firstAhead:
		return d.path == join(call.Likely[0], path.Base(d.path))
	case call.Ahead >= minAhead:
		return slices.ContainsFunc(call.Dirs, covers) || slices.ContainsFunc(call.Likely, covers) || slices.ContainsFunc(call.Near, covers)
	}
	return false
}

// neighbours returns the unlisted directories beside dir and beside those above it.
func (t *Tree) neighbours(dir *node) (dirs []string) {
	for ; dir.parent() != nil; dir = dir.parent() {
		for sub := range siblings(dir) {
			if len(dirs) >= maxFrontier {
				return dirs
			}
			if t.unlisted(sub) {
				dirs = append(dirs, sub.dir.path)
			}
		}
	}
	return dirs
}

// upcoming returns dir, and the unlisted directories that a walk will enter within about that many objects. It takes each
// subtree to be as large as those beside it have been.
func (t *Tree) upcoming(dir *node, ahead int) []string {
	dirs := []string{dir.dir.path}
	for n := dir.parent(); n != nil && n.dir.inWalk(); dir, n = n, n.parent() {
		size := 1 + (t.lister.pace.read-n.dir.readAt)/max(1, n.dir.entered)
		for sub := range siblings(dir) {
			if passed(sub) {
				continue
			}
			if ahead -= size; ahead < 0 || len(dirs) >= maxFrontier {
				return dirs
			}
			if t.unlisted(sub) {
				dirs = append(dirs, sub.dir.path)
			}
		}
	}
	return dirs
}

// siblings yields the directories that are read after dir in its parent, and then those before it.
func siblings(dir *node) iter.Seq[*node] {
	return func(yield func(*node) bool) {
		parent := dir.parent().dir
		at, _ := parent.find(dir.names[0].cookie)
		for _, entries := range [][]*entry{parent.order[:at], parent.order[at+1:]} {
			for _, e := range slices.Backward(entries) {
				if e.node != nil && e.node.dir != nil && !yield(e.node) {
					return
				}
			}
		}
	}
}

// unlisted reports whether a directory needs a listing that is neither here nor on its way.
func (t *Tree) unlisted(dir *node) bool {
	ready := time.Since(t.lister.ready[dir.dir.path].began) < t.opts.RefreshEvery
	if ready || dir.dir.local || dir.dir.large || t.trustedFor(dir) > 0 {
		return false
	}
	named, _ := t.coming(dir.dir)
	return named == nil && !t.awaited(dir.dir)
}
