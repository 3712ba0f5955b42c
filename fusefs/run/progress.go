package run

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"
)

// progress is when one of a run's cuts or captures last got further.
type progress struct{ last atomic.Pointer[time.Time] }

func (p *progress) note() { p.last.Store(new(time.Now())) }

// withTimeout returns a context that ends once there has been no progress for that long.
func (p *progress) withTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		for left := timeout; left > 0; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(left):
			}
			left = 0
			if last := p.last.Load(); last != nil {
				left = timeout - time.Since(*last)
			}
		}
		cancel(fmt.Errorf("no progress for %v: %w", timeout, context.DeadlineExceeded))
	}()
	return ctx, func() { cancel(nil) }
}
