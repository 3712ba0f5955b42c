package sessions

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/grantfs/grantfs/grantd/api"
)

const (
	// maxWaiting is how many starts one owner can have under way or waiting.
	maxWaiting = 256
	// callsAtOnce is how many of one credential's calls grantd works on at a time.
	callsAtOnce = 2
	// floodQueue is how many must wait for a turn before they count as a flood.
	floodQueue = 16
)

// A flood that was served as fast as possible would take every core, so its turns are kept empty for a while. A start rests
// for as long as it worked, unless it only waited for an image. A call's work comes after its turn.
func restAfterStart(took time.Duration) time.Duration { return min(took, time.Second) }
func restAfterCall(time.Duration) time.Duration       { return 20 * time.Millisecond }

// turns lets each owner do a few things at a time, so that a flood waits only for itself.
type turns struct {
	atOnce int
	// starts is set if the things are starts, of which only maxWaiting may wait.
	starts bool
	// rest, if set, returns how long a turn of a flood stays empty.
	rest func(took time.Duration) time.Duration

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
	began := time.Now()
	release := func() {
		q.slots.Release(1)
		t.part(owner, q)
	}
	return func() {
		if t.rest != nil && t.floods(q) {
			time.AfterFunc(t.rest(time.Since(began)), release)
		} else {
			release()
		}
	}, nil
}

func (t *turns) floods(q *queue) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return q.waiting > t.atOnce+floodQueue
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
