package ledger

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// Bucket has what the ledger has moved out, so that it does not grow with each file that was ever written. The ledger's
// methods read from it as they need to, and check what they read against a digest, since others can write to a bucket.
type Bucket interface {
	Receipt(ctx context.Context, w grant.Workspace, run string, edition int) (*receipt.Spooled, error)
	KeepEffects(ctx context.Context, w grant.Workspace, run, name string, data []byte) error
	Effects(ctx context.Context, w grant.Workspace, run, name string) ([]byte, error)
}

// ErrLost means that the bucket no longer has what the ledger moved there, or that someone has changed it.
var ErrLost = errors.New("its record in the bucket is missing or changed")

// explainLost turns a failure to read what was moved into one that says what to do, unless trying again may help.
func explainLost(err error, what, run, dir string) error {
	if !errors.Is(err, storage.ErrNotFound) && !errors.Is(err, receipt.ErrMalformed) && !errors.Is(err, ErrLost) {
		return err
	}
	return errors.Join(api.WithHint(api.Errorf(api.CodeConflict, "cannot read the %s of run %s: %v", what, run, ErrLost),
		"restore "+grant.Reserved+"/"+dir+"/"+run+"/ in its workspace from a backup"), ErrLost)
}

// LogsToMove is EndedBefore for the runs whose logs are in the ledger, in whole or in part.
func (l *Ledger) LogsToMove(ctx context.Context, before time.Time, after *Run, limit int) ([]Run, error) {
	return l.endedBefore(ctx, `r.moved_edition < r.edition`, before, after, limit)
}

// logDigest sums up a sequence of events.
func logDigest(events func(each func(receipt.Event) error) error) (string, error) {
	sum := sha256.New()
	encoder := json.NewEncoder(sum)
	err := events(func(e receipt.Event) error { return encoder.Encode(&e) })
	return hex.EncodeToString(sum.Sum(nil)), err
}

func eventsOf(r *receipt.Spooled) func(each func(receipt.Event) error) error {
	return func(each func(receipt.Event) error) error {
		return r.Events(func(e receipt.Entry) error { return each(e.Event) })
	}
}

// MoveLog drops a finished run's rows for each file and event. sealed is its receipt as the bucket has it, and must have
// exactly the ledger's log, or MoveLog returns ErrCondition. It can be repeated after a failure. The caller has locked the run.
func (l *Ledger) MoveLog(ctx context.Context, r *Run, sealed *receipt.Spooled) error {
	var end api.LogPosition
	var hashes logHashes
	digest, err := logDigest(func(each func(receipt.Event) error) error {
		return l.Events(ctx, r.ID, func(e receipt.Event) error {
			advance(&end, e)
			hashes.add(r.Workspace, e)
			return each(e)
		})
	})
	if err != nil {
		return err
	}
	if theirs, err := logDigest(eventsOf(sealed)); err != nil {
		return err
	} else if theirs != digest {
		return ErrCondition
	}
	err = l.write(ctx, l.durable, func(ctx context.Context, t *txn) error {
		err := t.change(ctx, `INSERT INTO moved_logs (run_id, workspace, started, edition, digest, names, versions)
			SELECT id, workspace, started, CAST($2 AS BIGINT), $3, $4, $5 FROM runs WHERE id = $1 AND NOT removed
			ON CONFLICT (run_id) DO UPDATE SET edition = excluded.edition, digest = $3, names = $4, versions = $5`,
			r.ID, sealed.Edition, digest, hashes.names.String(), hashes.versions.String())
		if err != nil {
			return err
		}
		return t.exec(ctx, `INSERT INTO writes (run_id, path, version, unlisted) VALUES ($1, '', $2, TRUE) ON CONFLICT DO NOTHING`, r.ID, writesMoved)
	})
	if err != nil {
		return err
	}
	if err := l.dropFileRows(ctx, r, sealed); err != nil {
		return err
	}
	return l.write(ctx, l.db, func(ctx context.Context, t *txn) error { return t.dropEvents(ctx, r.ID, sealed.Edition, end) })
}

// writesMoved is the version of the one row that stands for the writes of a run whose log has moved.
const writesMoved = "moved"

