package fair

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyABusyTenantBesideOthersWaitsForTheCores(t *testing.T) {
	NewPacer().congested() // panics if the runtime has no such metric
	synctest.Test(t, func(t *testing.T) {
		congested, p := true, NewPacer()
		p.congested = func() bool { return congested }
		expect := func(ctx context.Context, what string, steps int, want time.Duration) {
			t.Helper()
			began := time.Now() // on the test's own clock
			for range steps {
				if err := Step(ctx, 1); err != nil {
					t.Fatal(err)
				}
			}
			if got := time.Since(began).Round(time.Second / 10); got != want {
				t.Errorf("%s took %v, want %v", what, got, want)
			}
		}
		flood, _ := p.Enter(For(t.Context(), Tenant{Grant: "flood"}))
		expect(flood, "a flood alone", 1000, 0)
		quiet, leave := p.Enter(For(t.Context(), Tenant{Grant: "quiet"}))
		expect(flood, "a flood beside another tenant", freeBurst+freeSteps, time.Second)
		again, _ := p.Enter(For(t.Context(), Tenant{Grant: "flood"}))
		expect(again, "its next call", freeSteps, time.Second)
		expect(ForAll(flood), "common work", 1000, 0)
		expect(quiet, "the quiet tenant", freeBurst, 0)
		congested = false
		expect(flood, "a flood on idle cores", 1000, 0)
		congested = true
		leave()
		expect(flood, "a flood that is alone again", 1000, 0)
	})
}
