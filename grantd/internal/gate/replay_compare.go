package gate

import (
	"context"
	"maps"
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// outputsOf returns, for each file that a run leaves changed, its last event. Captured files are no outputs.
func (g *Gate) outputsOf(ctx context.Context, run string) (map[string]receipt.Event, error) {
	outputs, fresh := map[string]receipt.Event{}, map[string]bool{}
	err := g.ledger.Events(ctx, run, func(e receipt.Event) error {
		changes := slices.Contains([]receipt.Kind{receipt.Published, receipt.Deleted, receipt.Held, receipt.Replayed}, e.Kind) ||
			e.Kind == receipt.Discarded && e.Action == grant.Change
		if !changes || e.Witness != receipt.Grantd || e.Action == receipt.Capture || e.Action == "" {
			return nil
		}
		if _, seen := fresh[e.Path]; !seen {
			fresh[e.Path] = e.Base == ""
		}
		if outputs[e.Path] = e; e.Action == grant.Change && fresh[e.Path] { // it came and went
			delete(outputs, e.Path)
		}
		return nil
	})
	return outputs, err
}

// Compare sets a replay beside its original, at the paths that run may read.
func (g *Gate) Compare(ctx context.Context, run, replay *Run) (*api.Comparison, error) {
	c := &api.Comparison{Outputs: []api.ComparedOutput{}, Gone: []string{}, Unrecorded: []string{}}
	if err := g.compareInputs(ctx, run, replay, c); err != nil {
		return nil, err
	}
	was, err := g.outputsOf(ctx, replay.View.ID)
	if err != nil {
		return nil, err
	}
	is, err := g.outputsOf(ctx, replay.ID)
	if err != nil {
		return nil, err
	}
	either := maps.Clone(was)
	maps.Copy(either, is)
	for _, path := range slices.Sorted(maps.Keys(either)) {
		if !readableBy(slot{Path: path}, run) {
			c.Hidden++
			continue
		}
		if is[path].Reason != "" { // a rename or an append uses bytes that the run never opened
			c.Gone = append(c.Gone, path)
		}
		verdict, err := g.verdict(ctx, replay.View, was[path], is[path])
		if err != nil {
			return nil, err
		}
		c.Outputs = append(c.Outputs, api.ComparedOutput{Path: path, Verdict: verdict})
	}
	slices.Sort(c.Gone)
	c.Gone = slices.Compact(c.Gone)
	return c, nil
}

func (g *Gate) compareInputs(ctx context.Context, run, replay *Run, c *api.Comparison) error {
	inputs, err := g.inputsOf(ctx, replay.View.ID)
	if err != nil {
		return err
	}
	opened, err := g.inputsOf(ctx, replay.ID)
	if err != nil {
		return err
	}
	for _, path := range slices.Sorted(maps.Keys(opened)) {
		if _, recorded := inputs[path]; !recorded && readableBy(slot{Path: path}, run) {
			c.Unrecorded = append(c.Unrecorded, path)
		}
	}
	var needed []api.Source
	for _, path := range slices.Sorted(maps.Keys(inputs)) {
		if inputs[path].Size > 0 && readableBy(slot{Path: path}, run) {
			needed = append(needed, api.Source{Path: path, Version: inputs[path].Version})
		}
	}
	places, err := g.whereAre(ctx, replay.View, needed)
	for _, src := range needed {
		if _, found := places[src]; !found {
			c.Gone = append(c.Gone, src.Path)
		}
	}
	return err
}

// verdict compares two events, of which one may be zero. An original that has no digest is read for one.
func (g *Gate) verdict(ctx context.Context, original *Run, was, is receipt.Event) (api.Verdict, error) {
	switch {
	case is.Kind == "":
		return api.Missing, nil
	case was.Kind == "":
		return api.Extra, nil
	case was.Action != is.Action || was.Size != is.Size:
		return api.Differs, nil
	}
	if was.SHA256 == "" && was.Action != grant.Change {
		src := api.Source{Path: was.Path, Version: was.Version}
		places, err := g.whereAre(ctx, original, []api.Source{src})
		if _, found := places[src]; !found {
			return api.Unknown, err
		}
		t := g.newTransfer(ctx, original.Claims.Workspace.Bucket, storage.Conditions{}, nil)
		defer t.close()
		if was.SHA256, err = t.digest(content{places[src]}); err != nil {
			return "", err
		}
	}
	if was.SHA256 != is.SHA256 {
		return api.Differs, nil
	}
	return api.Matches, nil
}

// whereAre returns the bytes of those versions: in the workspace, in history, or among what holder has held.
func (g *Gate) whereAre(ctx context.Context, holder *Run, versions []api.Source) (map[api.Source]span, error) {
	ws := holder.Claims.Workspace
	keys := make([]string, len(versions))
	for i, src := range versions {
		keys[i] = ws.Key(src.Path)
	}
	live, err := g.survey(ctx, ws.Bucket, keys)
	if err != nil {
		return nil, err
	}
	return g.place(ctx, ws, holder.ID, versions, func(path string) storage.Object { return live[ws.Key(path)] })
}
