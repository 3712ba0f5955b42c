// Package ordered lets tasks run in parallel and still deliver their results in order. A task keeps its result until
// its turn comes, so nothing is copied or queued, and the number of tasks bounds the memory in use.
package ordered

import (
	"cmp"
	"context"

	"golang.org/x/sync/errgroup"
)

// Queue hands out turns. The zero value is ready, and is for one goroutine at a time.
type Queue struct{ last <-chan struct{} }

// Turn waits until every earlier turn of its queue has succeeded, and then calls f. If ctx ends first, it returns the
// cause. A turn that fails or is never taken keeps all later ones waiting until their contexts end.
type Turn func(ctx context.Context, f func() error) error

// Next returns the turn after the last one that it returned. Take it at most once.
func (q *Queue) Next() Turn {
	previous, done := q.last, make(chan struct{})
	q.last = done
	return func(ctx context.Context, f func() error) error {
		if previous != nil {
			select {
			case <-previous:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
		if err := f(); err != nil {
			return err
		}
		close(done)
		return nil
	}
}

// Fetch gets one part of a stream. Unless it fails, it must pass the bytes to deliver exactly once.
type Fetch func(deliver func(data []byte) error) error

// Copy passes size bytes of a stream to write, in order, while it fetches up to limit parts of partSize bytes at once.
// It stops at the first failure.
//
// start is called for one part after another, and the Fetch that it returns is always run. So start is the place to
// reserve a buffer: if parts competed for buffers, later ones could take them all and then wait for an earlier one.
func Copy(ctx context.Context, size, partSize int64, limit int,
	start func(ctx context.Context, offset, size int64) (Fetch, error), write func([]byte) error,
) error {
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(limit)
	var queue Queue
	for offset := int64(0); offset < size; offset += partSize {
		if running.Err() != nil {
			return cmp.Or(group.Wait(), context.Cause(ctx))
		}
		fetch, err := start(running, offset, min(partSize, size-offset))
		if err != nil {
			return cmp.Or(group.Wait(), err)
		}
		turn := queue.Next()
		group.Go(func() error {
			return fetch(func(data []byte) error {
				return turn(running, func() error { return write(data) })
			})
		})
	}
	return group.Wait()
}
