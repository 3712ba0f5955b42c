package ledger

import (
	"context"
	"database/sql"
	"strconv"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// Sibling is another run under the same grant.
type Sibling struct {
	ID   string
	Kind api.RunKind
	// Ended is zero until the run has finished.
	Ended time.Time
	// OnHeld means that it has changed a held version, which may be another run's.
	OnHeld bool
	// Revision grows whenever the run's held changes do, or someone decides about them.
	Revision int64
}

// Siblings returns the other runs under a run's grant that have done more than look, if that grant is in review
// mode.
func (l *Ledger) Siblings(ctx context.Context, run string) ([]Sibling, error) {
	return all(ctx, l.hot, func(rows *sql.Rows, s *Sibling) error {
		var info api.RunInfo
		err := rows.Scan(&s.ID, intoJSON(&info), intoTime(&s.Ended), &s.OnHeld, &s.Revision)
		s.Kind = info.Kind
		return err
	}, `SELECT s.id, s.info, s.ended, s.on_held, COALESCE((SELECT MAX(last_seq) FROM events WHERE run_id = s.id AND witness = $2), 0)
		FROM runs r JOIN runs s ON s.grant_id = r.grant_id WHERE r.id = $1 AND s.id <> r.id AND s.notable AND s.shares`, run, receipt.Grantd)
}

// Writers returns, for each path and version, the run under the same grant as run that wrote it, or "".
func (l *Ledger) Writers(ctx context.Context, run string, versions []api.Source) ([]string, error) {
	tuples := make([][3]string, len(versions))
	for i, v := range versions {
		tuples[i] = [3]string{v.Path, v.Version, strconv.Itoa(i)}
	}
	writers := make([]string, len(versions))
	_, err := all(ctx, l.db, func(rows *sql.Rows, i *int) error {
		var id string
		err := rows.Scan(i, &id)
		writers[*i] = id
		return err
	}, `SELECT value ->> 2, s.id FROM `+l.db.batch("$2")+` CROSS JOIN runs r JOIN runs s ON s.grant_id = r.grant_id
		JOIN writes w ON w.run_id = s.id AND w.path = batch.value ->> 0 AND w.version = batch.value ->> 1 WHERE r.id = $1`, run, asJSON{tuples})
	return writers, err
}