// dropFileRows takes a transaction for each batch, so that a run of a million files keeps no other writer waiting.
func (l *Ledger) dropFileRows(ctx context.Context, r *Run, sealed *receipt.Spooled) error {
	var batch []receipt.Event
	dropNames := func() error {
		defer func() { batch = batch[:0] }()
		return l.write(ctx, l.db, func(ctx context.Context, t *txn) error { return t.deleteNames(ctx, r.ID, namesOf(batch)) })
	}
	err := eventsOf(sealed)(func(e receipt.Event) error {
		if searchableKinds[e.Kind] != "" && (e.Kind != receipt.Exec || e.Target != r.Container) { // Retried looks for that one
			batch = append(batch, e)
		}
		if len(batch) < batchSize {
			return ctx.Err()
		}
		return dropNames()
	})
	if err == nil && len(batch) > 0 {
		err = dropNames()
	}
	for err == nil {
		err = l.write(ctx, l.db, func(ctx context.Context, t *txn) error {
			return t.change(ctx, `DELETE FROM writes WHERE run_id = $1 AND (path, version) IN (
				SELECT path, version FROM writes WHERE run_id = $1 AND NOT (path = '' AND version = $2) LIMIT $3)`, r.ID, writesMoved, batchSize)
		})
	}
	if errors.Is(err, ErrCondition) {
		return nil
	}
	return err
}

// dropEvents leaves an empty batch in the place of each witness's events up to end, so that their numbers go on from there.
func (t *txn) dropEvents(ctx context.Context, run string, edition int, end api.LogPosition) error {
	if err := t.exec(ctx, `UPDATE runs SET moved_edition = $2 WHERE id = $1`, run, edition); err != nil {
		return err
	}
	for witness, seq := range map[receipt.Witness]int64{receipt.Node: end.Node, receipt.Grantd: end.Grantd} {
		if err := t.exec(ctx, `DELETE FROM events WHERE run_id = $1 AND witness = $2 AND last_seq < $3`, run, witness, seq); err != nil {
			return err
		}
		if err := t.exec(ctx, `UPDATE events SET batch = '[]' WHERE run_id = $1 AND witness = $2 AND last_seq = $3`, run, witness, seq); err != nil {
			return err
		}
	}
	return t.deleteRows(ctx, run, "listed", "cuts", "reply_counts")
}

// advance moves a position past an event, and reports whether the event lay beyond it.
func advance(p *api.LogPosition, e receipt.Event) bool {
	seq := &p.Grantd
	if e.Witness == receipt.Node {
		seq = &p.Node
	}
	beyond := e.Seq > *seq
	*seq = max(*seq, e.Seq)
	return beyond
}

// movedEvents passes to each the events after a position that a run's receipt has, and moves the position on.
func (l *Ledger) movedEvents(ctx context.Context, run string, after *api.LogPosition, each func(receipt.Event) error) error {
	var w grant.Workspace
	var edition int
	var digest string
	err := l.db.QueryRowContext(ctx, `SELECT workspace, edition, digest FROM moved_logs WHERE run_id = $1`, run).
		Scan(scanFunc[[]byte](w.UnmarshalText), &edition, &digest)
	if err != nil {
		return err
	}
	sealed, err := l.Bucket.Receipt(ctx, w, run, edition)
	if err != nil {
		return explainLost(err, "log", run, "receipts")
	}
	defer sealed.Close()
	found, err := logDigest(eventsOf(sealed))
	if err == nil && found != digest {
		err = ErrLost
	}
	if err != nil {
		return explainLost(err, "log", run, "receipts")
	}
	return eventsOf(sealed)(func(e receipt.Event) error {
		if advance(after, e) {
			return each(e)
		}
		return nil
	})
}

// movedWrites returns the files that a run has written, by its log.
func (l *Ledger) movedWrites(ctx context.Context, run string) (written []api.Source, _ error) {
	err := l.Events(ctx, run, func(e receipt.Event) error {
		if e.IsWrite() {
			written = append(written, api.Source{Path: e.Path, Version: e.Version})
		}
		return nil
	})
	return written, err
}
