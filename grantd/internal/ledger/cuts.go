package ledger

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// Record stores all that a cut has done, in one transaction.
func (l *Ledger) Record(ctx context.Context, run string, r *CutRecord) error {
	return l.write(ctx, l.durable, func(ctx context.Context, t *txn) error {
		// A replica that has lost its lease must not overwrite what the next has recorded.
		if err := t.fence(ctx); err != nil {
			return err
		}
		var w grant.Workspace
		err := t.QueryRowContext(ctx, `UPDATE runs SET notable = TRUE, holding = COALESCE(NULLIF(holding, ''), $2), on_held = on_held OR $3
			WHERE id = $1 RETURNING workspace`, run, r.Holding, r.OnHeld).Scan(scanFunc[[]byte](w.UnmarshalText))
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
		for _, m := range r.Merges {
			if err := t.exec(ctx, `INSERT INTO merges (fork, target, seq, run_id) VALUES ($1, $2, $3, $4)`, m.Fork, m.Target, m.Seq, run); err != nil {
				return err
			}
			if err := t.refreshFork(ctx, m.Fork); err != nil {
				return err
			}
		}
		for paths := range slices.Chunk(r.Changed, batchSize) {
			t.notify(Notice{Kind: api.NoticeChanged, Prefix: NoticeRoot(w, r.Fork), Paths: paths, subject: w.Bucket, run: run})
		}
		if err := t.append(ctx, run, r.Events); err != nil {
			return err
		}
		return t.endCut(ctx, run, w, r)
	})
}

// endCut stores a cut's effects, under the number before those of the transaction's notices. It locks the counter, so it
// comes last.
func (t *txn) endCut(ctx context.Context, run string, w grant.Workspace, r *CutRecord) error {
	if r.BeforeForks || r.Ends == "" && len(r.Effects) == 0 {
		return t.addEffects(ctx, run, w, r, 0)
	}
	seq, err := t.nextNotice(ctx)
	if err != nil {
		return err
	}
	if err := t.trackFork(ctx, run, r, seq); err != nil {
		return err
	}
	if err := t.addEffects(ctx, run, w, r, seq); err != nil || r.Ends == "" {
		return err
	}
	return t.exec(ctx, `UPDATE recent_cuts SET seq = $2, ended = $3 WHERE id = $1`, r.Ends, seq, time.Now().UnixNano())
}

func (t *txn) addWrites(ctx context.Context, run string, writes []Write) error {
	tuples := make([][3]string, len(writes))
	for i, w := range writes {
		tuples[i] = [3]string{w.Path, w.Version, strconv.FormatBool(w.Unlisted)}
	}
	return execEach(ctx, t, `INSERT INTO writes (run_id, path, version, unlisted)
		SELECT $1, value ->> 0, value ->> 1, value ->> 2 = 'true' FROM `+t.db.batch("$2")+` WHERE TRUE
		ON CONFLICT DO NOTHING`, run, tuples)
}

// Progress returns what was last recorded for a cut, or the zero value.
func (l *Ledger) Progress(ctx context.Context, run, cut string) (p Progress, err error) {
	err = l.db.QueryRowContext(ctx, `SELECT progress FROM cuts WHERE run_id = $1 AND id = $2`, run, cut).Scan(intoJSON(&p))
	return p, orZero(err)
}

// Standing returns the state that decides how a run's cuts are treated. A run that the ledger does not know has the zero value.
func (l *Ledger) Standing(ctx context.Context, run string) (s Standing, err error) {
	var grantID string
	err = l.db.QueryRowContext(ctx, `SELECT TRUE, r.grant_id, r.holding, r.state <> 'finished',
		EXISTS (SELECT 1 FROM lineage l JOIN grants a ON a.id = l.ancestor_id WHERE l.grant_id = r.grant_id AND a.revoked IS NOT NULL),
		EXISTS (SELECT 1 FROM runs o WHERE o.workspace = r.workspace AND o.id <> r.id AND o.ended IS NULL) OR
		EXISTS (SELECT 1 FROM runs o WHERE o.workspace = r.workspace AND o.id <> r.id AND o.ended >= r.started),
		EXISTS (SELECT 1 FROM forks f WHERE f.removed IS NULL AND (
			substr(r.workspace || '/', 1, length(f.workspace) + 1) = f.workspace || '/' OR
			substr(f.workspace, 1, length(r.workspace) + 1) = r.workspace || '/'))
		FROM runs r WHERE r.id = $1`, run).Scan(&s.Known, &grantID, &s.Holding, &s.Open, &s.Revoked, &s.Overlapped, &s.Forked)
	s.Overlapped = s.Overlapped || s.Forked
	s.Revoked = s.Revoked || l.reserve.revocationOf(grantID) != nil
	return s, orZero(err)
}

func orZero(err error) error {
	if errors.Is(err, sql.ErrNoRows) {
		return nil
	}
	return err
}

// Owned returns the path and version of each of a run's writes that has Unlisted set. Once its log has moved, it
// returns those of all the files that it wrote.
func (l *Ledger) Owned(ctx context.Context, run string) ([]api.Source, error) {
	owned, err := all(ctx, l.db, func(rows *sql.Rows, s *api.Source) error { return rows.Scan(&s.Path, &s.Version) },
		`SELECT path, version FROM writes WHERE run_id = $1 AND unlisted`, run)
	if slices.Contains(owned, api.Source{Version: writesMoved}) {
		return l.movedWrites(ctx, run)
	}
	return owned, err
}

// Wrote reports, for each path and version, whether it is among the writes of a run whose log has not moved.
func (l *Ledger) Wrote(ctx context.Context, run string, versions []api.Source) ([]bool, error) {
	tuples := make([][3]string, len(versions))
	for i, v := range versions {
		tuples[i] = [3]string{v.Path, v.Version, strconv.Itoa(i)}
	}
	wrote := make([]bool, len(versions))
	found, err := all(ctx, l.hot, func(rows *sql.Rows, i *int) error { return rows.Scan(i) },
		`SELECT value ->> 2 FROM `+l.db.batch("$2")+` WHERE (
		SELECT TRUE FROM writes w WHERE w.run_id = $1 AND w.path = batch.value ->> 0 AND w.version = batch.value ->> 1)`, run, asJSON{tuples})
	for _, i := range found {
		wrote[i] = true
	}
	return wrote, err
}

// SaveUpload adds an upload, or replaces the one with the same Token.
func (l *Ledger) SaveUpload(ctx context.Context, u Upload) error {
	return l.exec(ctx, l.db, `INSERT INTO uploads (token, bucket, object_key, upload_id, started, claim) VALUES ($1, $2, $3, $4, $5, $6)
		ON CONFLICT (token) DO UPDATE SET bucket = $2, object_key = $3, upload_id = $4, started = $5`,
		u.Token, u.Bucket, u.Key, u.ID, u.Started.UnixNano(), leaseOf(ctx))
}

// DropUpload forgets an upload.
func (l *Ledger) DropUpload(ctx context.Context, token string) error {
	return l.exec(ctx, l.db, `DELETE FROM uploads WHERE token = $1`, token)
}

// Uploads returns the uploads of all runs, except those that began under a lease that still exists.
func (l *Ledger) Uploads(ctx context.Context) ([]Upload, error) {
	return all(ctx, l.db, func(rows *sql.Rows, u *Upload) error {
		return rows.Scan(&u.Token, &u.Bucket, &u.Key, &u.ID, intoTime(&u.Started))
	}, `SELECT token, bucket, object_key, upload_id, started FROM uploads WHERE NOT EXISTS (SELECT 1 FROM claims WHERE id = claim)`)
}
