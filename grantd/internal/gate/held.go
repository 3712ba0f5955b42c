package gate

import (
	"context"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

func (e *heldEntry) change() api.HeldChange {
	return api.HeldChange{
		Op: e.Op, Entry: api.Entry{Path: e.Path, Version: e.Version, Size: e.Size, Attr: e.Attr, Target: e.Target, Incomplete: e.Lost},
		SHA256: e.SHA256, Base: e.Expect, Reason: e.Reason, Capture: e.Capture != "",
	}
}

// incidental reports whether the change only records the attributes of a directory that has files. Such changes are
// not shown; they go along with the files.
func (e *heldEntry) Implicit() bool { return e.Op == api.OpMkdir && !e.Empty }

// Held lists the held changes of the run that req names, as far as run's grant lets it read their paths.
func (g *Gate) Held(ctx context.Context, run *Run, req api.HeldRequest) ([]api.HeldChange, error) {
	if err := checkSelection(run, api.Selection{Run: req.Run, Paths: req.Paths}); err != nil {
		return nil, err
	}
	state, err := g.loadHeld(ctx, run.Claims.Workspace, req.Run)
	if err != nil {
		return nil, err
	}
	entries, _ := named(run, state.entries, req.Paths)
	return g.describeHeld(ctx, run.Claims.Workspace, entries)
}

// describeHeld returns entries as clients see them, each with what the workspace has at its path.
func (g *Gate) describeHeld(ctx context.Context, ws grant.Workspace, entries []*heldEntry) ([]api.HeldChange, error) {
	changes := []api.HeldChange{}
	var files []slot
	for _, e := range entries {
		if !e.Implicit() {
			changes = append(changes, e.change())
		}
		if !e.Slot().Dir {
			files = append(files, e.Slot())
		}
	}
	now, err := g.describeSlots(ctx, ws, files)
	for i, c := range changes {
		if r := now[slot{Path: c.Path}]; r != nil && (c.Op == api.OpPut || c.Op == api.OpDelete) {
			changes[i].Current = new(r.Entry())
		}
	}
	return changes, err
}
