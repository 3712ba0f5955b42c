package staging

import (
	"maps"
	"slices"

	"github.com/grantfs/grantfs/fusefs/cache"
	"github.com/grantfs/grantfs/grantd/api"
)

// A change may rest on stored bytes, which anyone with access to the bucket can replace. So those are copied to a
// spool, or else pinned in history.

// Resting receives whenever Unpinned may have more to return.
func (a *Area) Resting() <-chan struct{} { return a.rested }

func (a *Area) rest(in *Inode) {
	if _, known := a.resting[in]; known || !in.restsOnOrigin() {
		return
	}
	a.resting[in] = false
	select {
	case a.rested <- struct{}{}:
	default:
	}
}

// NeedsPin returns the stored version that a change to in would rest on, unless that is pinned or about to be.
func (a *Area) NeedsPin(in *Inode) (cache.Object, bool) {
	a.mu.Lock()
	defer a.unlock()
	_, known := a.resting[in]
	return in.origin, !known && in.restsOnOrigin()
}

// Pinned notes that the version that NeedsPin returned is in history.
func (a *Area) Pinned(in *Inode, origin cache.Object) {
	a.mu.Lock()
	defer a.unlock()
	if in.origin == origin {
		a.resting[in] = true
	}
}

// Unpinned returns the stored versions that the run still needs although it has changed, moved or deleted their paths.
// Those that the pending cut uses up are left out. Call pinned once they are.
func (a *Area) Unpinned() (sources []api.Source, pinned func()) {
	a.mu.Lock()
	defer a.unlock()
	wanted := map[*Inode]api.Source{}
	for in, pinned := range a.resting {
		if !pinned && in.restsOnOrigin() {
			wanted[in] = api.Source{Path: in.origin.Path, Version: in.origin.Version}
		}
	}
	if a.pending != nil && len(wanted) > 0 {
		for _, part := range a.pending.parts {
			delete(wanted, part.inode)
		}
	}
	return slices.Collect(maps.Values(wanted)), func() {
		a.mu.Lock()
		defer a.unlock()
		for in, source := range wanted {
			if _, ok := a.resting[in]; ok && source.Path == in.origin.Path && source.Version == in.origin.Version {
				a.resting[in] = true
			}
		}
	}
}
