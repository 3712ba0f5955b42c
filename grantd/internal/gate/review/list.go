package review

import (
	"context"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/held"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

// Held lists the held changes of the run that req names, as far as run's grant lets it read their paths.
func (r *Reviewer) Held(ctx context.Context, run *access.Run, req api.HeldRequest) ([]api.HeldChange, error) {
	if err := checkSelection(run, api.Selection{Run: req.Run, Paths: req.Paths}); err != nil {
		return nil, err
	}
	state, err := r.Log.Load(ctx, run.Claims.Workspace, req.Run)
	if err != nil {
		return nil, err
	}
	entries, _ := selected(run, state.Entries, req.Paths)
	return r.describe(ctx, run, entries)
}

// describe returns entries as clients see them, each with what the workspace has at its path.
func (r *Reviewer) describe(ctx context.Context, run *access.Run, entries []*held.Entry) ([]api.HeldChange, error) {
	changes := []api.HeldChange{}
	var files []ledger.Slot
	for _, e := range entries {
		if !e.Implicit() {
			changes = append(changes, e.Shown())
		}
		if !e.Slot().Dir {
			files = append(files, e.Slot())
		}
	}
	now, err := r.View.Current(ctx, run, files)
	for i, c := range changes {
		if record := now[ledger.SlotOf(c.Op, c.Path)]; record != nil {
			changes[i].Current = new(record.Entry())
		}
	}
	return changes, err
}

// Published lists what the run that req names has published, as far as run's grant lets it read the paths.
func (r *Reviewer) Published(ctx context.Context, run *access.Run, req api.Selection) ([]api.Effect, error) {
	if err := checkSelection(run, req); err != nil {
		return nil, err
	}
	effects, err := r.History.NetEffects(ctx, req.Run)
	effects, _ = selected(run, effects, req.Paths)
	var shown []api.Effect
	for _, e := range effects {
		if !e.Implicit() {
			shown = append(shown, e.Effect)
		}
	}
	return shown, err
}
