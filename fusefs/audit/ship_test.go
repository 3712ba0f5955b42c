package audit

import (
	"slices"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/receipt"
)

func TestShipStartsAgainOnceWhenGrantdHasLostEvents(t *testing.T) {
	events := make([]receipt.Event, 2*shipBatch+1)
	for i := range events {
		events[i].Seq = int64(i + 1)
	}
	read := func(from, limit int) ([]receipt.Event, int, error) {
		end := min(from+limit, len(events))
		return events[from:end], end, nil
	}
	gap := &api.Error{Code: api.CodeConflict}
	sent, stored := 10, int64(3)
	var firsts []int64
	check(t, Ship(&sent, read, func(batch []receipt.Event) error {
		firsts = append(firsts, batch[0].Seq)
		if batch[0].Seq > stored+1 {
			return gap
		}
		stored = batch[len(batch)-1].Seq
		return nil
	}))
	if want := []int64{11, 1, shipBatch + 1, 2*shipBatch + 1}; !slices.Equal(firsts, want) || sent != len(events) {
		t.Errorf("batches began at %v and ended at %d, want %v", firsts, sent, want)
	}

	sent = 10
	reports := 0
	err := Ship(&sent, read, func([]receipt.Event) error {
		reports++
		return gap
	})
	if api.CodeOf(err) != api.CodeConflict || reports != 2 {
		t.Errorf("a lasting conflict gave %v after %d reports", err, reports)
	}
}
