package lock_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/grantfs/grantfs/grantd/internal/fair"
	"github.com/grantfs/grantfs/grantd/internal/gate/lock"
)

// oneReplica is the ledger of a grantd that has no other replica to wait for.
type oneReplica struct{}

func (oneReplica) Wanted(context.Context) bool { return false }

func (oneReplica) Claim(ctx context.Context, _ map[string]bool, _ time.Duration) (context.Context, func(), error) {
	return ctx, func() {}, nil
}

// callers takes locks in the background, and knows who has them.
type callers struct {
	t       *testing.T
	table   *lock.Table
	unlocks [4]func()
	errs    [4]error
}

func (c *callers) lock(ctx context.Context, i int, names lock.Set) {
	go func() { _, c.unlocks[i], c.errs[i] = c.table.Lock(ctx, names) }()
	synctest.Wait()
}

func (c *callers) unlock(i int) {
	unlock := c.unlocks[i]
	c.unlocks[i] = nil
	unlock()
}

func (c *callers) expectHolders(want ...int) {
	c.t.Helper()
	synctest.Wait()
	var got []int
	for i, unlock := range c.unlocks {
		if unlock != nil {
			got = append(got, i)
		}
	}
	if !slices.Equal(got, want) {
		c.t.Fatalf("the holders are %v, want %v", got, want)
	}
}

func TestSharersDoNotStarveAnExclusiveCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &callers{t: t, table: &lock.New(oneReplica{}).Keys}
		c.lock(t.Context(), 0, lock.Set{"a": false})
		c.lock(t.Context(), 1, lock.Set{"a": true})
		c.lock(t.Context(), 2, lock.Set{"a": false})
		c.lock(t.Context(), 3, lock.Set{"b": true})
		c.expectHolders(0, 3)
		c.unlock(0)
		c.expectHolders(1, 3)
		c.unlock(1)
		c.expectHolders(2, 3)
	})
}

func TestCallerThatLeavesKeepsNobodyWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &callers{t: t, table: &lock.New(oneReplica{}).Keys}
		leaving, leave := context.WithCancel(t.Context())
		c.lock(t.Context(), 0, lock.Set{"a": true})
		c.lock(leaving, 1, lock.Set{"a": true, "b": true})
		c.lock(t.Context(), 2, lock.Set{"b": true})
		c.expectHolders(0)
		leave()
		c.expectHolders(0, 2)
		if !errors.Is(c.errs[1], context.Canceled) {
			t.Errorf("the caller that left got %v", c.errs[1])
		}
	})
}

func TestHolderLocksItsOwnNamesAgainAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &callers{t: t, table: &lock.New(oneReplica{}).Keys}
		held, unlock, err := c.table.Lock(t.Context(), lock.Set{"a": true, "b": false})
		if err != nil {
			t.Fatal(err)
		}
		c.lock(held, 0, lock.Set{"a": true})
		c.lock(held, 1, lock.Set{"b": true})
		c.expectHolders(0)
		c.unlock(0)
		c.lock(t.Context(), 2, lock.Set{"a": false})
		c.expectHolders()
		unlock()
		c.expectHolders(1, 2)
	})
}

func TestTenantWithManyCallersTakesTurnsWithOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &callers{t: t, table: &lock.New(oneReplica{}).Keys}
		for i, tenant := range []string{"flood", "flood", "flood", "quiet"} {
			c.lock(fair.For(t.Context(), fair.Tenant{Grant: tenant}), i, lock.Set{"a": true})
		}
		for _, next := range []int{0, 3, 1, 2} {
			c.expectHolders(next)
			c.unlock(next)
		}
	})
}
