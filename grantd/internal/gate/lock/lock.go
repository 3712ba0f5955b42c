// Package lock has the shared and exclusive locks on runs and keys, which hold across all replicas of grantd.
package lock

import (
	"context"
	"slices"
	"sync"
	"time"
)

// Linger is how long a request to the store may go on once its caller has left. A lock that is about to be lost gives at
// least this much warning, so such requests end while it is still held.
const Linger = 5 * time.Second

// Ledger locks names against other replicas.
type Ledger interface {
	Claim(ctx context.Context, names map[string]bool, margin time.Duration) (held context.Context, release func(), err error)
}

// Tables has all the locks. A caller that needs both kinds locks runs first. No key has the name of a run.
type Tables struct{ Runs, Keys Table }

// New returns tables in which nothing is locked.
func New(l Ledger) *Tables { return &Tables{Runs: Table{ledger: l}, Keys: Table{ledger: l}} }

// Table grants whole sets of names. A caller waits for each earlier one that conflicts with it, so there is neither
// deadlock nor starvation. Callers queue in this process first, and only then claim their names in the ledger.
type Table struct {
	ledger Ledger

	mu    sync.Mutex
	queue []*waiter
}

// waiter is a caller that holds its names, or waits for them.
type waiter struct {
	names    Set
	released chan struct{}
}

// heldKey is the context key for the names that are held in a table.
type heldKey struct{ *Table }

// Lock waits for names. The returned context ends if they are about to be lost, so the work that they protect must use it.
// Under that context, locking some of the same names again succeeds at once.
func (t *Table) Lock(ctx context.Context, names Set) (held context.Context, unlock func(), err error) {
	if outer, ok := ctx.Value(heldKey{t}).(Set); ok && outer.Covers(names) {
		return ctx, func() {}, nil
	}
	leave, err := t.wait(ctx, names)
	if err != nil {
		return nil, nil, err
	}
	held, release, err := t.ledger.Claim(ctx, names, Linger+time.Second)
	if err != nil {
		leave()
		return nil, nil, err
	}
	unlock = func() {
		release()
		leave()
	}
	return context.WithValue(held, heldKey{t}, names), unlock, nil
}

// Contended reports whether a caller would now have to wait for names, as far as this process knows.
func (t *Table) Contended(names Set) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.ContainsFunc(t.queue, func(other *waiter) bool { return names.conflicts(other.names) })
}

// Len returns how many callers in this process hold names or wait for them.
func (t *Table) Len() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.queue)
}

func (t *Table) wait(ctx context.Context, names Set) (leave func(), err error) {
	mine := &waiter{names, make(chan struct{})}
	t.mu.Lock()
	earlier := slices.Clone(t.queue)
	t.queue = append(t.queue, mine)
	t.mu.Unlock()

	leave = func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.queue = slices.DeleteFunc(t.queue, func(other *waiter) bool { return other == mine })
		close(mine.released)
	}
	for _, other := range earlier {
		if !names.conflicts(other.names) {
			continue
		}
		select {
		case <-other.released:
		case <-ctx.Done():
			leave()
			return nil, ctx.Err()
		}
	}
	return leave, nil
}
