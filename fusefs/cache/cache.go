package cache

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"strconv"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// BlockSize is the unit in which files are fetched and kept.
const BlockSize = 4 << 20

// Object is one stored version of a file.
type Object struct {
	Path    string `json:"path"`
	Version string `json:"version"`
	Size    int64  `json:"size"`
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
	opts Options
	disk *disk

	mu       sync.Mutex
	fetching map[string]*fetch
	// spilled holds the last few blocks that the disk had no room for.
	spilled *lru.Cache[string, []byte]
}

// Open opens the cache. It creates nothing until there is something to keep.
func Open(opts Options) (*Cache, error) {
	d, err := openDisk(opts.Dir, opts.Limit)
	if err != nil {
		return nil, err
	}
	spilled, err := lru.New[string, []byte](maxReadAhead + 2)
	return &Cache{opts: opts, disk: d, fetching: map[string]*fetch{}, spilled: spilled}, err
}

// Close settles the run's share of the cache's size.
func (c *Cache) Close() error { return c.disk.count() }

// block is the part of an object that one entry holds.
type block struct {
	name string
	api.Range
}

// name returns the name of the entry that holds all of o.
func (c *Cache) name(o Object) string {
	w := c.opts.Workspace
	sum := sha256.Sum256([]byte(c.opts.Store + "\x00" + w.Bucket + "\x00" + w.Key(o.Path) + "\x00" + o.Version))
	return hex.EncodeToString(sum[:20])
}

func blockOf(o Object, name string, index int64) block {
	if o.Size > BlockSize {
		name += "." + strconv.FormatInt(index, 10)
	}
	off := index * BlockSize
	return block{name, api.Range{Source: api.Source{Path: o.Path, Version: o.Version, Offset: off}, Size: min(BlockSize, o.Size-off)}}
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

// Peek returns all of a small object if that needs no request.
func (c *Cache) Peek(o Object) ([]byte, bool) {
	if name := c.name(o); o.Size <= BlockSize && c.disk.has(name, o.Size) {
		data := make([]byte, o.Size)
		return data, c.disk.read(name, data, 0)
	}
	return nil, false
}

// Adopt takes over a file that holds exactly o, and reports whether it did.
func (c *Cache) Adopt(o Object, file string) bool { return c.disk.adopt(c.name(o), file, o.Size) }
