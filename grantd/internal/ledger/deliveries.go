package ledger

import (
	"context"
	"database/sql"
	"time"
)

const (
	// MaxDeliveries is how many messages can wait for one webhook. The oldest go first.
	MaxDeliveries = 10_000
	// DeliveryLifetime is how long a message is tried, and how long notices wait for a webhook that has yet to see them.
	DeliveryLifetime = 24 * time.Hour
)

// Deliveries is the queue of each webhook's messages, which all replicas share.
type Deliveries struct{ ledger *Ledger }

// Delivery is a message to a webhook about the notice Seq.
type Delivery struct {
	ID      string
	Seq     int64
	Created time.Time
	Body    string
	// Attempts counts those that have begun.
	Attempts int
}

// Position returns the number of the last notice that a webhook has seen. A new webhook has seen all so far.
func (d *Deliveries) Position(ctx context.Context, webhook string, now time.Time) (seq int64, err error) {
	err = d.ledger.write(ctx, d.ledger.db, func(ctx context.Context, t *txn) error {
		return t.QueryRowContext(ctx, `INSERT INTO webhooks (name, seq, moved) VALUES ($1, (SELECT seq FROM last_notice), $2)
			ON CONFLICT (name) DO UPDATE SET moved = excluded.moved RETURNING seq`, webhook, now.UnixNano()).Scan(&seq)
	})
	return seq, err
}

// Add queues the messages for the notices up to seq, except those for which another replica has done so. It returns how many
// older messages it dropped to make room.
func (d *Deliveries) Add(ctx context.Context, webhook string, messages []Delivery, seq int64, now time.Time) (dropped int64, err error) {
	err = d.ledger.write(ctx, d.ledger.db, func(ctx context.Context, t *txn) error {
		var seen int64
		err := t.QueryRowContext(ctx, `INSERT INTO webhooks (name, seq, moved) VALUES ($1, 0, $2)
			ON CONFLICT (name) DO UPDATE SET moved = excluded.moved RETURNING seq`, webhook, now.UnixNano()).Scan(&seen)
		if err != nil || seen >= seq {
			return err
		}
		for _, m := range messages {
			if m.Seq <= seen {
				continue
			}
			err := t.exec(ctx, `INSERT INTO deliveries (id, webhook, seq, created, body, attempts, due) VALUES ($1, $2, $3, $4, $5, 0, 0)`,
				m.ID, webhook, m.Seq, m.Created.UnixNano(), m.Body)
			if err != nil {
				return err
			}
		}
		if err := t.exec(ctx, `UPDATE webhooks SET seq = $2 WHERE name = $1`, webhook, seq); err != nil {
			return err
		}
		result, err := t.ExecContext(ctx, `DELETE FROM deliveries WHERE webhook = $1 AND seq <= (
			SELECT seq FROM deliveries WHERE webhook = $1 ORDER BY seq DESC LIMIT 1 OFFSET $2)`, webhook, MaxDeliveries)
		if err == nil {
			dropped, err = result.RowsAffected()
		}
		return err
	})
	return dropped, err
}

// Take returns a webhook's next message that is due, and keeps it from other replicas until a moment. Messages that have
// never been tried come first. It returns ErrNotFound if there is none, or another replica was quicker.
func (d *Deliveries) Take(ctx context.Context, webhook string, now, until time.Time) (taken *Delivery, _ error) {
	id, err := first(all(ctx, d.ledger.db, scanText, `SELECT id FROM deliveries WHERE webhook = $1 AND due <= $2 ORDER BY due, seq LIMIT 1`,
		webhook, now.UnixNano()))
	if err != nil {
		return nil, err
	}
	err = d.ledger.write(ctx, d.ledger.db, func(ctx context.Context, t *txn) (err error) {
		taken, err = first(all(ctx, t, func(rows *sql.Rows, m *Delivery) error {
			return rows.Scan(&m.ID, &m.Seq, intoTime(&m.Created), &m.Body, &m.Attempts)
		}, `UPDATE deliveries SET due = $3, attempts = attempts + 1 WHERE id = $1 AND due <= $2 RETURNING id, seq, created, body, attempts`,
			*id, now.UnixNano(), until.UnixNano()))
		return err
	})
	return taken, err
}

// Postpone sets when a message is next due.
func (d *Deliveries) Postpone(ctx context.Context, id string, due time.Time) error {
	return d.ledger.exec(ctx, d.ledger.db, `UPDATE deliveries SET due = $2 WHERE id = $1`, id, due.UnixNano())
}

// Drop forgets a message.
func (d *Deliveries) Drop(ctx context.Context, id string) error {
	return d.ledger.exec(ctx, d.ledger.db, `DELETE FROM deliveries WHERE id = $1`, id)
}

// pruneWebhooks forgets the webhooks that no replica has served for a DeliveryLifetime before a moment.
func (t *txn) pruneWebhooks(ctx context.Context, before time.Time) error {
	if err := t.exec(ctx, `DELETE FROM webhooks WHERE moved < $1`, before.Add(-DeliveryLifetime).UnixNano()); err != nil {
		return err
	}
	return t.exec(ctx, `DELETE FROM deliveries WHERE webhook NOT IN (SELECT name FROM webhooks)`)
}
