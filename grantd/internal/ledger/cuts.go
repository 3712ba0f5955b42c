package ledger

import (
	"context"
	"database/sql"
	"errors"
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate"
)

// Record stores all that a cut has done, in one transaction.
func (l *Ledger) Record(ctx context.Context, run string, r *gate.CutRecord) error {
	return l.write(ctx, l.durable, func(ctx context.Context, t *txn) error {
		var w grant.Workspace
		err := t.QueryRowContext(ctx, `UPDATE runs SET notable = TRUE, holding = COALESCE(NULLIF(holding, ''), $2)
			WHERE id = $1 RETURNING workspace`, run, r.Holding).Scan(scanFunc[[]byte](w.UnmarshalText))
		if err != nil {
			return err
		}
		err = t.exec(ctx, `INSERT INTO cuts (run_id, id, progress) VALUES ($1, $2, $3)
			ON CONFLICT (run_id, id) DO UPDATE SET progress = excluded.progress`, run, r.Cut, asJSON{r.Progress})
		if err != nil {
			return err
		}
		if err := t.addWrites(ctx, run, r.Writes); err != nil {
			return err
		}
		if err := t.addEffects(ctx, run, w, r); err != nil {
			return err
		}
		for paths := range slices.Chunk(r.Changed, batchSize) {
			changed := Notice{Kind: api.NoticeChanged, Prefix: w.Key(""), Paths: paths, subject: w.Bucket, run: run}
			if err := t.notify(ctx, changed); err != nil {
				return err
			}
		}
		return t.append(ctx, run, r.Events)
	})
}

func (t *txn) addWrites(ctx context.Context, run string, writes []gate.Write) error {
	insert, err := t.PrepareContext(ctx, `INSERT INTO writes (run_id, path, version, unlisted) VALUES ($1, $2, $3, $4)
		ON CONFLICT DO NOTHING`)
	if err != nil {
		return err
	}
	defer insert.Close()
	for _, w := range writes {
		if _, err := insert.ExecContext(ctx, run, w.Path, w.Version, w.Unlisted); err != nil {
			return err
		}
	}
	return nil
}

// Progress returns what was last recorded for a cut, or the zero value.
func (l *Ledger) Progress(ctx context.Context, run, cut string) (p gate.Progress, err error) {
	err = l.db.QueryRowContext(ctx, `SELECT progress FROM cuts WHERE run_id = $1 AND id = $2`, run, cut).Scan(intoJSON(&p))
	return p, orZero(err)
}

// Standing returns where a run stands. A run that the ledger does not know has the zero value.
func (l *Ledger) Standing(ctx context.Context, run string) (s gate.Standing, err error) {
	err = l.db.QueryRowContext(ctx, `SELECT TRUE, r.holding, r.state <> 'finished',
		EXISTS (SELECT 1 FROM lineage l JOIN grants a ON a.id = l.ancestor_id WHERE l.grant_id = r.grant_id AND a.revoked IS NOT NULL),
		EXISTS (SELECT 1 FROM runs o WHERE o.workspace = r.workspace AND o.id <> r.id AND o.ended IS NULL) OR
		EXISTS (SELECT 1 FROM runs o WHERE o.workspace = r.workspace AND o.id <> r.id AND o.ended >= r.started)
		FROM runs r WHERE r.id = $1`, run).Scan(&s.Known, &s.Holding, &s.Open, &s.Revoked, &s.Overlapped)
	return s, orZero(err)
}

func orZero(err error) error {
	if errors.Is(err, sql.ErrNoRows) {
		return nil
	}
	return err
}

// Owned returns the path and version of each of a run's writes that has Unlisted set.
func (l *Ledger) Owned(ctx context.Context, run string) ([]api.Source, error) {
	return all(ctx, l.db, func(rows *sql.Rows, s *api.Source) error { return rows.Scan(&s.Path, &s.Version) },
		`SELECT path, version FROM writes WHERE run_id = $1 AND unlisted`, run)
}

// Wrote reports, for each path and version, whether it is among a run's writes.
func (l *Ledger) Wrote(ctx context.Context, run string, versions []api.Source) ([]bool, error) {
	lookup, err := l.db.PrepareContext(ctx,
		`SELECT EXISTS (SELECT 1 FROM writes WHERE run_id = $1 AND path = $2 AND version = $3)`)
	if err != nil {
		return nil, err
	}
	defer lookup.Close()
	ctx = context.WithoutCancel(ctx) // watching for cancellation costs more than a look-up
	wrote := make([]bool, len(versions))
	for i, v := range versions {
		if err := lookup.QueryRowContext(ctx, run, v.Path, v.Version).Scan(&wrote[i]); err != nil {
			return nil, err
		}
	}
	return wrote, nil
}

// SaveUpload adds an upload, or replaces the one with the same Token.
func (l *Ledger) SaveUpload(ctx context.Context, u gate.Upload) error {
	return l.exec(ctx, l.db, `INSERT INTO uploads (token, bucket, object_key, upload_id, started) VALUES ($1, $2, $3, $4, $5)
		ON CONFLICT (token) DO UPDATE SET bucket = $2, object_key = $3, upload_id = $4, started = $5`,
		u.Token, u.Bucket, u.Key, u.ID, u.Started.UnixNano())
}

// DropUpload forgets an upload.
func (l *Ledger) DropUpload(ctx context.Context, token string) error {
	return l.exec(ctx, l.db, `DELETE FROM uploads WHERE token = $1`, token)
}

// Uploads returns the uploads of all runs.
func (l *Ledger) Uploads(ctx context.Context) ([]gate.Upload, error) {
	return all(ctx, l.db, func(rows *sql.Rows, u *gate.Upload) error {
		return rows.Scan(&u.Token, &u.Bucket, &u.Key, &u.ID, intoTime(&u.Started))
	}, `SELECT token, bucket, object_key, upload_id, started FROM uploads`)
}
