package gate_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

// sourceTree returns files shaped like a source tree's: a dozen to a directory, 9 KB on average, with a few large ones.
func sourceTree(files int) map[string]string {
	rng, tree := rand.New(rand.NewPCG(3, 3)), map[string]string{}
	for i := range files {
		dir := i / 12
		path := fmt.Sprintf("top%d/mid%d/leaf%d/file%d.go", dir%11, dir%3, dir, i)
		size := 1 + int(rng.ExpFloat64()*8000)
		if i%500 == 1 {
			size = 600 << 10
		}
		tree[path] = strings.Repeat(path+"\n", size/len(path)+1)[:size]
	}
	return tree
}

// readTree lists and reads a workspace as a node does during a scan, and checks what it gets.
func (b *bench) readTree(run *access.Run, want map[string]string) {
	files := slices.DeleteFunc(slices.Collect(maps.Values(b.tree(run, api.Everything))), func(e api.Entry) bool { return e.Type() == api.TypeDir })
	slices.SortFunc(files, func(a, b api.Entry) int { return strings.Compare(a.Path, b.Path) })
	if len(files) != len(want) {
		b.t.Errorf("listed %d files, want %d", len(files), len(want))
	}
	for batch := range slices.Chunk(files, 512) {
		for i, content := range b.read(run, batch...) {
			if content != want[batch[i].Path] {
				b.t.Fatalf("%s reads as %.40q", batch[i].Path, content)
			}
		}
	}
}

func TestATreePutByGrantfsTakesFewRequests(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	tree := sourceTree(2354)
	published := b.publish(b.start(everything), tree)
	b.restart()
	run := b.start(everything)
	b.readTree(run, tree)
	t.Logf("%d requests, %d of them listings", b.S3.Proxy.Count(), b.S3.Proxy.Count(s3proxy.Is(s3proxy.List)))
	if n := b.S3.Proxy.Count(); n > 60 {
		t.Errorf("%d requests, want at most 60", n)
	}
	if got := b.tree(run, api.Everything)[published[0].Path]; got != published[0] {
		t.Errorf("published %+v, listed %+v", published[0], got)
	}
}

func TestAnotherToolsTreeIsReadWithManyRequestsInFlight(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	tree := sourceTree(200)
	b.seed(tree)
	var arrived sync.WaitGroup
	arrived.Add(storage.InFlight)
	// The first requests wait for each other, so with fewer in flight they would never end.
	b.S3.Proxy.Inject(s3proxy.Before(func() {
		arrived.Done()
		arrived.Wait()
	}), s3proxy.Is(s3proxy.Get), s3proxy.First(storage.InFlight))
	b.readTree(b.start(everything), tree)
	if n := b.S3.Proxy.Count(s3proxy.Not(s3proxy.Is(s3proxy.List))); n != len(tree) {
		t.Errorf("%d requests besides listings, want one for each of %d files", n, len(tree))
	}
}

func TestACutDoesNotWaitForItsPacks(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	stalled := b.S3.Proxy.Inject(s3proxy.Stall, s3proxy.Is(s3proxy.Put), s3proxy.Key("/packs/"))
	run, tree := b.start(everything), sourceTree(40)
	b.publish(run, tree)
	b.readTree(run, tree)
	stalled.Remove()
	b.restart()
	if len(b.reserved("packs")) != 1 {
		t.Errorf("the gate closed with the packs %v, want one", b.reserved("packs"))
	}
}

func TestPacksAreOnlyAShortcut(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	run, tree := b.start(everything), sourceTree(40)
	entries := b.publish(run, tree)
	objects := func() int {
		b.restart()
		b.readTree(run, tree)
		return b.S3.Proxy.Count(s3proxy.Is(s3proxy.Get), s3proxy.Not(s3proxy.Key(grant.Reserved)))
	}
	if n := objects(); n != 1 {
		t.Errorf("with a pack, %d objects were read; want only the large one", n)
	}

	var ranges []api.Range
	var want []string
	for _, e := range entries[2:12] {
		ranges = append(ranges, api.Range{Source: api.Source{Path: e.Path, Version: e.Version, Offset: e.Size / 3}, Size: e.Size / 2})
		want = append(want, tree[e.Path][e.Size/3:][:e.Size/2])
	}
	ranges[0].Size, want[0] = entries[2].Size+1, "!invalid" // would reach into the next file of the pack
	if got := b.readRanges(run, ranges...); !slices.Equal(got, want) {
		t.Errorf("parts of packed files read as %.20q, want %.20q", got, want)
	}

	tree[entries[5].Path] = "replaced by another tool"
	b.put(entries[5].Path, tree[entries[5].Path])
	if n := objects(); n != 2 {
		t.Errorf("after a replacement, %d objects were read; want 2", n)
	}

	pack := b.S3.Keys(t, b.ws.Bucket, b.ws.Key(".grantfs/packs/"))[0]
	b.S3.Put(t, b.ws.Bucket, pack, strings.Repeat("\x00", 1<<20))
	if n := objects(); n != len(tree) {
		t.Errorf("with a damaged pack, %d objects were read; want all %d", n, len(tree))
	}

	check(b.History.Expire(b.ctx, time.Now().Add(8*24*time.Hour)))
	if left := b.S3.Keys(t, b.ws.Bucket, pack); len(left) > 0 {
		t.Errorf("the pack has not expired")
	}
	if n := objects(); n != len(tree) {
		t.Errorf("with no pack, %d objects were read; want all %d", n, len(tree))
	}
}

