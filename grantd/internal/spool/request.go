package spool

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"slices"
	"sync"
	"time"
)

// request reads what a client sends, and breaks the call off if others wait for that too.
type request struct {
	share *share
	conn  Conn
	// received has the spools of Receive.
	received []*file

	mu    sync.Mutex
	holds map[*func() bool]struct{}
	// watch is set while a check is due. Since watched, reads have taken waited, and one is under way unless began is zero.
	watch          *time.Timer
	watched, began time.Time
	waited         time.Duration
	gaveWay        bool
}

func (r *request) hold(wanted func() bool) (release func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.holds == nil {
		r.holds = map[*func() bool]struct{}{}
	}
	r.holds[&wanted] = struct{}{}
	r.startWatch()
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.holds, &wanted)
	}
}

// Read reads the request's body.
func (r *request) Read(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.gaveWay {
		return 0, ErrGaveWay
	}
	r.began = time.Now()
	r.startWatch()
	r.mu.Unlock()
	n, err := r.conn.Read(p)
	r.mu.Lock()
	r.waited += time.Since(r.began)
	r.began = time.Time{}
	if r.gaveWay {
		return 0, ErrGaveWay
	}
	return n, err
}

// startWatch makes a check due, if a read is under way while something is held.
func (r *request) startWatch() {
	if r.watch == nil && len(r.holds) > 0 && !r.began.IsZero() {
		r.began = time.Now()
		r.watch, r.watched, r.waited = time.AfterFunc(patience, r.check), r.began, 0
	}
}

// check breaks the call off if it has done little but wait for the client, and holds something that is wanted.
func (r *request) check() {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	if !r.began.IsZero() {
		r.waited += now.Sub(r.began)
		r.began = now
	}
	slow := r.waited > now.Sub(r.watched)*3/4
	r.watched, r.waited = now, 0
	if slow && !r.gaveWay {
		holds := slices.Collect(maps.Keys(r.holds))
		r.mu.Unlock() // asking may take a query of the ledger
		slow = slices.ContainsFunc(holds, func(wanted *func() bool) bool { return (*wanted)() })
		r.mu.Lock()
	}
	if r.began.IsZero() {
		r.watch = nil
		return
	}
	if slow {
		r.gaveWay = true
		r.conn.Interrupt()
	}
	r.watch.Reset(patience)
}

// GaveWay reports whether the call was broken off while it read its request. Its connection cannot be used again.
func (r *request) GaveWay() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.gaveWay
}

// Receive reads body, which comes from the client, to its end. It returns a reader of the same bytes that never waits and
// lasts until Close, and their number. With ErrNoRoom, the reader goes on to read from body what did not fit.
func (r *request) Receive(body io.Reader) (_ io.Reader, size int64, _ error) {
	piece, err := io.ReadAll(io.LimitReader(body, pieceSize))
	if len(piece) < pieceSize || err != nil {
		return bytes.NewReader(piece), int64(len(piece)), err
	}
	f := r.share.newFile()
	r.received = append(r.received, f)
	for n := len(piece); n > 0; {
		if err := f.store(piece[:n], size); errors.Is(err, ErrNoRoom) {
			return io.MultiReader(io.NewSectionReader(f, 0, size), bytes.NewReader(piece[:n]), body), 0, err
		} else if err != nil {
			return nil, 0, err
		}
		size += int64(n)
		n, err = io.ReadFull(body, piece)
		if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
			return nil, 0, err
		}
	}
	return io.NewSectionReader(f, 0, size), size, nil
}

func (r *request) close() {
	for _, f := range r.received {
		f.close()
	}
}
