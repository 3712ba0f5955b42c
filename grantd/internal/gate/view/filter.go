package view

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/paths"
)

// anyName stands for a name that no pattern singles out.
const anyName = "\x01any name\x01"

// filter decides what one call may see of a workspace. It is safe for concurrent use.
type filter struct {
	ws grant.Workspace
	// rights must all allow what is shown.
	rights  []*access.Rights
	overlay overlay
	// asOf is the notice after which other runs' published cuts are taken out, or nil for the latest.
	asOf *int64

	mu sync.Mutex
	// dirs caches the answers of granted, each of which may have taken a search of the grant's automaton.
	dirs map[string]grant.Visibility
}

// newFilter lays over the bucket those of changes that show nothing hidden.
func newFilter(run *access.Run, rights []*access.Rights, changes []api.HeldChange) *filter {
	f := &filter{ws: run.Claims.Workspace, rights: rights, dirs: map[string]grant.Visibility{}}
	f.overlay = newOverlay(slices.DeleteFunc(changes, func(c api.HeldChange) bool {
		return c.Op == api.OpPut && !f.readable(c.Path, c.Version) || c.Op == api.OpMkdir && f.granted(c.Path) != grant.Visible
	}), run.InFork())
	return f
}

// filterFor returns what run sees, and of that only what each of narrower reads.
func (v *Viewer) filterFor(ctx context.Context, run *access.Run, call focus, narrower ...*access.Run) (*filter, error) {
	rights, err := v.Access.Rights(ctx, run)
	if err != nil {
		return nil, err
	}
	for _, n := range narrower {
		rights = append(rights, &access.Rights{Run: n})
	}
	seen, asOf, err := v.overlaid(ctx, run, call)
	f := newFilter(run, rights, changesTo(seen))
	f.asOf = asOf
	if run.Replay {
		f.overlay.cutoff = run.View.Started
	}
	return f, err
}

// admit checks the paths that a call names, logs those that the grant hides, and returns the run's filter.
func (v *Viewer) admit(ctx context.Context, run *access.Run, call focus) (*filter, error) {
	f, err := v.filterFor(ctx, run, call)
	if err != nil {
		return nil, err
	}
	var hidden []access.Request
	for _, path := range call.paths {
		if path == "" {
			continue
		}
		if err := run.CheckPath(path); err != nil {
			return nil, err
		}
		if f.granted(path) == grant.Hidden && !f.mayRead(path) {
			hidden = append(hidden, access.Request{Action: grant.Read, Path: path})
		}
	}
	_, err = v.Access.Check(ctx, run, hidden)
	return f, err
}

// readable reports whether every grant shows that version.
func (f *filter) readable(path, version string) bool {
	return !slices.ContainsFunc(f.rights, func(r *access.Rights) bool { return !r.ReadsVersion(path, version) })
}

// mayRead reports whether some version of path could be readable.
func (f *filter) mayRead(path string) bool {
	return !slices.ContainsFunc(f.rights, func(r *access.Rights) bool { return !r.ReadsSomeVersion(path) })
}

// granted returns the least visibility that any of the grants gives a directory.
func (f *filter) granted(dir string) grant.Visibility {
	f.mu.Lock()
	least, known := f.dirs[dir]
	f.mu.Unlock()
	if known {
		return least
	}
	least = grant.Visible
	for _, r := range f.rights {
		least = min(least, r.Visibility(dir))
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.dirs[dir] = least
	return least
}

// visibility is granted, as the overlay leaves it.
func (f *filter) visibility(dir string) grant.Visibility {
	switch {
	case f.overlay.hasDir(dir):
		return grant.Visible
	case f.overlay.removesDir(dir): // it stays only for the sake of what is still below it
		return min(grant.Maybe, f.granted(dir))
	}
	return f.granted(dir)
}

// alwaysEmpty reports whether dir shows as empty whatever the bucket holds, as does an output area that the run has not
// written to.
func (f *filter) alwaysEmpty(dir string) bool {
	below := func(root string) bool { return strings.HasPrefix(root, paths.Prefix(dir)) }
	return f.visibility(dir) == grant.Hidden || slices.ContainsFunc(f.rights, func(r *access.Rights) bool {
		return !r.WroteIn(dir) && !r.Rules.AllowsBelow(dir) && !slices.ContainsFunc(r.Rules.WriteRoots(), below)
	})
}

// showsAnyName reports whether directories of any name below dir may be visible. Only then is it worth listing a whole
// subtree at once. The answer steers requests, never what is shown.
func (f *filter) showsAnyName(dir string) bool {
	return f.granted(paths.Prefix(dir)+anyName) != grant.Hidden
}

// prefix returns what the keys below dir start with.
func (f *filter) prefix(dir string) string { return f.ws.Key(paths.Prefix(dir)) }
