package server

import (
	"context"
	"errors"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/review"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// reviewAPI lets one run inspect, apply, discard or undo the changes of another.
type reviewAPI struct {
	ledger *ledger.Ledger
	review *review.Reviewer
	runs   *runStore
}

func (a *reviewAPI) published(c *call, r *run) error {
	return exchange(c, maxBatch, func(req api.Selection) ([]api.Effect, error) {
		old, err := a.runs.earlierRun(c, req.Run, r.claims)
		if err != nil {
			return nil, err
		}
		req.Run = old.ID
		return orEmpty(a.review.Published(c.ctx, r.gate, req))
	})
}

func (a *reviewAPI) undo(c *call, r *run) error {
	return exchange(c, maxBatch, func(req api.UndoRequest) ([]api.Undone, error) {
		old, err := a.runs.earlierRun(c, req.Run, r.claims)
		if err == nil {
			err = api.CanFollow(&old.Run, receipt.Undo)
		}
		if err == nil {
			err = a.checkSameFork(c.ctx, r, old)
		}
		if err != nil {
			return nil, err
		}
		req.Run = old.ID
		return orEmpty(a.review.Undo(c.ctx, r.gate, req))
	})
}

func (a *reviewAPI) checkSameFork(ctx context.Context, r *run, old *ledger.Run) error {
	undone, err := a.runs.loadAlone(ctx, old)
	if err == nil && undone.gate.Fork.ID() != r.gate.Fork.ID() {
		return api.Errorf(api.CodeInvalid, "cannot undo run %s from another fork than the one in which it made its changes", old.ID)
	}
	return err
}

func (a *reviewAPI) compare(c *call, r *run) error {
	return exchange(c, maxRequest, func(req api.CompareRequest) (*api.Comparison, error) {
		record, err := a.runs.earlierRun(c, req.Replay, r.claims)
		if err != nil {
			return nil, err
		}
		if record.Follows.As != receipt.Replay {
			return nil, api.Errorf(api.CodeInvalid, "run %s is not a replay", record.ID)
		}
		replay, err := a.runs.load(c.ctx, record)
		if err != nil {
			return nil, err
		}
		return a.review.Compare(c.ctx, r.gate, replay.gate)
	})
}

// onHeld makes a handler of a method of the gate that works on another run's held changes.
func (a *reviewAPI) onHeld(f func(context.Context, *access.Run, api.HeldRequest) ([]api.HeldChange, error)) runHandler {
	return func(c *call, r *run) error {
		return exchange(c, maxBatch, func(req api.HeldRequest) ([]api.HeldChange, error) {
			if err := checkID("run", req.Run); err != nil {
				return nil, err
			}
			// Held changes outlive the ledger. If it has lost their run, any grant that covers their paths may review them.
			if _, err := a.ledger.Run(c.ctx, req.Run); !errors.Is(err, ledger.ErrNotFound) {
				if _, err := a.runs.find(c, req.Run); err != nil {
					return nil, err
				}
			}
			return orEmpty(f(c.ctx, r.gate, req))
		})
	}
}
