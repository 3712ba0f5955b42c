// Package pool lets concurrent callers share requests.
package pool

import (
	"context"
	"sync"
)

// Pool makes requests of one kind. While a key has its fill of them under way, further callers gather, and go as one when a
// request ends. So a caller on its own never waits, and the number of requests does not grow with the rate of calls.
type Pool[Key comparable, In, Out any] struct {
	width int
	// background is for the requests that belong to no one caller.
	background context.Context
	request    func(context.Context, Key, []In) (Out, error)

	mu      sync.Mutex
	running map[Key]int
	waiting map[Key]*party[In, Out]
}

type party[In, Out any] struct {
	members []In
	done    chan struct{}
	out     Out
	err     error
}

// New returns a pool that has up to width requests under way for each key.
func New[Key comparable, In, Out any](background context.Context, width int,
	request func(context.Context, Key, []In) (Out, error),
) *Pool[Key, In, Out] {
	return &Pool[Key, In, Out]{
		width: width, background: background, request: request,
		running: map[Key]int{}, waiting: map[Key]*party[In, Out]{},
	}
}

// Do returns the outcome of a request that includes in, and that began after the call.
func (p *Pool[Key, In, Out]) Do(ctx context.Context, key Key, in In) (out Out, err error) {
	p.mu.Lock()
	if p.running[key] < p.width {
		p.running[key]++
		p.mu.Unlock()
		defer p.next(key)
		return p.request(ctx, key, []In{in})
	}
	if p.waiting[key] == nil {
		p.waiting[key] = &party[In, Out]{done: make(chan struct{})}
	}
	mine := p.waiting[key]
	mine.members = append(mine.members, in)
	p.mu.Unlock()
	select {
	case <-mine.done:
		return mine.out, mine.err
	case <-ctx.Done():
		return out, ctx.Err()
	}
}

// Gathered returns how many callers are waiting for key's next request.
func (p *Pool[Key, In, Out]) Gathered(key Key) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.waiting[key] == nil {
		return 0
	}
	return len(p.waiting[key].members)
}

// next gives the place of a request that has ended to those who wait.
func (p *Pool[Key, In, Out]) next(key Key) {
	p.mu.Lock()
	defer p.mu.Unlock()
	waiting := p.waiting[key]
	if waiting == nil {
		if p.running[key]--; p.running[key] == 0 {
			delete(p.running, key)
		}
		return
	}
	delete(p.waiting, key)
	go func() {
		defer p.next(key)
		defer close(waiting.done)
		waiting.out, waiting.err = p.request(p.background, key, waiting.members)
	}()
}
