package review

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// AdmitReplay refuses a replay, which has yet to start, whose grant does not read every input of original.
func (r *Reviewer) AdmitReplay(ctx context.Context, run *access.Run, original string) error {
	inputs, err := r.View.Inputs(ctx, original)
	for _, path := range slices.Sorted(maps.Keys(inputs)) {
		if d := run.Rules.Check(grant.Read, path, false); !d.Allowed {
			message, hint := run.Claims.Refusal(grant.Read, path, d)
			return &api.Error{Code: api.CodeDenied, Message: fmt.Sprintf("cannot replay run %s without its inputs: %s", original, message), Hint: hint}
		}
	}
	return err
}

// Compare sets a replay beside its original, at the paths that run may read.
func (r *Reviewer) Compare(ctx context.Context, run, replay *access.Run) (*api.Comparison, error) {
	c := &api.Comparison{Outputs: []api.ComparedOutput{}, Gone: []string{}, Unrecorded: []string{}}
	if err := r.compareInputs(ctx, run, replay, c); err != nil {
		return nil, err
	}
	was, err := r.outputs(ctx, replay.View.ID)
	if err != nil {
		return nil, err
	}
	is, err := r.outputs(ctx, replay.ID)
	if err != nil {
		return nil, err
	}
	either := maps.Clone(was)
	maps.Copy(either, is)
	for _, path := range slices.Sorted(maps.Keys(either)) {
		if !run.Reads(path) {
			c.Hidden++
			continue
		}
		if is[path].Reason != "" { // it is incomplete: a rename or an append uses bytes that the run never opened
			c.Gone = append(c.Gone, path)
		}
		verdict, err := r.verdict(ctx, replay.View, was[path], is[path])
		if err != nil {
			return nil, err
		}
		c.Outputs = append(c.Outputs, api.ComparedOutput{Path: path, Verdict: verdict})
	}
	slices.Sort(c.Gone)
	c.Gone = slices.Compact(c.Gone)
	return c, nil
}

// outputs returns, for each file that a run leaves changed, its last event. Captured files are no outputs.
func (r *Reviewer) outputs(ctx context.Context, run string) (map[string]receipt.Event, error) {
	outputs, created := map[string]receipt.Event{}, map[string]bool{}
	err := r.Ledger.Events(ctx, run, func(e receipt.Event) error {
		changes := slices.Contains([]receipt.Kind{receipt.Published, receipt.Deleted, receipt.Held, receipt.Replayed}, e.Kind) ||
			e.Kind == receipt.Discarded && e.Action == grant.Change
		if !changes || e.Witness != receipt.Grantd || e.Action == receipt.Capture || e.Action == "" {
			return nil
		}
		if _, seen := created[e.Path]; !seen {
			created[e.Path] = e.Base == ""
		}
		outputs[e.Path] = e
		if e.Action == grant.Change && created[e.Path] { // the run made it, and deleted it again
			delete(outputs, e.Path)
		}
		return nil
	})
	return outputs, err
}

func (r *Reviewer) compareInputs(ctx context.Context, run, replay *access.Run, c *api.Comparison) error {
	inputs, err := r.View.Inputs(ctx, replay.View.ID)
	if err != nil {
		return err
	}
	opened, err := r.View.Inputs(ctx, replay.ID)
	if err != nil {
		return err
	}
	for _, path := range slices.Sorted(maps.Keys(opened)) {
		if _, recorded := inputs[path]; !recorded && run.Reads(path) {
			c.Unrecorded = append(c.Unrecorded, path)
		}
	}
	var needed []api.Source
	for _, path := range slices.Sorted(maps.Keys(inputs)) {
		if inputs[path].Size > 0 && run.Reads(path) {
			needed = append(needed, api.Source{Path: path, Version: inputs[path].Version})
		}
	}
	stored, err := r.locate(ctx, replay.View, needed)
	for _, src := range needed {
		if _, found := stored[src]; !found {
			c.Gone = append(c.Gone, src.Path)
		}
	}
	return err
}

// verdict compares two events, of which one may be zero. An original that has no digest is read for one.
func (r *Reviewer) verdict(ctx context.Context, original *access.Run, was, is receipt.Event) (api.Verdict, error) {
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
		stored, err := r.locate(ctx, original, []api.Source{src})
		if _, found := stored[src]; !found {
			return api.Unknown, err
		}
		t := r.Objects.NewTransfer(ctx, original.Claims.Workspace, storage.Conditions{}, nil)
		defer t.Close()
		was.SHA256, err = t.Digest(stored[src])
		if err != nil {
			return "", err
		}
	}
	if was.SHA256 != is.SHA256 {
		return api.Differs, nil
	}
	return api.Matches, nil
}

// locate returns the bytes of those of versions that are in the workspace, in history, or among what holder holds.
func (r *Reviewer) locate(ctx context.Context, holder *access.Run, versions []api.Source) (map[api.Source]objects.Content, error) {
	ws := holder.Claims.Workspace
	keys := make([]string, len(versions))
	for i, src := range versions {
		keys[i] = ws.Key(src.Path)
	}
	live, err := r.Objects.Find(ctx, ws.Bucket, keys)
	if err != nil {
		return nil, err
	}
	return r.History.Locate(ctx, ws, holder.ID, versions, live)
}
