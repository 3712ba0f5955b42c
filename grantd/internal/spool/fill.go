package spool

import (
	"context"
	"io"
	"sync"
	"time"
)

// Fill returns a buffer from take that begins with the next size bytes of r, which come from the client of the call that ctx
// belongs to. If they are slow to arrive, it releases the buffer, gathers them in a spool, and takes another.
func Fill(ctx context.Context, r io.Reader, size int64, take func() (Buffer, error)) (Buffer, error) {
	if size == 0 {
		return take()
	}
	room := pieces.Get().(*[pieceSize]byte)
	defer pieces.Put(room)
	piece := room[:min(size, pieceSize)]
	if _, err := io.ReadFull(r, piece); err != nil {
		return Buffer{}, err
	}
	b, err := take()
	if err != nil {
		return Buffer{}, err
	}
	f := &filling{buffer: b, size: size, filled: int64(copy(b.Data, piece))}
	if c := clientOf(ctx); c != nil && f.filled < size {
		defer time.AfterFunc(patience, func() { f.spill(c) }).Stop()
	}
	for left := size - int64(len(piece)); left > 0 && err == nil; left -= int64(len(piece)) {
		piece = room[:min(left, pieceSize)]
		if _, err = io.ReadFull(r, piece); err == nil {
			err = f.add(piece)
		}
	}
	return f.finish(err, take)
}

// filling is one call of Fill. Its bytes are in spool if that is set, and otherwise in buffer.
type filling struct {
	size int64

	mu       sync.Mutex
	buffer   Buffer
	spool    *file
	filled   int64
	finished bool
	// unhold is set if there was no room for a spool.
	unhold func()
}

func (f *filling) add(piece []byte) (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.spool != nil {
		err = f.spool.store(piece, f.filled)
	} else {
		copy(f.buffer.Data[f.filled:], piece)
	}
	f.filled += int64(len(piece))
	return err
}

func (f *filling) spill(c *Client) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.finished {
		return
	}
	spool := c.share.newFile()
	if spool.grow(f.size) != nil || spool.store(f.buffer.Data[:f.filled], 0) != nil {
		spool.close()
		f.unhold = c.hold(c.share.buffersWanted)
		return
	}
	f.buffer.Release()
	f.buffer, f.spool = Buffer{}, spool
}

// finish returns the full buffer or, if err is not nil, releases everything.
func (f *filling) finish(err error, take func() (Buffer, error)) (Buffer, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.finished = true
	if f.unhold != nil {
		f.unhold()
	}
	if f.spool != nil {
		defer f.spool.close()
		if err == nil {
			f.buffer, err = take()
		}
		if err != nil {
			return Buffer{}, err
		}
		_, err = f.spool.ReadAt(f.buffer.Data[:f.size], 0)
	}
	if err != nil {
		f.buffer.Release()
		return Buffer{}, err
	}
	return f.buffer, nil
}