func TestAReplacedVersionComesFromHistoryOrIsStale(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	reader := b.start(everything)
	b.seed(map[string]string{"by-run": "old", "by-tool": "old", "deleted": "old"})
	tree := b.tree(reader, 0)
	must(b.Commits.Commit(b.ctx, b.start(everything), &api.Cut{ID: api.NewID(), Changes: []api.Change{
		{Op: api.OpPut, Path: "by-run", Base: tree["by-run"].Version, Content: []api.Piece{{Size: 3}}},
		{Op: api.OpDelete, Path: "deleted", Base: tree["deleted"].Version},
	}}, strings.NewReader("new")))
	b.put("by-tool", "new")
	if got, want := b.read(reader, tree["by-run"], tree["deleted"], tree["by-tool"]), []string{"old", "old", "!stale"}; !slices.Equal(got, want) {
		t.Errorf("read %q, want %q", got, want)
	}
}

func TestALargeFileIsReadInRangesAndLoggedOnce(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	run, content := b.start(everything), strings.Repeat("0123456789abcdefg", 1<<20)
	version := b.put("large", content)
	for _, size := range []int{4 << 20, api.MaxRangeSize} {
		var ranges []api.Range
		for offset := 0; offset < len(content); offset += size {
			ranges = append(ranges, api.Range{Source: api.Source{Path: "large", Version: version, Offset: int64(offset)}, Size: int64(min(size, len(content)-offset))})
		}
		if strings.Join(b.readRanges(run, ranges...), "") != content {
			t.Errorf("ranges of %d bytes do not add up to the file", size)
		}
	}
	if events := b.events(run, receipt.Served); len(events) != 1 || events[0].Path != "large" || events[0].Version != version {
		t.Errorf("events: %+v", events)
	}
}

func TestReadGivesUpOnceOnAStoreThatIsAway(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	files := make([]api.Entry, 1000)
	for i := range files {
		files[i] = api.Entry{Path: fmt.Sprint(i), Version: "v", Size: 1}
	}
	b.S3.Proxy.Inject(s3proxy.SlowDown, s3proxy.Is(s3proxy.Get))
	if got := slices.Compact(b.read(b.start(everything), files...)); !slices.Equal(got, []string{"!unavailable"}) {
		t.Errorf("read %q", got)
	}
	tried := map[string]bool{}
	for _, r := range b.S3.Proxy.Requests(s3proxy.Is(s3proxy.Get)) {
		tried[r.Key] = true
	}
	if len(tried) > storage.InFlight {
		t.Errorf("%d files were tried, want only those that were in flight", len(tried))
	}
}

// BenchmarkColdTree lists, or lists and reads, a tree of 2,354 files behind 20 ms.
func BenchmarkColdTree(t *testing.B) {
	tree := sourceTree(2354)
	for _, origin := range []string{"grantfs", "another tool"} {
		b := newBench(t)
		if origin == "grantfs" {
			b.publish(b.start(everything), tree)
		} else {
			b.seed(tree)
		}
		b.S3.Proxy.SetDelay(20 * time.Millisecond)
		for _, work := range []string{"list", "read"} {
			t.Run(origin+"/"+work, func(t *testing.B) {
				for t.Loop() {
					b.restart()
					if run := b.start(everything); work == "list" {
						b.tree(run, api.Everything)
					} else {
						b.readTree(run, tree)
					}
				}
				t.ReportMetric(float64(b.S3.Proxy.Count()), "requests")
			})
		}
	}
}

// BenchmarkFiftyReaders reports the peak heap while fifty runs list and read that tree and a large file at once.
func BenchmarkFiftyReaders(t *testing.B) {
	b := newBench(t)
	b.publish(b.start(everything), sourceTree(2354))
	const chunk = 4 << 20
	large := api.Source{Path: "large", Version: b.put("large", strings.Repeat("x", 8*chunk))}
	g := gate.New(b.S3.Direct, b.ledger, gate.Options{}) // leaves out the proxy's buffers
	defer g.Close()
	var peak uint64
	for t.Loop() {
		runtime.GC()
		var readers sync.WaitGroup
		for range 50 {
			run := b.start(everything)
			readers.Go(func() {
				var ranges []api.Range
				check(g.View.List(b.ctx, run, api.ListRequest{Dirs: []string{""}, Ahead: api.Everything}, func(l api.Listing) error {
					for _, e := range l.Entries {
						if e.Type() == api.TypeFile && e.Path != large.Path {
							ranges = append(ranges, api.Range{Source: api.Source{Path: e.Path, Version: e.Version}, Size: e.Size})
						}
					}
					return nil
				}))
				for src := large; src.Offset < 8*chunk; src.Offset += chunk {
					ranges = append(ranges, api.Range{Source: src, Size: chunk})
				}
				for batch := range slices.Chunk(ranges, 512) {
					check(g.View.Read(b.ctx, run, api.ReadRequest{Ranges: batch}, func(_ int, _ []byte, failure *api.Error) error {
						if failure != nil {
							return failure
						}
						return nil
					}))
				}
			})
		}
		done := make(chan struct{})
		go func() {
			readers.Wait()
			close(done)
		}()
		for waiting := true; waiting; {
			select {
			case <-done:
				waiting = false
			case <-time.After(20 * time.Millisecond):
				var m runtime.MemStats
				runtime.ReadMemStats(&m)
				peak = max(peak, m.HeapInuse+m.StackInuse)
			}
		}
	}
	t.ReportMetric(float64(peak>>20), "peak-MiB")
}
