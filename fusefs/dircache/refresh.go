package dircache

import (
	"context"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/grantfs/grantfs/fusefs/prefetch"
	"github.com/grantfs/grantfs/grantd/api"
)

// maxListedSingly is the most directories that a refresh lists one by one. Each costs the store a request, so for more
// it is cheaper to scan their subtrees.
const maxListedSingly = 32

// Refresher shows what other writers have changed. It is safe for concurrent use, and takes the lock itself.
type Refresher struct {
	mu     *Monitor
	table  *Table
	loader *Loader
}

// NewRefresher returns a Refresher for the loader's table.
func NewRefresher(l *Loader) *Refresher { return &Refresher{mu: l.mu, table: l.table, loader: l} }

// Refresh lists again the directories in which another run has published paths, so that their next use does not wait.
// It returns once the Observer has heard.
func (r *Refresher) Refresh(ctx context.Context, paths []string) error {
	return r.refresh(ctx, ancestorsOf(paths))
}

// RefreshAll shows whatever has changed in the bucket.
func (r *Refresher) RefreshAll(ctx context.Context) error { return r.refresh(ctx, everything) }

// ancestorsOf selects paths, and the directories that they lie in.
func ancestorsOf(paths []string) selector {
	selected := map[string]bool{"": true}
	for _, p := range paths {
		for ; p != "." && !selected[p]; p = path.Dir(p) {
			selected[p] = true
		}
	}
	return func(p string) bool { return selected[p] }
}

func everything(string) bool { return true }

// refresh lists the affected directories again. It skips those whose listings have expired, for the client too, since
// their next use lists them anyway. So an idle run makes no request, and an outage delays a refresh by one TTL at most.
func (r *Refresher) refresh(ctx context.Context, affected selector) error {
	r.mu.Lock()
	err := r.relist(ctx, affected)
	r.mu.Unlock()
	if err != nil {
		return err
	}
	return r.table.invalidations.flush(ctx)
}

func (r *Refresher) relist(ctx context.Context, affected selector) error {
	l := r.loader
	// Attempts under way may have looked before the change. Wait for the directories that they name, so that those are
	// listed again below. What they list ahead may take long, so it is dropped instead.
	for _, c := range slices.Collect(maps.Keys(l.calls)) {
		for !c.done && !c.backingOff.Load() && c.concerns(affected) {
			if err := r.wait(ctx); err != nil {
				return err
			}
		}
	}
	l.dropListedAhead(affected)

	since := time.Now()
	if req, ok := r.planScan(affected); ok {
		if err := r.await(ctx, []*call{l.list(req, nil)}); err != nil {
			return err
		}
	}
	// A directory that was local may turn out to be in the bucket after all, and then takes another round.
	for {
		dirs := r.appendDue(nil, r.table.Root, affected, since)
		calls := r.statDue(affected, since)
		for batch := range slices.Chunk(dirs, prefetch.MaxDirs) {
			calls = append(calls, l.list(api.ListRequest{Dirs: batch}, nil))
		}
		if len(calls) == 0 {
			return nil
		}
		if err := r.await(ctx, calls); err != nil {
			return err
		}
	}
}

// walk visits dir and the affected directories below it, parents first.
func walk(dir *Node, affected selector, visit func(dir *Node)) {
	visit(dir)
	for _, e := range dir.Dir.ByName {
		if sub := e.Node.Dir; sub != nil && affected(sub.Path) {
			walk(e.Node, affected, visit)
		}
	}
}

// planScan returns a scan of the affected directories that have valid listings, if there are enough of them.
func (r *Refresher) planScan(affected selector) (api.ListRequest, bool) {
	var tops []string
	var dirs, entries int
	walk(r.table.Root, affected, func(dir *Node) {
		if r.loader.validFor(dir) == 0 {
			return
		}
		dirs++
		entries += len(dir.Dir.ByName)
		if parent := dir.Parent(); parent == nil || r.loader.validFor(parent) == 0 {
			tops = append(tops, dir.Dir.Path)
		}
	})
	return prefetch.ForRefresh(tops, entries), dirs > maxListedSingly && len(tops) <= prefetch.MaxDirs
}

// appendDue merges the listings that have arrived. It appends, parents first, the affected directories whose listings
// are then still valid and began before since.
func (r *Refresher) appendDue(paths []string, dir *Node, affected selector, since time.Time) []string {
	d := dir.Dir
	due := d.Listed() && r.loader.mergeReady(dir) && d.listed.began.Before(since)
	if due {
		paths = append(paths, d.Path)
	}
	for _, e := range d.ByName {
		if sub := e.Node.Dir; sub != nil && affected(sub.Path) && (!due || !sub.local) {
			paths = r.appendDue(paths, e.Node, affected, since)
		}
	}
	return paths
}

// statDue asks again for the affected names that are valid only through a single answer from before since.
func (r *Refresher) statDue(affected selector, since time.Time) []*call {
	l := r.loader
	var calls []*call
	walk(r.table.Root, affected, func(dir *Node) {
		var names []string
		for name, single := range dir.Dir.singles {
			if single.began.Before(since) && l.validFor(dir) == 0 && l.nameValidFor(dir, name) > 0 && affected(dir.Dir.Join(name)) {
				names = append(names, name)
			}
		}
		for batch := range slices.Chunk(names, prefetch.MaxDirs) {
			calls = append(calls, l.stat(dir, batch...))
		}
	})
	return calls
}

// await waits for calls. It stops retrying one when the listings that it would replace have expired.
func (r *Refresher) await(ctx context.Context, calls []*call) error {
	var err error
	for _, c := range calls {
		expired := func() bool { return time.Since(c.Began) >= r.loader.opts.TTL }
		for !c.done {
			if expired() {
				c.stopRetrying()
			}
			if err := r.wait(ctx); err != nil {
				return err
			}
		}
		if c.err != nil && (!expired() || api.CodeOf(c.err) != api.CodeUnavailable) {
			err = c.err
		}
	}
	return err
}

func (r *Refresher) wait(ctx context.Context) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return r.mu.Wait(nil)
}
