package index

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

const (
	// MaxPacked is the size of the largest file that is packed. Above it, transfer time outweighs the request that is saved.
	MaxPacked = 512 << 10
	// PackSize is the most that one pack holds. A reader fetches a pack in one request, into one buffer.
	PackSize = 4 << 20

	// minPacked is the fewest small files for which a cut writes a pack. Fewer would not repay the extra write.
	minPacked = 8
	// packUploads bounds a cut's uploads of packs that cannot be delayed, and so the memory that they take.
	packUploads = 4

	// Nobody waits for a pack, so its upload waits for the cut's own writes: for up to packDelay, and only while the delayed
	// packs together stay within maxDelayedBytes.
	packDelay       = 2 * time.Second
	maxDelayedBytes = 32 << 20
	// packCloseTimeout is how long Close waits for delayed packs.
	packCloseTimeout = 5 * time.Second
)

// Location is a place in a pack, which is the bytes of small files, one after another.
type Location struct {
	Name   string `json:"name"`
	Offset int64  `json:"offset"`
}

// Key returns the pack's key.
func (l Location) Key(ws grant.Workspace) string { return ws.Key(packDir + l.Name) }

// Holds reports whether data is the record's content.
func (r *Record) Holds(data []byte) bool {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:]) == r.SHA256
}

// pack is the pack that a cut is filling.
type pack struct {
	size    int
	members []member
}

type member struct {
	record  int // its position in the cut
	content []byte
}

func (p *pack) add(record int, content []byte) {
	p.members = append(p.members, member{record, bytes.Clone(content)})
	p.size += len(content)
}

// sendPack starts the upload of the open pack. A failure only makes reads slower, so it does not fail the cut.
func (c *Cut) sendPack() {
	members, name, data := c.pack.members, api.NewID(), make([]byte, 0, c.pack.size)
	c.pack = pack{}
	c.packs++
	// Files arrive in the order in which their uploads end. Sorted by path, the files that a scan reads together are adjacent.
	slices.SortFunc(members, func(a, b member) int { return strings.Compare(c.records[a.record].Path, c.records[b.record].Path) })
	for _, m := range members {
		c.records[m.record].Pack = Location{name, int64(len(data))}
		data = append(data, m.content...)
	}
	ix, ws, finished := c.ix, c.ws, c.finished
	upload := func() {
		if err := ix.put(ix.background, ws, Location{Name: name}.Key(ws), data); err != nil {
			slog.Warn("cannot write a pack", "workspace", ws, "error", err)
		}
	}
	if !ix.packMemory.TryAcquire(int64(len(data))) {
		c.uploads.Go(func() error {
			upload()
			return nil
		})
		return
	}
	go func() {
		defer ix.packMemory.Release(int64(len(data)))
		select {
		case <-finished:
		case <-time.After(packDelay):
		}
		upload()
	}()
}

// Expire deletes the packs that were written before that time. Their files are then read from the objects.
func (ix *Index) Expire(ctx context.Context, ws grant.Workspace, before time.Time) error {
	return ix.store.Pages(ctx, ws.Bucket, storage.Query{Prefix: ws.Key(packDir)}, func(page storage.Page) error {
		var keys []string
		for _, o := range page.Objects {
			if o.Modified.Before(before) {
				keys = append(keys, o.Key)
			}
		}
		return ix.remove(ctx, ws, keys)
	})
}
