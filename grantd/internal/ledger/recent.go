package ledger

import (
	"context"
	"database/sql"
	"slices"

	"github.com/grantfs/grantfs/grantd/grant"
)

// BeginCut adds a cut that has not ended, with what it is about to replace.
func (l *Ledger) BeginCut(ctx context.Context, c RecentCut, priors []Prior) error {
	db := l.durable
	if len(priors) == 1 { // one object cannot be left half written
		db = l.db
	}
	return l.write(ctx, db, func(ctx context.Context, t *txn) error {
		if err := t.fence(ctx); err != nil {
			return err
		}
		w := c.Workspace
		err := t.exec(ctx, `INSERT INTO recent_cuts (id, run_id, cut_id, workspace, bucket, prefix, seq) VALUES ($1, $2, $3, $4, $5, $6, $7)`,
			c.ID, c.Run, c.Cut, w.String(), w.Bucket, w.Key(""), Unended)
		for part, batch := range slices.Collect(slices.Chunk(priors, batchSize)) {
			if err == nil {
				err = t.exec(ctx, `INSERT INTO priors (cut, part, batch) VALUES ($1, $2, $3)`, c.ID, part, asJSON{batch})
			}
		}
		return err
	})
}

func scanRecentCut(rows *sql.Rows, c *RecentCut) error {
	return rows.Scan(&c.ID, &c.Run, &c.Cut, scanFunc[[]byte](c.Workspace.UnmarshalText))
}

// CutsAfter returns, in order, the cuts in and around a workspace that ended after the notice seq, and then those that
// have not ended.
func (l *Ledger) CutsAfter(ctx context.Context, w grant.Workspace, seq int64) ([]RecentCut, error) {
	return all(ctx, l.hot, scanRecentCut, `SELECT id, run_id, cut_id, workspace FROM recent_cuts WHERE bucket = $1 AND seq > $2
		AND `+overlaps("$3")+` ORDER BY seq, id`, w.Bucket, seq, w.Key(""))
}

// AbandonedCuts returns the cuts that have not ended, of runs that are not running.
func (l *Ledger) AbandonedCuts(ctx context.Context) ([]RecentCut, error) {
	return all(ctx, l.db, scanRecentCut, `SELECT c.id, c.run_id, c.cut_id, c.workspace FROM recent_cuts c
		JOIN runs r ON r.id = c.run_id WHERE c.ended IS NULL AND r.state <> 'running'`)
}

// Priors returns what BeginCut was given for a cut.
func (l *Ledger) Priors(ctx context.Context, id string) ([]Prior, error) {
	batches, err := all(ctx, l.db, scanJSON[[]Prior], `SELECT batch FROM priors WHERE cut = $1 ORDER BY part`, id)
	return slices.Concat(batches...), err
}
