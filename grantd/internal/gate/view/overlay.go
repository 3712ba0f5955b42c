package view

import (
	"context"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/held"
	"github.com/grantfs/grantfs/grantd/internal/gate/paths"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// overlaid returns, unfiltered, the changes that a run sees on top of the bucket. Most runs see none.
func (v *Viewer) overlaid(ctx context.Context, run *access.Run) (changes []api.HeldChange, _ error) {
	holder := run.View
	switch {
	case run.Replay:
		return v.rewind(ctx, run)
	case run.Resumed:
		holder = run
	case holder == nil:
		return nil, nil
	}
	state, err := v.Held.Load(ctx, run.Claims.Workspace, holder.ID)
	if err != nil {
		return nil, err
	}
	for _, e := range state.Entries {
		if holder != run || strings.HasSuffix(e.WriteID, held.ResumedSuffix) { // a run's node shows it its own changes
			changes = append(changes, e.Shown())
		}
	}
	return changes, nil
}

// changesTo returns the changes that put each entry in its slot, or for nil empty the slot.
func changesTo(entries map[ledger.Slot]*api.Entry) []api.HeldChange {
	var removals, creations []api.HeldChange
	for at, e := range entries {
		switch {
		case e != nil && at.Dir:
			creations = append(creations, api.HeldChange{Op: api.OpMkdir, Entry: *e})
		case e != nil:
			creations = append(creations, api.HeldChange{Op: api.OpPut, Entry: *e})
		case at.Dir:
			removals = append(removals, api.HeldChange{Op: api.OpRmdir, Entry: api.Entry{Path: at.Path}})
		default:
			removals = append(removals, api.HeldChange{Op: api.OpDelete, Entry: api.Entry{Path: at.Path}})
		}
	}
	return append(removals, creations...)
}

// overlay is changes on top of the bucket, arranged for listing. The zero value changes nothing.
type overlay struct {
	changes map[string]api.HeldChange
	// files and dirs are, for each directory, what the changes add to it.
	files map[string][]api.Entry
	dirs  map[string][]string
	made  map[string]bool
	// cutoff, unless it is zero, hides the objects that were written after it.
	cutoff time.Time
}

func newOverlay(changes []api.HeldChange) overlay {
	o := overlay{
		changes: make(map[string]api.HeldChange, len(changes)),
		files:   map[string][]api.Entry{}, dirs: map[string][]string{}, made: map[string]bool{},
	}
	for _, c := range changes {
		o.changes[c.Path] = c
		switch dir := paths.Parent(c.Path); c.Op {
		case api.OpPut:
			o.files[dir] = append(o.files[dir], c.Entry)
			o.makeDir(dir)
		case api.OpMkdir:
			o.makeDir(c.Path)
		case api.OpDelete, api.OpRmdir:
		}
	}
	return o
}

func (o overlay) makeDir(dir string) {
	for ; dir != "" && !o.made[dir]; dir = paths.Parent(dir) {
		o.made[dir] = true
		o.dirs[paths.Parent(dir)] = append(o.dirs[paths.Parent(dir)], dir)
	}
}

// hasDir reports whether dir exists whatever the bucket holds.
func (o overlay) hasDir(dir string) bool { return o.made[dir] }

// removesDir reports whether dir was removed, or gave way to a file. With a cutoff, any directory may be too new.
func (o overlay) removesDir(dir string) bool {
	op := o.changes[dir].Op
	return op == api.OpRmdir || op == api.OpPut || !o.cutoff.IsZero() && dir != ""
}

// keepsMarker reports whether marker shows that dir was there before the cutoff.
func (o overlay) keepsMarker(dir string, marker storage.Object) bool {
	return !o.cutoff.IsZero() && marker.ETag != "" && !o.tooNew(marker) && o.changes[dir].Op == ""
}

// hidesFile reports whether the bucket's file at path was replaced or deleted.
func (o overlay) hidesFile(path string) bool {
	_, changed := o.changes[path]
	return changed
}

// tooNew reports whether an object was written after the cutoff.
func (o overlay) tooNew(object storage.Object) bool {
	return !o.cutoff.IsZero() && object.Modified.After(o.cutoff)
}

// entry returns the file, link or directory that a change of that kind puts at path.
func (o overlay) entry(path string, op api.Op) (api.Entry, bool) {
	c := o.changes[path]
	return c.Entry, c.Op == op
}
