package prefetch

import (
	"iter"
	"math/bits"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
)

// These are values of ListRequest.Ahead, in objects.
const (
	// onePage is the least for which grantd tries Likely directories. It lists one page of each, and nothing below.
	onePage = 1
	// firstAhead is for the way to a run's first file, where delay matters most. It looks into a subdirectory or two.
	firstAhead = 100
	// minAhead is one page of an S3 listing, so asking for less saves no request.
	minAhead = 1000
	// maxAhead bounds the memory, and the store's work, that a walk wastes if it stops early.
	maxAhead = 64_000
	// maxLargeAhead bounds the listing of a large directory in which the run only looks names up.
	maxLargeAhead = 1 << 20
)

const (
	// eagerStats is how many of a run's first lookups ask for their names as well as for their directories. It covers a
	// path of ordinary depth.
	eagerStats = 8
	// fewCalls is how many calls may be under way before a lookup waits for one that may bring its directory.
	fewCalls = 4
)

// Lister plans a run's listings.
type Lister[N comparable] struct {
	tree  Tree[N]
	ttl   time.Duration
	now   func() time.Time
	calls []*Call
	pace[N]

	eager      int  // the lookups that StatEagerly has approved
	fileOpened bool // the run has opened a small stored file
}

// NewLister returns a Lister for a tree whose listings are valid for ttl.
func NewLister[N comparable](tree Tree[N], ttl time.Duration, now func() time.Time) *Lister[N] {
	return &Lister[N]{tree: tree, ttl: ttl, now: now}
}

// starting reports whether the run may still be on the way to its first file.
func (l *Lister[N]) starting() bool { return l.eager < eagerStats && !l.fileOpened }

// StatEagerly reports whether a lookup in an unlisted directory should also ask for its one name, and take whichever
// answer comes first. The way to the first file then takes one short round trip for each directory, whatever its size.
func (l *Lister[N]) StatEagerly() bool {
	if !l.starting() {
		return false
	}
	l.eager++
	return true
}

// ForLookup plans the listing of a directory in which a name is being looked up, and which no call names. It returns
// false if it is better to wait for a call that is under way.
//
// Lookups that keep missing are a sign of a program such as git status, which visits the whole tree without reading
// directories. So the 1st, 4th, 16th … miss takes nearby directories along, with one page for each miss so far.
func (l *Lister[N]) ForLookup(dir N) (api.ListRequest, bool) {
	d := l.tree.Dir(dir)
	soon := l.comingSoon(d)
	if soon && (l.starting() || len(l.calls) >= fewCalls) {
		return api.ListRequest{}, false
	}
	req := api.ListRequest{Likely: []string{d.Path}, Ahead: minAhead}
	switch {
	case soon || l.mayCome(d) || l.walkIsBelow(dir):
		req.Ahead = onePage // its subtree is on its way, or the walk will ask for it
	case l.starting():
		req.Ahead = firstAhead
	default:
		if misses := l.noteMiss(); powerOfFour(misses) {
			req.Near = l.neighbours(dir)
			req.Ahead = min(l.budget(), misses*minAhead)
		}
	}
	return req, true
}

// ForLookupInLarge counts a name that is asked for singly because its directory is large. On the 4th, 16th, 64th …
// it plans another try at the listing, with one page for each, so listing never costs much more than the lookups have.
func (l *Lister[N]) ForLookupInLarge(dir N) (api.ListRequest, bool) {
	d := l.tree.Dir(dir)
	d.singleLookups++
	ahead := d.singleLookups * minAhead
	if d.singleLookups == 1 || !powerOfFour(d.singleLookups) || ahead > maxLargeAhead {
		return api.ListRequest{}, false
	}
	return api.ListRequest{Likely: []string{d.Path}, Ahead: ahead}, true
}

// ForRead plans the whole listing of a directory that no call names. It returns false if it is better to wait for a
// call that is under way.
func (l *Lister[N]) ForRead(dir N) (api.ListRequest, bool) {
	d := l.tree.Dir(dir)
	if l.comingSoon(d) {
		return api.ListRequest{}, false
	}
	req := api.ListRequest{Dirs: []string{d.Path}}
	if !l.mayCome(d) { // otherwise its subtree is on its way
		req.Ahead = l.budget()
	}
	return req, true
}

// ForWalk plans a scan of a directory and of those that follow it, if reading it continues a walk of its parent. That
// brings their subtrees one round trip sooner than listing the directory by name would.
func (l *Lister[N]) ForWalk(dir N) (api.ListRequest, bool) {
	if !l.continuesWalk(dir) || !l.unrequested(dir) {
		return api.ListRequest{}, false
	}
	ahead := l.budget()
	return api.ListRequest{Near: l.upcoming(dir, ahead), Ahead: ahead}, true
}

// ForRefresh plans one scan that lists again the subtrees tops, which had that many entries. It leaves room for growth.
func ForRefresh(tops []string, entries int) api.ListRequest {
	return api.ListRequest{Dirs: tops, Ahead: minAhead + 2*entries}
}

func powerOfFour(n int) bool { return n&(n-1) == 0 && bits.TrailingZeros(uint(n))%2 == 0 }

// neighbours returns the unrequested directories beside dir and beside its ancestors, nearest first.
func (l *Lister[N]) neighbours(dir N) []string {
	var paths []string
	for ; !isNone(l.tree.Parent(dir)); dir = l.tree.Parent(dir) {
		for sibling, d := range l.siblings(dir) {
			if len(paths) >= MaxDirs {
				return paths
			}
			if l.unrequested(sibling) {
				paths = append(paths, d.Path)
			}
		}
	}
	return paths
}

// upcoming returns dir, and the unrequested directories that a walk will enter within about ahead objects. It expects
// each subtree to be as large as its siblings have been on average.
func (l *Lister[N]) upcoming(dir N, ahead int) []string {
	paths := []string{l.tree.Dir(dir).Path}
	for ; !isNone(l.tree.Parent(dir)); dir = l.tree.Parent(dir) {
		parent := l.tree.Dir(l.tree.Parent(dir))
		if !parent.beingWalked() {
			break
		}
		subtree := 1 + (l.read-parent.readAt)/max(1, parent.entered)
		for sibling, d := range l.siblings(dir) {
			if d.readSince(parent) {
				continue
			}
			ahead -= subtree
			if ahead < 0 || len(paths) >= MaxDirs {
				return paths
			}
			if l.unrequested(sibling) {
				paths = append(paths, d.Path)
			}
		}
	}
	return paths
}

// siblings yields the directories that are read after dir in its parent, and then those before it.
func (l *Lister[N]) siblings(dir N) iter.Seq2[N, Dir] {
	return func(yield func(N, Dir) bool) {
		for n := range l.tree.Children(l.tree.Parent(dir), dir) {
			if d := l.tree.Dir(n); d.DirUsage != nil && n != dir && !yield(n, d) {
				return
			}
		}
	}
}
