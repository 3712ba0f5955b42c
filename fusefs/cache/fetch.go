package cache

import (
	"bytes"
	"context"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/grantd/api"
)

const (
	// Patience is how long a request waits for a store that is away.
	Patience = 2 * time.Minute

	prefetchBatch = 256
	prefetchCalls = 3
	maxReadAhead  = 8 // blocks
)

// fetch is a block on its way. Those who wait for it read the disk once done is closed.
type fetch struct {
	done chan struct{}
	err  error
}

func (c *Cache) readBlock(ctx context.Context, b block, p []byte, off int64) error {
	if c.disk.read(b.name, p, off) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	for !c.disk.read(b.name, p, off) {
		if data, ok := c.spilled.Get(b.name); ok {
			copy(p, data[off:])
			return nil
		}
		f, mine := c.claim(b)
		if mine {
			c.fetch(ctx, []block{b}, func(data []byte) { copy(p, data[off:]) })
			return f.err
		}
		select {
		case <-f.done: // if it failed, that may be because it began long ago or had a whole batch to bring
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

// fetch downloads claimed blocks and shows each one to use.
func (c *Cache) fetch(ctx context.Context, blocks []block, use func(data []byte)) {
	ctx, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	err := api.Retry(ctx, func() error {
		ranges := make([]api.Range, len(blocks))
		for i, b := range blocks {
			ranges[i] = b.Range
		}
		var away error
		err := c.opts.Client.Read(ctx, ranges, func(i int, data []byte, failure error) error {
			if api.CodeOf(failure) == api.CodeUnavailable {
				away = failure
				return nil
			}
			if failure == nil {
				use(data)
				if c.disk.write(blocks[i].name, data) != nil {
					c.spilled.Add(blocks[i].name, bytes.Clone(data))
				}
			}
			c.finish(blocks[i], failure)
			blocks[i].name = ""
			return nil
		})
		blocks = slices.DeleteFunc(blocks, func(b block) bool { return b.name == "" })
		if err == nil {
			err = away
		}
		return err
	})
	for _, b := range blocks {
		c.finish(b, err)
	}
}

// fetchAhead downloads those blocks that are neither here nor on their way.
func (c *Cache) fetchAhead(ctx context.Context, blocks []block) {
	blocks = slices.DeleteFunc(blocks, func(b block) bool {
		if c.disk.has(b.name, b.Size) || c.spilled.Contains(b.name) {
			return true
		}
		_, mine := c.claim(b)
		return !mine
	})
	if len(blocks) > 0 {
		c.fetch(ctx, blocks, func([]byte) {})
	}
}

// Prefetch downloads small objects in about the order given, and returns when it has.
func (c *Cache) Prefetch(ctx context.Context, objects []Object) {
	var calls errgroup.Group
	calls.SetLimit(prefetchCalls)
	for batch := range slices.Chunk(objects, prefetchBatch) {
		calls.Go(func() error {
			blocks := make([]block, len(batch))
			for i, o := range batch {
				blocks[i] = blockOf(o, c.name(o), 0)
			}
			c.fetchAhead(ctx, blocks)
			return nil
		})
	}
	_ = calls.Wait() // a failure shows when the file is read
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
	last := min(next+min((cur.end-cur.start)>>19, maxReadAhead), (o.Size+BlockSize-1)/BlockSize)
	if cur.ahead = max(cur.ahead, next); cur.ahead >= last {
		return
	}
	name := c.name(o)
	for whole := c.disk.has(name, o.Size); cur.ahead < last; cur.ahead++ {
		if !whole {
			go c.fetchAhead(ctx, []block{blockOf(o, name, cur.ahead)})
		}
	}
}
