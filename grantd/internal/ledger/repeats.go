package ledger

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/hex"

	"github.com/grantfs/grantfs/grantd/receipt"
)

// dropRepeats returns those of grantd's events that the log is to list, and counts the others.
func (t *txn) dropRepeats(ctx context.Context, run string, events []receipt.Event) ([]receipt.Event, error) {
	kept := make([]receipt.Event, 0, len(events))
	listed := map[receipt.Kind]int{}
	for _, e := range events {
		if !e.Kind.Bounded() {
			kept = append(kept, e)
			continue
		}
		n, known := listed[e.Kind]
		if !known {
			err := t.QueryRowContext(ctx, `SELECT events FROM listed WHERE run_id = $1 AND kind = $2`, run, e.Kind).Scan(&n)
			if orZero(err) != nil {
				return nil, err
			}
		}
		if n >= e.Kind.Limit() {
			e = e.Folded()
		}
		repeated, err := t.count(ctx, run, e)
		if err != nil {
			return nil, err
		}
		if !repeated {
			kept = append(kept, e)
			n++
		}
		listed[e.Kind] = n
	}
	for kind, n := range listed {
		err := t.exec(ctx, `INSERT INTO listed (run_id, kind, events) VALUES ($1, $2, $3)
			ON CONFLICT (run_id, kind) DO UPDATE SET events = $3`, run, kind, n)
		if err != nil {
			return nil, err
		}
	}
	return kept, nil
}

// count reports whether the log already has the event, and if so counts it.
func (t *txn) count(ctx context.Context, run string, e receipt.Event) (repeated bool, err error) {
	// The gate passes on a version only once while it remembers it, and a row for each would slow every read.
	if e.Kind == receipt.Served && !e.IsFolded() {
		return false, nil
	}
	sum := sha256.Sum256([]byte(e.Key()))
	err = t.QueryRowContext(ctx, `INSERT INTO repeats (run_id, digest, event, repeats) VALUES ($1, $2, $3, 0)
		ON CONFLICT (run_id, digest) DO UPDATE SET repeats = repeats.repeats + $4 RETURNING repeats > 0`,
		run, hex.EncodeToString(sum[:]), asJSON{e}, 1+e.Repeats).Scan(&repeated)
	return repeated, err
}

// logRepeats puts the counts of repeats in the log.
func (t *txn) logRepeats(ctx context.Context, run string) error {
	if err := t.lockRun(ctx, run); err != nil {
		return err
	}
	counts, err := all(ctx, t, func(rows *sql.Rows, e *receipt.Event) error {
		return rows.Scan(intoJSON(e), &e.Repeats)
	}, `SELECT event, repeats - 1 FROM repeats WHERE run_id = $1 AND repeats > 0`, run)
	if err == nil && len(counts) > 0 {
		err = t.appendNumbered(ctx, run, counts)
	}
	if err != nil {
		return err
	}
	return t.exec(ctx, `DELETE FROM repeats WHERE run_id = $1`, run)
}
