package api

import (
	"context"
	"sync"
	"time"
)

// longAttempts is how many attempts in a row may each wait long for their failure. A peer that was working in silence
// until it went away cannot be told from one that was away all along.
const longAttempts = 3

// RetryFor is Retry that gives up once it has waited for patience without getting further. f tells moved of each
// amount that it gets done, in a unit of its choice. The time that f spends moving does not count, and an attempt that
// moves more than any before it restores the whole patience.
func RetryFor(ctx context.Context, patience time.Duration, f func(moved func(n int64)) error) error {
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	var waited time.Duration
	var furthest int64
	failed := time.Now()
	return Retry(ctx, func() error {
		waited += time.Since(failed)
		attempt := movement{last: time.Now()}
		err := f(attempt.add)
		total, last := attempt.get()
		if total > furthest {
			furthest, waited = total, 0
		}
		failed = time.Now()
		waited += min(failed.Sub(last), patience/longAttempts)
		if waited >= patience {
			giveUp()
		}
		return err
	})
}

// movement is how much an attempt has moved, and when it last did.
type movement struct {
	mu    sync.Mutex
	total int64
	last  time.Time
}

func (m *movement) add(n int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.total += n
	m.last = time.Now()
}

func (m *movement) get() (total int64, last time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.total, m.last
}
