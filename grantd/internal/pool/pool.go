// Package pool lets concurrent callers share requests.
package pool

import (
	"context"
	"sync"
	"time"

	"github.com/grantfs/grantfs/grantd/internal/fair"
)

// Pool makes requests of one kind. While a key has its limit of them under way, further callers gather in a batch, which
// goes when a request ends. So a caller on its own never waits, and the number of requests does not grow with the rate of
// calls.
type Pool[Key comparable, In, Out any] struct {
	// MaxWait and MaxBatch, if set, send a batch beyond the limit once it has waited that long or has that many members.
	// Set them before the first call.
	MaxWait  time.Duration
	MaxBatch int

	limit int
	// background is for the requests that belong to no one caller.
	background context.Context
	request    func(context.Context, Key, []In) (Out, error)

	mu        sync.Mutex
	running   map[Key]int
	gathering map[Key]*batch[In, Out]
}

type batch[In, Out any] struct {
	// tenant is that of the first member.
	tenant  fair.Tenant
	members []In
	done    chan struct{}
	out     Out
	err     error
}

// New returns a pool that has up to limit requests under way for each key.
func New[Key comparable, In, Out any](background context.Context, limit int,
	request func(context.Context, Key, []In) (Out, error),
) *Pool[Key, In, Out] {
	return &Pool[Key, In, Out]{
		limit: limit, background: background, request: request,
		running: map[Key]int{}, gathering: map[Key]*batch[In, Out]{},
	}
}

// Do returns the outcome of a request that includes in, and that began after the call.
func (p *Pool[Key, In, Out]) Do(ctx context.Context, key Key, in In) (out Out, err error) {
	b := p.join(fair.Of(ctx), key, in)
	if b == nil {
		defer p.finish(key)
		return p.request(ctx, key, []In{in})
	}
	select {
	case <-b.done:
		return b.out, b.err
	case <-ctx.Done():
		return out, ctx.Err()
	}
}

// Gathered returns how many callers are waiting for key's next request.
func (p *Pool[Key, In, Out]) Gathered(key Key) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.gathering[key] == nil {
		return 0
	}
	return len(p.gathering[key].members)
}

// join adds in to key's batch. It returns nil if the caller is to make a request of its own instead.
func (p *Pool[Key, In, Out]) join(tenant fair.Tenant, key Key, in In) *batch[In, Out] {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.running[key] < p.limit {
		p.running[key]++
		return nil
	}
	b := p.gathering[key]
	if b == nil {
		b = &batch[In, Out]{tenant: tenant, done: make(chan struct{})}
		p.gathering[key] = b
		if p.MaxWait > 0 {
			time.AfterFunc(p.MaxWait, func() {
				p.mu.Lock()
				defer p.mu.Unlock()
				p.send(key, b)
			})
		}
	}
	b.members = append(b.members, in)
	if len(b.members) == p.MaxBatch {
		p.send(key, b)
	}
	return b
}

// send starts the request for b, unless it has been sent. The caller holds mu.
func (p *Pool[Key, In, Out]) send(key Key, b *batch[In, Out]) {
	if p.gathering[key] != b {
		return
	}
	delete(p.gathering, key)
	p.running[key]++
	go func() {
		defer p.finish(key)
		defer close(b.done)
		b.out, b.err = p.request(fair.For(p.background, b.tenant), key, b.members)
	}()
}

// finish gives the place of a request that has ended to the batch that waits.
func (p *Pool[Key, In, Out]) finish(key Key) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.running[key]--
	if b := p.gathering[key]; b != nil && p.running[key] < p.limit {
		p.send(key, b)
	}
	if p.running[key] == 0 {
		delete(p.running, key)
	}
}
