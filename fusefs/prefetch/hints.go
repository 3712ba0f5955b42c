package prefetch

import (
	"math/bits"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
)

const (
	// A run asks for hints at its 1st, 2nd, 4th … miss, and then at every askEvery. The count starts again once
	// trustedAfter hinted files have been opened with no miss between them.
	askEvery, trustedAfter = 64, 16
	// scanOpens files in the order of their paths make a scan. Hints would only have its directories listed one by one.
	scanOpens = 16
	// maxHintedDirs is for one call. It is small, because the files in them are fetched only when the call has ended.
	maxHintedDirs = 64
)

// history is what a run has opened lately. It decides when to ask for hints.
type history struct {
	opened []string
	// ascending counts the latest opens that were in the order of their paths.
	ascending    int
	misses, hits int
	due, asking  bool
}

func (h *history) scanning() bool { return h.ascending >= scanOpens }

func (h *history) note(file string) {
	h.ascending++
	if n := len(h.opened); n > 0 && slices.Compare(strings.Split(file, "/"), strings.Split(h.opened[n-1], "/")) < 0 {
		h.ascending = 0
	}
	h.opened = append(h.opened[max(0, len(h.opened)+1-api.MaxOpened):], file)
}

func (h *history) noteHit() {
	h.hits++
	if h.hits == trustedAfter {
		h.misses = 0
	}
}

func (h *history) noteMiss() {
	h.hits = 0
	h.misses++
	if bits.OnesCount(uint(h.misses)) == 1 || h.misses%askEvery == 0 {
		h.due = true
	}
}

// trace is the files that an earlier run opened, in order, and how far this run has followed them.
type trace struct {
	paths    []string
	position map[string]int
	// taken is set for each path that has been opened or planned, and next is where planning goes on.
	taken []bool
	next  int
	// followed is set while the file that was opened last is in the trace, and account covers the time since the run
	// last jumped to another place in it.
	followed bool
	account
	// waiting has the planned paths whose directories are being listed, and asked says when each of those was asked for.
	// listed is set if a listing has arrived since the waiting paths were tried.
	waiting []string
	listed  bool
	asked   map[string]time.Time
}

// noteOpen reports whether the file had been planned.
func (t *trace) noteOpen(file string, cost int64) bool {
	at, ok := t.position[file]
	t.followed = ok
	if !ok {
		return false
	}
	planned := t.taken[at]
	if !planned {
		t.taken[at], t.next, t.account = true, at+1, account{}
	}
	t.opened += cost
	return planned
}

// AskForHints returns a request that is due, if there is one. NoteHints must follow it.
func (f *Fetcher[N]) AskForHints() (api.HintsRequest, bool) {
	h := &f.history
	if !h.due || h.asking {
		return api.HintsRequest{}, false
	}
	h.due, h.asking = false, true
	return api.HintsRequest{Opened: slices.Clone(h.opened)}, true
}

// NoteHints takes the answer to AskForHints, which is empty after a failure.
func (f *Fetcher[N]) NoteHints(hints api.Hints) {
	f.history.asking = false
	if len(hints.Paths) == 0 || slices.Equal(hints.Paths, f.trace.paths) {
		return
	}
	f.trace = trace{
		paths: hints.Paths, position: make(map[string]int, len(hints.Paths)), taken: make([]bool, len(hints.Paths)),
		waiting: f.trace.waiting, listed: f.trace.listed, asked: map[string]time.Time{},
	}
	for i, p := range hints.Paths {
		f.trace.position[p] = i
	}
	if opened := f.history.opened; !f.history.scanning() {
		f.trace.noteOpen(opened[len(opened)-1], minCost)
	}
	if f.trace.followed && f.total.opened == 0 { // no open has added credit yet
		f.total.opened = minCost
	}
}

// nextHinted plans the files that have waited for their directories, and spends credit on those that follow in the trace.
func (f *Fetcher[N]) nextHinted(credit int64) Batch {
	t := &f.trace
	credit = min(credit, t.opened*earlyGain-t.spent, maxBatch)
	if !t.followed || credit <= min(t.spent/2, maxBatch/2) {
		credit = 0
	}
	s := hintScan[N]{scan: scan[N]{tree: f.tree, lister: f.lister, credit: credit}, trace: t, root: f.tree.Root()}
	var waiting []string
	if t.listed {
		waiting, t.waiting, t.listed = t.waiting, nil, false
	}
	for _, p := range waiting {
		s.credit += minCost // it is charged again
		s.hinted(p)
	}
	for ; credit > 0 && s.credit > 0 && len(s.unlisted) < maxHintedDirs && t.next < len(t.paths); t.next++ {
		if !t.taken[t.next] {
			t.taken[t.next] = true
			s.hinted(t.paths[t.next])
		}
	}
	f.total.spent += credit - s.credit
	t.spent += credit - s.credit

	batch := Batch{Files: s.files}
	if len(s.unlisted) > 0 {
		batch.List = &api.ListRequest{Likely: s.unlisted, Ahead: onePage}
	}
	return batch
}

// hintScan collects the files at hinted paths, and the directories that have to be listed to find them.
type hintScan[N comparable] struct {
	scan[N]
	trace *trace
	root  N
}

// hinted plans one file. Only the run's own listings say whether it is there, and in which version.
func (s *hintScan[N]) hinted(file string) {
	n := s.root
	for name := range strings.SplitSeq(file, "/") {
		s.tree.Expand(n)
		d := s.tree.Dir(n)
		coming := !d.Large && s.tree.NeedsListing(n) && s.list(d.Path)
		n = s.tree.Child(n, name)
		if isNone(n) && coming && !d.Listed {
			for dir := path.Dir(file); dir != "." && dir != d.Path; dir = path.Dir(dir) {
				s.list(dir)
			}
			s.trace.waiting = append(s.trace.waiting, file)
			s.credit -= minCost
		}
		if isNone(n) {
			return
		}
		if s.tree.Dir(n).DirUsage == nil {
			s.file(n)
			return
		}
	}
}

// list asks for a directory, unless it has been asked for lately. It reports whether its listing is on its way.
func (s *hintScan[N]) list(dir string) bool {
	if slices.Contains(s.unlisted, dir) || s.lister.comingSoon(Dir{Path: dir}) {
		return true
	}
	now := s.lister.now()
	if now.Sub(s.trace.asked[dir]) < s.lister.ttl {
		return false
	}
	s.trace.asked[dir] = now
	s.unlisted = append(s.unlisted, dir)
	s.credit -= minCost
	return true
}
