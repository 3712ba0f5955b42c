package objects

import (
	"context"

	"github.com/grantfs/grantfs/grantd/internal/spool"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

const (
	// transferMemory bounds the buffers of one transfer, and clientMemory those of all together.
	transferMemory = 64 << 20
	clientMemory   = transferMemory + transferMemory/4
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
	shared, err := spool.Acquire(t.Active, t.client.buffers, size)
	if err != nil {
		t.buffers.Release(size)
		return nil, err
	}
	return func() {
		shared()
		t.buffers.Release(size)
	}, nil
}

// Retain reports whether there is room to keep size bytes in memory until the transfer is closed.
func (t *Transfer) Retain(size int64) bool {
	release, ok := t.client.Retain(t.Active, size)
	if ok {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.retained = append(t.retained, release)
	}
	return ok
}

// buffer has room for some content, and for the scratch space that fetching it needs.
type buffer struct {
	data, scratch []byte
	release       func()
}

// receive returns a buffer that holds all of c but its stored spans.
func (t *Transfer) receive(c Content) (*buffer, error) {
	size := c.Size()
	need := size
	if c.StoredSpans() > 1 {
		need *= 2
	}
	b, err := spool.Fill(t.Active, t.body, c.inlineSize(), func() (spool.Buffer, error) { return spool.Allocate(need, t.Reserve) })
	if err != nil {
		return nil, err
	}
	c.fillLocal(b.Data[:size])
	return &buffer{data: b.Data[:size], scratch: b.Data[size:need], release: b.Release}, nil
}

// fetch completes a buffer from receive with the stored spans.
func (t *Transfer) fetch(ctx context.Context, c Content, b *buffer) error {
	return c.fillStored(ctx, t.client.Store, t.Workspace.Bucket, b.data, b.scratch)
}
