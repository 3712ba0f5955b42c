package index

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/fair"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// Cut gathers the records of one cut. Its methods are safe for concurrent use until Finish. A cut that is dropped
// unfinished leaves its intent, and readers then use the objects' metadata.
type Cut struct {
	ix     *Index
	ws     grant.Workspace
	intent *intent // nil if the cut needs none
	began  int64   // the stamp of its pending records
	// finished is closed when Finish returns.
	finished chan struct{}

	mu      sync.Mutex
	stamp   int64 // the latest one given out
	records []record
	pack    pack
	packs   int
	uploads errgroup.Group
}

// Begin records that the files and links at paths may change. It must return before the first of them is written.
// A cut that is sent again under the same id takes over its earlier intent, unless it shared that with others.
func (ix *Index) Begin(ctx context.Context, ws grant.Workspace, id string, paths []string) (*Cut, error) {
	now := time.Now().UnixNano()
	c := &Cut{ix: ix, ws: ws, finished: make(chan struct{}), began: now, stamp: now}
	c.uploads.SetLimit(packUploads)
	if len(paths) == 0 {
		return c, nil
	}
	records := make([]record, len(paths))
	for i, p := range paths {
		records[i] = record{Key: fileKey(p), Stamp: c.began, State: pending}
	}
	var err error
	c.intent, err = ix.intents.Do(ctx, ws, intentPart{id, records})
	return c, err
}

// intentPart is what one cut puts in an intent.
type intentPart struct {
	id      string
	records []record
}

// intent is an intent object in the bucket. It can be deleted once all the cuts that share it have finished.
type intent struct {
	key  string
	open atomic.Int64
}

func (ix *Index) putIntent(ctx context.Context, ws grant.Workspace, cuts []intentPart) (*intent, error) {
	id := cuts[0].id
	if len(cuts) > 1 { // no cut may take over what others rely on
		id = api.NewID()
	}
	var records []record
	for _, c := range cuts {
		records = append(records, c.records...)
	}
	name := sha256.Sum256([]byte(id)) // a node chose the id, so it is not safe in a key
	in := &intent{key: ws.Key(indexDir + hex.EncodeToString(name[:10]) + intentSuffix)}
	in.open.Store(int64(len(cuts)))
	return in, ix.putRecords(fair.ForAll(ctx), ws, in.key, encodeSegment(records))
}

// Add records a published file or link, or a directory. content is the whole of a file, or nil if it is not at hand.
// It is copied if it is to be packed.
func (c *Cut) Add(r Record, content []byte) {
	packable := r.Type() == api.TypeFile && len(content) > 0 && len(content) <= MaxPacked
	if packable && r.SHA256 == "" {
		sum := sha256.Sum256(content)
		r.SHA256 = hex.EncodeToString(sum[:])
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if packable {
		if c.pack.size+len(content) > PackSize {
			c.sendPack()
		}
		r.Size = int64(len(content))
		c.pack.add(len(c.records), content)
	}
	c.append(record{Key: r.key(), Record: r})
}

// Remove records that a file or link was deleted.
func (c *Cut) Remove(path string) { c.remove(fileKey(path)) }

// RemoveDir records that a directory was removed.
func (c *Cut) RemoveDir(path string) { c.remove(dirKey(path)) }

func (c *Cut) remove(key string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.append(record{Key: key, State: removed})
}

func (c *Cut) append(r record) {
	c.stamp = max(c.stamp+1, time.Now().UnixNano())
	r.Stamp = c.stamp
	c.records = append(c.records, r)
}

// Interrupt is Finish for a cut that will be sent again. The intent stays, because the next attempt writes its own under the
// same key, and a deletion in the background could remove that.
func (c *Cut) Interrupt(ctx context.Context) error {
	c.intent = nil
	return c.Finish(ctx)
}

// Finish writes the cut's segment. Its last packs are written, the intent dropped and the index compacted in the background.
func (c *Cut) Finish(ctx context.Context) error {
	defer close(c.finished)
	if c.packs > 0 && len(c.pack.members) > 0 || len(c.pack.members) >= minPacked {
		c.sendPack()
	}
	var err error
	if len(c.records) > 0 {
		_, err = c.ix.segments.Do(ctx, c.ws, c.records)
	}
	_ = c.uploads.Wait() // uploads report no errors; see sendPack
	switch {
	case err != nil:
	case c.intent != nil && c.intent.open.Add(-1) == 0:
		c.ix.cleanUp(c.ws, c.intent.key)
	case len(c.records) > 0:
		c.ix.cleanUp(c.ws, "")
	}
	return err
}

func (ix *Index) putSegment(ctx context.Context, ws grant.Workspace, data []byte) error {
	defer ix.recent.Remove(ws)
	return ix.putRecords(ctx, ws, ws.Key(indexDir+api.NewID()+segmentSuffix), data)
}

func (ix *Index) put(ctx context.Context, ws grant.Workspace, key string, data []byte) error {
	_, err := ix.store.Put(ctx, ws.Bucket, key, data, storage.Header{}, storage.Condition{})
	return err
}

// putRecords stores a segment or an intent. It caches a small one, which the next listing would otherwise wait to read back.
func (ix *Index) putRecords(ctx context.Context, ws grant.Workspace, key string, data []byte) error {
	etag, err := ix.store.Put(ctx, ws.Bucket, key, data, storage.Header{}, storage.Condition{})
	if err != nil || len(data) > tablePrefix {
		return err
	}
	t, err := decodeTable(slices.Clone(data), int64(len(data)))
	if err == nil {
		ix.tables.add(segmentID{ws.Bucket, key, etag}, t, t.memory())
	}
	return err
}
