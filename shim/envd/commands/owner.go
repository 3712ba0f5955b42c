package commands

import (
	"sync"
	"time"
)

// owner is the client that started a command with an ID. It has one stream at a time, and may come back for the output
// that it has not acknowledged.
type owner struct {
	output       *output
	acknowledged *cursor
	maxAbsence   time.Duration
	// gone is called when the owner has had no stream for maxAbsence.
	gone func()

	mu        sync.Mutex
	stream    *cursor
	absence   *time.Timer
	forgotten bool
}

// attach opens a stream after the events that the owner has received. It closes the one before, whose connection may
// be broken without the server knowing.
func (o *owner) attach(received int64) (*cursor, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	stream, err := o.output.openAt(received)
	if err != nil {
		return nil, err
	}
	if o.absence != nil {
		o.absence.Stop()
	}
	o.output.close(o.stream)
	o.output.advance(o.acknowledged, received)
	o.stream = stream
	return stream, nil
}

func (o *owner) detach(stream *cursor) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.stream == stream && !o.forgotten {
		o.stream = nil
		o.absence = time.AfterFunc(o.maxAbsence, o.gone)
	}
}

// forget drops the output that is kept for the owner, and the timer that would keep the command in memory.
func (o *owner) forget() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.forgotten = true
	if o.absence != nil {
		o.absence.Stop()
	}
	o.output.close(o.acknowledged)
}
