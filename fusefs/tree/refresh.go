package tree

import (
	"context"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
)

// refreshBatch is how many directories one call lists again.
const refreshBatch = 512

// Refresh shows what another run has published at paths. It returns once the Observer has heard.
func (t *Tree) Refresh(ctx context.Context, paths []string) error {
	dirs := map[string]bool{"": true}
	for _, p := range paths {
		for dir := p; dir != "." && !dirs[dir]; dir = path.Dir(dir) {
			dirs[dir] = true
		}
	}
	return t.refresh(ctx, func(dir string) bool { return dirs[dir] })
}

// RefreshAll shows whatever has changed in the bucket.
func (t *Tree) RefreshAll(ctx context.Context) error {
	return t.refresh(ctx, func(string) bool { return true })
}

// refresh lists the affected directories again. Those whose listings have run out can wait until they are used, as the
// client no longer trusts them either; so an idle run makes no request.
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
	// Calls under way may have looked before the change. They are not waited for if they fail.
	_ = t.await(ctx, slices.Collect(maps.Keys(t.lister.calls)))
	maps.DeleteFunc(t.lister.ready, func(dir string, _ listing) bool { return affected(dir) })

	// A second round is for directories that turn out not to be local after all.
	for since := time.Now(); ; {
		dirs := t.outdated(nil, t.root, affected, since)
		if len(dirs) == 0 {
			return nil
		}
		var calls []*listCall
		for batch := range slices.Chunk(dirs, refreshBatch) {
			var req api.ListRequest
			for _, dir := range batch {
				req.Dirs = append(req.Dirs, dir.dir.path)
			}
			calls = append(calls, t.list(req))
		}
		if err := t.await(ctx, calls); err != nil {
			return err
		}
		for _, dir := range dirs {
			t.current(dir)
		}
	}
}

// outdated appends, parents first, the affected directories whose listings are trusted and began before since.
func (t *Tree) outdated(dirs []*node, dir *node, affected func(dir string) bool, since time.Time) []*node {
	due := t.trustedFor(dir) > 0 && dir.dir.listed.Before(since)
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

func (t *Tree) await(ctx context.Context, calls []*listCall) error {
	var err error
	for _, call := range calls {
		for !call.done {
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			if err := t.wait(Caller{}); err != nil {
				return err
			}
		}
		if call.err != nil {
			err = call.err
		}
	}
	return err
}
