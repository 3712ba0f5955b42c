package objects

import (
	"context"
	"math/bits"
	"sync"

	"github.com/grantfs/grantfs/grantd/internal/storage"
)

const (
	// transferMemory bounds the buffers of one transfer, and clientMemory those of all together.
	transferMemory = 64 << 20
	clientMemory   = 2 * transferMemory
	// requestCost is the least that a request reserves, so that the same bounds limit the requests in flight.
	requestCost = transferMemory / storage.InFlight
)

// copyCost is what a copy reserves. It needs no buffer, but a large one keeps the store busy.
func copyCost(size int64) int64 { return size / 16 }

// Reserve waits until size bytes of buffer are free, in this transfer and in the client.
func (t *Transfer) Reserve(size int64) (release func(), err error) {
	size = max(size, requestCost)
	if err := t.buffers.Acquire(t.Active, size); err != nil {
		return nil, err
	}
	if err := t.client.buffers.Acquire(t.Active, size); err != nil {
		t.buffers.Release(size)
		return nil, err
	}
	return func() {
		t.client.buffers.Release(size)
		t.buffers.Release(size)
	}, nil
}

// Retain reports whether there is room to keep size bytes in memory until the transfer is closed.
func (t *Transfer) Retain(size int64) bool {
	ok := t.client.Retain(size)
	if ok {
		t.retained.Add(size)
	}
	return ok
}

// buffer has room for some content, and for the scratch space that fetching it needs.
type buffer struct {
	data, scratch []byte
	release       func()
}

// bufferPools has a pool of *[]byte for each power of two.
var bufferPools [bits.UintSize]sync.Pool

// receive returns a buffer that holds all of c but its stored spans.
func (t *Transfer) receive(c Content) (*buffer, error) {
	size := c.Size()
	need := size
	if c.StoredSpans() > 1 {
		need *= 2
	}
	class := bits.Len64(uint64(max(need, 1) - 1))
	release, err := t.Reserve(1 << class)
	if err != nil {
		return nil, err
	}
	room, ok := bufferPools[class].Get().(*[]byte)
	if !ok {
		room = new(make([]byte, 1<<class))
	}
	b := &buffer{data: (*room)[:size], scratch: (*room)[size:need]}
	b.release = func() {
		bufferPools[class].Put(room)
		release()
	}
	if err := c.fillLocal(b.data, t.body); err != nil {
		b.release()
		return nil, err
	}
	return b, nil
}

// fetch completes a buffer from receive with the stored spans.
func (t *Transfer) fetch(ctx context.Context, c Content, b *buffer) error {
	return c.fillStored(ctx, t.client.Store, t.Workspace.Bucket, b.data, b.scratch)
}
