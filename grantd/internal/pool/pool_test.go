package pool_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/grantfs/grantfs/grantd/internal/pool"
)

func TestCallersThatLeaveHarmNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := pool.New(t.Context(), 1, func(ctx context.Context, _ string, members []int) ([]int, error) {
			if members[0] == 0 {
				<-ctx.Done()
			}
			return members, ctx.Err()
		})
		var outs [4][]int
		var errs [4]error
		call := func(ctx context.Context, i int) {
			go func() { outs[i], errs[i] = p.Do(ctx, "key", i) }()
			synctest.Wait()
		}
		leaving, leave := context.WithCancel(t.Context())
		call(leaving, 0)
		call(leaving, 1)
		call(t.Context(), 2)
		leave()
		synctest.Wait()
		call(t.Context(), 3)
		if !errors.Is(errs[0], context.Canceled) || errs[2] != nil || !slices.Equal(outs[2], []int{1, 2}) || !slices.Equal(outs[3], []int{3}) {
			t.Errorf("the outcomes are %v and %v", outs, errs)
		}
	})
}

func TestBatchGoesBeyondTheLimitWhenItIsFullOrHasWaited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sent := make(chan []int, 4)
		p := pool.New(t.Context(), 1, func(ctx context.Context, _ string, members []int) (struct{}, error) {
			sent <- members
			<-ctx.Done()
			return struct{}{}, nil
		})
		p.MaxWait, p.MaxBatch = time.Second, 3
		for i := range 6 {
			go func() { _, _ = p.Do(t.Context(), "key", i) }() // ends with the test
			synctest.Wait()
		}
		began := time.Now()
		for _, want := range []struct {
			members []int
			after   time.Duration
		}{{[]int{0}, 0}, {[]int{1, 2, 3}, 0}, {[]int{4, 5}, time.Second}} {
			if got := <-sent; !slices.Equal(got, want.members) || time.Since(began) != want.after {
				t.Errorf("%v went after %v, want %+v", got, time.Since(began), want)
			}
		}
	})
}
