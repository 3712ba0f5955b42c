package cache

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// content is the same for any object: a pattern that differs from block to block.
func content(off, size int64) []byte {
	data := make([]byte, size)
	for i := range data {
		data[i] = byte((off + int64(i)) % 251)
	}
	return data
}

// source answers reads, failing each range of a path as often as away says.
type source struct {
	mu     sync.Mutex
	served []api.Range
	away   map[string]int
}

func (s *source) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var req api.ReadRequest
	_ = json.NewDecoder(r.Body).Decode(&req)
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, rg := range req.Ranges {
		switch {
		case rg.Version == "gone":
			_ = api.WriteFrame(w, i, nil, &api.Error{Code: api.CodeStale})
		case s.away[rg.Path] > 0:
			s.away[rg.Path]--
			_ = api.WriteFrame(w, i, nil, &api.Error{Code: api.CodeUnavailable})
		default:
			s.served = append(s.served, rg)
			_ = api.WriteFrame(w, i, content(rg.Offset, rg.Size), nil)
		}
	}
}

func (s *source) count() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.served)
}

func setUp(t *testing.T, limit int64) (*Cache, *source) {
	s, dir := &source{away: map[string]int{}}, t.TempDir()
	listener, err := net.Listen("unix", filepath.Join(dir, "sock"))
	check(t, err)
	go http.Serve(listener, s) //nolint:errcheck // ends when the listener is closed
	t.Cleanup(func() { listener.Close() })
	client, err := api.New(listener.Addr().String())
	check(t, err)
	c, err := Open(Options{Dir: filepath.Join(dir, "cache"), Limit: limit, Workspace: grant.Workspace{Bucket: "b"}, Client: client.As("run")})
	check(t, err)
	t.Cleanup(func() { c.Close() })
	return c, s
}

func read(t *testing.T, c *Cache, o Object, off, size int64) {
	t.Helper()
	got := make([]byte, size)
	if err := c.ReadAt(t.Context(), o, got, off); err != nil || !bytes.Equal(got, content(off, size)) {
		t.Errorf("wrong bytes from %s at %d: %v", o.Path, off, err)
	}
}

func TestReadFetchesOnlyItsBlocksAndEachOnce(t *testing.T) {
	c, s := setUp(t, 1<<30)
	o := Object{"large", "v1", 100 * BlockSize}
	var readers sync.WaitGroup
	for range 8 {
		readers.Go(func() { read(t, c, o, 7*BlockSize-5, 10) })
	}
	readers.Wait()
	if s.count() != 2 {
		t.Errorf("fetched %+v, want the two blocks", s.served)
	}
}

func TestEntriesAreNotSharedAcrossVersionsKeysOrStores(t *testing.T) {
	c, _ := setUp(t, 1<<30)
	o := Object{"dir/a", "v1", 1}
	names := []string{c.name(o), c.name(Object{"dir/a", "v2", 1}), c.name(Object{"dir/b", "v1", 1}), c.name(Object{"dir/a", "v1", 2})}
	for _, opts := range []Options{
		{Workspace: grant.Workspace{Bucket: "other"}},
		{Workspace: grant.Workspace{Bucket: "b", Prefix: "dir"}},
		{Workspace: grant.Workspace{Bucket: "b"}, Store: "other"},
	} {
		names = append(names, (&Cache{opts: opts}).name(o))
	}
	slices.Sort(names)
	if len(slices.Compact(names)) != 7 {
		t.Error("two objects share an entry")
	}
	nested := &Cache{opts: Options{Workspace: grant.Workspace{Bucket: "b", Prefix: "dir"}}}
	if nested.name(Object{"a", "v1", 1}) != c.name(o) {
		t.Error("one object has two entries")
	}
}

func TestPrefetchRetriesOnlyWhatFailed(t *testing.T) {
	c, s := setUp(t, 1<<30)
	s.away["flaky"] = 2
	objects := []Object{{"fine", "v1", 10}, {"flaky", "v1", 10}, {"replaced", "gone", 10}}
	c.Prefetch(t.Context(), objects)
	read(t, c, objects[0], 0, 10)
	read(t, c, objects[1], 0, 10)
	if err := c.ReadAt(t.Context(), objects[2], make([]byte, 1), 0); api.CodeOf(err) != api.CodeStale || s.count() != 2 {
		t.Errorf("got %v after fetching %+v", err, s.served)
	}
}

