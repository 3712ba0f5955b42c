package cache

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"io/fs"
	"iter"
	"strconv"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// BlockSize is the unit in which files are fetched and kept.
const BlockSize = 4 << 20

// nameSize is the length of an object's name in the cache.
const nameSize = 40

// Object is one stored version of a file.
type Object struct {
	Path    string
	Version string
	Size    int64
}

// Options say whose view of the node's cache to open.
type Options struct {
	Dir   string
	Limit int64
	// Store and Workspace qualify paths, so that no two objects share an entry.
	Store     string
	Workspace grant.Workspace
	Client    *api.RunClient
}

// Cache is one run's access to the node's cache. It has no way to list entries: a run gets only the versions that its
// own listings named.
type Cache struct {
	opts   Options
	disk   *disk
	memory *memory
	// prefetching counts the small objects that are being fetched ahead.
	prefetching *semaphore.Weighted

	// open ends at Close, which waits for those who hold working.
	open    context.Context
	close   context.CancelFunc
	working sync.RWMutex

	mu       sync.Mutex
	fetching map[string]*fetch
	// spilled holds the last few small objects that the disk had no room for.
	spilled *lru.Cache[string, []byte]
}

// Open opens the cache. It creates nothing until there is something to keep.
func Open(opts Options) (*Cache, error) {
	d, err := openDisk(opts.Dir, opts.Limit)
	if err != nil {
		return nil, err
	}
	spilled, err := lru.New[string, []byte](maxSpilled)
	c := &Cache{
		opts: opts, disk: d, memory: newMemory(), prefetching: semaphore.NewWeighted(prefetchFiles),
		fetching: map[string]*fetch{}, spilled: spilled,
	}
	c.open, c.close = context.WithCancel(context.Background())
	return c, err
}

// Close ends the downloads, keeps what has arrived, and settles the run's share of the cache's size.
func (c *Cache) Close() error {
	c.close()
	c.working.Lock()
	defer c.working.Unlock()
	c.disk.shelf.close()
	return c.disk.count()
}

// block is the part of an object that one entry holds.
type block struct {
	name string
	api.Range
	large bool // the object has other blocks
}

// name returns the name of the entry that holds all of o. It covers the size, so that no read can run into a neighbour.
func (c *Cache) name(o Object) string {
	w := c.opts.Workspace
	id := c.opts.Store + "\x00" + w.Bucket + "\x00" + w.Key(o.Path) + "\x00" + o.Version
	sum := sha256.Sum256(binary.BigEndian.AppendUint64([]byte(id), uint64(o.Size)))
	return hex.EncodeToString(sum[:nameSize/2])
}

func blockOf(o Object, name string, index int64) block {
	large, off := o.Size > BlockSize, index*BlockSize
	if large {
		name += "." + strconv.FormatInt(index, 10)
	}
	return block{name, api.Range{Source: api.Source{Path: o.Path, Version: o.Version, Offset: off}, Size: min(BlockSize, o.Size-off)}, large}
}

// kept reports whether it could fill p from what the node has of a block.
func (c *Cache) kept(b block, p []byte, off int64) bool {
	if b.large {
		return c.memory.read(b.name, p, off) || c.disk.read(b.name, p, off)
	}
	if c.disk.readSmall(b.name, b.Size, p, off) {
		return true
	}
	data, ok := c.spilled.Get(b.name)
	if ok {
		copy(p, data[off:])
	}
	return ok
}

// has reports whether the node has all of a block.
func (c *Cache) has(b block) bool {
	if b.large {
		return c.memory.read(b.name, nil, 0) || c.disk.has(b.name, b.Size)
	}
	return c.kept(b, nil, 0)
}

// ReadAt fills p from o, in which it must lie. It waits for a store that is away until ctx ends.
func (c *Cache) ReadAt(ctx context.Context, o Object, p []byte, off int64) error {
	name := c.name(o)
	if o.Size > BlockSize && c.disk.read(name, p, off) {
		return nil
	}
	for len(p) > 0 {
		b := blockOf(o, name, off/BlockSize)
		n := min(int64(len(p)), b.Offset+b.Size-off)
		if err := c.readBlock(ctx, b, p[:n], off-b.Offset); err != nil {
			return err
		}
		p, off = p[n:], off+n
	}
	return nil
}

// Peek is ReadAt for an object of up to BlockSize, and fails if that would need a request.
func (c *Cache) Peek(o Object, p []byte, off int64) error {
	if o.Size > BlockSize || !c.kept(blockOf(o, c.name(o), 0), p, off) {
		return fs.ErrNotExist
	}
	return nil
}

// Adopt takes over a file that holds o, if it holds no more and there is room.
func (c *Cache) Adopt(o Object, file string) { c.disk.adopt(c.name(o), file, o.Size) }

// KeepAll adds small objects whose bytes the caller has. It gives up if the disk has no room.
func (c *Cache) KeepAll(objects iter.Seq2[Object, []byte]) {
	var cr *crate
	var err error
	for o, data := range objects {
		if cr == nil {
			if cr, err = c.disk.begin(); err != nil {
				return
			}
		}
		if c.disk.put(cr, c.name(o), data) != nil {
			break
		}
		if cr.size >= BlockSize || len(cr.offsets) == maxRows {
			c.disk.seal(cr)
			cr = nil
		}
	}
	if cr != nil {
		c.disk.seal(cr)
	}
}
