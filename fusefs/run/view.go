package run

import (
	"context"
	"sync"

	"github.com/grantfs/grantfs/fusefs/tree"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// maxChanged bounds the paths that wait to be refreshed. Past it, everything is.
const maxChanged = 100_000

// changes are the paths that other runs have published up to the notice seq.
type changes struct {
	seq   int64
	paths []string
}

func (c *changes) add(paths []string) {
	if !c.all() {
		c.paths = append(c.paths, paths...)
	}
}

func (c *changes) all() bool { return len(c.paths) > maxChanged }

func newView(t *tree.Tree, claims *grant.Claims, seq int64) *view {
	return &view{tree: t, shown: claims, heard: changes{seq: seq}, outdated: make(chan struct{}, 1), arrived: make(chan struct{}, 1)}
}

// view brings the tree up to date with notices. That waits for the store, which the watch must never do.
type view struct {
	tree *tree.Tree
	// outdated is nudged when there is something for update to do.
	outdated chan struct{}

	mu sync.Mutex
	// heard is what the tree has yet to show, and shownPaths what it has yet to list again.
	heard, shownPaths changes
	// arrived is nudged when there is something for advance to do.
	arrived   chan struct{}
	advancing sync.Mutex

	updating sync.Mutex
	shown    *grant.Claims
}

// hear takes whole cuts, unless it has them already.
func (v *view) hear(c changes) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if c.seq > v.heard.seq {
		v.heard.seq = c.seq
		v.heard.add(c.paths)
		nudge(v.arrived)
	}
}

// seq returns the last notice that it has heard.
func (v *view) seq() int64 {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.heard.seq
}

// show has the tree show cuts as they are heard of. Unlike follow it does not wait for the store.
func (v *view) show(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-v.arrived:
			v.advance(ctx)
		}
	}
}

func (v *view) advance(ctx context.Context) {
	v.advancing.Lock()
	defer v.advancing.Unlock()
	v.mu.Lock()
	c := v.heard
	v.heard.paths = nil
	v.mu.Unlock()
	_ = v.tree.Advance(ctx, c.seq, c.paths, c.all()) // it fails only when ctx ends
	v.relist(c.paths)
}

// relist leaves paths to update.
func (v *view) relist(paths []string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.shownPaths.add(paths); len(paths) > 0 {
		nudge(v.outdated)
	}
}

func (v *view) follow(ctx context.Context, claims func() *grant.Claims) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-v.outdated:
			// After any other failure, listings catch up when they run out.
			_ = api.Retry(ctx, func() error { return v.update(ctx, claims) })
		}
	}
}

// update shows the latest grant and the changes noted so far.
func (v *view) update(ctx context.Context, claims func() *grant.Claims) (err error) {
	v.updating.Lock()
	defer v.updating.Unlock()
	v.mu.Lock()
	c := v.shownPaths
	v.shownPaths.paths = nil
	v.mu.Unlock()

	latest := claims()
	switch {
	case latest != v.shown:
		err = v.tree.SetGrant(ctx, latest)
	case c.all():
		err = v.tree.RefreshAll(ctx)
	case len(c.paths) > 0:
		err = v.tree.Refresh(ctx, c.paths)
	}
	if err == nil {
		v.shown = latest
	} else if api.CodeOf(err) == api.CodeUnavailable {
		v.relist(c.paths)
	}
	return err
}
