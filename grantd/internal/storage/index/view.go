package index

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// These trade bytes for round trips. One request takes about as long as the transfer of a megabyte.
const (
	// smallSegment is the size up to which a segment is fetched whole, in the request for its table.
	smallSegment = 512 << 10
	// tablePrefix is how much of a larger segment is fetched first, in the hope that it has the whole table.
	tablePrefix = 64 << 10
	// Blocks are fetched in one request if at most maxBlockGap lies between them, up to maxBlockRun in all.
	maxBlockGap = 64 << 10
	maxBlockRun = 1 << 20
	// maxFetches bounds the concurrent requests of one step, which leaves most connections to users' files.
	maxFetches = 16
	// maxRelists bounds how often a slow listing of the index is repeated.
	maxRelists = 3
)

// segmentID names the bytes of a segment or an intent.
type segmentID struct{ bucket, key, etag string }

type blockID struct {
	segmentID
	start int64
}

type segment struct {
	segmentID
	size     int64
	modified time.Time
}

func (s segment) isIntent() bool { return strings.HasSuffix(s.key, intentSuffix) }

// view is the segments and intents that one listing found.
type view struct {
	segments []segment
	// copied means that the listing had copiedName.
	copied bool
	// requested is when the listing began on this machine's clock, and began when on the store's.
	requested, began time.Time
}

func (ix *Index) list(ctx context.Context, ws grant.Workspace) (*view, error) {
	v := &view{requested: time.Now()}
	found := map[string]segment{}
	// A slow listing can miss both a segment and its successor. The next one then finds the successor.
	for range maxRelists {
		start := time.Now()
		err := ix.store.Pages(ctx, ws.Bucket, storage.Query{Prefix: ws.Key(indexDir)}, func(page storage.Page) error {
			v.began = cmp.Or(v.began, page.Began)
			for _, o := range page.Objects {
				v.copied = v.copied || o.Key == ws.Key(copiedName)
				if strings.HasSuffix(o.Key, segmentSuffix) || strings.HasSuffix(o.Key, intentSuffix) {
					found[o.Key] = segment{segmentID{ws.Bucket, o.Key, o.ETag}, o.Size, o.Modified}
				}
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
		if time.Since(start) < ix.grace {
			break
		}
	}
	for _, s := range found {
		v.segments = append(v.segments, s)
	}
	ix.recent.Add(ws, v)
	return v, nil
}

// lookup returns the records of keys, which are sorted and distinct. With no keys it only loads the tables. It fails
// with an error that is storage.Gone if a segment has been compacted away.
func (ix *Index) lookup(ctx context.Context, v *view, keys []string) (map[string]versions, error) {
	var mu sync.Mutex
	found := make(map[string]versions, len(keys))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(storage.InFlight)
	for _, s := range v.segments {
		group.Go(func() error {
			return s.explain(ix.search(ctx, s, keys, func(h versions) {
				mu.Lock()
				defer mu.Unlock()
				found[h[0].Key] = append(found[h[0].Key], h...)
			}))
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	for _, h := range found {
		slices.SortFunc(h, compareRecords)
	}
	return found, nil
}

// explain names the segment in an error about its format.
func (s segment) explain(err error) error {
	if !errors.Is(err, errFormat) {
		return err
	}
	return &api.Error{
		Code:    api.CodeInternal,
		Message: fmt.Sprintf("cannot read the attribute index s3://%s/%s: %v", s.bucket, s.key, err),
		Hint:    "if a newer grantd wrote it, upgrade; if it is damaged, delete it and run `grantfs ws reindex`",
	}
}

// blockKeys is a block and the keys that fall in it.
type blockKeys struct {
	block
	keys []string
}

// search calls each, concurrently, with the segment's records for each of keys that it has.
func (ix *Index) search(ctx context.Context, s segment, keys []string, each func(versions)) error {
	t, err := ix.table(ctx, s)
	if err != nil {
		return err
	}
	var runs [][]blockKeys
	for _, w := range t.locate(keys) {
		if records, ok := ix.blocks.get(blockID{s.segmentID, w.start}); ok {
			w.pick(records, each)
			continue
		}
		if n := len(runs) - 1; n >= 0 && w.start-runs[n][len(runs[n])-1].end() <= maxBlockGap && w.end()-runs[n][0].start <= maxBlockRun {
			runs[n] = append(runs[n], w)
		} else {
			runs = append(runs, []blockKeys{w})
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxFetches)
	for _, run := range runs {
		group.Go(func() error {
			start := run[0].start
			data, err := ix.read(ctx, s, t.head, start, run[len(run)-1].end())
			if err != nil {
				return err
			}
			for _, w := range run {
				records, length, err := decodeArray[record](data[w.start-start : w.end()-start])
				if err != nil {
					return err
				}
				ix.blocks.add(blockID{s.segmentID, w.start}, records, 2*length)
				w.pick(records, each)
			}
			return nil
		})
	}
	return group.Wait()
}

func (t *table) locate(keys []string) []blockKeys {
	var blocks []blockKeys
	for len(keys) > 0 {
		next := sort.Search(len(t.blocks), func(i int) bool { return t.blocks[i].First > keys[0] })
		n := len(keys)
		if next < len(t.blocks) {
			n, _ = slices.BinarySearch(keys, t.blocks[next].First)
		}
		if next > 0 {
			blocks = append(blocks, blockKeys{t.blocks[next-1], keys[:n]})
		}
		keys = keys[n:]
	}
	return blocks
}

func (w blockKeys) pick(records []record, each func(versions)) {
	for _, key := range w.keys {
		start := sort.Search(len(records), func(i int) bool { return records[i].Key >= key })
		end := start
		for end < len(records) && records[end].Key == key {
			end++
		}
		if end > start {
			each(records[start:end])
		}
	}
}

func (ix *Index) table(ctx context.Context, s segment) (*table, error) {
	return ix.tables.load(ctx, s.segmentID, func(ctx context.Context) (*table, int, error) {
		t, err := ix.readTable(ctx, s)
		if err != nil {
			return nil, 0, err
		}
		return t, t.memory(), nil
	})
}

func (t *table) memory() int {
	const perBlock = 128 // about what one entry takes
	return len(t.head) + perBlock*(len(t.blocks)+1)
}

func (ix *Index) readTable(ctx context.Context, s segment) (*table, error) {
	size := s.size
	if size > smallSegment {
		size = tablePrefix
	}
	head, err := ix.read(ctx, s, nil, 0, size)
	if err != nil {
		return nil, err
	}
	end, err := tableEnd(head, s.size)
	if err == nil && end > size {
		head, err = ix.read(ctx, s, nil, 0, end)
	}
	if err != nil {
		return nil, err
	}
	return decodeTable(head, s.size)
}

// read returns a stretch of a segment, from head if that has it.
func (ix *Index) read(ctx context.Context, s segment, head []byte, start, end int64) ([]byte, error) {
	if end <= int64(len(head)) {
		return head[start:end], nil
	}
	data := make([]byte, end-start)
	return data, ix.store.Get(ctx, s.bucket, s.key, s.etag, start, data)
}
