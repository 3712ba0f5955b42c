package staging

import (
	"maps"
	"slices"

	"github.com/grantfs/grantfs/fusefs/cache"
	"github.com/grantfs/grantfs/grantd/api"
)

// A change may keep bytes of its origin, which anyone with access to the bucket can replace before the change is
// published. So those bytes are copied to a spool, or else the origin is pinned: grantd keeps it in history.

// PinsNeeded receives whenever Unpinned may have more to return.
func (a *Area) PinsNeeded() <-chan struct{} { return a.pinsNeeded }

func (a *Area) requestPin(in *Inode) {
	if _, known := a.pinned[in]; known || !in.needsOrigin() {
		return
	}
	a.pinned[in] = false
	select {
	case a.pinsNeeded <- struct{}{}:
	default:
	}
}

// NeedsPin returns the stored version that a change to in would depend on, unless that is pinned or about to be.
func (a *Area) NeedsPin(in *Inode) (cache.Object, bool) {
	a.mu.Lock()
	defer a.unlock()
	_, known := a.pinned[in]
	return in.origin, !known && in.needsOrigin()
}

// Pinned notes that the version that NeedsPin returned is in history.
func (a *Area) Pinned(in *Inode, origin cache.Object) {
	a.mu.Lock()
	defer a.unlock()
	if in.origin == origin {
		a.pinned[in] = true
	}
}

// Unpinned returns the stored versions that the run still needs although it has changed, moved or deleted their paths.
// It leaves out those of files that the pending cut publishes. Call pinned once the rest have been pinned.
func (a *Area) Unpinned() (sources []api.Source, pinned func()) {
	a.mu.Lock()
	defer a.unlock()
	wanted := map[*Inode]api.Source{}
	for in, pinned := range a.pinned {
		if !pinned && in.needsOrigin() {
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
			if _, ok := a.pinned[in]; ok && source.Path == in.origin.Path && source.Version == in.origin.Version {
				a.pinned[in] = true
			}
		}
	}
}
