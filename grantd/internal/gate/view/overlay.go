package view

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/fork"
	"github.com/grantfs/grantfs/grantd/internal/gate/held"
	"github.com/grantfs/grantfs/grantd/internal/gate/paths"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// contents says what is in some slots. Nil is nothing.
type contents map[ledger.Slot]*api.Entry

// focus is what one call asks about.
type focus struct {
	// paths are those named, each of which stands for all below it too.
	paths []string
	// asOf is as in api.ListRequest.
	asOf *int64
}

// covers returns a function that reports whether a path is at or below one of those named.
func (f focus) covers() func(string) bool {
	named := map[string]bool{}
	for _, p := range f.paths {
		named[p] = true
	}
	return func(path string) bool {
		for ; !named[""] && !named[path]; path = paths.Parent(path) {
			if path == "" {
				return false
			}
		}
		return true
	}
}

// overlaid returns, unfiltered, what a run sees in place of the bucket's. For most runs that is nothing. It also returns
// the notice after which published cuts have yet to be taken out, or nil for the latest.
func (v *Viewer) overlaid(ctx context.Context, run *access.Run, call focus) (seen contents, asOf *int64, err error) {
	seen, asOf = contents{}, call.asOf
	if run.InFork() {
		seen, asOf, err = v.forked(ctx, run, call)
		if err != nil {
			return nil, nil, err
		}
	}
	if run.Replay {
		then, err := v.rewind(ctx, run)
		maps.Copy(seen, then)
		return seen, asOf, err
	}
	entries, err := v.heldFor(ctx, run)
	for _, e := range entries {
		seen[e.Slot()] = nil
		if e.Op == api.OpPut || e.Op == api.OpMkdir {
			seen[e.Slot()] = new(e.Stored())
		}
	}
	return seen, asOf, err
}

// heldFor returns, oldest first, the held changes that a run sees.
func (v *Viewer) heldFor(ctx context.Context, run *access.Run) (entries []*held.Entry, err error) {
	if run.Shares {
		entries, err = v.heldBySiblings(ctx, run)
	}
	holder := run.View
	if run.Resumed {
		holder = run
	}
	if holder != nil && err == nil {
		state, err := v.Held.Load(ctx, run.Claims.Workspace, holder.ID)
		if err != nil {
			return nil, err
		}
		for _, e := range state.Entries {
			if holder != run || strings.HasSuffix(e.WriteID, held.ResumedSuffix) { // a run's node shows it its own changes
				entries = append(entries, e)
			}
		}
	}
	slices.SortStableFunc(entries, func(a, b *held.Entry) int { return cmp.Compare(a.Time, b.Time) })
	return entries, err
}

// forked is the part of overlaid that comes from the run's fork.
func (v *Viewer) forked(ctx context.Context, run *access.Run, call focus) (contents, *int64, error) {
	if err := v.Forks.Check(ctx, run.Fork.ID()); err != nil {
		return nil, nil, err
	}
	records, seq, err := v.Forks.Overlay(ctx, run.Fork, run.ID, *cmp.Or(call.asOf, new(ledger.Unended)), call.covers())
	seen := make(contents, len(records))
	for at, r := range records {
		seen[at] = fork.EntryOf(r)
	}
	return seen, &seq, err
}

// changesTo returns the changes that put each entry in its slot, or for nil empty the slot.
func changesTo(all contents) []api.HeldChange {
	var removals, creations []api.HeldChange
	for at, e := range all {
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
	// doubted has the directories that exist only if something turns out to be left in them.
	doubted map[string]bool
	// cutoff, unless it is zero, hides the objects that were written after it.
	cutoff time.Time
}

// newOverlay arranges changes. A node names each directory that it makes or empties, but other writers need not. So in a
// fork, whose changes are anyone's, a directory exists as it would in the bucket: by its marker, or by what is in it.
func newOverlay(changes []api.HeldChange, inFork bool) overlay {
	o := overlay{
		changes: make(map[string]api.HeldChange, len(changes)),
		files:   map[string][]api.Entry{}, dirs: map[string][]string{}, made: map[string]bool{}, doubted: map[string]bool{},
	}
	for _, c := range changes {
		if c.Op != api.OpDelete || !o.hidesFile(c.Path) { // any other change at the path hides the file too, and says more
			o.changes[c.Path] = c
		}
		switch dir := paths.Parent(c.Path); {
		case c.Op == api.OpPut:
			o.files[dir] = append(o.files[dir], c.Entry)
			o.makeDir(dir)
		case c.Op == api.OpMkdir && inFork && c.Version == "":
			o.doubt(c.Path)
		case c.Op == api.OpMkdir:
			o.makeDir(c.Path)
		case inFork:
			o.doubt(dir)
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

// doubt puts a directory in doubt, with those above it.
func (o overlay) doubt(dir string) {
	for ; dir != "" && !o.doubted[dir]; dir = paths.Parent(dir) {
		o.doubted[dir] = true
	}
}

// hasDir reports whether dir exists whatever the bucket holds.
func (o overlay) hasDir(dir string) bool { return o.made[dir] }

// doubtsDir reports whether the bucket may have dir only for the sake of what the overlay hides.
func (o overlay) doubtsDir(dir string) bool { return o.doubted[dir] || !o.cutoff.IsZero() && dir != "" }

// removesDir reports whether dir was removed, gave way to a file, or is in doubt.
func (o overlay) removesDir(dir string) bool {
	op := o.changes[dir].Op
	return op == api.OpRmdir || op == api.OpPut || o.doubtsDir(dir)
}

// keepsMarker reports whether marker shows that a directory in doubt exists.
func (o overlay) keepsMarker(dir string, marker storage.Object) bool {
	return o.doubtsDir(dir) && marker.ETag != "" && !o.tooNew(marker) && o.changes[dir].Op == ""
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
