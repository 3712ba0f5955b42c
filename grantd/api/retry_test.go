package api_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
)

const outage = 500 * time.Millisecond

// isUp reports the state of a peer that is up for each of the times in turn, with an outage after each.
func isUp(times []time.Duration, since time.Duration) bool {
	for _, up := range times {
		if since < up+outage {
			return since < up
		}
		since -= up + outage
	}
	return false
}

func TestRetryForTimesEachOutageSeparately(t *testing.T) {
	const timeout, never = 30 * time.Second, 24 * time.Hour
	away := &api.Error{Code: api.CodeUnavailable}
	for name, c := range map[string]struct {
		up []time.Duration
		// An attempt moves for that long, and then waits in silence for its outcome.
		moves, waits time.Duration
		// fails makes that outcome a failure, which must end the call within limit.
		fails bool
		limit time.Duration
	}{
		"two outages 32 s apart":              {up: []time.Duration{time.Second, 32 * time.Second, never}, moves: time.Minute},
		"a second attempt that gets less far": {up: []time.Duration{100 * time.Second, 32 * time.Second, never}, moves: 2 * time.Minute},
		"a peer that works in silence":        {up: []time.Duration{time.Second, 32 * time.Second, never}, waits: time.Minute},
		"a peer that stays away":              {up: []time.Duration{never}, fails: true, limit: timeout + 3*time.Second},
		"a store that stays away":             {up: []time.Duration{never}, moves: time.Second, waits: 10 * time.Second, fails: true, limit: 40 * time.Second},
		"a failure at the same place":         {up: []time.Duration{never}, moves: time.Minute, fails: true, limit: time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				began := time.Now()
				err := api.RetryFor(t.Context(), timeout, func(progress func(int64)) error {
					for start := time.Now(); time.Since(start) < c.moves+c.waits; time.Sleep(outage / 5) {
						if !isUp(c.up, time.Since(began)) {
							return away
						}
						if time.Since(start) < c.moves {
							progress(1)
						}
					}
					if c.fails {
						return away
					}
					return nil
				})
				took := time.Since(began)
				if c.fails != (err != nil) || c.fails && (took < timeout || took > c.limit) {
					t.Errorf("got %v after %v", err, took)
				}
			})
		})
	}
}
