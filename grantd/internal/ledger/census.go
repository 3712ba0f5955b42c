package ledger

import (
	"context"
	"time"
)

// Census counts the runs and requests that are in progress.
type Census struct {
	Running, Lost int64
	// Unsealed runs have ended and have no receipt in the bucket that is up to date.
	Unsealed int64
	// Requests are the scope requests that nobody has decided.
	Requests int64
}

// Census counts through indexes, so its cost does not grow with the runs that have finished.
func (l *Ledger) Census(ctx context.Context, now time.Time) (c Census, err error) {
	err = l.db.QueryRowContext(ctx, `SELECT
		(SELECT COUNT(*) FROM runs WHERE state = 'running'),
		(SELECT COUNT(*) FROM runs WHERE state = 'lost'),
		(SELECT COUNT(*) FROM runs WHERE seal_at IS NOT NULL),
		(SELECT COUNT(*) FROM requests WHERE state = 'pending' AND deadline > $1)`,
		now.UnixNano()).Scan(&c.Running, &c.Lost, &c.Unsealed, &c.Requests)
	return c, err
}
