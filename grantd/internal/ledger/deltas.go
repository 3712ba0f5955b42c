package ledger

import (
	"context"
	"database/sql"
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// Delta describes a version of a large file as pieces of objects in history, which it shares with other versions of that file.
type Delta struct {
	// Name is as in Bundled.
	Name, Path string
	// Kept means that history has every piece, and Header is known.
	Kept    bool
	Created time.Time
	// Objects are keys, relative to history's directory.
	Objects []string
	Pieces  []DeltaPiece
	Header  storage.Header
}

// DeltaPiece is a size, an index into Objects, and an offset in that object. The index -1 is for bytes that history lacks.
type DeltaPiece [3]int64

// SaveDelta stores d. One that is not kept never replaces one that is, and takes the place of the one named supersedes
// unless that is kept.
func (l *Ledger) SaveDelta(ctx context.Context, w grant.Workspace, d Delta, supersedes string) error {
	db := l.db
	if d.Kept {
		db = l.durable
	}
	return l.write(ctx, db, func(ctx context.Context, t *txn) error {
		if err := t.exec(ctx, `DELETE FROM deltas WHERE workspace = $1 AND name = $2 AND NOT kept`, w.String(), supersedes); err != nil {
			return err
		}
		return t.exec(ctx, `INSERT INTO deltas (workspace, name, path, kept, created, objects, header, pieces)
			VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT (workspace, name)
			DO UPDATE SET kept = $4, created = $5, objects = $6, header = $7, pieces = $8 WHERE excluded.kept OR NOT deltas.kept`,
			w.String(), d.Name, d.Path, d.Kept, time.Now().UnixNano(), asJSON{d.Objects}, asJSON{d.Header}, asJSON{d.Pieces})
	})
}

// Deltas returns what SaveDelta has stored under those names.
func (l *Ledger) Deltas(ctx context.Context, w grant.Workspace, names []string) ([]Delta, error) {
	if len(names) == 0 {
		return nil, nil
	}
	return all(ctx, l.hot, func(rows *sql.Rows, d *Delta) error {
		return rows.Scan(&d.Name, &d.Path, &d.Kept, intoTime(&d.Created), intoJSON(&d.Objects), intoJSON(&d.Header), intoJSON(&d.Pieces))
	}, `SELECT name, path, kept, created, objects, header, pieces FROM deltas
		WHERE workspace = $1 AND name IN (SELECT value ->> 0 FROM `+l.db.batch("$2")+`)`, w.String(), singles(names))
}

// DeltaObjects returns the objects on which the kept deltas of a path rest or, for "", those of the whole workspace.
func (l *Ledger) DeltaObjects(ctx context.Context, w grant.Workspace, path string) (map[string]bool, error) {
	query, args := `SELECT objects FROM deltas WHERE kept AND workspace = $1`, []any{w.String()}
	if path != "" {
		query, args = query+` AND path = $2`, append(args, path)
	}
	used := map[string]bool{}
	_, err := all(ctx, l.db, func(rows *sql.Rows, _ *struct{}) error {
		var objects []string
		err := scanJSON(rows, &objects)
		for _, o := range objects {
			used[o] = true
		}
		return err
	}, query, args...)
	return used, err
}

// DropDeltas forgets what was stored under those names.
func (l *Ledger) DropDeltas(ctx context.Context, w grant.Workspace, names []string) error {
	return l.dropNamed(ctx, "deltas", w, names)
}

// dropNamed deletes the rows of one of history's tables that have those names. There is hardly ever one, and looking takes
// no transaction.
func (l *Ledger) dropNamed(ctx context.Context, table string, w grant.Workspace, names []string) error {
	if len(names) == 0 {
		return nil
	}
	rows := table + ` WHERE workspace = $1 AND name IN (SELECT value ->> 0 FROM ` + l.db.batch("$2") + `)`
	found, err := all(ctx, l.hot, scanText, `SELECT name FROM `+rows, w.String(), singles(names))
	if err != nil || len(found) == 0 {
		return err
	}
	return l.exec(ctx, l.durable, `DELETE FROM `+rows, w.String(), singles(found))
}

// ForgetVersions forgets the bundled versions and the deltas that were recorded before that time, except under those names.
func (l *Ledger) ForgetVersions(ctx context.Context, w grant.Workspace, before time.Time, except []string) error {
	return l.write(ctx, l.db, func(ctx context.Context, t *txn) error {
		for _, table := range []string{"bundled", "deltas"} {
			err := t.exec(ctx, `DELETE FROM `+table+` WHERE workspace = $1 AND created < $2
				AND name NOT IN (SELECT value ->> 0 FROM `+l.db.batch("$3")+`)`, w.String(), before.UnixNano(), singles(except))
			if err != nil {
				return err
			}
		}
		return nil
	})
}
