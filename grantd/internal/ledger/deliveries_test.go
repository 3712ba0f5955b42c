package ledger

import (
	"errors"
	"strconv"
	"testing"
	"time"
)

func TestADeliveryIsQueuedOnceAndTakenByOne(t *testing.T) {
	f, ctx, now := open(t), t.Context(), time.Now()
	for _, replica := range []string{"first", "second"} {
		_, err := f.Deliveries.Add(ctx, "hook", []Delivery{{ID: replica, Seq: 1, Created: now}}, 1, now)
		check(t, err)
	}
	for attempt, at := range []time.Time{now, now.Add(time.Minute)} {
		m, err := f.Deliveries.Take(ctx, "hook", at, at.Add(time.Minute))
		check(t, err)
		if _, err := f.Deliveries.Take(ctx, "hook", at, at.Add(time.Minute)); m.ID != "first" || m.Attempts != attempt+1 || !errors.Is(err, ErrNotFound) {
			t.Errorf("took %+v, and then %v", m, err)
		}
	}
}

func TestTheOldestDeliveriesMakeRoom(t *testing.T) {
	f, ctx, now := open(t), t.Context(), time.Now()
	check(t, f.exec(ctx, f.db, `WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < `+strconv.Itoa(MaxDeliveries)+`)
		INSERT INTO deliveries (id, webhook, seq, created, body, attempts, due) SELECT 'm' || i, 'hook', i, 0, '', 0, 0 FROM n`))
	dropped, err := f.Deliveries.Add(ctx, "hook", []Delivery{{ID: "new", Seq: MaxDeliveries + 1, Created: now}}, MaxDeliveries+1, now)
	check(t, err)
	if m, err := f.Deliveries.Take(ctx, "hook", now, now); err != nil || dropped != 1 || m.Seq != 2 {
		t.Errorf("dropped %d, and then took %+v: %v", dropped, m, err)
	}
}

func TestNoticesWaitADayForAWebhook(t *testing.T) {
	f, ctx, now := open(t), t.Context(), time.Now()
	seq, err := f.Deliveries.Position(ctx, "hook", now)
	check(t, err)
	f.grant("a")
	for i, before := range []time.Time{now.Add(time.Hour), now.Add(DeliveryLifetime + time.Hour)} {
		check(t, f.Prune(ctx, before))
		if updates, _, err := f.Updates(ctx, Viewer{All: true}, true, seq, seq+1); err != nil || len(updates) != 1-i {
			t.Errorf("%d updates are left after pruning up to %v: %v", len(updates), before, err)
		}
	}
}
