package ledger

import (
	"context"
	"time"
)

// runTables have the rows that go when a run is removed. Its effects stay until history expires, because forks need them.
var runTables = []string{"events", "run_names", "listed", "repeats", "cuts", "writes", "held", "output", "reply_counts", "reservations", "requests"}

// EndedBefore returns up to limit of the runs that finished before a moment, have their receipts in the bucket, and
// neither wait for review nor have been removed. They are the first to have ended after the run after, which may be nil.
func (l *Ledger) EndedBefore(ctx context.Context, before time.Time, after *Run, limit int) ([]Run, error) {
	var ended int64
	var id string
	if after != nil {
		ended, id = after.Ended.UnixNano(), after.ID
	}
	return all(ctx, l.db, l.scanRun, selectRuns+`WHERE NOT r.removed AND r.ended < $1 AND (r.ended, r.id) > ($2, $3)
		AND r.review <> 'held' AND NOT r.stale AND r.seal_at IS NULL ORDER BY r.ended, r.id LIMIT $4`, before.UnixNano(), ended, id, limit)
}

// Dependent returns a run that may still need what another has stored, or "". That is one which has not finished and
// follows it, or one which shares its held changes and has not finished or waits for review.
func (l *Ledger) Dependent(ctx context.Context, run *Run) (id string, err error) {
	err = l.db.QueryRowContext(ctx, `SELECT id FROM runs WHERE follows = $1 AND state <> 'finished' UNION ALL
		SELECT id FROM runs WHERE grant_id = $2 AND id <> $1 AND shares AND (state <> 'finished' OR on_held AND review = 'held')
		LIMIT 1`, run.ID, run.Grant).Scan(&id)
	return id, orZero(err)
}

// RemoveRun drops all that the ledger has of a run but its own row, which no list shows any more. It returns ErrCondition
// unless the run has finished, does not wait for review, and has a receipt that is up to date.
func (l *Ledger) RemoveRun(ctx context.Context, id string) error {
	return l.write(ctx, l.durable, func(ctx context.Context, t *txn) error {
		err := t.change(ctx, `UPDATE runs SET removed = TRUE WHERE id = $1 AND state = 'finished' AND review <> 'held'
			AND NOT stale AND seal_at IS NULL`, id)
		for i := 0; i < len(runTables) && err == nil; i++ {
			err = t.exec(ctx, `DELETE FROM `+runTables[i]+` WHERE run_id = $1`, id)
		}
		return err
	})
}
