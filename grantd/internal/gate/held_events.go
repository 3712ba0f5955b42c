package gate

import (
	"context"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// LogMissedHolds adds to a run's log the held changes that only the bucket knows of. A cut is held first and recorded
// afterwards. If grantd dies in between, the node sends the cut again, unless the same power cut has made it forget.
func (g *Gate) LogMissedHolds(ctx context.Context, run *Run) error {
	ctx, unlock, err := g.writes.runs.lock(ctx, lockSet{run.ID: true})
	if err != nil {
		return err
	}
	defer unlock()
	state, err := g.loadHeld(ctx, run.Claims.Workspace, run.ID)
	if err != nil || len(state.entries) == 0 {
		return err
	}
	last := map[slot]receipt.Event{}
	err = g.ledger.Events(ctx, run.ID, func(e receipt.Event) error {
		if e.Kind == receipt.Held || e.Kind == receipt.Applied || e.Kind == receipt.Discarded {
			last[slot{Path: e.Path, Dir: e.Dir}] = e
		}
		return nil
	})
	if err != nil {
		return err
	}
	var missed []receipt.Event
	for _, e := range state.entries {
		if known := last[e.Slot()]; !e.Implicit() && (known.Kind != receipt.Held || known.Version != e.Version) {
			missed = append(missed, e.event(run))
		}
	}
	if len(missed) == 0 {
		return nil
	}
	return g.ledger.Append(ctx, run.ID, missed)
}

// event returns what the cut that held the change would have logged.
func (e *heldEntry) event(run *Run) receipt.Event {
	s := step{
		Change: e.asChange(), capture: e.Capture, stray: e.Capture != "" && !run.Rules.CheckCapture(run.ID, e.Path).Allowed,
		result: api.Result{Outcome: api.Held, Version: e.Version, SHA256: e.SHA256, Reason: e.Reason},
	}
	s.Base = e.Base
	return s.event()
}
