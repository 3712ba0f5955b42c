package ledger

import (
	"context"
	"errors"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// skippedEditions is added to each run's receipt number. It is more receipts than a run can have had since a backup.
const skippedEditions = 1000

// noticeRestored wakes every watch.
const noticeRestored api.NoticeKind = "restored"

// ErrEmpty means that the ledger has never been served.
var ErrEmpty error = api.WithHint(errors.New("the ledger is empty"),
	"put the backup in place first, and give the same --config and --state-dir as to `grantd serve`")

// Restored makes a ledger that has come from a backup safe to serve, and returns how many grants it revoked. The ledger
// cannot know which grants were revoked since, what they spent, or whether its key was retired. So it ends them all.
func (l *Ledger) Restored(ctx context.Context, by string, now time.Time) (revoked int64, err error) {
	return l.RestoredIfUnrevoked(ctx, "", by, now)
}

// RestoredIfUnrevoked is Restored, unless the grant with that id is revoked: then another caller was first, and it returns
// ErrCondition.
func (l *Ledger) RestoredIfUnrevoked(ctx context.Context, id, by string, now time.Time) (revoked int64, err error) {
	if n, err := l.Keys.Count(ctx); err != nil {
		return 0, err
	} else if n == 0 {
		return 0, ErrEmpty
	}
	err = l.write(ctx, l.durable, func(ctx context.Context, t *txn) error {
		if err := l.Keys.add(ctx, t, true); err != nil { // its lock also serialises the replicas
			return err
		}
		var done bool
		if err := t.QueryRowContext(ctx, `SELECT EXISTS (SELECT 1 FROM grants WHERE id = $1 AND revoked IS NOT NULL)`, id).Scan(&done); err != nil {
			return err
		} else if done {
			return ErrCondition
		}
		err := t.notifyRequests(ctx, noticeDecided, `UPDATE requests SET state = 'denied', decided_by = $2, answer = 'the grant was revoked'
			WHERE state = 'pending' AND deadline > $1`, now.UnixNano(), by)
		if err != nil {
			return err
		}
		result, err := t.ExecContext(ctx, `UPDATE grants SET revoked = $1, revoked_by = $2 WHERE revoked IS NULL AND expires >= $3`,
			now.UnixNano(), by, usableSince(now))
		if err != nil {
			return err
		}
		revoked, err = result.RowsAffected()
		if err != nil {
			return err
		}
		// The same backup may be restored again.
		err = t.exec(ctx, `INSERT INTO markers (grant_id, due) SELECT id, revoked FROM grants WHERE revoked = $1 AND expires >= $2
			ON CONFLICT DO NOTHING`, now.UnixNano(), usableSince(now))
		if err != nil {
			return err
		}
		// A cut that was under way at the time of the backup has ended since, and must not be rolled back.
		if err := t.exec(ctx, `DELETE FROM recent_cuts`); err != nil {
			return err
		}
		t.notify(Notice{Kind: noticeRestored})
		// The bucket may have later receipts than the ledger knows of, and the next ones must not replace them.
		return t.exec(ctx, `UPDATE runs SET edition = edition + $1,
			moved_edition = moved_edition + CASE WHEN moved_edition = edition THEN $1 ELSE 0 END WHERE NOT removed`, skippedEditions)
	})
	return revoked, err
}

// usableSince returns the earliest expiry of a grant that can still publish.
func usableSince(now time.Time) int64 { return now.Add(-receipt.PublishGrace).UnixNano() }

// Connection changes whenever the database may have been replaced by another copy of itself.
func (l *Ledger) Connection() int64 { return l.connection.Load() }

// Generation returns what Advance last returned, as far as this copy of the ledger knows.
func (l *Ledger) Generation(ctx context.Context) (generation int64, err error) {
	err = l.db.QueryRowContext(ctx, `SELECT generation FROM generation`).Scan(&generation)
	return generation, err
}

// Advance starts a generation, and returns it once it is on disk. It follows the clock, so that it is also later than any
// of a ledger that was here before.
func (l *Ledger) Advance(ctx context.Context, now time.Time) (generation int64, err error) {
	err = l.write(ctx, l.durable, func(ctx context.Context, t *txn) error {
		return t.QueryRowContext(ctx, `UPDATE generation SET generation = CASE WHEN generation < $1 THEN $1 ELSE generation + 1 END
			RETURNING generation`, now.UnixNano()).Scan(&generation)
	})
	return generation, err
}

// UsableRoots returns the root grants that are not revoked and can still publish. Any other such grant descends from one.
func (l *Ledger) UsableRoots(ctx context.Context, now time.Time) ([]Grant, error) {
	return all(ctx, l.db, l.scanGrant, selectGrants+`WHERE g.expires >= $1 AND g.revoked IS NULL
		AND NOT EXISTS (SELECT 1 FROM lineage WHERE grant_id = g.id AND ancestor_id <> g.id)`, usableSince(now))
}

// Usable returns those of the grants with these ids that can still publish.
func (l *Ledger) Usable(ctx context.Context, ids []string, now time.Time) ([]Grant, error) {
	return all(ctx, l.db, l.scanGrant, selectGrants+`WHERE g.id IN (SELECT value ->> 0 FROM `+l.db.batch("$1")+`)
		AND g.expires >= $2 AND x.id IS NULL`, singles(ids), usableSince(now))
}

// DueMarkers returns up to limit revoked grants whose markers are to be stored or deleted.
func (l *Ledger) DueMarkers(ctx context.Context, now time.Time, limit int) ([]Grant, error) {
	return all(ctx, l.db, l.scanGrant, selectGrants+`WHERE g.id IN (SELECT grant_id FROM markers WHERE due <= $1 ORDER BY due LIMIT $2)`,
		now.UnixNano(), limit)
}

// PostponeMarker sets when a grant's marker is next due.
func (l *Ledger) PostponeMarker(ctx context.Context, id string, due time.Time) error {
	return l.exec(ctx, l.db, `UPDATE markers SET due = $2 WHERE grant_id = $1`, id, due.UnixNano())
}

// DropMarker forgets a grant's marker.
func (l *Ledger) DropMarker(ctx context.Context, id string) error {
	return l.exec(ctx, l.db, `DELETE FROM markers WHERE grant_id = $1`, id)
}
