package run

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"
)

// progress is when one of a run's cuts or captures last got further.
type progress struct{ last atomic.Pointer[time.Time] }

func (p *progress) made() { p.last.Store(new(time.Now())) }

// within returns a context that ends once there has been no progress for the length of patience.
func (p *progress) within(ctx context.Context, patience time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		for left := patience; left > 0; {
			select {
			case <-ctx.Done():
				return
			case <-time.After(left):
			}
			left = 0
			if last := p.last.Load(); last != nil {
				left = patience - time.Since(*last)
			}
		}
		cancel(fmt.Errorf("no progress for %v: %w", patience, context.DeadlineExceeded))
	}()
	return ctx, func() { cancel(nil) }
}
