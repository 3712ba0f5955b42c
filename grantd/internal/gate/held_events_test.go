package gate_test

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// powerless is a ledger whose machine goes down as a cut is recorded.
type powerless struct{ gate.Ledger }

func (powerless) Record(context.Context, string, *ledger.CutRecord) error {
	return errors.New("the power is cut")
}

// heldEvents returns by path what does not depend on the run or the moment.
func (b *bench) heldEvents(run *access.Run) []receipt.Event {
	events := b.events(run, receipt.Held)
	for i, e := range events {
		events[i].Seq, events[i].Time, events[i].Version = 0, time.Time{}, e.Version[:min(len(e.Version), len("held-"))]
	}
	slices.SortFunc(events, func(a, b receipt.Event) int { return strings.Compare(a.Path, b.Path) })
	return events
}

func TestHoldsThatAPowerCutKeptFromTheLogAreAdded(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	b.put("old/", "")
	edits := []edit{
		writeOf("d/new", "", "new"), writeOf("edited", b.put("edited", "v1"), "v2"), deleteOf("gone", b.put("gone", "x")),
		linkOf("link", "edited"), mkdirOf("d", false), mkdirOf("hollow", true), rmdirOf("old"),
	}
	whole, crashed := b.start(reviewed), b.start(reviewed)
	b.commit(whole, api.Held, append(edits, writeOf("early", "", "early"))...)
	b.commit(crashed, api.Held, writeOf("early", "", "early"))

	b.Close()
	b.Gate = gate.New(b.S3.Store, powerless{b.ledger}, gate.Options{})
	if _, err := b.send(crashed, parcelOf(edits...)); err == nil || len(b.heldEvents(crashed)) != 1 {
		t.Fatalf("the cut was recorded: %v", err)
	}
	b.restart()
	for range 2 {
		check(b.Commits.LogMissedHolds(b.ctx, crashed))
		if got, want := b.heldEvents(crashed), b.heldEvents(whole); len(got) != 7 || !reflect.DeepEqual(got, want) {
			t.Fatalf("the log has\n%+v, want\n%+v", got, want)
		}
	}
}
