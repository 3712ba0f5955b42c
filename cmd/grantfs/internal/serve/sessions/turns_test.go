package sessions

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
)

func TestAFloodOfStartsWaitsOnlyForItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		starts := turns{atOnce: 2, starts: true}
		var flood sync.WaitGroup
		ctx, end := context.WithCancel(t.Context())
		for range maxWaiting {
			flood.Go(func() {
				leave, err := starts.enter(ctx, "flooder")
				if err == nil {
					<-ctx.Done()
					leave()
				} else if !errors.Is(err, context.Canceled) {
					t.Error(err)
				}
			})
		}
		synctest.Wait()
		if _, err := starts.enter(ctx, "flooder"); api.CodeOf(err) != api.CodeBusy {
			t.Errorf("a start past the limit: got %v", err)
		}
		leave, err := starts.enter(ctx, "neighbour")
		if err != nil {
			t.Fatal(err)
		}
		leave()
		end()
		flood.Wait()
		if len(starts.owners) > 0 {
			t.Errorf("queues are left: %v", starts.owners)
		}
	})
}

func TestOnlyAFloodRests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const work = time.Second
		starts := turns{atOnce: 1, rest: restAfterStart}
		for callers, rests := range map[int]int{1 + floodQueue: 0, 100: 99 - floodQueue} {
			began := time.Now()
			var all sync.WaitGroup
			for range callers {
				all.Go(func() {
					leave, _ := starts.enter(t.Context(), "owner") // it has no limit to refuse by
					time.Sleep(work)
					leave()
				})
			}
			all.Wait()
			if took, want := time.Since(began), time.Duration(callers+rests)*work; took != want {
				t.Errorf("%d starts took %v on the test's clock, want %v", callers, took, want)
			}
		}
	})
}
