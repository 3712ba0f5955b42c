package ledger

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

func costing(cost int64) receipt.Event {
	return receipt.Event{Kind: receipt.Model, Target: "m", Call: &receipt.Call{Cost: cost}}
}

func TestRateIsASlidingMinute(t *testing.T) {
	f := open(t)
	c := f.grant("a")
	c.Rate = 2
	run := f.run(c, 1)
	for _, call := range []struct{ at, wait int64 }{{100, 0}, {130, 0}, {159, 1}, {160, 0}, {161, 29}, {190, 0}, {400, 0}, {400, 0}, {400, 60}} {
		_, err := f.Calls.Reserve(t.Context(), run, c, costing(0), time.Unix(call.at, 0))
		over, refused := errors.AsType[*OverRate](err)
		if call.wait == 0 && err != nil || call.wait > 0 && (!refused || over.Wait != time.Duration(call.wait)*time.Second) {
			t.Errorf("at %d s: got %v (%+v), want a wait of %d s", call.at, err, over, call.wait)
		}
	}
}

func TestAReservationOutlivesItsProcess(t *testing.T) {
	f := open(t)
	c := f.grant("a")
	c.Budget, c.Rate = 100, 10
	run := f.run(c, 1)
	reservation, err := f.Calls.Reserve(t.Context(), run, c, costing(70), time.Now())
	check(t, errors.Join(err, f.Close()))
	f.Ledger, err = Open(t.Context(), f.path)
	check(t, err)

	_, err = f.Calls.Reserve(t.Context(), run, c, costing(31), time.Now())
	if over, ok := errors.AsType[*OverBudget](err); !ok || over.Left != 30 {
		t.Errorf("got %v, want a refusal with 30 left", err)
	}
	check(t, f.write(t.Context(), f.db, func(ctx context.Context, t *txn) error { return t.abandonCalls(ctx, run) }))
	check(t, f.Calls.Settle(t.Context(), reservation, costing(5)))
	var logged grant.Money
	check(t, f.Events(t.Context(), run, func(e receipt.Event) error {
		logged += grant.Money(e.Call.Cost)
		return nil
	}))
	if spent, err := f.Calls.Spent(t.Context(), c.ID); err != nil || spent != 70 || logged != 70 {
		t.Errorf("%d is spent (%v) and %d is in the log, want 70 and 70", spent, err, logged)
	}
}
