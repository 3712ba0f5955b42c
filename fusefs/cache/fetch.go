package cache

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
)

const (
	// OutageTimeout is how long a request waits for a store that is away.
	OutageTimeout = 2 * time.Minute

	// prefetchBatch files go in one call, which is enough for grantd to serve them from a few packs. prefetchFiles may be
	// on their way at once, so that grantd always has the next call.
	prefetchBatch = 256
	prefetchFiles = 6 * prefetchBatch
	// minBatchWeight is the fewest files that a call counts for. It bounds the calls for few but larger files, each of
	// which has a buffer.
	minBatchWeight = prefetchBatch / 2
	// maxReadAhead is in blocks. The other buffers hold what is being read.
	maxReadAhead = maxBuffers - 3
	// readAheadStep is how much must be read in sequence for each block of read-ahead, so that random reads cause none.
	readAheadStep = 512 << 10
	// maxOverflow is how many small objects are kept in memory when the disk is full.
	maxOverflow = 10
)

// fetch is a block on its way. Those who wait for it read what was kept once done is closed.
type fetch struct {
	done chan struct{}
	err  error
}

func (c *Cache) readBlock(ctx context.Context, b block, p []byte, off int64) error {
	for began := time.Now(); !c.readLocal(b, p, off); {
		if time.Since(began) > OutageTimeout {
			return context.DeadlineExceeded
		}
		f, mine := c.claim(b)
		if mine && c.readLocal(b, p, off) { // a fetch has ended meanwhile
			c.finish(b, nil)
			return nil
		} else if mine {
			go c.fetch(ctx, []block{b})
		}
		select {
		case <-f.done:
			// Someone else's fetch may have timed out because it began long ago, or had a whole batch to bring, so try again.
			if mine && f.err != nil {
				return f.err
			}
		case <-time.After(OutageTimeout - time.Since(began)):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// claim returns the block's fetch, and whether the caller is the one to carry it out.
func (c *Cache) claim(b block) (*fetch, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f, busy := c.fetching[b.name]
	if !busy {
		f = &fetch{done: make(chan struct{})}
		c.fetching[b.name] = f
	}
	return f, !busy
}

func (c *Cache) finish(b block, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f := c.fetching[b.name]
	delete(c.fetching, b.name)
	f.err = err
	close(f.done)
}

// fetch downloads and keeps claimed blocks: one of a large object, or any number of small objects.
func (c *Cache) fetch(ctx context.Context, blocks []block) {
	ctx, cancel := context.WithTimeout(ctx, OutageTimeout)
	defer cancel()
	defer context.AfterFunc(c.open, cancel)()
	c.working.RLock()
	defer c.working.RUnlock()
	if blocks[0].large {
		c.fetchLarge(ctx, blocks[0])
		return
	}
	c.download(ctx, blocks, nil, func(b block, data []byte) {
		if c.disk.write(b.name, data, false) != nil {
			c.overflow.Add(b.name, bytes.Clone(data))
		}
	})
}

// fetchLarge lets readers have the block from memory while it goes to the disk.
func (c *Cache) fetchLarge(ctx context.Context, b block) {
	buf, err := c.memory.take(ctx)
	if err != nil {
		c.finish(b, err)
		return
	}
	defer c.memory.release(buf)
	arrived := false
	c.download(ctx, []block{b}, buf.data, func(block, []byte) {
		arrived = true
		buf.setName(b.name)
	})
	if arrived {
		_ = c.disk.write(b.name, buf.data[:b.Size], b.Size == BlockSize) // what is not kept is fetched again
	}
}

// download passes each block to keep, in buf if it fits, and finishes its fetch.
func (c *Cache) download(ctx context.Context, blocks []block, buf []byte, keep func(b block, data []byte)) {
	ranges := make([]api.Range, len(blocks))
	for i, b := range blocks {
		ranges[i] = b.Range
	}
	read := c.opts.Client.NewResumableRead(ranges)
	err := api.Retry(ctx, func() error {
		return read.Attempt(ctx, buf, func(i int, data []byte, failure error) error {
			if failure == nil {
				keep(blocks[i], data)
			}
			c.finish(blocks[i], failure)
			return nil
		})
	})
	for _, i := range read.Missing() {
		c.finish(blocks[i], err)
	}
}

// fetchAhead downloads those blocks that are neither here nor on their way.
func (c *Cache) fetchAhead(ctx context.Context, blocks []block) {
	blocks = slices.DeleteFunc(blocks, func(b block) bool {
		_, mine := c.claim(b)
		if mine && c.has(b) {
			c.finish(b, nil)
			return true
		}
		return !mine
	})
	if len(blocks) > 0 {
		c.fetch(ctx, blocks)
	}
}

// Prefetch downloads small objects in about the order given, and returns when it has asked for the last. A failure
// shows when the file is read.
func (c *Cache) Prefetch(ctx context.Context, objects []Object) {
	for len(objects) > 0 {
		var batch []block
		for size := int64(0); len(objects) > 0 && len(batch) < prefetchBatch && size < BlockSize; objects = objects[1:] {
			batch, size = append(batch, blockOf(objects[0], c.name(objects[0]), 0)), size+objects[0].Size
		}
		weight := int64(max(len(batch), minBatchWeight))
		if c.prefetching.Acquire(ctx, weight) != nil {
			return
		}
		go func() {
			defer c.prefetching.Release(weight)
			c.fetchAhead(ctx, batch)
		}()
	}
}

// Cursor follows the reads of one large file. The zero value is ready.
type Cursor struct {
	mu         sync.Mutex
	start, end int64 // the stretch that has been read in sequence
	ahead      int64 // the first block not yet asked for
}

// ReadAhead notes a read of n bytes. The longer reads have been in sequence, the more blocks it fetches ahead of them.
func (c *Cache) ReadAhead(ctx context.Context, cur *Cursor, o Object, off, n int64) {
	const slack = 2 << 20 // the kernel's own read-ahead arrives out of order
	cur.mu.Lock()
	defer cur.mu.Unlock()
	if off < cur.end-slack || off > cur.end+slack {
		cur.start, cur.end, cur.ahead = off, off, 0
	}
	cur.end = max(cur.end, off+n)
	next := off/BlockSize + 1
	last := min(next+min((cur.end-cur.start)/readAheadStep, maxReadAhead), (o.Size+BlockSize-1)/BlockSize)
	cur.ahead = max(cur.ahead, next)
	if cur.ahead >= last {
		return
	}
	name := c.name(o)
	for whole := c.disk.has(name, o.Size); cur.ahead < last; cur.ahead++ {
		if !whole {
			go c.fetchAhead(ctx, []block{blockOf(o, name, cur.ahead)})
		}
	}
}
