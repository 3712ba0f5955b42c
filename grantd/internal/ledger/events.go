package ledger

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// batchSize is how many events, or paths of a notice, share a row. A row for each would make large cuts slow.
const batchSize = 1000

// Append adds events to a run's log as grantd's own, with the present time unless they have one. Repeats, and events
// past the limit of their kind, are counted instead.
func (l *Ledger) Append(ctx context.Context, run string, events []receipt.Event) error {
	return l.write(ctx, l.db, func(ctx context.Context, t *txn) error { return t.append(ctx, run, events) })
}

func (t *txn) append(ctx context.Context, run string, events []receipt.Event) error {
	if err := t.lockRun(ctx, run); err != nil {
		return err
	}
	events, err := t.dropRepeats(ctx, run, events)
	if err != nil {
		return err
	}
	if err := t.appendNumbered(ctx, run, events); err != nil {
		return err
	}
	return t.trackHeld(ctx, run, events)
}

// appendNumbered puts events at the end of grantd's part of a log.
func (t *txn) appendNumbered(ctx context.Context, run string, events []receipt.Event) error {
	seq, err := t.lastEvent(ctx, run, receipt.Grantd)
	if err != nil {
		return err
	}
	now := time.Now().UTC()
	for i := range events {
		seq++
		events[i].Witness, events[i].Seq, events[i].Time = receipt.Grantd, seq, cmp.Or(events[i].Time.UTC(), now)
	}
	return t.storeEvents(ctx, run, events)
}

// Report adds a node's events to a run's log, leaving out those that it has. It returns ErrCondition if they would leave
// a gap, as after a power cut that took the ledger's last transactions.
func (l *Ledger) Report(ctx context.Context, run string, events []receipt.Event) error {
	return l.write(ctx, l.db, func(ctx context.Context, t *txn) error {
		if err := t.lockRun(ctx, run); err != nil {
			return err
		}
		seq, err := t.lastEvent(ctx, run, receipt.Node)
		if err != nil {
			return err
		}
		var fresh []receipt.Event
		for _, e := range events {
			if e.Seq > seq+1 {
				return ErrCondition
			}
			if e.Seq > seq {
				seq, e.Witness = e.Seq, receipt.Node
				fresh = append(fresh, e)
			}
		}
		if len(fresh) == 0 {
			return nil
		}
		return t.storeEvents(ctx, run, fresh)
	})
}

func (t *txn) lastEvent(ctx context.Context, run string, w receipt.Witness) (seq int64, err error) {
	err = t.QueryRowContext(ctx, `SELECT COALESCE(MAX(last_seq), 0) FROM events WHERE run_id = $1 AND witness = $2`,
		run, w).Scan(&seq)
	return seq, err
}

func (t *txn) storeEvents(ctx context.Context, run string, events []receipt.Event) error {
	for batch := range slices.Chunk(events, batchSize) {
		last := batch[len(batch)-1]
		err := t.exec(ctx, `INSERT INTO events (run_id, witness, last_seq, batch) VALUES ($1, $2, $3, $4)`,
			run, last.Witness, last.Seq, asJSON{batch})
		if err != nil {
			return err
		}
	}
	if err := t.indexNames(ctx, run, events); err != nil {
		return err
	}
	return t.markReceiptStale(ctx, run)
}

// Events passes a run's log to each. Each witness's events come in its own order, and the two are merged by time.
func (l *Ledger) Events(ctx context.Context, run string, each func(receipt.Event) error) error {
	return l.EventsAfter(ctx, run, api.LogPosition{}, each)
}

// EventsAfter is Events for those that follow a position.
func (l *Ledger) EventsAfter(ctx context.Context, run string, after api.LogPosition, each func(receipt.Event) error) error {
	node, own := &eventCursor{run: run, witness: receipt.Node, after: after.Node}, &eventCursor{run: run, witness: receipt.Grantd, after: after.Grantd}
	for {
		if err := errors.Join(node.fill(ctx, l), own.fill(ctx, l)); err != nil {
			return err
		}
		if node.moved() || own.moved() {
			after = api.LogPosition{Node: node.after, Grantd: own.after}
			if err := l.movedEvents(ctx, run, &after, each); err != nil {
				return err
			}
			return l.EventsAfter(ctx, run, after, each)
		}
		next := node
		if node.ended || !own.ended && own.batch[0].Time.Before(node.batch[0].Time) {
			next = own
		}
		if next.ended {
			return nil
		}
		if err := each(next.batch[0]); err != nil {
			return err
		}
		next.after, next.batch = next.batch[0].Seq, next.batch[1:]
	}
}

// eventCursor reads a row at a time, so that a slow client holds no connection to the database.
type eventCursor struct {
	run     string
	witness receipt.Witness
	after   int64
	batch   []receipt.Event
	ended   bool
}

// moved reports, after fill, whether the next events are in the run's receipt.
func (c *eventCursor) moved() bool { return !c.ended && len(c.batch) == 0 }

func (c *eventCursor) fill(ctx context.Context, l *Ledger) error {
	if c.ended || len(c.batch) > 0 {
		return nil
	}
	rows, err := all(ctx, l.db, scanJSON[[]receipt.Event], `SELECT batch FROM events
		WHERE run_id = $1 AND witness = $2 AND last_seq > $3 ORDER BY last_seq LIMIT 1`, c.run, c.witness, c.after)
	c.batch, c.ended = slices.DeleteFunc(slices.Concat(rows...), func(e receipt.Event) bool { return e.Seq <= c.after }), len(rows) == 0
	return err
}
