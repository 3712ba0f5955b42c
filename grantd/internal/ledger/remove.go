package ledger

import (
	"context"
	"database/sql"
	"time"

	"github.com/grantfs/grantfs/grantd/receipt"
)

// runTables have the rows that go when a run is removed. Its effects stay until history expires, because forks need them.
var runTables = []string{
	"events", "listed", "repeats", "cuts", "writes", "held", "output", "reply_counts", "reservations", "requests", "moved_logs", "moved_effects",
}

// EndedBefore returns up to limit of the runs that finished before a moment, have their receipts in the bucket, and
// neither wait for review nor have been removed. They are the first to have ended after the run after, which may be nil.
func (l *Ledger) EndedBefore(ctx context.Context, before time.Time, after *Run, limit int) ([]Run, error) {
	return l.endedBefore(ctx, `TRUE`, before, after, limit)
}

func (l *Ledger) endedBefore(ctx context.Context, condition string, before time.Time, after *Run, limit int) ([]Run, error) {
	var ended int64
	var id string
	if after != nil {
		ended, id = after.Ended.UnixNano(), after.ID
	}
	return all(ctx, l.db, l.scanRun, selectRuns+`WHERE `+condition+` AND NOT r.removed AND r.ended < $1 AND (r.ended, r.id) > ($2, $3)
		AND r.review <> 'held' AND NOT r.stale AND r.seal_at IS NULL ORDER BY r.ended, r.id LIMIT $4`, before.UnixNano(), ended, id, limit)
}

// Dependent names something that may still need what a run has stored, such as "run ID", or returns "". That is a run
// which follows it and has not finished, one which shares its held changes and has not finished or rests on them, or a
// session or snapshot that goes on from it.
func (l *Ledger) Dependent(ctx context.Context, run *Run) (name string, err error) {
	err = l.db.QueryRowContext(ctx, `SELECT 'run ' || id FROM runs WHERE follows = $1 AND state <> 'finished' UNION ALL
		SELECT 'run ' || id FROM runs WHERE grant_id = $2 AND id <> $1 AND shares AND (state <> 'finished' OR on_held AND review = 'held') UNION ALL
		SELECT 'session ' || id FROM sessions WHERE run_id = $1 AND state <> 'ended' UNION ALL
		SELECT 'session ' || s.id FROM archives a JOIN sessions s ON s.archive = a.id AND s.archive <> '' WHERE a.run_id = $1 AND s.state <> 'ended'
		LIMIT 1`, run.ID, run.Grant).Scan(&name)
	return name, orZero(err)
}

// RemoveRun drops all that the ledger has of a run but its own row, which no list shows any more. It returns ErrCondition
// unless the run has finished, does not wait for review, and has a receipt that is up to date.
func (l *Ledger) RemoveRun(ctx context.Context, r *Run) error {
	return l.write(ctx, l.durable, func(ctx context.Context, t *txn) error {
		err := t.change(ctx, `UPDATE runs SET removed = TRUE WHERE id = $1 AND state = 'finished' AND review <> 'held'
			AND NOT stale AND seal_at IS NULL`, r.ID)
		if err == nil {
			err = t.dropNames(ctx, r)
		}
		if err != nil {
			return err
		}
		if err := t.exec(ctx, `DELETE FROM run_lists WHERE (list, name, started, run_id) IN (`+listsOfRun+`)`, r.ID); err != nil {
			return err
		}
		return t.deleteRows(ctx, r.ID, runTables...)
	})
}

func (t *txn) deleteRows(ctx context.Context, run string, tables ...string) error {
	for _, table := range tables {
		if err := t.exec(ctx, `DELETE FROM `+table+` WHERE run_id = $1`, run); err != nil {
			return err
		}
	}
	return nil
}

// dropNames takes a run's names from its log, since an index of them by run would slow every cut.
func (t *txn) dropNames(ctx context.Context, r *Run) error {
	names := namesOf([]receipt.Event{{Kind: receipt.Exec, Target: r.Container}})
	_, err := all(ctx, t, func(rows *sql.Rows, _ *struct{}) error {
		var events []receipt.Event
		err := scanJSON(rows, &events)
		names = append(names, namesOf(events)...)
		return err
	}, `SELECT batch FROM events WHERE run_id = $1`, r.ID)
	if err != nil {
		return err
	}
	return t.deleteNames(ctx, r.ID, names)
}

func (t *txn) deleteNames(ctx context.Context, run string, names [][2]string) error {
	return execEach(ctx, t, `DELETE FROM run_names WHERE (kind, name, run_id) IN (
		SELECT value ->> 0, value ->> 1, CAST($1 AS TEXT) FROM `+t.db.batch("$2")+`)`, run, names)
}
