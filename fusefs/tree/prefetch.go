package tree

import (
	"slices"

	"github.com/grantfs/grantfs/fusefs/cache"
	"github.com/grantfs/grantfs/grantd/api"
)

// Prefetching is paid for by use: each stored file that the run opens earns the right to fetch more small files near it.
// So one cat downloads one file, and a scan is soon far ahead of its reader.
const (
	// smallFile is the largest size at which a round trip costs more than the bytes. Files of up to a block are fetched
	// too, if there is credit for them.
	smallFile = 1 << 20
	// minCost is what a tiny file counts for.
	minCost = 16 << 10
	// freeOpens earn nothing, except in a walk of the tree.
	freeOpens = 2
	// walkBonus is added, once, to the use of a thread that opens files as it walks the tree.
	walkBonus = 128 << 10
	// earlyGain applies until earlyBudget is spent, and lateGain from then on.
	earlyGain, lateGain = 32, 2
	earlyBudget         = 64 << 20
	// A run that jumps about keeps its credit for where it lands. Unless it walks the tree, a file that was not prefetched
	// starts a streak, which may fetch streakStart and streakGain times what it uses. Each further one in the same
	// directory starts with streakGain times as much as the last, up to about the directory's own size.
	streakStart, streakGain = 512 << 10, 4
	// maxRound bounds what is chosen at once, so that prefetching follows a reader that moves.
	maxRound = 16 << 20
)

type account struct{ used, spent int64 }

type prefetcher struct {
	opens int
	account
	streak    account
	start     int64 // what the streak could fetch at once
	last      *node // the file that was opened last
	walked    bool
	busy      bool // a round is waiting for its turn in the cache
	exhausted bool // there is nothing to fetch until more has been listed
}

func cost(o cache.Object) int64 { return max(minCost, o.Size) }

// smallOrigin returns the version that reading n would fetch, if it is no larger than limit.
func (t *Tree) smallOrigin(n *node, limit int64) (cache.Object, bool) {
	o := t.area.Stat(n.inode).Origin
	return o, n.kind == api.TypeFile && o.Size > 0 && o.Size <= limit
}

func (t *Tree) noteUse(c Caller, n *node) {
	if n.opened {
		return
	}
	missed := !n.fetched
	n.opened, n.fetched = true, true
	o, small := t.smallOrigin(n, smallFile)
	if !small {
		return
	}
	p := &t.prefetch
	if !p.walked && walking(c, n) {
		p.walked, p.used = true, p.used+walkBonus
	}
	if p.opens++; p.opens > freeOpens || p.walked {
		if dir := n.parent(); missed && !p.walked && dir != nil {
			dir.dir.streakStart = max(streakStart, min(dir.dir.streakStart*streakGain, int64(len(dir.dir.byName))*minCost, maxRound))
			p.streak, p.start, p.exhausted = account{}, dir.dir.streakStart, false
		}
		p.used, p.streak.used, p.last = p.used+cost(o), p.streak.used+cost(o), n
		t.resumePrefetch()
	}
}

// walking reports whether the caller has read a file's directory and the one above, and begins with the first file.
func walking(c Caller, n *node) bool {
	dir := n.parent()
	if dir == nil || c.PID == 0 || dir.dir.reader != c.PID || dir.parent() == nil || dir.parent().dir.reader != c.PID {
		return false
	}
	for _, e := range slices.Backward(dir.dir.order) {
		if e.node != nil && e.node.dir == nil {
			return e.node == n
		}
	}
	return false
}

// resumePrefetch spends what has been earned, once that is enough for a batch.
func (t *Tree) resumePrefetch() {
	p := &t.prefetch
	credit := min(p.used*earlyGain, earlyBudget+p.used*lateGain) - p.spent
	if !p.walked {
		credit = min(credit, p.start+p.streak.used*streakGain-p.streak.spent)
	}
	if p.busy || p.exhausted || p.last == nil || !p.last.linked() || credit <= min(p.streak.spent, maxRound/2) {
		return
	}
	credit = min(credit, maxRound)
	w := walk{tree: t, credit: credit}
	for e := p.last.names[0]; !w.done(); e = e.parent.names[0] {
		if w.directory(e.parent, e.cookie); e.parent.id == RootID {
			break
		}
	}
	p.spent, p.streak.spent = p.spent+credit-w.credit, p.streak.spent+credit-w.credit
	if len(w.unlisted) > 0 && len(t.lister.calls) == 0 {
		// The first is named, so that each call settles at least one.
		t.list(api.ListRequest{Likely: w.unlisted[:1], Near: w.unlisted[1:], Ahead: t.earned()}, nil)
	}
	if len(w.objects) == 0 {
		p.exhausted = true
		return
	}
	p.busy = true
	go func() {
		t.opts.Cache.Prefetch(t.ctx, w.objects)
		t.mu.Lock()
		defer t.mu.Unlock()
		if p.busy = false; t.stopped() == nil {
			t.resumePrefetch()
		}
	}()
}

// walk collects files in the order in which a scan would reach them.
type walk struct {
	tree     *Tree
	credit   int64
	objects  []cache.Object
	unlisted []string
	blocked  bool
}

// directory visits the entries after a cookie and then the rest. It reports whether nothing below is left to fetch.
func (w *walk) directory(dir *node, cookie uint64) bool {
	d := dir.dir
	if d.scanned {
		return true
	}
	if w.tree.current(dir); d.listed.IsZero() {
		if _, likely := w.tree.coming(d); likely {
			w.blocked = true // what lies beyond would hold up what is needed first
		} else if !d.large {
			w.unlisted = append(w.unlisted, d.path)
		}
		return false
	}
	at, _ := d.find(cookie)
	whole := true
	for _, entries := range [][]*entry{d.order[:at], d.order[at:]} {
		for _, e := range slices.Backward(entries) {
			if w.done() {
				return false
			}
			whole = w.entry(e) && whole
		}
	}
	d.scanned = whole
	return whole
}

func (w *walk) done() bool { return w.blocked || w.credit <= 0 || len(w.unlisted) >= maxFrontier }

func (w *walk) entry(e *entry) bool {
	switch n := e.node; {
	case n == nil:
	case n.dir != nil:
		return w.directory(n, 0)
	case !n.fetched:
		n.fetched = true
		if o, ok := w.tree.smallOrigin(n, max(smallFile, min(w.credit, cache.BlockSize))); ok {
			w.objects, w.credit = append(w.objects, o), w.credit-cost(o)
		}
	}
	return true
}
