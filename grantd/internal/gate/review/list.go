package review

import (
	"context"
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/fork"
	"github.com/grantfs/grantfs/grantd/internal/gate/held"
	"github.com/grantfs/grantfs/grantd/internal/gate/history"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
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
	shown, err := r.describe(ctx, run, entries)
	if err != nil {
		return nil, err
	}
	overtaken := map[string]*api.HeldChange{}
	for i, c := range shown {
		if c.Base != "" && c.Base != history.VersionOf(c.Current) {
			overtaken[c.Path] = &shown[i]
		}
	}
	bases, err := r.bases(ctx, run, req.Run, slices.DeleteFunc(entries, func(e *held.Entry) bool { return overtaken[e.Path] == nil }))
	for e, base := range bases {
		overtaken[e.Path].Original = fork.EntryOf(base)
	}
	return shown, err
}

// bases describes the versions that entries were made from, as far as those still exist.
func (r *Reviewer) bases(ctx context.Context, run *access.Run, holder string, entries []*held.Entry) (map[*held.Entry]*index.Record, error) {
	entries = slices.DeleteFunc(slices.Clone(entries), func(e *held.Entry) bool { return e.Expect == "" || e.Slot().Dir })
	slots := make([]ledger.Slot, len(entries))
	for i, e := range entries {
		slots[i] = e.Slot()
	}
	places := []*access.Run{run}
	if run.InFork() { // what a fork has replaced is still in the bucket
		places = append(places, &access.Run{Claims: run.Claims})
	}
	bases := map[*held.Entry]*index.Record{}
	for _, place := range places {
		now, err := r.View.Current(ctx, place, slots)
		if err != nil {
			return nil, err
		}
		for _, e := range entries {
			if current := now[e.Slot()]; bases[e] == nil && current != nil && current.Version == e.Expect {
				bases[e] = current
			}
		}
	}
	var replaced []api.Source
	for _, e := range entries {
		if bases[e] == nil {
			replaced = append(replaced, api.Source{Path: e.Path, Version: e.Expect})
		}
	}
	old, err := r.History.Records(ctx, run.Claims.Workspace, holder, replaced)
	for _, e := range entries {
		if record, ok := old[api.Source{Path: e.Path, Version: e.Expect}]; ok {
			bases[e] = record.Record
		}
	}
	return bases, err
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
