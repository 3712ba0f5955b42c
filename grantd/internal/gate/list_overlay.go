package gate

import (
	"context"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// overlaid returns, unfiltered, the changes that a run sees on top of the bucket. Most runs see none.
func (g *Gate) overlaid(ctx context.Context, run *Run) (changes []api.HeldChange, _ error) {
	holder := run.View
	switch {
	case run.Replay:
		return g.rewind(ctx, run)
	case run.Resumed:
		holder = run
	case holder == nil:
		return nil, nil
	}
	state, err := g.loadHeld(ctx, run.Claims.Workspace, holder.ID)
	if err != nil {
		return nil, err
	}
	for _, e := range state.entries {
		if holder != run || strings.HasSuffix(e.ID, resumedMark) { // its node has the run's own
			changes = append(changes, e.change())
		}
	}
	return changes, nil
}

// overlay is such changes, arranged for listing. The zero value changes nothing.
type overlay struct {
	changes map[string]api.HeldChange
	// files and dirs are, for each directory, what the changes add to it.
	files map[string][]api.Entry
	dirs  map[string][]string
	made  map[string]bool
	// horizon, unless it is zero, hides the objects that were written after it.
	horizon time.Time
}

func newOverlay(changes []api.HeldChange) overlay {
	o := overlay{
		changes: make(map[string]api.HeldChange, len(changes)),
		files:   map[string][]api.Entry{}, dirs: map[string][]string{}, made: map[string]bool{},
	}
	for _, c := range changes {
		o.changes[c.Path] = c
		switch c.Op {
		case api.OpPut:
			o.files[parentOf(c.Path)] = append(o.files[parentOf(c.Path)], c.Entry)
			o.makeDir(parentOf(c.Path))
		case api.OpMkdir:
			o.makeDir(c.Path)
		case api.OpDelete, api.OpRmdir:
		}
	}
	return o
}

func (o overlay) makeDir(dir string) {
	for ; dir != "" && !o.made[dir]; dir = parentOf(dir) {
		o.made[dir] = true
		o.dirs[parentOf(dir)] = append(o.dirs[parentOf(dir)], dir)
	}
}

// hasDir reports whether dir exists whatever the bucket holds.
func (o overlay) hasDir(dir string) bool { return o.made[dir] }

// removesDir reports whether dir was removed, or gave way to a file. With a horizon, any directory may be too new.
func (o overlay) removesDir(dir string) bool {
	op := o.changes[dir].Op
	return op == api.OpRmdir || op == api.OpPut || !o.horizon.IsZero() && dir != ""
}

// keepsMarker reports whether marker shows that dir was there before the horizon.
func (o overlay) keepsMarker(dir string, marker storage.Object) bool {
	return !o.horizon.IsZero() && marker.ETag != "" && !o.tooNew(marker) && o.changes[dir].Op == ""
}

// hidesFile reports whether the bucket's file at path was replaced or deleted.
func (o overlay) hidesFile(path string) bool {
	_, changed := o.changes[path]
	return changed
}

// tooNew reports whether an object lies past the horizon.
func (o overlay) tooNew(object storage.Object) bool {
	return !o.horizon.IsZero() && object.Modified.After(o.horizon)
}

// entry returns the file, link or directory that a change puts at path.
func (o overlay) entry(path string, op api.Op) (api.Entry, bool) {
	c := o.changes[path]
	return c.Entry, c.Op == op
}
