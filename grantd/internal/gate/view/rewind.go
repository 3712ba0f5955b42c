package view

import (
	"cmp"
	"context"
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/fork"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// Inputs returns the first version of each file that a run opened and had not written itself. It goes by the node's events,
// because grantd's own include the files that the node only prefetched.
func (v *Viewer) Inputs(ctx context.Context, run string) (map[string]api.Entry, error) {
	var reads []api.Entry
	own := map[api.Source]bool{}
	err := v.Ledger.Events(ctx, run, func(e receipt.Event) error {
		if e.Kind == receipt.Read && e.Witness == receipt.Node && e.Version != "" {
			reads = append(reads, api.Entry{Path: e.Path, Version: e.Version, Size: e.Size})
		} else if e.IsWrite() {
			own[api.Source{Path: e.Path, Version: e.Version}] = true
		}
		return nil
	})
	inputs := map[string]api.Entry{}
	for _, e := range reads {
		if _, seen := inputs[e.Path]; !seen && !own[api.Source{Path: e.Path, Version: e.Version}] {
			inputs[e.Path] = e
		}
	}
	return inputs, err
}

// rewind returns the entries that take the workspace back to what a replay's original saw: every cut since the original
// began is reversed, and each input is at the version that it opened. They are shared, and must not be changed.
func (v *Viewer) rewind(ctx context.Context, replay *access.Run) (contents, error) {
	if then, ok := v.rewinds.Get(replay.ID); ok {
		return then, nil
	}
	ws, original := replay.Claims.Workspace, replay.View
	inputs, err := v.Inputs(ctx, original.ID)
	if err != nil {
		return nil, err
	}
	var slots []ledger.Slot
	for path := range inputs {
		slots = append(slots, ledger.Slot{Path: path})
	}
	now, err := v.Current(ctx, replay, slots)
	if err != nil {
		return nil, err
	}
	effects, err := v.Ledger.EffectsSince(ctx, ws, original.Fork.ID(), original.Started)
	if err != nil {
		return nil, err
	}

	// An input's event has no attributes, so they come from wherever its version is described.
	then, described := contents{}, map[string]api.Entry{}
	note := func(e *api.Entry) {
		if e != nil && e.Type() != api.TypeDir && e.Version == inputs[e.Path].Version {
			described[e.Path] = *e
		}
	}
	for _, r := range now {
		note(fork.EntryOf(r))
	}
	for _, e := range slices.Backward(effects) { // so that the earliest wins
		then[e.Slot()] = e.Before
		note(e.After)
		note(e.Before)
	}
	for path, input := range inputs {
		input.Attr = api.Attr{Mode: api.TypeFile | 0o644, Mtime: original.Started.UnixNano()}
		then[ledger.Slot{Path: path}] = new(cmp.Or(described[path], input))
	}
	v.rewinds.Add(replay.ID, then)
	return then, nil
}
