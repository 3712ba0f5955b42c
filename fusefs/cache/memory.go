package cache

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"
)

const (
	// maxBuffers bounds the blocks of large files that are on their way, or at hand without the disk.
	maxBuffers = 16
	// bufferIdle is how long an unused buffer keeps its memory, so that an idle run is small.
	bufferIdle = 5 * time.Second
)

// buffer holds one block of a large file. It is mapped, because direct writes need it aligned and because the collector
// would let the heap grow by as much again.
type buffer struct {
	mu    sync.RWMutex
	data  []byte
	name  string // of the block in it, or ""
	taken bool   // changes only under the memory's lock too
	idle  *time.Timer
	// consumed is clear from when it is taken until a read reaches the end of its block.
	consumed atomic.Bool
}

// memory is a ring of buffers. Each stays readable until it is taken again.
type memory struct {
	buffers [maxBuffers]buffer
	free    *semaphore.Weighted

	mu sync.Mutex
	// ring has the buffers in the order in which they were last taken.
	ring []*buffer
}

func newMemory() *memory {
	m := &memory{free: semaphore.NewWeighted(maxBuffers)}
	for i := range m.buffers {
		m.buffers[i].consumed.Store(true)
		m.ring = append(m.ring, &m.buffers[i])
	}
	return m
}

// read reports whether it could fill p from the block with that name.
func (m *memory) read(name string, p []byte, off int64) bool {
	for i := range m.buffers {
		if m.buffers[i].read(name, p, off) {
			return true
		}
	}
	return false
}

func (b *buffer) read(name string, p []byte, off int64) bool {
	b.mu.RLock()
	defer b.mu.RUnlock()
	if b.name == name {
		copy(p, b.data[off:])
		if off+int64(len(p)) == BlockSize {
			b.consumed.Store(true)
		}
	}
	return b.name == name
}

// take waits for a free buffer: the oldest that is consumed, or else the oldest.
// The caller fills it, calls setName and releases it.
func (m *memory) take(ctx context.Context) (*buffer, error) {
	if m.free.Acquire(ctx, 1) != nil {
		return nil, context.Cause(ctx)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	i := slices.IndexFunc(m.ring, func(b *buffer) bool { return !b.taken && b.consumed.Load() })
	if i < 0 {
		i = slices.IndexFunc(m.ring, func(b *buffer) bool { return !b.taken })
	}
	b := m.ring[i]
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.data == nil {
		var err error
		b.data, err = unix.Mmap(-1, 0, BlockSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
		if err != nil {
			m.free.Release(1)
			return nil, err
		}
		_ = unix.Madvise(b.data, unix.MADV_HUGEPAGE) // huge pages are quicker to fill and to write out
		b.idle = time.AfterFunc(bufferIdle, b.unmap)
	}
	b.consumed.Store(false)
	b.name, b.taken = "", true
	m.ring = append(slices.Delete(m.ring, i, i+1), b)
	return b, nil
}

func (b *buffer) setName(name string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.name = name
}

func (m *memory) release(b *buffer) {
	m.mu.Lock()
	defer m.mu.Unlock()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.taken = false
	b.idle.Reset(bufferIdle)
	m.free.Release(1)
}

func (b *buffer) unmap() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.taken && b.data != nil {
		_ = unix.Munmap(b.data) // fails only for what is not a mapping
		b.data, b.name = nil, ""
	}
}
