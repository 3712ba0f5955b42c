package review

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/commit"
	"github.com/grantfs/grantfs/grantd/internal/gate/held"
	"github.com/grantfs/grantfs/grantd/internal/gate/lock"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// RemoveCapture has run discard what old holds of its capture, and delete the capture's directory from the workspace. It
// refuses if old holds anything else, and can be repeated. No grant allows this, so the caller decides who may. run must
// read the capture, and have old's output area.
func (r *Reviewer) RemoveCapture(ctx context.Context, run, old *access.Run) error {
	ctx, unlock, err := r.Locks.Runs.Lock(ctx, lock.Set{old.ID: true, run.ID: true})
	if err != nil {
		return err
	}
	defer unlock()
	state, err := r.Log.Load(ctx, run.Claims.Workspace, old.ID)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(state.Entries, func(e *held.Entry) bool { return e.CaptureDir == "" && !e.Implicit() }) {
		return &api.Error{Code: api.CodeConflict, Message: fmt.Sprintf("run %s holds changes", old.ID), Hint: "apply or discard them first"}
	}
	if err := r.dropHeld(ctx, run, old.ID, state.Entries); err != nil || old.Claims.Outputs == "" {
		return err
	}
	changes, err := r.removalOf(ctx, run, old.Claims.CapturePath(old.ID))
	for some := range slices.Chunk(changes, api.MaxChanges) {
		if _, err := r.Commits.Do(ctx, commit.Request{Run: run, Mode: commit.ModePublish, ID: api.NewID(), Changes: some}); err != nil {
			return err
		}
	}
	return err
}

// dropHeld is Discard without its checks, which no grant passes for the capture of a run that had no output area.
func (r *Reviewer) dropHeld(ctx context.Context, run *access.Run, holder string, entries []*held.Entry) error {
	if len(entries) == 0 {
		return nil
	}
	if _, err := r.Log.Append(ctx, run.Claims.Workspace, holder, held.Segment{Resolved: discarding(entries)}); err != nil {
		return err
	}
	return decision{Reviewer: r, run: run, holder: holder, kind: receipt.Discarded}.record(ctx, entries)
}

// removalOf returns the changes that delete a capture's directory with all that is in it, deepest first.
func (r *Reviewer) removalOf(ctx context.Context, run *access.Run, dir string) (changes []commit.Change, _ error) {
	var entries []api.Entry
	err := r.View.List(ctx, run, api.ListRequest{Dirs: []string{dir}, Ahead: api.Everything}, func(l api.Listing) error {
		entries = append(entries, l.Entries...)
		return nil
	})
	if err != nil || len(entries) == 0 {
		return nil, err
	}
	slices.SortFunc(entries, func(a, b api.Entry) int { return strings.Compare(b.Path, a.Path) })
	for _, e := range append(entries, api.Entry{Path: dir, Attr: run.DefaultDirAttr()}) {
		change := api.Change{Op: api.OpDelete, Path: e.Path, Base: e.Version}
		if e.Type() == api.TypeDir {
			change = api.Change{Op: api.OpRmdir, Path: e.Path}
		}
		changes = append(changes, commit.Change{Change: change, CaptureDir: path.Dir(dir)})
	}
	return changes, nil
}
