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
	// MaxPacked is the size of the largest file that is packed.
	MaxPacked = 512 << 10
	// PackSize is the most that one pack holds.
	PackSize = 4 << 20

	minPacked   = 8 // a cut with fewer small files writes no pack
	packUploads = 4

	// Nobody waits for a pack, so it lets its cut go first, for a while and as far as there is room.
	packDelay     = 2 * time.Second
	delayedPacked = 32 << 20
	// packLinger is how long such packs can hold up the index's closing.
	packLinger = 5 * time.Second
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

// pack is one that a cut is filling.
type pack struct {
	size    int
	members []member
}

type member struct {
	record  int // its position in the cut
	content []byte
}

func (p *pack) add(record int, content []byte) {
	p.members, p.size = append(p.members, member{record, bytes.Clone(content)}), p.size+len(content)
}

// sendPack starts the upload of the open pack. A failure only makes reads slower, so it does not fail the cut.
func (c *Cut) sendPack() {
	members, name, data := c.pack.members, api.NewID(), make([]byte, 0, c.pack.size)
	c.pack = pack{}
	c.packs++
	// Files arrive as their uploads end. In the order of a scan, a batch of reads is one stretch.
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
	if !ix.packRoom.TryAcquire(int64(len(data))) {
		c.uploads.Go(func() error { upload(); return nil })
		return
	}
	go func() {
		defer ix.packRoom.Release(int64(len(data)))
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
