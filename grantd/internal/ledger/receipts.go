package ledger

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// Receipts drafts receipts, and tracks which of them are still to be sealed.
type Receipts struct{ ledger *Ledger }

// sealDue is the assignment that makes a run need a newer receipt.
const sealDue = `stale = TRUE, seal_at = 0`

// givenUp is true of a run whose receipt grantd has stopped trying to write; see Forsake.
const givenUp = `(stale AND seal_at IS NULL)`

// markReceiptStale makes a run need a new receipt, if it has ended.
func (t *txn) markReceiptStale(ctx context.Context, run string) error {
	if run == "" {
		return nil
	}
	if err := t.lockRun(ctx, run); err != nil { // or it could end, and be sealed, before the commit
		return err
	}
	return t.exec(ctx, `UPDATE runs SET `+sealDue+` WHERE id = $1 AND state <> 'running' AND NOT removed AND (NOT stale OR `+givenUp+`)`, run)
}

// sealLease is how long the runs that Unsealed returned are kept from other replicas. Sealing one twice is only a waste.
const sealLease = 10 * time.Second

// Unsealed returns up to limit of the runs that are due for a receipt, and that no other replica has just taken.
func (rc *Receipts) Unsealed(ctx context.Context, now time.Time, limit int) ([]Run, error) {
	const due = `FROM runs r WHERE r.seal_at <= $1 AND r.state <> 'running' ORDER BY r.seal_at LIMIT $2`
	if !rc.ledger.db.shared {
		return all(ctx, rc.ledger.db, rc.ledger.scanRun, selectRuns+`WHERE r.id IN (SELECT r.id `+due+`)`, now.UnixNano(), limit)
	}
	return all(ctx, rc.ledger.db, rc.ledger.scanRun, `WITH taken AS (UPDATE runs SET seal_at = $3 WHERE id = ANY (ARRAY (
		SELECT r.id `+due+` FOR NO KEY UPDATE SKIP LOCKED)) RETURNING id) `+selectRuns+`WHERE r.id IN (SELECT id FROM taken)`,
		now.UnixNano(), limit, time.Now().Add(sealLease).UnixNano())
}

// Edition returns the number of a run's receipt in the bucket, or 0 if the bucket has none that is up to date.
func (rc *Receipts) Edition(ctx context.Context, run string) (edition int, err error) {
	err = rc.ledger.db.QueryRowContext(ctx, `SELECT edition FROM runs WHERE id = $1 AND seal_at IS NULL AND NOT stale`, run).Scan(&edition)
	return edition, orZero(err)
}

// Draft returns all that is known of a run that has ended, as a receipt to seal, or ErrCondition if it is running or removed.
// Whatever is recorded meanwhile makes a further edition due, so several drafts may be under way at once.
func (rc *Receipts) Draft(ctx context.Context, id string) (*receipt.Stream, error) {
	r := new(receipt.Stream)
	var end api.LogPosition
	// An edition's number must outlive a power cut, since the bucket's object will.
	err := rc.ledger.write(ctx, rc.ledger.durable, func(ctx context.Context, t *txn) error {
		if err := t.change(ctx, `UPDATE runs SET stale = stale WHERE id = $1 AND state <> 'running'`, id); err != nil {
			return err
		}
		if err := errors.Join(t.abandonCalls(ctx, id), t.logRepeats(ctx, id)); err != nil {
			return err
		}
		var nodeErr, ownErr error
		end.Node, nodeErr = t.lastEvent(ctx, id, receipt.Node)
		end.Grantd, ownErr = t.lastEvent(ctx, id, receipt.Grantd)
		if err := errors.Join(nodeErr, ownErr); err != nil {
			return err
		}
		return t.QueryRowContext(ctx, `UPDATE runs SET edition = edition + CASE WHEN stale THEN 1 ELSE 0 END, stale = FALSE
			WHERE id = $1 RETURNING edition`, id).Scan(&r.Edition)
	})
	if err != nil {
		return nil, err
	}
	// The log's end was fixed first, so that the rest is no older than its last event.
	r.Events = func(each func(receipt.Entry) error) error { return rc.eventsUpTo(ctx, id, end, each) }
	run, err := rc.ledger.Run(ctx, id)
	if err != nil {
		return nil, err
	}
	if run.State == api.StateRunning || run.Removed {
		return nil, ErrCondition
	}
	r.Sealed, r.Run, r.Revoked = time.Now().UTC(), run.Run, run.Authority.Revoked
	r.Run.Review = "" // the merge of a fork changes it, and calls for no new receipt
	r.Grants, err = rc.ledger.chain(ctx, run.Grant)
	if err != nil {
		return nil, err
	}
	r.Later, err = rc.later(ctx, id)
	return r, err
}

// eventsUpTo passes the start of a run's log to each. It returns ErrCondition if the log has been removed meanwhile.
func (rc *Receipts) eventsUpTo(ctx context.Context, id string, end api.LogPosition, each func(receipt.Entry) error) error {
	left := end.Node + end.Grantd
	err := rc.ledger.Events(ctx, id, func(e receipt.Event) error {
		if e.Witness == receipt.Node && e.Seq > end.Node || e.Witness == receipt.Grantd && e.Seq > end.Grantd {
			return nil
		}
		left--
		return each(receipt.Entry{Event: e})
	})
	if err == nil && left > 0 {
		return ErrCondition
	}
	return err
}

// later returns the runs that are children of a run, or follow it.
func (rc *Receipts) later(ctx context.Context, id string) ([]receipt.Link, error) {
	return all(ctx, rc.ledger.db, func(rows *sql.Rows, link *receipt.Link) error {
		var info api.RunInfo
		err := rows.Scan(&link.Run, intoJSON(&info))
		link.As = receipt.Child
		if info.Follows.Run == id {
			link.As = info.Follows.As
		}
		return err
	}, `SELECT id, info FROM runs WHERE parent = $1 OR follows = $1 ORDER BY started`, id)
}

// Sealed records that the bucket has an edition of a run's receipt.
func (rc *Receipts) Sealed(ctx context.Context, run string, edition int) error {
	return rc.ledger.exec(ctx, rc.ledger.db, `UPDATE runs SET seal_at = NULL WHERE id = $1 AND edition = $2 AND NOT stale`, run, edition)
}

// Postpone puts off the next attempt to seal a run.
func (rc *Receipts) Postpone(ctx context.Context, run string, until time.Time) error {
	return rc.ledger.exec(ctx, rc.ledger.db, `UPDATE runs SET seal_at = $2 WHERE id = $1 AND seal_at IS NOT NULL`, run, until.UnixNano())
}

// GiveUp ends the attempts to seal a run, until its log grows. It returns ErrCondition if a change or a
// receipt has ever been stored in the run's workspace, since that shows that its URL is not just a typo.
func (rc *Receipts) GiveUp(ctx context.Context, run string) error {
	return rc.ledger.write(ctx, rc.ledger.db, func(ctx context.Context, t *txn) error {
		if err := t.lockRun(ctx, run); err != nil { // so that a cut that is being recorded counts
			return err
		}
		return t.change(ctx, `UPDATE runs SET stale = TRUE, seal_at = NULL WHERE id = $1 AND state <> 'running'
			AND NOT EXISTS (SELECT 1 FROM effects e WHERE e.workspace = runs.workspace)
			AND NOT EXISTS (SELECT 1 FROM runs o WHERE o.workspace = runs.workspace AND (
				o.edition > 0 AND o.seal_at IS NULL AND NOT o.stale OR EXISTS (SELECT 1 FROM writes w WHERE w.run_id = o.id)))`, run)
	})
}
