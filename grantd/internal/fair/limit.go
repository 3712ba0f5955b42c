package fair

import (
	"context"
	"runtime"
	"sync"

	"golang.org/x/sync/semaphore"
)

// Limit is a weighted semaphore for each tenant. A tenant that has reached it waits only for itself.
type Limit struct {
	size int64

	mu      sync.Mutex
	tenants map[Tenant]*tenantLimit
}

type tenantLimit struct {
	*semaphore.Weighted
	// users counts those who hold or wait.
	users int
}

// NewLimit returns a limit of size for each tenant.
func NewLimit(size int64) *Limit { return &Limit{size: size, tenants: map[Tenant]*tenantLimit{}} }

// NewCores returns a limit for work that keeps a core busy. It leaves one free, if there are several, because a goroutine that
// wakes while none is has to wait for the time slices of all that were runnable before it.
func NewCores() *Limit { return NewLimit(int64(max(runtime.GOMAXPROCS(0)-1, 1))) }

// Do calls f with one unit of the limit.
func (l *Limit) Do(ctx context.Context, f func() error) error {
	release, err := l.Acquire(ctx, 1)
	if err != nil {
		return err
	}
	defer release()
	return f()
}

// Acquire waits until the tenant of ctx has room for size, and takes it.
func (l *Limit) Acquire(ctx context.Context, size int64) (release func(), err error) {
	t := Of(ctx)
	own := l.use(t, 1)
	if err := own.Acquire(ctx, size); err != nil {
		l.use(t, -1)
		return nil, err
	}
	return func() {
		own.Release(size)
		l.use(t, -1)
	}, nil
}

// use changes the number of a tenant's users, and forgets a tenant that has none.
func (l *Limit) use(t Tenant, change int) *tenantLimit {
	l.mu.Lock()
	defer l.mu.Unlock()
	own := l.tenants[t]
	if own == nil {
		own = &tenantLimit{Weighted: semaphore.NewWeighted(l.size)}
		l.tenants[t] = own
	}
	own.users += change
	if own.users == 0 {
		delete(l.tenants, t)
	}
	return own
}
