// Package lock has the shared and exclusive locks on runs and keys, which hold across all replicas of grantd.
package lock

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/grantfs/grantfs/grantd/internal/fair"
	"github.com/grantfs/grantfs/grantd/internal/spool"
)

// Linger is how long a request to the store may go on once its caller has left. A lock that is about to be lost gives at
// least this much warning, so such requests end while it is still held.
const Linger = 5 * time.Second

// Ledger locks names against other replicas.
type Ledger interface {
	Claim(ctx context.Context, names map[string]bool, margin time.Duration) (held context.Context, release func(), err error)
	Wanted(held context.Context) bool
}

// Tables has all the locks. A caller that needs both kinds locks runs first. No key has the name of a run.
type Tables struct{ Runs, Keys Table }

// New returns tables in which nothing is locked.
func New(l Ledger) *Tables { return &Tables{Runs: Table{ledger: l}, Keys: Table{ledger: l}} }

// Table grants whole sets of names. A caller waits for each earlier one that conflicts with it, so there is neither
// deadlock nor starvation. It queues first among its own tenant's callers, so that a tenant's many count as one; then among
// those in this process that have got as far; and only then claims its names in the ledger.
type Table struct {
	ledger Ledger

	mu    sync.Mutex
	queue []*waiter
}

// waiter is a caller that holds its names, or waits for them.
type waiter struct {
	names    Set
	tenant   fair.Tenant
	released chan struct{}
	// leads is set once no earlier caller of the same tenant is in its way.
	leads bool
}

// heldKey is the context key for the names that are held in a table.
type heldKey struct{ *Table }

// Lock waits for names. The returned context ends if they are about to be lost, so the work that they protect must use it.
// Under that context, locking some of the same names again succeeds at once. A call that waits for its client meanwhile is
// broken off if another needs the names.
func (t *Table) Lock(ctx context.Context, names Set) (held context.Context, unlock func(), err error) {
	if outer, ok := ctx.Value(heldKey{t}).(Set); ok && outer.Covers(names) {
		return ctx, func() {}, nil
	}
	mine := &waiter{names: names, tenant: fair.Of(ctx), released: make(chan struct{})}
	if err := t.wait(ctx, mine); err != nil {
		t.leave(mine)
		return nil, nil, err
	}
	claimed, release, err := t.ledger.Claim(ctx, names, Linger+time.Second)
	if err != nil {
		t.leave(mine)
		return nil, nil, err
	}
	unhold := spool.Hold(ctx, func() bool { return t.contended(names, mine) || t.ledger.Wanted(claimed) })
	unlock = func() {
		unhold()
		release()
		t.leave(mine)
	}
	return context.WithValue(claimed, heldKey{t}, names), unlock, nil
}

// Contended reports whether a caller would now have to wait for names, as far as this process knows.
func (t *Table) Contended(names Set) bool { return t.contended(names, nil) }

func (t *Table) contended(names Set, except *waiter) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.ContainsFunc(t.queue, func(other *waiter) bool { return other != except && names.conflicts(other.names) })
}

// Len returns how many callers in this process hold names or wait for them.
func (t *Table) Len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.queue)
}

// wait joins the queue, and returns once it is the caller's turn.
func (t *Table) wait(ctx context.Context, mine *waiter) error {
	t.mu.Lock()
	own := slices.DeleteFunc(slices.Clone(t.queue), func(other *waiter) bool { return other.tenant != mine.tenant })
	t.queue = append(t.queue, mine)
	t.mu.Unlock()
	if err := mine.await(ctx, own); err != nil {
		return err
	}
	t.mu.Lock()
	others := slices.DeleteFunc(slices.Clone(t.queue), func(other *waiter) bool { return other.tenant == mine.tenant || !other.leads })
	mine.leads = true
	t.mu.Unlock()
	return mine.await(ctx, others)
}

// await waits for those of earlier that conflict with w.
func (w *waiter) await(ctx context.Context, earlier []*waiter) error {
	for _, other := range earlier {
		if !w.names.conflicts(other.names) {
			continue
		}
		select {
		case <-other.released:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

func (t *Table) leave(mine *waiter) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.queue = slices.DeleteFunc(t.queue, func(other *waiter) bool { return other == mine })
	close(mine.released)
}
