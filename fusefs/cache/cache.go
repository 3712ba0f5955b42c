package cache

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"io/fs"
	"strconv"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// BlockSize is the unit in which files are fetched and kept. It is large enough for a request to cost little beside its
// bytes, and small enough for a random read.
const BlockSize = 4 << 20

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

	// open ends at Close, which then waits for the fetches that hold working.
	open    context.Context
	close   context.CancelFunc
	working sync.RWMutex

	mu       sync.Mutex
	fetching map[string]*fetch
	// overflow holds the last few small objects that the disk had no room for.
	overflow *lru.Cache[string, []byte]
}

// Open opens the cache. It creates nothing until there is something to keep.
func Open(opts Options) (*Cache, error) {
	d, err := openDisk(opts.Dir, opts.Limit)
	if err != nil {
		return nil, err
	}
	overflow, err := lru.New[string, []byte](maxOverflow)
	c := &Cache{
		opts: opts, disk: d, memory: newMemory(), prefetching: semaphore.NewWeighted(prefetchFiles),
		fetching: map[string]*fetch{}, overflow: overflow,
	}
	c.open, c.close = context.WithCancel(context.Background())
	return c, err
}

// Close ends the downloads, keeps what has arrived, and adds the run's entries to the cache's count of its size.
func (c *Cache) Close() error {
	c.close()
	c.working.Lock()
	defer c.working.Unlock()
	return c.disk.count()
}

// block is the part of an object that one entry holds.
type block struct {
	name string
	api.Range
	large bool // the object has other blocks
}

// name returns the name from which those of o's blocks are made. A file of several blocks that MoveIn has taken is one
// entry with this name.
func (c *Cache) name(o Object) string {
	w := c.opts.Workspace
	id := c.opts.Store + "\x00" + w.Bucket + "\x00" + w.Key(o.Path) + "\x00" + o.Version
	sum := sha256.Sum256(binary.BigEndian.AppendUint64([]byte(id), uint64(o.Size)))
	return hex.EncodeToString(sum[:20])
}

func blockOf(o Object, name string, index int64) block {
	source := api.Source{Path: o.Path, Version: o.Version, Offset: index * BlockSize}
	return block{
		name:  name + "." + strconv.FormatInt(index, 10),
		Range: api.Range{Source: source, Size: min(BlockSize, o.Size-source.Offset)},
		large: o.Size > BlockSize,
	}
}

// readLocal reports whether it could fill p from what the node has of a block.
func (c *Cache) readLocal(b block, p []byte, off int64) bool {
	if b.large && c.memory.read(b.name, p, off) || c.disk.read(b.name, p, off) {
		return true
	}
	data, ok := c.overflow.Get(b.name)
	if ok {
		copy(p, data[off:])
	}
	return ok
}

// has reports whether the node has all of a block.
func (c *Cache) has(b block) bool {
	return b.large && c.memory.read(b.name, nil, 0) || c.disk.has(b.name, b.Size) || c.overflow.Contains(b.name)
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
	if o.Size > BlockSize || !c.readLocal(blockOf(o, c.name(o), 0), p, off) {
		return fs.ErrNotExist
	}
	return nil
}

// MoveIn renames into the cache a file that holds o, if it holds no more and there is room.
func (c *Cache) MoveIn(o Object, file string) {
	name := c.name(o)
	if o.Size <= BlockSize {
		name = blockOf(o, name, 0).name
	}
	c.disk.moveIn(name, file, o.Size)
}

// Put adds an object of up to BlockSize whose bytes the caller has.
func (c *Cache) Put(o Object, data []byte) error {
	return c.disk.write(blockOf(o, c.name(o), 0).name, data, false)
}