func TestEntriesServeOtherRuns(t *testing.T) {
	c, s := setUp(t, 1<<30)
	objects := []Object{{"one block", "v1", BlockSize}}
	for i := range 3 * prefetchBatch {
		objects = append(objects, Object{fmt.Sprint(i), "v1", int64(1 + i)})
	}
	c.Prefetch(t.Context(), objects)
	for _, o := range objects {
		read(t, c, o, 0, o.Size)
	}
	fetched := len(objects)
	put, padded := Object{"put", "v1", 9}, Object{"padded", "v1", 99}
	check(t, c.Put(put, content(0, 9)))
	for _, o := range []Object{{"moved", "v1", 100}, {"moved", "v1", BlockSize + 1}} {
		file := filepath.Join(t.TempDir(), "spool")
		check(t, os.WriteFile(file, content(0, o.Size), 0o600))
		c.MoveIn(padded, file)
		c.MoveIn(o, file)
		objects = append(objects, o)
	}
	check(t, c.Close())

	next, err := Open(c.opts)
	check(t, err)
	if next.Peek(padded, make([]byte, 1), 0) == nil {
		t.Error("a file with more bytes than its object became an entry")
	}
	for _, o := range append(objects, put) {
		read(t, next, o, o.Size/2, o.Size-o.Size/2)
	}
	if s.count() != fetched {
		t.Errorf("%d objects were fetched %d times", fetched, s.count())
	}
}

// Earlier releases kept many small objects in one file, with a hard link under the plain name of each. Runs that began
// before an upgrade go on using those.
func TestSharedFilesOfAnEarlierReleaseAreNeitherMisreadNorChangedAndAreEvicted(t *testing.T) {
	c, _ := setUp(t, 1<<30)
	a, b := Object{"a", "v1", 10}, Object{"b", "v1", 20}
	old := bytes.Repeat([]byte("the bytes of other objects"), 100)
	file := filepath.Join(c.disk.dir, c.name(a))
	check(t, c.disk.prepare())
	check(t, os.WriteFile(file, old, 0o600))
	check(t, os.Link(file, filepath.Join(c.disk.dir, c.name(b))))

	read(t, c, a, 0, a.Size)
	read(t, c, b, 0, b.Size)
	if got, err := os.ReadFile(file); err != nil || !bytes.Equal(got, old) {
		t.Errorf("the shared file was changed: %v", err)
	}
	_, err := c.disk.evict(0)
	check(t, err)
	if left, err := os.ReadDir(c.disk.dir); err != nil || len(left) > 0 {
		t.Errorf("eviction left %v: %v", left, err)
	}
}

func TestALargeFileOutlastsTheBuffers(t *testing.T) {
	c, s := setUp(t, 1<<30)
	o := Object{"large", "v1", (maxBuffers+2)*BlockSize + 7}
	for range 2 {
		for off := int64(0); off < o.Size; off += BlockSize {
			read(t, c, o, off+1, 6)
		}
	}
	if s.count() != maxBuffers+3 {
		t.Errorf("%d blocks were fetched", s.count())
	}
}

func TestShortEntryIsFetchedAgain(t *testing.T) {
	c, _ := setUp(t, 1<<30)
	o := Object{"a", "v1", 100}
	check(t, c.Put(o, content(0, 30)))
	if c.Peek(o, make([]byte, o.Size), 0) == nil {
		t.Error("part of an entry passed for the whole")
	}
	read(t, c, o, 0, 100)
}

func TestReadsGoOnWhenNothingCanBeKept(t *testing.T) {
	c, s := setUp(t, 1<<30)
	check(t, os.WriteFile(c.opts.Dir, nil, 0o600))
	for off := range int64(10) {
		read(t, c, Object{"a", "v1", 100}, off*10, 10)
	}
	if s.count() != 1 {
		t.Errorf("fetched %d times", s.count())
	}
}

func TestDiskStaysWithinItsLimit(t *testing.T) {
	const limit = 1 << 20
	c, _ := setUp(t, limit)
	for i := range 100 {
		read(t, c, Object{fmt.Sprint(i), "v1", 60_000}, 0, 1)
	}
	check(t, c.Close())
	if used, err := c.disk.evict(1 << 40); err != nil || used > limit || used < limit/2 {
		t.Errorf("%d bytes are in use: %v", used, err)
	}
}

func TestReadOutlivesThePrefetchThatItWaitedFor(t *testing.T) {
	c, _ := setUp(t, 1<<30)
	o := Object{"small", "v1", 10}
	b := blockOf(o, c.name(o), 0)
	prefetch, _ := c.claim(b)
	prefetch.err = &api.Error{Code: api.CodeUnavailable}
	var reader sync.WaitGroup
	reader.Go(func() { read(t, c, o, 0, o.Size) })
	prefetch.done <- struct{}{} // returns once the reader is waiting
	c.finish(b, nil)
	reader.Wait()
}

func TestABlockThatHasBeenReadGivesWayFirst(t *testing.T) {
	m := newMemory()
	fill := func(block int) {
		b, err := m.take(t.Context())
		check(t, err)
		b.setName(fmt.Sprint(block))
		m.release(b)
	}
	for block := range maxBuffers {
		fill(maxBuffers - 1 - block) // fetches begin in any order
	}
	for block := range 2 * maxBuffers {
		if !m.read(fmt.Sprint(block), make([]byte, 1), BlockSize-1) {
			t.Fatalf("block %d was dropped before it was read", block)
		}
		fill(maxBuffers + block)
	}
}
