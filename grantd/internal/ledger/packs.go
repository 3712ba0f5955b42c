package ledger

import (
	"context"
	"database/sql"
	"strconv"
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
)

// Packed is the place of a version's first Size bytes in a pack.
type Packed struct {
	// Name is a hash of the path and the version.
	Name, Pack   string
	Offset, Size int64
	SHA256       string
}

// PackTotals sums up a workspace's packs.
type PackTotals struct{ Files, Size int64 }

// SavePack records one pack, whose files have distinct names. Their places replace any earlier ones.
func (l *Ledger) SavePack(ctx context.Context, w grant.Workspace, files []Packed) error {
	var size int64
	tuples := make([][5]string, len(files))
	for i, p := range files {
		tuples[i] = [5]string{p.Name, p.Pack, strconv.FormatInt(p.Offset, 10), strconv.FormatInt(p.Size, 10), p.SHA256}
		size += p.Size
	}
	return l.write(ctx, l.db, func(ctx context.Context, t *txn) error {
		err := t.exec(ctx, `INSERT INTO packs (workspace, id, created, files, size) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING`,
			w.String(), files[0].Pack, time.Now().UnixNano(), len(files), size)
		if err != nil {
			return err
		}
		// The order is that in which replicas lock the rows. SQLite needs a WHERE before ON CONFLICT.
		return execEach(ctx, t, `INSERT INTO packed (workspace, name, pack, start, size, sha256)
			SELECT $1, value ->> 0, value ->> 1, CAST(value ->> 2 AS BIGINT), CAST(value ->> 3 AS BIGINT), value ->> 4
			FROM `+t.db.batch("$2")+` WHERE TRUE ORDER BY 2 ON CONFLICT (workspace, name) DO UPDATE
			SET pack = excluded.pack, start = excluded.start, size = excluded.size, sha256 = excluded.sha256`, w.String(), tuples)
	})
}

// PackTotals returns how much SavePack has recorded for a workspace.
func (l *Ledger) PackTotals(ctx context.Context, w grant.Workspace) (PackTotals, error) {
	totals, err := first(all(ctx, l.hot, func(rows *sql.Rows, t *PackTotals) error { return rows.Scan(&t.Files, &t.Size) },
		`SELECT CAST(COALESCE(SUM(files), 0) AS BIGINT), CAST(COALESCE(SUM(size), 0) AS BIGINT) FROM packs WHERE workspace = $1`, w.String()))
	if err != nil {
		return PackTotals{}, err
	}
	return *totals, nil
}

// Packed returns what SavePack has recorded under those names.
func (l *Ledger) Packed(ctx context.Context, w grant.Workspace, names []string) ([]Packed, error) {
	return all(ctx, l.hot, func(rows *sql.Rows, p *Packed) error {
		return rows.Scan(&p.Name, &p.Pack, &p.Offset, &p.Size, &p.SHA256)
	}, `SELECT name, pack, start, size, sha256 FROM packed
		WHERE workspace = $1 AND name IN (SELECT value ->> 0 FROM `+l.db.batch("$2")+`)`, w.String(), singles(names))
}

// DropPacks forgets the packs that were recorded before that time, a workspace at a time.
func (l *Ledger) DropPacks(ctx context.Context, before time.Time) error {
	workspaces, err := all(ctx, l.db, scanWorkspace, `SELECT DISTINCT workspace FROM packs WHERE created < $1`, before.UnixNano())
	for i := 0; i < len(workspaces) && err == nil; i++ {
		err = l.write(ctx, l.db, func(ctx context.Context, t *txn) error {
			const expired = `FROM packs WHERE workspace = $1 AND created < $2`
			w := workspaces[i].String()
			if err := t.exec(ctx, `DELETE FROM packed WHERE workspace = $1 AND pack IN (SELECT id `+expired+`)`, w, before.UnixNano()); err != nil {
				return err
			}
			return t.exec(ctx, `DELETE `+expired, w, before.UnixNano())
		})
	}
	return err
}
