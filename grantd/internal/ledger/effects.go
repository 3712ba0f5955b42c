package ledger

import (
	"context"
	"slices"
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
)

func (t *txn) addEffects(ctx context.Context, run string, w grant.Workspace, r *CutRecord) error {
	for batch := range slices.Chunk(r.Effects, batchSize) {
		// Effects stay in order even if the clock of the replica before was ahead of this one's.
		err := t.exec(ctx, `INSERT INTO effects (run_id, holder, workspace, created, batch) VALUES ($1, $2, $3,
			COALESCE((SELECT MAX(created) + 1 FROM effects WHERE workspace = $3 AND created >= $4), $4), $5)`,
			run, r.Holder, w.String(), time.Now().UnixNano(), asJSON{batch})
		if err != nil {
			return err
		}
	}
	return nil
}

// Effects returns, oldest first, those of a run's own cuts and of the cuts that applied what it held.
func (l *Ledger) Effects(ctx context.Context, run string) ([]Effect, error) {
	batches, err := all(ctx, l.db, scanJSON[[]Effect],
		`SELECT batch FROM effects WHERE run_id = $1 OR holder = $1 ORDER BY created`, run)
	return slices.Concat(batches...), err
}

// EffectsSince returns, oldest first, those of all runs in a workspace from that moment on.
func (l *Ledger) EffectsSince(ctx context.Context, w grant.Workspace, since time.Time) ([]Effect, error) {
	batches, err := all(ctx, l.db, scanJSON[[]Effect],
		`SELECT batch FROM effects WHERE workspace = $1 AND created >= $2 ORDER BY created`, w.String(), since.UnixNano())
	return slices.Concat(batches...), err
}
