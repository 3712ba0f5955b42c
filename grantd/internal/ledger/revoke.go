package ledger

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
)

const (
	// reserveSize is room for about 2,000 revocations.
	reserveSize   = 256 << 10
	reserveFormat = 1
)

// ErrVolatile means that a revocation is in force, but only for as long as this process runs or until the ledger can be
// written again.
var ErrVolatile = errors.New("the revocation is not on disk")

// Revoke ends a grant and its descendants, and denies their pending requests. Revoking it again changes nothing. It takes
// effect even if SQLite cannot be written.
func (l *Ledger) Revoke(ctx context.Context, id, by string, now time.Time) error {
	r := api.Revocation{Grant: id, By: by, Time: now.UTC()}
	err := l.write(ctx, l.durable, func(ctx context.Context, t *txn) error { return t.revoke(ctx, r) })
	if err == nil || l.db.shared {
		return err
	}
	slog.Error("cannot write a revocation to the ledger, and will once that is possible", "grant", id, "error", err)
	defer l.becomeWriter(ctx)()
	if err := l.enforce(context.WithoutCancel(ctx), r); err != nil {
		return err
	}
	if err := l.reserve.save(r); err != nil {
		return fmt.Errorf("%w: %w", ErrVolatile, err)
	}
	return nil
}

// Release is Revoke for a grant whose token nobody has any more. It gets no marker.
func (l *Ledger) Release(ctx context.Context, id, by string, now time.Time) error {
	return l.write(ctx, l.durable, func(ctx context.Context, t *txn) error {
		return t.end(ctx, api.Revocation{Grant: id, By: by, Time: now})
	})
}

func (t *txn) revoke(ctx context.Context, r api.Revocation) error {
	if err := t.end(ctx, r); err != nil {
		return err
	}
	return t.exec(ctx, `INSERT INTO markers (grant_id, due) SELECT id, revoked FROM grants WHERE id = $1 ON CONFLICT DO NOTHING`, r.Grant)
}

func (t *txn) end(ctx context.Context, r api.Revocation) error {
	err := t.notifyRequests(ctx, noticeDecided, `UPDATE requests SET state = 'denied', decided_by = $3, answer = 'the grant was revoked'
		WHERE state = 'pending' AND deadline > $2
		AND EXISTS (SELECT 1 FROM lineage l WHERE l.grant_id = requests.grant_id AND l.ancestor_id = $1)`,
		r.Grant, r.Time.UnixNano(), r.By)
	if err != nil {
		return err
	}
	t.notify(Notice{Kind: api.NoticeRevoked, subject: r.Grant})
	return t.exec(ctx, `UPDATE grants SET revoked = $2, revoked_by = $3 WHERE id = $1 AND revoked IS NULL`, r.Grant, r.Time.UnixNano(), r.By)
}

// reserve keeps the revocations that SQLite could not take. Its file has its size from the start, so that it can be
// written on a full disk. The ledger's writing lock guards all but ended.
type reserve struct {
	file *os.File
	// used is how much of the file holds lines of JSON. The rest is zeros.
	used    int64
	pending []api.Revocation
	// ended has the *api.Revocation of each grant that the reserve has ended. Entries outlast the flush, for readers that
	// read their row before it.
	ended sync.Map
}

type reserveLine struct {
	Format int `json:"format"`
	api.Revocation
}

// openReserve puts in force the revocations that an earlier process left in the reserve.
func (l *Ledger) openReserve(ctx context.Context, path string) (err error) {
	r := &l.reserve
	r.file, err = os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return err
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	for line := range bytes.Lines(text) {
		var saved reserveLine
		if !bytes.HasSuffix(line, []byte("\n")) || json.Unmarshal(line, &saved) != nil { // zeros, or torn and never acknowledged
			break
		}
		if saved.Format != reserveFormat {
			return fmt.Errorf("%s is in format %d: use a newer grantd", path, saved.Format)
		}
		if err := l.enforce(ctx, saved.Revocation); err != nil {
			return err
		}
		r.used += int64(len(line))
	}
	if len(text) < reserveSize {
		if err := r.write(make([]byte, reserveSize-len(text)), int64(len(text))); err != nil {
			slog.Warn("cannot reserve room for revocations", "error", err)
		}
	}
	return nil
}

// enforce puts a revocation in force without writing. No descendant can be added before it is flushed.
func (l *Ledger) enforce(ctx context.Context, r api.Revocation) error {
	ids, err := all(ctx, l.db, func(rows *sql.Rows, id *string) error { return rows.Scan(id) },
		`SELECT grant_id FROM lineage WHERE ancestor_id = $1`, r.Grant)
	if err != nil {
		return err
	}
	for _, id := range ids {
		l.reserve.ended.LoadOrStore(id, &r)
	}
	l.reserve.pending = append(l.reserve.pending, r)
	l.followers.notify([]Notice{{Kind: api.NoticeRevoked, subject: r.Grant}})
	return nil
}

// revocationOf returns the revocation in the reserve that ended a grant, or nil.
func (r *reserve) revocationOf(id string) *api.Revocation {
	if found, ok := r.ended.Load(id); ok {
		return found.(*api.Revocation)
	}
	return nil
}

func (r *reserve) save(revocation api.Revocation) error {
	line, err := json.Marshal(reserveLine{reserveFormat, revocation})
	if err != nil {
		return err
	}
	line = append(line, '\n')
	if err := r.write(line, r.used); err != nil {
		return err
	}
	r.used += int64(len(line))
	return nil
}

func (r *reserve) write(data []byte, at int64) error {
	if _, err := r.file.WriteAt(data, at); err != nil {
		return err
	}
	return r.file.Sync()
}

// flush moves the reserve's revocations into SQLite. The caller holds the writing lock.
func (l *Ledger) flush(ctx context.Context) error {
	r := &l.reserve
	if len(r.pending) == 0 {
		return nil
	}
	err := l.transact(ctx, l.durable, func(ctx context.Context, t *txn) error {
		for _, revocation := range r.pending {
			if err := t.revoke(ctx, revocation); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	r.pending = nil
	if r.write(make([]byte, r.used), 0) == nil { // lines that stay do no harm
		r.used = 0
	}
	return nil
}

// Ready fails if the ledger cannot be read, or has revocations that it cannot write.
func (l *Ledger) Ready(ctx context.Context) error {
	if _, err := l.Keys.Count(ctx); err != nil {
		return err
	}
	release, ok := l.writing.TryAcquire(ctx, 1)
	if !ok { // the writer is flushing them itself
		return nil
	}
	defer release()
	return l.flush(context.WithoutCancel(ctx))
}
