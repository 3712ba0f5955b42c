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

// view brings the tree up to date with notices. That waits for the store, which the watch must never do.
type view struct {
	tree *tree.Tree
	// outdated is nudged when there is something for update to do.
	outdated chan struct{}

	mu    sync.Mutex
	paths []string

	updating sync.Mutex
	shown    *grant.Claims
}

// changed notes paths that another run has published.
func (v *view) changed(paths []string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if len(v.paths) <= maxChanged {
		v.paths = append(v.paths, paths...)
	}
	nudge(v.outdated)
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
	paths := v.paths
	v.paths = nil
	v.mu.Unlock()

	latest := claims()
	switch {
	case latest != v.shown:
		err = v.tree.SetGrant(ctx, latest)
	case len(paths) > maxChanged:
		err = v.tree.RefreshAll(ctx)
	case len(paths) > 0:
		err = v.tree.Refresh(ctx, paths)
	}
	if err == nil {
		v.shown = latest
	} else if api.CodeOf(err) == api.CodeUnavailable {
		v.changed(paths)
	}
	return err
}
