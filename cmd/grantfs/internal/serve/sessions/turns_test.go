package sessions

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"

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
