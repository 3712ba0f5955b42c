package sessions

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/grantfs/grantfs/grantd/api"
)

const (
	// maxWaiting is how many starts one owner can have under way or waiting.
	maxWaiting = 256
	// callsAtOnce is how many of one credential's calls grantd works on at a time.
	callsAtOnce = 2
)

// turns lets each owner do a few things at a time, so that a flood waits only for itself.
type turns struct {
	atOnce int
	// starts is set if the things are starts, of which only maxWaiting may wait.
	starts bool

	mu     sync.Mutex
	owners map[string]*queue
}

type queue struct {
	slots   *semaphore.Weighted
	waiting int
}

// enter waits for an owner's turn.
func (t *turns) enter(ctx context.Context, owner string) (leave func(), err error) {
	q, err := t.join(owner)
	if err != nil {
		return nil, err
	}
	if err := q.slots.Acquire(ctx, 1); err != nil {
		t.part(owner, q)
		return nil, err
	}
	return func() {
		q.slots.Release(1)
		t.part(owner, q)
	}, nil
}

func (t *turns) join(owner string) (*queue, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.owners == nil {
		t.owners = map[string]*queue{}
	}
	q := t.owners[owner]
	if q == nil {
		q = &queue{slots: semaphore.NewWeighted(int64(t.atOnce))}
		t.owners[owner] = q
	}
	if t.starts && q.waiting == maxWaiting {
		return nil, api.WithHint(api.Errorf(api.CodeBusy, "%d of the caller's sandboxes are starting, which is the limit", maxWaiting), "try again when some have started")
	}
	q.waiting++
	return q, nil
}

func (t *turns) part(owner string, q *queue) {
	t.mu.Lock()
	defer t.mu.Unlock()
	q.waiting--
	if q.waiting == 0 {
		delete(t.owners, owner)
	}
}

// inTurn makes a call to grantd once the caller has few others under way.
func inTurn[In, Out any](ctx context.Context, c *Caller, call func(context.Context, In) (Out, error), in In) (out Out, err error) {
	leave, err := c.calls.enter(ctx, c.credential)
	if err != nil {
		return out, err
	}
	defer leave()
	return call(ctx, in)
}
