package gate

import (
	"context"
	"fmt"
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// heldEntries returns the latest held change of each path of holder, unfiltered.
func (g *Gate) heldEntries(ctx context.Context, holder *Run) ([]api.HeldChange, error) {
	state, err := g.loadHeld(ctx, holder.Claims.Workspace, holder.ID)
	if err != nil {
		return nil, err
	}
	changes := make([]api.HeldChange, len(state.entries))
	for i, e := range state.entries {
		changes[i] = e.change()
	}
	return changes, nil
}

func (e *heldEntry) change() api.HeldChange {
	return api.HeldChange{
		Op: e.Op, Entry: api.Entry{Path: e.Path, Version: e.Version, Size: e.Size, Attr: e.Attr, Target: e.Target},
		SHA256: e.SHA256, Base: e.Expect, Reason: e.Reason,
	}
}

// incidental reports whether the change only records the attributes of a directory that has files. Such changes are
// not shown; they go along with the files.
func (e *heldEntry) incidental() bool { return e.Op == api.OpMkdir && !e.Empty }

func (e *heldEntry) readableBy(run *Run) bool {
	if e.slot().Dir {
		return run.Rules.Dir(e.Path) == grant.Visible
	}
	return run.Rules.Check(grant.Read, e.Path, false).Allowed
}

// Held lists the held changes of the run that req names, as far as run's grant lets it read their paths.
func (g *Gate) Held(ctx context.Context, run *Run, req api.HeldRequest) ([]api.HeldChange, error) {
	if err := checkHeldRequest(run, req); err != nil {
		return nil, err
	}
	state, err := g.loadHeld(ctx, run.Claims.Workspace, req.Run)
	if err != nil {
		return nil, err
	}
	entries, _ := state.named(run, req.Paths)
	return g.describeHeld(ctx, run.Claims.Workspace, entries)
}

func checkHeldRequest(run *Run, req api.HeldRequest) error {
	if !validID.MatchString(req.Run) {
		return &api.Error{Code: api.CodeInvalid, Message: fmt.Sprintf("%.70q is not the id of a run", req.Run)}
	}
	if err := checkCount(len(req.Paths), api.MaxChanges, "paths"); err != nil {
		return err
	}
	for _, p := range req.Paths {
		if err := checkPath(run, p); err != nil {
			return err
		}
	}
	return nil
}

// named returns the entries that run may read at or below paths, or for no paths all of them, and the paths that had none.
func (h *heldState) named(run *Run, paths []string) (entries []*heldEntry, unmatched []string) {
	matched := map[string]bool{}
	for _, p := range paths {
		matched[p] = false
	}
	for _, e := range h.entries {
		if !e.readableBy(run) {
			continue
		}
		wanted := len(paths) == 0
		for p := range dirsAbove(e.Path + "/") {
			if _, asked := matched[p]; asked {
				matched[p], wanted = true, true
			}
		}
		if wanted {
			entries = append(entries, e)
		}
	}
	return entries, slices.DeleteFunc(slices.Clone(paths), func(p string) bool { return matched[p] })
}

// describeHeld returns entries as clients see them, each with what the workspace has at its path.
func (g *Gate) describeHeld(ctx context.Context, ws grant.Workspace, entries []*heldEntry) ([]api.HeldChange, error) {
	changes := []api.HeldChange{}
	var keys []string
	for _, e := range entries {
		if !e.incidental() {
			changes, keys = append(changes, e.change()), append(keys, ws.Key(e.Path))
		}
	}
	found, err := g.survey(ctx, ws.Bucket, keys)
	if err != nil || len(found) == 0 {
		return changes, err
	}
	var objects []storage.Object
	var present []*api.HeldChange
	for i, key := range keys {
		if o, ok := found[key]; ok && (changes[i].Op == api.OpPut || changes[i].Op == api.OpDelete) {
			objects, present = append(objects, o), append(present, &changes[i])
		}
	}
	snapshot, err := g.index.Open(ctx, ws)
	if err != nil {
		return nil, err
	}
	records, err := snapshot.Describe(ctx, objects)
	if err != nil {
		return nil, err
	}
	for i, r := range records {
		present[i].Current = new(r.Entry())
	}
	return changes, nil
}
