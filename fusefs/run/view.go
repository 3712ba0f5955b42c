package run

import (
	"context"
	"sync"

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

// refresher is the part of a *tree.Tree that a view drives.
type refresher interface {
	Advance(ctx context.Context, seq int64, paths []string, all bool) error
	Refresh(ctx context.Context, paths []string) error
	RefreshAll(ctx context.Context) error
	Follow(paths []string)
	SetGrant(ctx context.Context, claims *grant.Claims) error
}

// view brings the tree up to date with notices, off the watch's goroutine, which must never wait. It does so in two
// steps. advance makes a cut visible at once, with no request. refresh then lists the changed directories again, which
// waits for the store.
type view struct {
	tree refresher
	// needsAdvance and needsRefresh are signaled when there is work for that step.
	needsAdvance, needsRefresh chan struct{}

	mu                   sync.Mutex
	toAdvance, toRefresh changes

	advancing sync.Mutex

	refreshing sync.Mutex
	shown      *grant.Claims // the grant that the tree has
}

func newView(tree refresher, claims *grant.Claims, seq int64) *view {
	return &view{
		tree: tree, shown: claims, toAdvance: changes{seq: seq},
		needsAdvance: make(chan struct{}, 1), needsRefresh: make(chan struct{}, 1),
	}
}

// receive takes whole cuts, unless it has them already.
func (v *view) receive(c changes) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if c.seq > v.toAdvance.seq {
		v.toAdvance.seq = c.seq
		v.toAdvance.add(c.paths)
		signal(v.needsAdvance)
	}
}

// seq returns the last notice that it has received.
func (v *view) seq() int64 {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.toAdvance.seq
}

func (v *view) keepAdvancing(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-v.needsAdvance:
			v.advance(ctx)
		}
	}
}

func (v *view) advance(ctx context.Context) {
	v.advancing.Lock()
	defer v.advancing.Unlock()
	v.mu.Lock()
	c := v.toAdvance
	v.toAdvance.paths = nil
	v.mu.Unlock()
	_ = v.tree.Advance(ctx, c.seq, c.paths, c.all()) // it fails only when ctx ends
	v.queueRefresh(c.paths)
}

func (v *view) queueRefresh(paths []string) {
	if len(paths) == 0 {
		return
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.toRefresh.add(paths)
	signal(v.needsRefresh)
}

func (v *view) keepRefreshing(ctx context.Context, claims func() *grant.Claims) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-v.needsRefresh:
			// After a failure other than an outage, listings catch up when they expire.
			_ = api.Retry(ctx, func() error { return v.refresh(ctx, claims) })
		}
	}
}

// refresh shows the latest grant, and lists again what has changed so far.
func (v *view) refresh(ctx context.Context, claims func() *grant.Claims) (err error) {
	v.refreshing.Lock()
	defer v.refreshing.Unlock()
	v.mu.Lock()
	c := v.toRefresh
	v.toRefresh.paths = nil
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
		v.tree.Follow(c.paths)
	} else if api.CodeOf(err) == api.CodeUnavailable {
		v.queueRefresh(c.paths)
	}
	return err
}
