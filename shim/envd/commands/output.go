package commands

import (
	"slices"
	"sync"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/shim/envd"
)

// output queues a command's data events, numbered from 0. An event is kept until every cursor has passed it, and add
// waits while the queue is full.
type output struct {
	// observe, if it is set, is called with each event that is added.
	observe func(*envd.DataEvent)

	mu     sync.Mutex
	events []*envd.DataEvent
	// first is the number of events[0], and cost that of all events.
	first int64
	cost  int
	// sealed is the number of the first event that may still grow: no cursor has passed it.
	sealed  int64
	end     *envd.EndEvent
	cursors map[*cursor]bool
	// changed is closed and replaced at every change.
	changed chan struct{}
}

// cursor is the number of the next event that a stream sends, or that an owner has yet to acknowledge.
type cursor struct{ next int64 }

func newOutput() *output {
	return &output{cursors: map[*cursor]bool{}, changed: make(chan struct{})}
}

// update drops the events that nobody needs, and wakes those who wait. The caller holds mu.
func (o *output) update() {
	needed := o.first + int64(len(o.events))
	for c := range o.cursors {
		needed = min(needed, c.next)
	}
	passed := int(needed - o.first)
	for _, event := range o.events[:passed] {
		o.cost -= event.Cost()
	}
	o.events, o.first = slices.Delete(o.events, 0, passed), needed
	close(o.changed)
	o.changed = make(chan struct{})
}

func (o *output) add(event *envd.DataEvent) {
	if o.observe != nil {
		o.observe(event)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.cost >= envd.Window {
		changed := o.changed
		o.mu.Unlock()
		<-changed
		o.mu.Lock()
	}
	if !o.extendLast(event) {
		o.events = append(o.events, event)
		o.cost += event.Cost()
	}
	o.update()
}

// extendLast adds an event's data to the last one, if that is of the same kind and still waits. A client that is slower
// than the command then gets few large events.
func (o *output) extendLast(event *envd.DataEvent) bool {
	if len(o.events) == 0 || o.first+int64(len(o.events)) <= o.sealed {
		return false
	}
	last := o.events[len(o.events)-1]
	before := last.Cost()
	switch {
	case before+event.Cost() > envd.PieceSize:
		return false
	case last.Stdout != nil && event.Stdout != nil:
		last.Stdout = append(last.Stdout, event.Stdout...)
	case last.Stderr != nil && event.Stderr != nil:
		last.Stderr = append(last.Stderr, event.Stderr...)
	case last.PTY != nil && event.PTY != nil:
		last.PTY = append(last.PTY, event.PTY...)
	default:
		return false
	}
	o.cost += last.Cost() - before
	return true
}

// move is the only way in which a cursor gets its place. The caller holds mu.
func (o *output) move(c *cursor, next int64) {
	c.next, o.sealed = next, max(o.sealed, next)
}

func (o *output) finish(end *envd.EndEvent) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.end = end
	o.update()
}

func (o *output) size() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.cost
}

// open returns a cursor for the events that are yet to come.
func (o *output) open() *cursor {
	o.mu.Lock()
	defer o.mu.Unlock()
	c := &cursor{}
	o.move(c, o.first+int64(len(o.events)))
	o.cursors[c] = true
	return c
}

// openAt returns a cursor at an event that is still kept.
func (o *output) openAt(next int64) (*cursor, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if next < o.first || next > o.first+int64(len(o.events)) {
		return nil, api.Errorf(api.CodeStale, "the command's output after event %d is not kept", next)
	}
	c := &cursor{}
	o.move(c, next)
	o.cursors[c] = true
	return c, nil
}

// advance moves a cursor forward, and no further than the events go.
func (o *output) advance(c *cursor, next int64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.move(c, max(c.next, min(next, o.first+int64(len(o.events)))))
	o.update()
}

func (o *output) close(c *cursor) {
	o.mu.Lock()
	defer o.mu.Unlock()
	delete(o.cursors, c)
	o.update()
}

// take returns the event at a cursor and moves on. If there is none yet, it returns a channel to wait on.
func (o *output) take(c *cursor) (envd.Event, <-chan struct{}, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch i := int(c.next - o.first); {
	case !o.cursors[c]:
		return envd.Event{}, nil, api.Errorf(api.CodeUnavailable, "a newer connection has taken over the command's output")
	case i < len(o.events):
		event := o.events[i]
		o.move(c, c.next+1)
		o.update()
		return envd.Event{Data: event}, nil, nil
	case o.end != nil:
		return envd.Event{End: o.end}, nil, nil
	}
	return envd.Event{}, o.changed, nil
}
