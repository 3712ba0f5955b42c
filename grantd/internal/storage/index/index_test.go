package index

import (
	"context"
	"crypto/md5"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/storagetest"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

var ws = grant.Workspace{Bucket: "index", Prefix: "team/ws"}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// newIndex returns an index with cold caches, whose background cleanup does not get to run.
func newIndex(t *testing.T, srv *storagetest.Server) *Index {
	ix := New(srv.Store, nil)
	ix.grace = time.Hour
	t.Cleanup(ix.Close)
	return ix
}

// compactor returns an index to compact with by hand.
func compactor(t *testing.T, srv *storagetest.Server) *Index {
	ix := newIndex(t, srv)
	ix.grace = 200 * time.Millisecond
	return ix
}

// file returns the record of an executable, which differs from an unknown object's.
func file(path, version string, mtime int64) Record {
	return Record{Path: path, Version: version, Size: 1, Attr: api.Attr{Mode: api.TypeFile | 0o755, Mtime: mtime, Ino: 7}}
}

// listed returns r's object as a listing would. The index never asks whether it exists.
func listed(r Record) storage.Object {
	return storage.Object{Key: ws.Key(r.Path), ETag: r.Version, Size: r.Size, Modified: time.Unix(1000, 0)}
}

// write puts records in a segment of their own, and sets off no compaction.
func write(t *testing.T, ix *Index, records ...Record) {
	c := must(ix.Begin(t.Context(), ws, api.NewID(), nil))
	for _, r := range records {
		c.Add(r, nil)
	}
	check(ix.putSegment(t.Context(), ws, encodeSegment(c.records)))
}

func expect(t *testing.T, s *Snapshot, want ...Record) {
	t.Helper()
	objects := make([]storage.Object, len(want))
	for i, r := range want {
		objects[i] = listed(r)
	}
	got, err := s.Describe(t.Context(), objects)
	if err != nil {
		t.Errorf("Describe: %v", err)
		return
	}
	for i := range want {
		if got[i] != want[i] {
			t.Errorf("got %+v, want %+v", got[i], want[i])
			return
		}
	}
}

func unknown(path, version string) Record {
	return Record{Path: path, Version: version, Size: 1, Attr: api.Attr{Mode: api.TypeFile | 0o644, Mtime: 1000e9}}
}

func TestARecordAppliesOnlyToItsVersion(t *testing.T) {
	srv := storagetest.Start(t)
	ix := newIndex(t, srv)
	link := Record{Path: "d/link", Version: "l", Size: 1, Target: "x", Attr: api.Attr{Mode: api.TypeSymlink | 0o777}}
	dir := Record{Path: "a", Attr: api.Attr{Mode: api.TypeDir | 0o700, Mtime: 5}}
	write(t, ix, file("a", "v1", 1), file("b", "v1", 1), link, dir, Record{Path: "gone", Attr: dir.Attr})
	c := must(ix.Begin(t.Context(), ws, "cut", []string{"a", "b"}))
	c.Add(file("a", "v1", 2), nil)
	c.Add(file("b", "v2", 2), nil)
	c.RemoveDir("gone")
	check(c.Finish(t.Context()))

	s := must(newIndex(t, srv).Open(t.Context(), ws))
	expect(t, s, file("a", "v1", 2), file("b", "v2", 2))
	if n := srv.Proxy.Count(s3proxy.Is(s3proxy.Head)); n != 0 {
		t.Errorf("a finished cut's intent caused %d HEADs", n)
	}
	expect(t, s, file("b", "v1", 1), unknown("b", "v3"), unknown("c", "v1"), link)
	if dirs := must(s.Dirs(t.Context(), []string{"a", "gone", "d"})); !maps.Equal(dirs, map[string]Record{"a": dir}) {
		t.Errorf("Dirs = %+v", dirs)
	}

	restored := listed(file("b", "v1", 0))
	restored.Modified = time.Now().Add(time.Hour)
	if got := must(s.Describe(t.Context(), []storage.Object{restored})); got[0].Mtime != restored.Modified.UnixNano() {
		t.Errorf("old bytes that another tool put back got their old time: %+v", got[0])
	}
}

func TestALargeIndexIsReadInParts(t *testing.T) {
	srv := storagetest.Start(t)
	records := make([]Record, 40_000)
	for i := range records {
		records[i] = file(fmt.Sprintf("d%03d/f%d", i%200, i), fmt.Sprintf("%x", md5.Sum(fmt.Append(nil, i))), int64(i))
	}
	write(t, newIndex(t, srv), records...)
	srv.Proxy.Forget()
	s := must(newIndex(t, srv).Open(t.Context(), ws))
	oneDir := slices.DeleteFunc(slices.Clone(records), func(r Record) bool { return !strings.HasPrefix(r.Path, "d150/") })
	expect(t, s, oneDir...)
	expect(t, s, oneDir...)
	var fetched int
	for _, r := range srv.Proxy.Requests(s3proxy.Is(s3proxy.Get)) {
		var first, last int
		must(fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-%d", &first, &last))
		fetched += last - first + 1
	}
	if n := srv.Proxy.Count(); n != 5 || fetched > 128<<10 {
		t.Errorf("one directory took %d requests and %d bytes; want a listing for each of three prefixes, the table and one run of blocks", n, fetched)
	}
	expect(t, s, records...)
}

func TestALargeSegmentIsMergedInParts(t *testing.T) {
	srv := storagetest.Start(t)
	random, version := rand.NewChaCha8([32]byte{}), make([]byte, 1000)
	records := make([]Record, 3000)
	for i := range records {
		must(random.Read(version))
		records[i] = file(fmt.Sprint("f", i), fmt.Sprintf("%x", version), int64(i))
	}
	ix := compactor(t, srv)
	write(t, ix, records[10:]...)
	write(t, ix, records[:10]...)
	inputs := must(ix.list(t.Context(), ws)).segments
	if size := inputs[0].size + inputs[1].size; size < 2*maxBlockRun {
		t.Fatalf("the segments have only %d bytes", size)
	}
	check(ix.merge(t.Context(), ws, inputs, true))
	if left := must(ix.list(t.Context(), ws)).segments; len(left) != 1 {
		t.Errorf("%d segments are left", len(left))
	}
	expect(t, must(newIndex(t, srv).Open(t.Context(), ws)), records...)
}

func TestACutThatBeginsDuringAListingIsSeen(t *testing.T) {
	srv := storagetest.Start(t)
	ix := newIndex(t, srv)
	s := must(ix.Open(t.Context(), ws))
	o := srv.Put(t, ws.Bucket, ws.Key("new"), "x")
	want := file("new", o.ETag, 1)
	write(t, ix, want)
	if got := must(s.Describe(t.Context(), []storage.Object{o})); got[0] != want {
		t.Errorf("got %+v, want %+v", got[0], want)
	}
}

func TestConcurrentCompactorsLoseNothing(t *testing.T) {
	srv := storagetest.Start(t)
	var want []Record
	for i := range 12 {
		want = append(want, file(fmt.Sprint("f", i), "v", int64(i)))
		write(t, newIndex(t, srv), want[i], file("hot", fmt.Sprint("v", i), int64(i)))
	}
	want = append(want, file("hot", "v11", 11), file("hot", "v10", 10))
	early := must(newIndex(t, srv).Open(t.Context(), ws))

	var compactors, readers sync.WaitGroup
	done := make(chan struct{})
	for range 3 {
		compactors.Go(func() { check(compactor(t, srv).compact(t.Context(), ws)) })
		readers.Go(func() {
			for {
				reader := compactor(t, srv)
				expect(t, must(reader.Open(t.Context(), ws)), want...)
				select {
				case <-done:
					return
				default:
				}
			}
		})
	}
	compactors.Wait()
	close(done)
	readers.Wait()

	if keys := srv.Keys(t, ws.Bucket, ws.Key(indexDir)); len(keys) > 3 {
		t.Errorf("segments left: %q", keys)
	}
	early.ix.tables = newCache[segmentID, *table](cacheBytes) // as if evicted, so that it finds its segments gone
	expect(t, early, append(want, unknown("hot", "v0"))...)
}

func TestCutsLeaveAFewSegmentsAndNoIntents(t *testing.T) {
	srv := storagetest.Start(t)
	ix := compactor(t, srv)
	var want []Record
	for i := range 20 {
		want = append(want, file(fmt.Sprint("f", i), "v", int64(i)))
		c := must(ix.Begin(t.Context(), ws, api.NewID(), []string{want[i].Path}))
		c.Add(want[i], nil)
		check(c.Finish(t.Context()))
	}
	ix.tasks.Wait()
	keys := srv.Keys(t, ws.Bucket, ws.Key(indexDir))
	if len(keys) >= tierSegments || strings.Contains(strings.Join(keys, " "), intentSuffix) {
		t.Errorf("left: %q", keys)
	}
	expect(t, must(newIndex(t, srv).Open(t.Context(), ws)), want...)
}

func TestTombstonesGoOnlyWithWhatTheyCover(t *testing.T) {
	h := versions{{Stamp: 9, State: removed}, {Stamp: 5, Record: Record{Version: "b"}}, {Stamp: 1, Record: Record{Version: "a"}}}
	if got := h.prune(0); !slices.Equal(got, h[:2]) {
		t.Errorf("a partial merge kept %+v", got)
	}
	if got := h.prune(10); got != nil {
		t.Errorf("a full merge kept %+v", got)
	}
}

func TestOnlySegmentsOfALikeSizeAreMerged(t *testing.T) {
	for _, c := range []struct {
		sizes  []int64
		inputs int
	}{
		{[]int64{1, 1, 1}, 0},
		{[]int64{1, 1, 1, 1 << 20, 8 << 20}, 0},
		{[]int64{1, 1, 1, 1, 1, 1 << 20}, 5},
		{[]int64{1, 1 << 20, 1 << 20, 1 << 20, 1 << 20, 8 << 20}, 5},
		{[]int64{30 << 20, 30 << 20, 30 << 20, 30 << 20}, 0},
	} {
		var v view
		for _, size := range c.sizes {
			v.segments = append(v.segments, segment{size: size})
		}
		if inputs, _ := fullTier(&v); len(inputs) != c.inputs {
			t.Errorf("of %v, %d are merged; want %d", c.sizes, len(inputs), c.inputs)
		}
	}
}

func TestAnUnknownFormatIsRefused(t *testing.T) {
	srv := storagetest.Start(t)
	good := string(encodeSegment([]record{{Key: fileKey("a")}}))
	for _, content := range []string{"", "GFSIDX02" + good[len(magic):], good[:len(good)-1], good[:headerSize+3]} {
		srv.Put(t, ws.Bucket, ws.Key(indexDir+"x"+segmentSuffix), content)
		_, err := newIndex(t, srv).Open(t.Context(), ws)
		if e, ok := errors.AsType[*api.Error](err); !ok || !strings.Contains(e.Message, "x.segment") || e.Hint == "" {
			t.Errorf("a segment of %q: %v", content, err)
		}
	}
}

func TestMetadata(t *testing.T) {
	for _, attr := range []api.Attr{
		{Mode: api.TypeFile | 0o4755, Mtime: 1700000000_000000001, Ctime: 5, Ino: 1 << 63},
		{Mode: api.TypeSymlink | 0o777, Mtime: -1_250_000_000},
		{Mode: api.TypeFile},
	} {
		if got := AttrOf(storage.Object{Size: 1, Header: storage.Header{Metadata: Metadata(attr)}}); got != attr {
			t.Errorf("%+v came back as %+v", attr, got)
		}
	}
	for _, c := range []struct {
		mode, mtime string
		want        api.Attr
	}{
		{"33261", "12.5", api.Attr{Mode: api.TypeFile | 0o755, Mtime: 12_500_000_000}},
		{"100755", "12", api.Attr{Mode: api.TypeFile | 0o755, Mtime: 12e9}},
		{"40755", "", unknown("", "").Attr},              // a directory, at a file's key
		{"8612", "99999999999999", unknown("", "").Attr}, // a device, after the year 2262
		{"41471", "soon", unknown("", "").Attr},          // a link with no target
	} {
		o := storage.Object{Modified: time.Unix(1000, 0), Header: storage.Header{Metadata: map[string]string{"mode": c.mode, "mtime": c.mtime}}}
		if got := AttrOf(o); got != c.want {
			t.Errorf("mode %s and mtime %s give %+v, want %+v", c.mode, c.mtime, got, c.want)
		}
	}
}

func TestCallersShareALoadThatTheFirstHasLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, loads, answer := newCache[int, int](100), 0, make(chan int)
		load := func(ctx context.Context) (int, int, error) {
			loads++
			value := <-answer
			return value, 1, ctx.Err()
		}
		first, leave := context.WithCancel(t.Context())
		leave()
		if _, err := c.load(first, 1, load); !errors.Is(err, context.Canceled) {
			t.Errorf("a caller that has left got %v", err)
		}
		for range 3 {
			go func() {
				if value, err := c.load(t.Context(), 1, load); value != 7 || err != nil {
					t.Errorf("got %d, %v", value, err)
				}
			}()
		}
		synctest.Wait()
		answer <- 7
		synctest.Wait()
		if cached, _ := c.get(1); loads != 1 || cached != 7 {
			t.Errorf("%d loads left %d in the cache", loads, cached)
		}
	})
}

func TestTheCacheKeepsToItsSize(t *testing.T) {
	c := newCache[int, int](100)
	for _, key := range []int{1, 2, 2, 3, 4} {
		c.add(key, key, 30)
	}
	if keys := c.items.Keys(); !slices.Equal(keys, []int{2, 3, 4}) || c.free != 10 {
		t.Errorf("the cache holds %v and has room for %d", keys, c.free)
	}
}
