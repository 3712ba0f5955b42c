package dircache

import (
	"context"
	"sync"
)

// Observer hears when something that the client may have cached stops being true. It is never called from within an
// operation.
type Observer interface {
	// NodeChanged invalidates a node's attributes and contents.
	NodeChanged(id ID)
	// EntryChanged invalidates what a name in a directory leads to, or that it leads nowhere.
	EntryChanged(dir ID, name string)
	// FileReplaced is EntryChanged for a name that another run has taken from a file. Those who watch the file are told.
	FileReplaced(dir ID, name string, file ID)
}

// Observe sets the observer. Call it before the client has any reference but the root.
func (t *Table) Observe(o Observer) { t.invalidations.observer = o }

// Invalidate tells the observer about one name in a directory or, if name is "", about the node itself. It does nothing
// if the client has no reference to the node.
func (t *Table) Invalidate(n *Node, name string) {
	if n.refs > 0 && t.invalidations.observer != nil {
		t.invalidations.post(invalidation{node: n.ID, name: name})
	}
}

// invalidateReplaced is Invalidate for a name that another run has published.
func (t *Table) invalidateReplaced(dir *Node, name string) {
	n := dir.Child(name)
	if n == nil || n.refs == 0 || len(n.Names) > 1 || t.invalidations.observer == nil {
		t.Invalidate(dir, name)
		return
	}
	t.invalidations.post(invalidation{node: dir.ID, name: name, file: n.ID})
}

type invalidation struct {
	node, file ID
	name       string
	done       chan struct{} // if set, this is only a marker, which is closed when its turn comes
}

// invalidations are delivered in order by a goroutine of their own, because the kernel takes locks for them that it also
// holds while it waits for operations.
type invalidations struct {
	observer Observer

	mu      sync.Mutex
	queue   []invalidation
	running bool
}

func (q *invalidations) post(n invalidation) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.queue = append(q.queue, n)
	if !q.running {
		q.running = true
		go q.deliver()
	}
}

func (q *invalidations) deliver() {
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
			case n.file != 0:
				q.observer.FileReplaced(n.node, n.name, n.file)
			default:
				q.observer.EntryChanged(n.node, n.name)
			}
		}
	}
}

// flush waits until all that has been posted is delivered.
func (q *invalidations) flush(ctx context.Context) error {
	done := make(chan struct{})
	q.post(invalidation{done: done})
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
