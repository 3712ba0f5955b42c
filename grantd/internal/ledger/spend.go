package ledger

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// Calls accounts for model calls: their rate, their cost and their replies.
type Calls struct{ ledger *Ledger }

// OverBudget is the error of a call that a grant, or an ancestor of it, cannot afford.
type OverBudget struct {
	Grant *grant.Claims
	Left  grant.Money
}

func (e *OverBudget) Error() string {
	return fmt.Sprintf("grant %s has %v left of its budget of %v", e.Grant.ShortID(), e.Left, e.Grant.Budget)
}

// OverRate is the error of a call that comes too soon for a grant, or for an ancestor of it.
type OverRate struct {
	Grant *grant.Claims
	Wait  time.Duration
}

func (e *OverRate) Error() string {
	return fmt.Sprintf("grant %s is at its rate of %d calls a minute", e.Grant.ShortID(), e.Grant.Rate)
}

// Reservation is money set aside for one call.
type Reservation struct {
	run, id string
	amount  int64
	// grants are root first. Every transaction locks their rows in that order, so none waits for another in a circle.
	grants []*grant.Claims
}

// Reserve counts a call against the rate, and its event's cost against the budget, of a grant and of all its ancestors,
// or of none. Unless the call is settled, the money stays spent and that event enters the run's log when the run ends.
func (m *Calls) Reserve(ctx context.Context, run string, c *grant.Claims, unsettled receipt.Event, now time.Time) (*Reservation, error) {
	chain, err := m.chainOf(ctx, c)
	if err != nil {
		return nil, err
	}
	r := &Reservation{run: run, id: api.NewID(), amount: unsettled.Call.Cost, grants: chain}
	// The provider will bill for the call even if this machine then loses power.
	return r, m.ledger.write(ctx, m.ledger.durable, func(ctx context.Context, t *txn) error {
		for _, c := range chain {
			if err := t.charge(ctx, c, grant.Money(r.amount), now); err != nil {
				return err
			}
		}
		return t.exec(ctx, `INSERT INTO reservations (run_id, id, event) VALUES ($1, $2, $3)`, run, r.id, asJSON{unsettled})
	})
}

// chainOf returns the claims in force of c's ancestors, root first, and then c.
func (m *Calls) chainOf(ctx context.Context, c *grant.Claims) (chain []*grant.Claims, err error) {
	for _, id := range c.Chain {
		g, err := m.ledger.Grant(ctx, id)
		if err != nil {
			return nil, err
		}
		ancestor, err := grant.Parse(g.Token)
		if err != nil {
			return nil, err
		}
		chain = append(chain, ancestor)
	}
	return append(chain, c), nil
}

// charge adds first and checks after: the write takes the row's lock, so no other transaction acts on the same total.
func (t *txn) charge(ctx context.Context, c *grant.Claims, amount grant.Money, now time.Time) error {
	var spent grant.Money
	var calls int64
	err := t.QueryRowContext(ctx, `INSERT INTO spending (grant_id, spent, calls) VALUES ($1, $2, 1)
		ON CONFLICT (grant_id) DO UPDATE SET spent = spending.spent + excluded.spent, calls = spending.calls + 1
		RETURNING spent, calls`, c.ID, int64(amount)).Scan(&spent, &calls)
	switch {
	case err != nil:
		return err
	case spent > c.Budget:
		return &OverBudget{c, max(0, c.Budget-(spent-amount))}
	case c.Rate <= 0:
		return &OverRate{c, time.Minute}
	}
	// The slot holds the call that is one rate's worth before this one.
	var earlier time.Time
	slot := (calls - 1) % c.Rate
	err = t.QueryRowContext(ctx, `SELECT started FROM recent_calls WHERE grant_id = $1 AND slot = $2`, c.ID, slot).Scan(intoTime(&earlier))
	if err != nil && !errors.Is(err, sql.ErrNoRows) {
		return err
	}
	if wait := earlier.Add(time.Minute).Sub(now); wait > 0 {
		return &OverRate{c, wait}
	}
	return t.exec(ctx, `INSERT INTO recent_calls (grant_id, slot, started) VALUES ($1, $2, $3)
		ON CONFLICT (grant_id, slot) DO UPDATE SET started = excluded.started`, c.ID, slot, now.UnixNano())
}

