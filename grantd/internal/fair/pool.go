package fair

import (
	"cmp"
	"container/list"
	"context"
	"slices"
	"sync"
)

// A pool's reserve is 1/reservePart of its size, and is for tenants that hold no more than 1/smallPart of that size.
const reservePart, smallPart = 8, 64

// Pool is a weighted semaphore that tenants share. One that is alone can take all of it. What is released goes to the
// waiting tenant that holds least, in turn among equals, however many callers each has. Beside its size a pool has a
// reserve, so that a tenant that needs little does not even wait for a release.
type Pool struct {
	small int64

	mu            sync.Mutex
	free, reserve int64
	shares        map[Tenant]*share
	// waiting has the shares with claims, in the order of their turns.
	waiting []*share
}

// share is what a tenant holds and waits for.
type share struct {
	tenant Tenant
	held   int64
	claims list.List
}

// claim is one caller's part of a pool. from, once it is granted, is the counter that it was taken from.
type claim struct {
	size    int64
	from    *int64
	granted chan struct{}
}

// NewPool returns a pool of which nothing is taken.
func NewPool(size int64) *Pool {
	return &Pool{free: size, reserve: size / reservePart, small: max(size/smallPart, 1), shares: map[Tenant]*share{}}
}

// Acquire waits for size, which must be no more than the pool's, and takes it for the tenant of ctx.
func (p *Pool) Acquire(ctx context.Context, size int64) (release func(), err error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	c := &claim{size: size, granted: make(chan struct{})}
	release = p.enqueue(Of(ctx), c)
	select {
	case <-c.granted:
		return release, nil
	case <-ctx.Done():
		release()
		return nil, ctx.Err()
	}
}

// TryAcquire is Acquire for a caller that does not wait.
func (p *Pool) TryAcquire(ctx context.Context, size int64) (release func(), ok bool) {
	c := &claim{size: size, granted: make(chan struct{})}
	release = p.enqueue(Of(ctx), c)
	select {
	case <-c.granted:
		return release, true
	default:
		release()
		return nil, false
	}
}

// Wanted reports whether a tenant other than t is waiting.
func (p *Pool) Wanted(t Tenant) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.ContainsFunc(p.waiting, func(s *share) bool { return s.tenant != t })
}

// enqueue adds a claim, and returns the function that withdraws it, or releases it if it has been granted.
func (p *Pool) enqueue(t Tenant, c *claim) (leave func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.shares[t]
	if s == nil {
		s = &share{tenant: t}
		p.shares[t] = s
	}
	if s.claims.Len() == 0 {
		p.waiting = append(p.waiting, s)
	}
	place := s.claims.PushBack(c)
	p.grant()
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if c.from != nil {
			*c.from += c.size
			s.held -= c.size
		} else if s.claims.Remove(place); s.claims.Len() == 0 {
			p.endTurn(s)
		}
		if s.held == 0 && s.claims.Len() == 0 && p.shares[t] == s {
			delete(p.shares, t)
		}
		p.grant()
	}
}

// grant grants every claim whose turn it is. A large one is not overtaken, except from the reserve.
func (p *Pool) grant() {
	fitsReserve := func(s *share) bool { return s.held+s.next().size <= p.small && s.next().size <= p.reserve }
	for len(p.waiting) > 0 {
		s, from := slices.MinFunc(p.waiting, func(a, b *share) int { return cmp.Compare(a.held, b.held) }), &p.free
		if s.next().size > p.free {
			i := slices.IndexFunc(p.waiting, fitsReserve)
			if i < 0 {
				return
			}
			s, from = p.waiting[i], &p.reserve
		}
		c := s.claims.Remove(s.claims.Front()).(*claim)
		c.from = from
		*from -= c.size
		s.held += c.size
		close(c.granted)
		p.endTurn(s)
	}
}

// endTurn puts a share behind the others that wait, or takes it out if it has no more claims.
func (p *Pool) endTurn(s *share) {
	p.waiting = slices.DeleteFunc(p.waiting, func(other *share) bool { return other == s })
	if s.claims.Len() > 0 {
		p.waiting = append(p.waiting, s)
	}
}

func (s *share) next() *claim { return s.claims.Front().Value.(*claim) }
