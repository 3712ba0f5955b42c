package server

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/grantfs/grantfs/grantd/internal/gate/lock"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

// mover takes the rows for each file and event of old runs out of the ledger, which then reads them from the bucket.
type mover struct {
	ledger *ledger.Ledger
	locks  *lock.Tables
	sealer *sealer
}

// moveOld moves the logs of the runs that ended before a moment, and the effects of the cuts that did. It goes on after a
// run's failure, and returns the last.
func (m *mover) moveOld(ctx context.Context, before time.Time) (failure error) {
	// Replicas take turns, as for the removal of old runs.
	_, unlock, err := m.locks.Runs.Lock(ctx, lock.Set{"old logs": true})
	if err != nil {
		return err
	}
	defer unlock()
	locked := func(run string, move func(context.Context) error) {
		ctx, unlock, err := m.locks.Runs.Lock(ctx, lock.Set{run: true})
		if err == nil {
			defer unlock()
			err = move(ctx)
		}
		if err != nil {
			failure = fmt.Errorf("run %s: %w", run, err)
		}
	}
	groups, err := m.ledger.EffectsToMove(ctx, before)
	if err != nil {
		return err
	}
	for _, g := range groups {
		locked(g.Run, func(ctx context.Context) error { return m.ledger.MoveEffects(ctx, g, before) })
	}
	var last *ledger.Run
	for {
		const page = 64
		runs, err := m.ledger.LogsToMove(ctx, before, last, page)
		if err != nil || len(runs) == 0 {
			return errors.Join(failure, err)
		}
		for i := range runs {
			last = &runs[i]
			locked(last.ID, func(ctx context.Context) error { return m.moveLog(ctx, last) })
		}
	}
}

// moveLog passes over a run whose writes a node, a session or another run may still ask about.
func (m *mover) moveLog(ctx context.Context, r *ledger.Run) error {
	if dependent, err := m.ledger.Dependent(ctx, r); err != nil || dependent != "" || mayStillPublish(r) {
		return err
	}
	sealed, err := m.sealer.newestReceipt(ctx, r)
	if err != nil {
		return err
	}
	defer sealed.Close()
	err = m.ledger.MoveLog(ctx, r, sealed)
	if !errors.Is(err, ledger.ErrCondition) {
		return err
	}
	// The log may have grown, or the run have been removed, since its receipt was read.
	edition, err := m.ledger.Receipts.Edition(ctx, r.ID)
	if err != nil || edition != sealed.Edition {
		return err
	}
	if now, err := m.ledger.Run(ctx, r.ID); err != nil || now.Removed {
		return err
	}
	return errors.New("its receipt in the bucket differs from its log, which therefore stays in the ledger")
}