// Settle replaces a reservation with the cost in a call's event, and appends that event. It does nothing if the run's
// end has already made the reservation final.
func (m *Calls) Settle(ctx context.Context, r *Reservation, call receipt.Event) error {
	return m.ledger.write(ctx, m.ledger.db, func(ctx context.Context, t *txn) error {
		if err := t.lockRun(ctx, r.run); err != nil {
			return err
		}
		switch err := t.change(ctx, `DELETE FROM reservations WHERE run_id = $1 AND id = $2`, r.run, r.id); {
		case errors.Is(err, ErrCondition):
			return nil
		case err != nil:
			return err
		}
		for _, c := range r.grants {
			if err := t.settle(ctx, c, r.amount, call.Call.Cost); err != nil {
				return err
			}
		}
		return t.append(ctx, r.run, []receipt.Event{call})
	})
}

// settle charges a grant a call's cost in place of what it reserved, and gives notice if that leaves the budget low.
// Reservations do not count for that, because they are far larger than most costs.
func (t *txn) settle(ctx context.Context, c *grant.Claims, reserved, cost int64) error {
	var settled int64
	err := t.QueryRowContext(ctx, `UPDATE spending SET spent = spent + $2, settled = settled + $3 WHERE grant_id = $1 RETURNING settled`,
		c.ID, cost-reserved, cost).Scan(&settled)
	if low := int64(float64(c.Budget) * api.LowBudgetPercent / 100); settled-cost < low && low <= settled {
		t.notify(Notice{Kind: noticeBudget, subject: c.ID})
	}
	return err
}

// abandonCalls logs a run's unsettled calls at what they reserved. They are under way, or were when a grantd died.
func (t *txn) abandonCalls(ctx context.Context, run string) error {
	events, err := all(ctx, t, scanJSON[receipt.Event], `DELETE FROM reservations WHERE run_id = $1 RETURNING event`, run)
	if err != nil || len(events) == 0 {
		return err
	}
	return t.append(ctx, run, events)
}

// Spent returns what a grant and its descendants have spent, with what their calls under way have reserved.
func (m *Calls) Spent(ctx context.Context, id string) (spent grant.Money, err error) {
	err = m.ledger.db.QueryRowContext(ctx, `SELECT COALESCE(MAX(spent), 0) FROM spending WHERE grant_id = $1`, id).Scan(&spent)
	return spent, err
}

// CountReply counts a reply of size bytes to a request, which its digest names. It returns how many replies the run has
// now had to that request, and how many bytes in all its replies.
func (m *Calls) CountReply(ctx context.Context, run, request string, size int) (nth, bytes int64, err error) {
	const add = `INSERT INTO reply_counts (run_id, name, total) VALUES ($1, $2, $3)
		ON CONFLICT (run_id, name) DO UPDATE SET total = reply_counts.total + excluded.total RETURNING total`
	err = m.ledger.write(ctx, m.ledger.db, func(ctx context.Context, t *txn) error {
		return errors.Join(
			t.QueryRowContext(ctx, add, run, "bytes", size).Scan(&bytes),
			t.QueryRowContext(ctx, add, run, request, 1).Scan(&nth))
	})
	return nth, bytes, err
}

// Replies returns how many replies CountReply has counted for a run's request.
func (m *Calls) Replies(ctx context.Context, run, request string) (n int64, err error) {
	err = m.ledger.db.QueryRowContext(ctx, `SELECT total FROM reply_counts WHERE run_id = $1 AND name = $2`, run, request).Scan(&n)
	return n, orZero(err)
}
