package ledger

import (
	"context"
	"database/sql"
	"encoding/json"
	"strconv"
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
)

// SaveBundled records where history has those versions.
func (l *Ledger) SaveBundled(ctx context.Context, w grant.Workspace, places []Bundled) error {
	now := strconv.FormatInt(time.Now().UnixNano(), 10)
	tuples := make([][6]string, len(places))
	for i, p := range places {
		header, err := json.Marshal(p.Header)
		if err != nil {
			return err
		}
		tuples[i] = [6]string{p.Name, now, p.Bundle, strconv.FormatInt(p.Offset, 10), strconv.FormatInt(p.Size, 10), string(header)}
	}
	return l.write(ctx, l.durable, func(ctx context.Context, t *txn) error {
		return execEach(ctx, t, `INSERT INTO bundled (workspace, name, created, bundle, start, size, header)
			SELECT $1, value ->> 0, CAST(value ->> 1 AS BIGINT), value ->> 2, CAST(value ->> 3 AS BIGINT), CAST(value ->> 4 AS BIGINT), value ->> 5
			FROM `+t.db.batch("$2"), w.String(), tuples)
	})
}

// Bundled returns, oldest first, what SaveBundled has recorded under those names.
func (l *Ledger) Bundled(ctx context.Context, w grant.Workspace, names []string) ([]Bundled, error) {
	return all(ctx, l.hot, func(rows *sql.Rows, p *Bundled) error {
		return rows.Scan(&p.Name, &p.Bundle, &p.Offset, &p.Size, intoJSON(&p.Header))
	}, `SELECT name, bundle, start, size, header FROM bundled
		WHERE workspace = $1 AND name IN (SELECT value ->> 0 FROM `+l.db.batch("$2")+`) ORDER BY created`, w.String(), singles(names))
}

// Unbundle forgets what was recorded under those names.
func (l *Ledger) Unbundle(ctx context.Context, w grant.Workspace, names []string) error {
	return l.dropNamed(ctx, "bundled", w, names)
}
