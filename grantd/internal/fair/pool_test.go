package fair_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"pgregory.net/rapid"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/fair"
)

func as(ctx context.Context, name string) context.Context {
	return fair.For(ctx, fair.Tenant{Grant: name})
}

type semaphore interface {
	Acquire(ctx context.Context, size int64) (release func(), err error)
}

// queue is callers of one pool, in the order in which they got what they asked for.
type queue struct {
	pool    semaphore
	granted chan string
}

// ask returns once the caller has been served or waits. It holds what it gets until leave.
func (q queue) ask(ctx context.Context, tenant string, size int64) (leave func()) {
	ctx, cancel := context.WithCancel(as(ctx, tenant))
	go func() {
		if release, err := q.pool.Acquire(ctx, size); err == nil {
			q.granted <- tenant
			<-ctx.Done()
			release()
		}
	}()
	synctest.Wait()
	return func() {
		cancel()
		synctest.Wait()
	}
}

func (q queue) expect(t *testing.T, want string) {
	t.Helper()
	var got []string
	for len(q.granted) > 0 {
		got = append(got, <-q.granted)
	}
	if !slices.Equal(got, strings.Fields(want)) {
		t.Errorf("served %v, want %s", got, want)
	}
}

func newQueue(pool semaphore) queue { return queue{pool, make(chan string, 100)} }

func TestWhatIsReleasedGoesToTheTenantThatHoldsLeast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(fair.NewPool(64))
		var leave []func()
		for range 20 {
			leave = append(leave, q.ask(t.Context(), "flood", 16))
		}
		q.expect(t, "flood flood flood flood")
		for range 3 {
			q.ask(t.Context(), "late", 16)
		}
		q.ask(t.Context(), "small", 1)
		q.ask(t.Context(), "small", 1)
		q.expect(t, "small") // from the reserve, which is not for its second
		for _, leave := range leave[:3] {
			leave()
		}
		q.expect(t, "late small flood")
	})
}

func TestTenantsTakeTurnsAtALock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(fair.NewPool(1))
		var leave []func()
		for tenant := range strings.FieldsSeq("a a a a b b c") {
			leave = append(leave, q.ask(t.Context(), tenant, 1))
		}
		for _, i := range []int{0, 1, 4, 6, 2, 5} {
			leave[i]()
		}
		q.expect(t, "a a b c a b a")
	})
}

func TestLargeClaimIsNotOvertakenUnlessItLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool := fair.NewPool(64)
		q := newQueue(pool)
		q.ask(t.Context(), "holder", 32)
		leave := q.ask(t.Context(), "large", 60)
		q.ask(t.Context(), "holder", 8)
		q.expect(t, "holder")
		if !pool.Wanted(fair.Tenant{Grant: "holder"}) {
			t.Error("the pool is not wanted")
		}
		leave()
		q.expect(t, "holder")
		if pool.Wanted(fair.Tenant{}) {
			t.Error("the pool is still wanted")
		}
	})
}

func TestPoolNeverGivesMoreThanItHasAndLosesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pool, taken := fair.NewPool(128), int64(0)
		var releases []func()
		for range 100 {
			ctx, size := as(t.Context(), rapid.StringMatching("[a-p]").Draw(t, "tenant")), rapid.Int64Range(0, 40).Draw(t, "size")
			if release, ok := pool.TryAcquire(ctx, size); ok {
				taken += size
				releases = append(releases, func() { release(); taken -= size })
			}
			if taken > 128+16 {
				t.Fatalf("%d are taken", taken)
			}
			if len(releases) > 0 && rapid.Bool().Draw(t, "release") {
				releases[0]()
				releases = releases[1:]
			}
		}
		for _, release := range releases {
			release()
		}
		if _, ok := pool.TryAcquire(t.Context(), 128); !ok {
			t.Fatal("the pool is not whole")
		}
	})
}

func TestDelegatedGrantsAreOneTenantWithTheirRoot(t *testing.T) {
	root := fair.Root(&grant.Claims{ID: "root"})
	if fair.Root(&grant.Claims{ID: "leaf", Chain: []string{"root", "child"}}) != root || fair.Root(&grant.Claims{ID: "other"}) == root {
		t.Error("the tenants are not by root grant")
	}
}

func TestTenantAtItsLimitWaitsOnlyForItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := newQueue(fair.NewLimit(2))
		leave := q.ask(t.Context(), "a", 2)
		q.ask(t.Context(), "a", 1)
		q.ask(t.Context(), "b", 2)
		q.expect(t, "a b")
		leave()
		q.expect(t, "a")
	})
}
