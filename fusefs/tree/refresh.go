package tree

import (
	"context"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
)

const (
	// refreshBatch is how many directories or names one call asks for again.
	refreshBatch = 512
	// scanToRefresh is the most directories that are not worth a scan.
	scanToRefresh = 32
)

// Refresh lists again the directories in which another run has published paths, so that they are at hand when they are
// next used. It returns once the Observer has heard.
func (t *Tree) Refresh(ctx context.Context, paths []string) error {
	return t.refresh(ctx, dirsOf(paths))
}

// dirsOf selects the directories that paths name or lie in.
func dirsOf(paths []string) func(dir string) bool {
	dirs := map[string]bool{"": true}
	for _, p := range paths {
		for dir := p; dir != "." && !dirs[dir]; dir = path.Dir(dir) {
			dirs[dir] = true
		}
	}
	return func(dir string) bool { return dirs[dir] }
}

func everyDir(string) bool { return true }

// overtake drops what has been or is being listed ahead in the affected directories.
func (t *Tree) overtake(affected func(dir string) bool) {
	for call := range t.lister.calls {
		call.overtaken = append(call.overtaken, affected)
	}
	maps.DeleteFunc(t.lister.ready, func(dir string, _ listing) bool { return affected(dir) })
}

// RefreshAll shows whatever has changed in the bucket.
func (t *Tree) RefreshAll(ctx context.Context) error {
	return t.refresh(ctx, everyDir)
}

// refresh lists the affected directories again. Those whose listings have run out can wait until they are used, as the
// client no longer trusts them either; so an idle run makes no request, and an outage is waited out only until they all have.
func (t *Tree) refresh(ctx context.Context, affected func(dir string) bool) error {
	t.mu.Lock()
	err := t.relist(ctx, affected)
	t.mu.Unlock()
	if err != nil {
		return err
	}
	return t.notices.flush(ctx)
}

func (t *Tree) relist(ctx context.Context, affected func(dir string) bool) error {
	// Attempts under way may have looked before the change. What they list ahead may take long, so it is dropped instead.
	for _, call := range slices.Collect(maps.Keys(t.lister.calls)) {
		for !call.done && !call.pausing.Load() && call.owes(affected) {
			if err := t.waitWithin(ctx); err != nil {
				return err
			}
		}
	}
	t.overtake(affected)

	since := time.Now()
	// Many directories are cheaper to scan than to list one by one.
	if tops, dirs, entries := t.trusted(nil, t.root, affected); dirs > scanToRefresh && len(tops) <= maxFrontier {
		scan := t.list(api.ListRequest{Dirs: tops, Ahead: minAhead + 2*entries}, nil)
		if err := t.await(ctx, []*listCall{scan}); err != nil {
			return err
		}
	}
	// A second round is for directories that turn out not to be local after all.
	for {
		dirs, calls := t.outdated(nil, t.root, affected, since), t.statOutdated(nil, t.root, affected, since)
		if len(dirs)+len(calls) == 0 {
			return nil
		}
		for batch := range slices.Chunk(dirs, refreshBatch) {
			var req api.ListRequest
			for _, dir := range batch {
				req.Dirs = append(req.Dirs, dir.dir.path)
			}
			calls = append(calls, t.list(req, nil))
		}
		if err := t.await(ctx, calls); err != nil {
			return err
		}
	}
}

// trusted counts the affected directories whose listings are trusted, and their entries. It appends the topmost.
func (t *Tree) trusted(tops []string, dir *node, affected func(dir string) bool) (_ []string, dirs, entries int) {
	if t.trustedFor(dir) > 0 {
		dirs, entries = 1, len(dir.dir.byName)
		if parent := dir.parent(); parent == nil || t.trustedFor(parent) == 0 {
			tops = append(tops, dir.dir.path)
		}
	}
	for _, e := range dir.dir.byName {
		if sub := e.node.dir; sub != nil && affected(sub.path) {
			var d, n int
			tops, d, n = t.trusted(tops, e.node, affected)
			dirs, entries = dirs+d, entries+n
		}
	}
	return tops, dirs, entries
}

// outdated appends, parents first, the affected directories whose listings are trusted and began before since. It
// merges those that have arrived.
func (t *Tree) outdated(dirs []*node, dir *node, affected func(dir string) bool, since time.Time) []*node {
	due := !dir.dir.listed.IsZero() && t.current(dir) && dir.dir.listed.Before(since)
	if due {
		dirs = append(dirs, dir)
	}
	for _, e := range dir.dir.byName {
		if sub := e.node.dir; sub != nil && affected(sub.path) && (!due || !sub.local) {
			dirs = t.outdated(dirs, e.node, affected, since)
		}
	}
	return dirs
}

// statOutdated asks again for the affected names that are trusted only singly, and from before since.
func (t *Tree) statOutdated(calls []*listCall, dir *node, affected func(path string) bool, since time.Time) []*listCall {
	var names []string
	for name, s := range dir.dir.singles {
		if s.began.Before(since) && t.trustedFor(dir) == 0 && t.nameTrustedFor(dir, name) > 0 && affected(join(dir.dir.path, name)) {
			names = append(names, name)
		}
	}
	for batch := range slices.Chunk(names, refreshBatch) {
		calls = append(calls, t.stat(dir, batch...))
	}
	for _, e := range dir.dir.byName {
		if sub := e.node.dir; sub != nil && affected(sub.path) {
			calls = t.statOutdated(calls, e.node, affected, since)
		}
	}
	return calls
}

// await waits for calls of a refresh. It stops retrying one when the listings that it would replace have run out.
func (t *Tree) await(ctx context.Context, calls []*listCall) error {
	var err error
	for _, call := range calls {
		late := func() bool { return time.Since(call.began) >= t.opts.RefreshEvery }
		for !call.done {
			if late() {
				call.giveUp()
			}
			if err := t.waitWithin(ctx); err != nil {
				return err
			}
		}
		if call.err != nil && (!late() || api.CodeOf(call.err) != api.CodeUnavailable) {
			err = call.err
		}
	}
	return err
}

func (t *Tree) waitWithin(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return t.wait(Caller{})
}
