package spool

import (
	"context"
	"sync"
	"time"
)

const (
	// maxAhead is how much of a reply may be in its spool when the call takes another buffer. It keeps a slow client busy
	// while that is filled.
	maxAhead = 4 << 20
	// maxBacklog is the size of a reply's spool. It has room for maxAhead and all the buffers that one call can have.
	maxBacklog = 32 << 20
	// window is how much a client must read within patience.
	window = 4 << 20
	// sendSize is the most that is written at once. It is about what a socket's buffer takes, which saves waking the client.
	sendSize = 4 * pieceSize
)

var sendBuffers = sync.Pool{New: func() any { return new([sendSize]byte) }}

// reply passes bytes to a client from a goroutine of its own, the sender, so that a writer can stop waiting for it. Bytes
// that the sender has yet to take are, in this order, in pending, in the spool and in lent.
type reply struct {
	share *share
	conn  Conn

	mu      sync.Mutex
	changed sync.Cond
	pending []byte
	// spool is a ring that has the bytes from head up to tail. It is nil if there are none.
	spool      *file
	head, tail int64
	// lent is what remains of the argument of a Write that is under way.
	lent []byte

	sending, flush bool
	// waited is how long writes have waited over the last written bytes.
	waited  time.Duration
	written int
	err     error
}

// Write adds to the reply. It waits long only if the spool is full, or if the disk has no room and nobody wants the call's
// buffers.
func (r *reply) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.written >= window {
		r.waited, r.written = 0, 0
	}
	r.written += len(p)
	if r.err == nil && r.spool == nil && len(r.pending)+len(p) <= pieceSize {
		r.pending = append(r.pending, p...)
		return len(p), nil
	}
	r.lent = p
	r.startSender()
	for r.err == nil && len(r.lent) > 0 {
		timeout := patience - r.waited
		if timeout <= 0 || r.spool != nil {
			r.spill()
			if len(r.lent) == 0 {
				break
			}
			if timeout <= 0 && r.share.buffersWanted() {
				r.fail(ErrGaveWay)
				break
			}
			timeout = patience
		}
		began, timer := time.Now(), time.AfterFunc(timeout, r.wake)
		r.changed.Wait()
		timer.Stop()
		r.waited += time.Since(began)
	}
	n := len(p) - len(r.lent)
	r.lent = nil
	return n, r.err
}

// Flush has what was written sent soon.
func (r *reply) Flush() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.flush = true
	r.startSender()
	return r.err
}

// Drain waits until the reply's spool is empty. If ctx ends first, the rest of the reply is dropped.
func (r *reply) Drain(ctx context.Context) {
	if err := r.await(ctx, 0); err != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.fail(err)
	}
}

// await waits until the spool has at most that many bytes.
func (r *reply) await(ctx context.Context, backlog int64) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.tail-r.head <= backlog {
		return r.err
	}
	defer context.AfterFunc(ctx, r.wake)()
	for r.tail-r.head > backlog {
		if err := ctx.Err(); err != nil {
			return err
		}
		r.changed.Wait()
	}
	return r.err
}

func (r *reply) wake() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.changed.Broadcast()
}

// spill moves as much of lent to the spool as there is room for.
func (r *reply) spill() {
	if r.spool == nil {
		r.spool = r.share.newFile()
	}
	for len(r.lent) > 0 && r.tail-r.head < maxBacklog {
		at := r.tail % maxBacklog
		n := min(int64(len(r.lent)), maxBacklog-at, maxBacklog-(r.tail-r.head))
		if r.spool.store(r.lent[:n], at) != nil {
			break
		}
		r.lent, r.tail = r.lent[n:], r.tail+n
	}
	if r.head == r.tail {
		r.dropSpool()
	}
}

func (r *reply) dropSpool() {
	if r.spool != nil {
		r.spool.close()
	}
	r.spool, r.head, r.tail = nil, 0, 0
}

func (r *reply) fail(err error) {
	if r.err == nil {
		r.err = err
	}
	r.dropSpool()
	r.changed.Broadcast()
}

func (r *reply) startSender() {
	if !r.sending && r.err == nil {
		r.sending = true
		go r.send()
	}
}

// send passes bytes to the client until there are no more.
func (r *reply) send() {
	piece := sendBuffers.Get().(*[sendSize]byte)
	defer sendBuffers.Put(piece)
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.err == nil {
		n, err := r.take(piece[:])
		if n == 0 && err == nil && !r.flush {
			break
		}
		r.flush = r.flush && n > 0
		r.mu.Unlock()
		switch {
		case err != nil:
		case n > 0:
			_, err = r.conn.Write(piece[:n])
		default:
			err = r.conn.Flush()
		}
		r.mu.Lock()
		if err != nil {
			r.fail(err)
		}
	}
	r.sending = false
	r.changed.Broadcast()
}

// take moves the reply's next bytes to piece.
func (r *reply) take(piece []byte) (n int, err error) {
	n = copy(piece, r.pending)
	r.pending = r.pending[:0]
	if r.spool == nil {
		more := copy(piece[n:], r.lent)
		r.lent = r.lent[more:]
		if more > 0 && len(r.lent) == 0 {
			r.changed.Broadcast()
		}
		return n + more, nil
	}
	at := r.head % maxBacklog
	more, err := r.spool.ReadAt(piece[n:][:min(int64(len(piece)-n), r.tail-r.head, maxBacklog-at)], at)
	r.head += int64(more)
	if r.head == r.tail {
		r.dropSpool()
	}
	r.changed.Broadcast()
	return n + more, err
}

func (r *reply) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.sending {
		r.changed.Wait()
	}
	if r.err == nil && len(r.pending) > 0 {
		_, r.err = r.conn.Write(r.pending)
	}
	r.fail(context.Canceled)
}
