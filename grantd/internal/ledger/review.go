package ledger

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strconv"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// reviewNow is what a run's column review should hold. The column exists so that an index finds the runs that wait. A
// fork's changes count as applied once they are in what the fork was made from, or in the workspace.
const reviewNow = `CASE
	WHEN EXISTS (SELECT 1 FROM held WHERE run_id = runs.id) THEN 'held'
	WHEN fork_seq = 0 THEN decided
	WHEN EXISTS (SELECT 1 FROM merges m JOIN forks f ON f.id = m.fork
		WHERE m.fork = runs.fork AND m.target IN ('', f.parent) AND m.seq >= runs.fork_seq) THEN 'applied'
	WHEN EXISTS (SELECT 1 FROM forks WHERE id = runs.fork AND removed IS NOT NULL) THEN 'discarded'
	ELSE 'held' END`

// decisions gives the state that each kind of event leaves a held change in.
var decisions = map[receipt.Kind]api.Review{
	receipt.Applied: api.ReviewApplied, receipt.Discarded: api.ReviewDiscarded, receipt.Resumed: api.ReviewResumed,
}

// heldChanges is what one batch of events does to the set of changes that a run holds. A slot occurs once in a batch.
type heldChanges struct {
	// added has each slot with whether it is fresh.
	added            [][2]string
	deleted, dropped [][1]string
	decided          api.Review
}

func heldChangesOf(events []receipt.Event) (h heldChanges) {
	for _, e := range events {
		slot := e.Path
		if e.Dir {
			slot += "/"
		}
		switch {
		case e.Reason == receipt.InFork || e.Reason == receipt.RolledBack:
		case e.Kind == receipt.Held && !heldCapture(e):
			h.added = append(h.added, [2]string{slot, strconv.FormatBool(e.Base == "")})
			if e.Action == grant.Change {
				h.deleted = append(h.deleted, [1]string{slot})
			}
		case decisions[e.Kind] != "":
			h.dropped = append(h.dropped, [1]string{slot})
			if e.Action == "" { // otherwise the run itself took the change back
				h.decided = decisions[e.Kind]
			}
		}
	}
	return h
}

// heldCapture reports whether a Held event is about a part of a capture. Every run that is not in direct mode holds its
// capture, so that alone does not make it wait for review.
func heldCapture(e receipt.Event) bool {
	return e.Action == receipt.Capture || e.Action == "" && !e.Dir
}

// trackHeld brings a run's review up to date with events that have just entered its log.
func (t *txn) trackHeld(ctx context.Context, run string, events []receipt.Event) error {
	h := heldChangesOf(events)
	if len(h.added)+len(h.dropped) == 0 {
		return nil
	}
	if err := t.applyHeld(ctx, run, h); err != nil {
		return err
	}
	changed, err := t.refreshReview(ctx, `id = $1`, run)
	if err != nil || changed {
		return err
	}
	if len(h.added) > 0 {
		t.notify(Notice{Kind: noticeHeldMore, run: run})
	} else if h.decided != "" {
		t.notify(Notice{Kind: noticeReviewed, run: run})
	}
	return nil
}

func (t *txn) applyHeld(ctx context.Context, run string, h heldChanges) error {
	batch := t.db.batch("$2")
	among := `run_id = $1 AND slot IN (SELECT value ->> 0 FROM ` + batch + `)`
	err := errors.Join(
		execEach(ctx, t, `INSERT INTO held (run_id, slot, fresh) SELECT $1, value ->> 0, value ->> 1 = 'true' FROM `+batch+`
			WHERE TRUE ON CONFLICT DO NOTHING`, run, h.added),
		execEach(ctx, t, `DELETE FROM held WHERE fresh AND `+among, run, h.deleted))
	if err != nil {
		return err
	}
	for slots := range slices.Chunk(h.dropped, batchSize) {
		err := t.change(ctx, `DELETE FROM held WHERE `+among, run, asJSON{slots})
		if err == nil && h.decided != "" {
			err = t.exec(ctx, `UPDATE runs SET decided = $2 WHERE id = $1 AND decided <> 'applied'`, run, h.decided)
		}
		if err != nil && !errors.Is(err, ErrCondition) {
			return err
		}
	}
	return nil
}

// trackFork notes that a cut, whose place among the notices is seq, has changed the run's fork.
func (t *txn) trackFork(ctx context.Context, run string, r *CutRecord, seq int64) error {
	if r.Fork == "" || !slices.ContainsFunc(r.Effects, func(e Effect) bool { return !e.Capture }) {
		return nil
	}
	if err := t.exec(ctx, `UPDATE runs SET fork_seq = $3 WHERE id = $1 AND fork = $2`, run, r.Fork, seq); err != nil {
		return err
	}
	changed, err := t.refreshReview(ctx, `id = $1`, run)
	if !changed {
		t.notify(Notice{Kind: noticeHeldMore, run: run})
	}
	return err
}

// refreshFork brings up to date the review of the runs that have changed a fork.
func (t *txn) refreshFork(ctx context.Context, fork string) error {
	_, err := t.refreshReview(ctx, `fork = $1 AND fork_seq > 0`, fork)
	return err
}

// refreshReview recomputes the review of the runs that a condition on $1 selects, and gives notice of each that changes.
func (t *txn) refreshReview(ctx context.Context, condition, value string) (changed bool, _ error) {
	notices, err := all(ctx, t, func(rows *sql.Rows, n *Notice) error {
		var review api.Review
		err := rows.Scan(&n.run, &review)
		n.Kind = noticeReviewed
		if review == api.ReviewHeld {
			n.Kind = noticeHeld
		}
		return err
	}, `UPDATE runs SET review = `+reviewNow+` WHERE `+condition+` AND review <> `+reviewNow+` RETURNING id, review`, value)
	t.notices = append(t.notices, notices...)
	return len(notices) > 0, err
}

// HoldsNothing records that a workspace has no held change of a run. The ledger thinks otherwise if grantd died between
// carrying out a decision and logging it.
func (l *Ledger) HoldsNothing(ctx context.Context, w grant.Workspace, run string) error {
	return l.write(ctx, l.db, func(ctx context.Context, t *txn) error {
		if err := t.lockRun(ctx, run); err != nil {
			return err
		}
		err := t.exec(ctx, `DELETE FROM held WHERE run_id IN (SELECT id FROM runs WHERE id = $1 AND workspace = $2)`, run, w.String())
		if err != nil {
			return err
		}
		_, err = t.refreshReview(ctx, `id = $1`, run)
		return err
	})
}

// readOldReviews works out the review of the runs that held changes before the ledger tracked that. It gives no notice.
func (l *Ledger) readOldReviews(ctx context.Context) error {
	runs, err := all(ctx, l.db, scanText, `SELECT id FROM runs WHERE review = 'unread'`)
	if err != nil {
		return err
	}
	for some := range slices.Chunk(runs, 100) {
		err := l.write(ctx, l.db, func(ctx context.Context, t *txn) error {
			for _, run := range some {
				if err := t.readOldReview(ctx, run); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *txn) readOldReview(ctx context.Context, run string) error {
	batches, err := all(ctx, t, scanJSON[[]receipt.Event], `SELECT batch FROM events WHERE run_id = $1 AND witness = $2
		ORDER BY last_seq`, run, receipt.Grantd)
	if err != nil {
		return err
	}
	for _, events := range batches {
		if err := t.applyHeld(ctx, run, heldChangesOf(events)); err != nil {
			return err
		}
	}
	return t.exec(ctx, `UPDATE runs SET review = `+reviewNow+` WHERE id = $1`, run)
}
