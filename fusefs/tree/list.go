package tree

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/grantfs/grantfs/fusefs/cache"
	"github.com/grantfs/grantfs/fusefs/staging"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

const (
	// A lookup lists this many objects ahead. A reader of directories is probably walking the tree, and gets four times
	// as many with each call that it needs.
	minAhead = 1000
	maxAhead = 64_000
	// maxFrontier bounds the unlisted directories that one call takes along.
	maxFrontier = 128

	// staleAfter is how long an operation waits for a new listing when it can make do with the old one.
	staleAfter = 2 * time.Second
	// coverFor is how long a call that may bring a directory as an extra keeps another from being made for it.
	coverFor = 250 * time.Millisecond
)

// listing is a directory as the bucket had it no earlier than began.
type listing struct {
	api.Listing
	began time.Time
	epoch staging.Epoch
	rules *grant.Rules
}

// listCall is a request to grantd, made in the background.
type listCall struct {
	api.ListRequest
	began time.Time
	done  bool
	err   error
}

type lister struct {
	// ready holds listings until their directories are needed, so that the rest never become nodes.
	ready map[string]listing
	calls map[*listCall]bool
	scans int // calls made for walks of the tree
}

// trustedFor returns how much longer a directory's listing holds.
func (t *Tree) trustedFor(dir *node) time.Duration {
	return max(0, time.Until(dir.dir.listed.Add(t.opts.RefreshEvery)))
}

// current brings a directory up to date if that needs no request, and reports whether it is.
func (t *Tree) current(dir *node) bool {
	if !dir.linked() {
		return true
	}
	if l, ok := t.lister.ready[dir.dir.path]; ok {
		delete(t.lister.ready, l.Dir)
		if l.began.After(dir.dir.listed) {
			t.merge(dir, l)
		}
	}
	return t.trustedFor(dir) > 0
}

// load waits until a directory is up to date, to look up name or, if that is "", to read it all. While the store is
// away it makes do with what it knows, if it can.
func (t *Tree) load(c Caller, dir *node, name string) error {
	if t.current(dir) {
		return nil
	}
	began := time.Now()
	if parent := dir.parent(); dir.dir.local && parent != nil {
		if err := t.load(c, parent, dir.names[0].name); err != nil {
			return err
		}
	}
	var own *listCall
	for !t.current(dir) && dir.dir.listed.Before(began) {
		known := !dir.dir.listed.IsZero() || dir.child(name) != nil
		switch {
		case known && (t.slow() || own != nil && own.err != nil):
			return nil
		case own != nil && own.err != nil:
			return own.err
		case own == nil || own.done:
			own = t.callFor(dir, name == "")
		}
		if err := t.wait(c); err != nil {
			return err
		}
	}
	return nil
}

func (t *Tree) slow() bool {
	for call := range t.lister.calls {
		if time.Since(call.began) > staleAfter {
			return true
		}
	}
	return false
}

// callFor returns a call that will list dir, or nil if it is worth waiting for one that may.
func (t *Tree) callFor(dir *node, walking bool) *listCall {
	if call, likely := t.coming(dir.dir.path); call != nil || likely {
		return call
	}
	if !walking {
		return t.list(api.ListRequest{Dirs: []string{dir.dir.path}, Ahead: minAhead})
	}
	dirs := []string{dir.dir.path}
	for n := dir.parent(); n != nil && t.lister.scans > 0 && n.dir.expiring; n = n.parent() {
		dirs = t.appendUnlisted(dirs, n, dir)
	}
	return t.scan(dirs)
}

// coming returns the call under way that names path, or else whether one is likely to bring it along.
func (t *Tree) coming(path string) (named *listCall, likely bool) {
	for call := range t.lister.calls {
		for _, dir := range call.Dirs {
			if dir == path {
				return call, true
			}
			below := dir == "" || strings.HasPrefix(path, dir+"/")
			likely = likely || below && call.Ahead != 0 && time.Since(call.began) < coverFor
		}
	}
	return nil, likely
}

// appendUnlisted adds the subdirectories of n that a walk has yet to enter. It leaves out the way to except.
func (t *Tree) appendUnlisted(dirs []string, n, except *node) []string {
	for _, e := range slices.Backward(n.dir.order) {
		if len(dirs) >= maxFrontier {
			break
		}
		if sub := e.node; sub != nil && sub != except && sub.dir != nil && t.unlisted(sub) {
			dirs = append(dirs, sub.dir.path)
		}
	}
	return dirs
}

// unlisted reports whether a directory needs a listing that is neither here nor on its way.
func (t *Tree) unlisted(dir *node) bool {
	if _, ready := t.lister.ready[dir.dir.path]; ready || dir.dir.local || t.trustedFor(dir) > 0 {
		return false
	}
	_, likely := t.coming(dir.dir.path)
	return !likely
}

func (t *Tree) scan(dirs []string) *listCall {
	t.lister.scans++
	return t.list(api.ListRequest{Dirs: dirs, Ahead: min(maxAhead, minAhead<<(2*min(t.lister.scans, 8)))})
}

func (t *Tree) list(req api.ListRequest) *listCall {
	call := &listCall{ListRequest: req, began: time.Now()}
	t.lister.calls[call] = true
	rules := t.rules
	go func() {
		// Only the pauses between attempts count against patience: a huge listing takes as long as it takes.
		patience, cancel := context.WithTimeout(t.ctx, cache.Patience)
		defer cancel()
		err := api.Retry(patience, func() error {
			began, epoch := time.Now(), t.area.Epoch()
			return t.opts.Client.List(t.ctx, req, func(l api.Listing) error {
				t.mu.Lock()
				defer t.mu.Unlock()
				if began.After(t.lister.ready[l.Dir].began) {
					t.lister.ready[l.Dir] = listing{l, began, epoch, rules}
				}
				t.announce()
				return nil
			})
		})
		t.mu.Lock()
		defer t.mu.Unlock()
		call.done, call.err = true, err
		delete(t.lister.calls, call)
		t.announce()
		if err == nil {
			t.prefetch.exhausted = false
			t.resumePrefetch()
		}
		time.AfterFunc(t.opts.RefreshEvery, t.dropExpired)
	}()
	return call
}

func (t *Tree) dropExpired() {
	t.mu.Lock()
	defer t.mu.Unlock()
	maps.DeleteFunc(t.lister.ready, func(_ string, l listing) bool { return time.Since(l.began) >= t.opts.RefreshEvery })
}

// loadAll waits until every directory below top has been listed. It reports whether it had to unlock the tree.
func (t *Tree) loadAll(c Caller, top *node) (waited bool, err error) {
	var missing []string
	var visit func(dir *node)
	visit = func(dir *node) {
		if t.current(dir); dir.dir.listed.IsZero() {
			missing = append(missing, dir.dir.path)
			return
		}
		for _, e := range dir.dir.byName {
			if e.node.dir != nil {
				visit(e.node)
			}
		}
	}
	if visit(top); len(missing) == 0 {
		return false, nil
	}
	if len(missing) > maxFrontier {
		missing = []string{top.dir.path}
	}
	call := t.list(api.ListRequest{Dirs: slices.Clip(missing), Ahead: api.Everything})
	for !call.done {
		if err := t.wait(c); err != nil {
			return true, err
		}
	}
	return true, call.err
}
