package tree

import (
	"context"
	"sync"
)

// Observer hears when something that the tree has said stops being true. It is never called from within an operation.
type Observer interface {
	// NodeChanged withdraws a node's attributes and contents.
	NodeChanged(id ID)
	// EntryChanged withdraws what a name in a directory leads to, or that it leads nowhere.
	EntryChanged(dir ID, name string)
}

// Observe sets the tree's observer. Call it before the first operation.
func (t *Tree) Observe(o Observer) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.notices.observer = o
}

type notice struct {
	node ID
	name string
	done chan struct{} // marks a place in the queue instead
}

// notices are delivered in order by a goroutine of their own, because the kernel takes locks for them that it also
// holds while it waits for operations.
type notices struct {
	observer Observer

	mu      sync.Mutex
	queue   []notice
	running bool
}

func (q *notices) post(n notice) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.queue = append(q.queue, n)
	if !q.running {
		q.running = true
		go q.deliver()
	}
}

func (q *notices) deliver() {
	for {
		q.mu.Lock()
		batch := q.queue
		q.queue, q.running = nil, len(batch) > 0
		q.mu.Unlock()
		if len(batch) == 0 {
			return
		}
		for _, n := range batch {
			switch {
			case n.done != nil:
				close(n.done)
			case n.name == "":
				q.observer.NodeChanged(n.node)
			default:
				q.observer.EntryChanged(n.node, n.name)
			}
		}
	}
}

// flush waits until all that has been posted is delivered.
func (q *notices) flush(ctx context.Context) error {
	done := make(chan struct{})
	q.post(notice{done: done})
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// changed tells the observer about a node, or about one name in it, if the client holds that node.
func (t *Tree) changed(n *node, name string) {
	if n.refs > 0 && t.notices.observer != nil {
		t.notices.post(notice{node: n.id, name: name})
	}
}
