package index

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"math/bits"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// Segments are merged by size tier, so that a record is rewritten only a few times and a reader has few segments to load.
const (
	// tierBase is the size limit of the smallest tier. Each next tier's is four times as large.
	tierBase = 32 << 10
	// tierSegments is how many segments of one tier cause a merge.
	tierSegments = 4
	// maxMerged bounds the bytes of one merge, whose result is built in memory.
	maxMerged = 32 << 20
	// maxInputs bounds the segments of one merge. It is high because a round lasts the grace period, and must keep up with cuts.
	maxInputs = 1024
)

// cleanUp drops a finished cut's intent, if it has one, and compacts, both in the background.
func (ix *Index) cleanUp(ws grant.Workspace, intent string) {
	ix.mu.Lock()
	defer ix.mu.Unlock()
	ctx := ix.background
	if ctx.Err() != nil {
		return
	}
	ix.tasks.Go(func() {
		var err error
		if intent != "" {
			err = ix.removeAfterGrace(ctx, ws, []string{intent})
		}
		again := err == nil && ix.beginCompaction(ws)
		for again {
			err = ix.compact(ctx, ws)
			again = ix.endCompaction(ws)
		}
		if err != nil && ctx.Err() == nil {
			slog.Warn("cannot compact the attribute index", "workspace", ws, "error", err)
		}
	})
}

// beginCompaction reports whether the caller is to compact ws. If another goroutine is doing so, that one gets
// another round instead.
func (ix *Index) beginCompaction(ws grant.Workspace) bool {
	ix.mu.Lock()
	defer ix.mu.Unlock()
	_, busy := ix.compacting[ws]
	ix.compacting[ws] = busy
	return !busy
}

// endCompaction ends a round, and reports whether the caller has to run another.
func (ix *Index) endCompaction(ws grant.Workspace) bool {
	ix.mu.Lock()
	defer ix.mu.Unlock()
	again := ix.compacting[ws]
	ix.compacting[ws] = false
	if !again {
		delete(ix.compacting, ws)
	}
	return again
}

// compact replaces abandoned intents and merges segments until no tier is full. It removes only what it has copied into
// a new segment, and a record that exists twice does no harm, so compactors in other processes need no lock.
func (ix *Index) compact(ctx context.Context, ws grant.Workspace) error {
	for {
		v, err := ix.list(ctx, ws)
		if err != nil {
			return err
		}
		abandoned := slices.IndexFunc(v.segments, func(s segment) bool {
			return s.isIntent() && v.began.Sub(s.modified) > ix.intentTTL
		})
		if abandoned >= 0 {
			err = ix.replaceIntent(ctx, ws, v, v.segments[abandoned])
		} else if inputs, all := fullTier(v); inputs != nil {
			err = ix.merge(ctx, ws, inputs, all)
		} else {
			return nil
		}
		if storage.Gone(err) { // another compactor is ahead
			return nil
		} else if err != nil {
			return err
		}
	}
}

// fullTier returns the segments of the lowest full tier and of those below it, and whether these are all there are.
func fullTier(v *view) (inputs []segment, all bool) {
	segments := slices.DeleteFunc(slices.Clone(v.segments), segment.isIntent)
	slices.SortFunc(segments, func(a, b segment) int { return cmp.Compare(a.size, b.size) })
	tier := func(i int) int { return (bits.Len64(uint64(segments[i].size/tierBase)) + 1) / 2 }
	var size int64
	for i := range min(len(segments), maxInputs) {
		size += segments[i].size
		if size > maxMerged || inputs != nil && tier(i) != tier(i-1) {
			break
		}
		if first := i + 1 - tierSegments; first >= 0 && tier(first) == tier(i) {
			inputs = segments[:i+1]
		}
	}
	return inputs, len(inputs) == len(segments)
}

func (ix *Index) merge(ctx context.Context, ws grant.Workspace, inputs []segment, all bool) error {
	var dropBefore int64 // a tombstone must stay while an older record may lie in a segment outside the merge
	if all {
		dropBefore = time.Now().Add(-ix.intentTTL).UnixNano()
	}
	cursors, keys := make([]*cursor, len(inputs)), make([]string, len(inputs))
	group, loading := errgroup.WithContext(ctx)
	group.SetLimit(storage.InFlight)
	for i, s := range inputs {
		keys[i] = s.key
		group.Go(func() (err error) {
			cursors[i], err = ix.openCursor(loading, s)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	var size int64
	for _, s := range inputs {
		size += s.size
	}
	out := builder{body: make([]byte, 0, size+size/16)} // mixed records compress a little worse
	for {
		h, err := nextVersions(ctx, cursors)
		if err != nil {
			return err
		} else if h == nil {
			break
		}
		for _, r := range h.prune(dropBefore) {
			out.add(r)
		}
	}
	if err := ix.putSegment(ctx, ws, out.finish()); err != nil {
		return err
	}
	return ix.removeAfterGrace(ctx, ws, keys)
}

// replaceIntent replaces an intent by a segment made from its objects' metadata, so that readers need not fetch that.
func (ix *Index) replaceIntent(ctx context.Context, ws grant.Workspace, v *view, intent segment) error {
	c, err := ix.openCursor(ctx, intent)
	if err != nil {
		return err
	}
	var out builder
	for len(c.records) > 0 {
		records, err := ix.resolve(ctx, ws, v, c.records)
		c.records = nil
		err = errors.Join(err, c.fill(ctx))
		if err != nil {
			return err
		}
		for _, r := range records {
			out.add(r)
		}
	}
	if len(out.table) > 0 {
		if err := ix.putSegment(ctx, ws, out.finish()); err != nil {
			return err
		}
	}
	return ix.removeAfterGrace(ctx, ws, []string{intent.key})
}

// resolve fills in pending records from their objects' metadata, and drops those that a newer record has replaced.
func (ix *Index) resolve(ctx context.Context, ws grant.Workspace, v *view, intended []record) ([]record, error) {
	keys := make([]string, len(intended))
	for i, r := range intended {
		keys[i] = r.Key
	}
	found, err := ix.lookup(ctx, v, slices.Compact(keys))
	if err != nil {
		return nil, err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxFetches)
	for i := range intended {
		r := &intended[i]
		h := found[r.Key]
		if j := slices.IndexFunc(h, func(k record) bool { return k.State != pending }); j >= 0 && h[j].Stamp >= r.Stamp {
			continue
		} else if j >= 0 {
			r.Record = h[j].Record // this keeps the digest and the pack if the version is unchanged
		}
		r.Path, r.State = r.filePath(), present
		group.Go(func() error { return ix.readAttributes(ctx, ws, &r.Record) })
	}
	err = group.Wait()
	return slices.DeleteFunc(intended, func(r record) bool { return r.Version == "" }), err
}

// removeAfterGrace deletes segments or intents whose successor has just been written.
func (ix *Index) removeAfterGrace(ctx context.Context, ws grant.Workspace, keys []string) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(ix.grace):
		return ix.remove(ctx, ws, keys)
	}
}

func (ix *Index) remove(ctx context.Context, ws grant.Workspace, keys []string) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxFetches)
	for _, key := range keys {
		group.Go(func() error { return ix.store.Delete(ctx, ws.Bucket, storage.Object{Key: key}) })
	}
	return group.Wait()
}
