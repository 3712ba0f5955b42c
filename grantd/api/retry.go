package api

import (
	"context"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// Retry calls f until it ends with something other than CodeUnavailable. If ctx ends first it returns f's last error.
func Retry(ctx context.Context, f func() error) error {
	// The first retries are quick, for a restart of grantd. The cap bounds how late the end of a long outage is noticed.
	pause := backoff.NewExponentialBackOff()
	pause.InitialInterval, pause.MaxInterval = 50*time.Millisecond, 2*time.Second
	var last error
	_, _ = backoff.Retry(ctx, func() (struct{}, error) {
		last = f()
		if CodeOf(last) == CodeUnavailable {
			return struct{}{}, last
		}
		return struct{}{}, nil
	}, backoff.WithBackOff(pause), backoff.WithMaxElapsedTime(0))
	return last
}

// longAttempts is how many attempts in a row may each wait long before failing. A peer that worked silently and then
// died looks the same as one that was down all along, so one such attempt must not use up the whole timeout.
const longAttempts = 3

// RetryFor is like Retry, but gives up after timeout without progress. f reports each amount that it completes to
// progress, in any unit. Time spent making progress does not count, and an attempt that gets further than any before it
// resets the timeout.
func RetryFor(ctx context.Context, timeout time.Duration, f func(progress func(n int64)) error) error {
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	var waited time.Duration
	var furthest int64
	failed := time.Now()
	return Retry(ctx, func() error {
		waited += time.Since(failed)
		attempt := attemptProgress{last: time.Now()}
		err := f(attempt.add)
		total, last := attempt.get()
		if total > furthest {
			furthest, waited = total, 0
		}
		failed = time.Now()
		waited += min(failed.Sub(last), timeout/longAttempts)
		if waited >= timeout {
			giveUp()
		}
		return err
	})
}

// attemptProgress is how much an attempt has completed, and when it last did.
type attemptProgress struct {
	mu    sync.Mutex
	total int64
	last  time.Time
}

func (m *attemptProgress) add(n int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.total += n
	m.last = time.Now()
}

func (m *attemptProgress) get() (total int64, last time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.total, m.last
}
