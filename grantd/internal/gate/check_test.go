package gate_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

// A faulty node makes no checks of its own, and here even knows the names and versions of what is hidden from it.
func TestAFaultyNodeCannotListOrReadOutsideItsGrant(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	files := map[string]string{"src/key.pem": "secret", "src2/f": "secret", "private/f": "secret", "outputs/earlier": "secret", "docs/a.txt": "secret"}
	hidden := slices.Sorted(maps.Keys(files))
	for i := range 8 { // enough for one pack to hold both kinds
		files[fmt.Sprintf("src/%c", 'h'+i)] = "public"
	}
	entries := b.publish(b.start(everything), files)
	segment := b.S3.Keys(t, b.ws.Bucket, b.ws.Key(".grantfs/index/"))[0]
	outside := b.S3.Put(t, b.ws.Bucket, "team/ws2/f", "secret")
	run := b.start(grant.Scope{Read: []string{"src/**", "docs/*.md"}, Deny: []string{"*.pem"}})

	expectNames(t, b.tree(run, api.Everything), "outputs/", "src/", "src/h", "src/i", "src/j", "src/k", "src/l", "src/m", "src/n", "src/o")
	dirs := []string{"src2", "private", "outputs", "docs", ".grantfs", ".grantfs/index", "absent", "src/key.pem"}
	listings := b.listings(run, api.Everything, dirs...)
	for _, l := range listings {
		if len(listings) != len(dirs) || len(l.Entries)+len(l.Odd) > 0 {
			t.Errorf("one of %d listings is %+v", len(listings), l)
		}
	}
	if got := must(b.View.Stat(b.ctx, run, api.StatRequest{Paths: append(hidden, "private", "docs", ".grantfs")})); len(got) > 0 {
		t.Errorf("Stat shows %+v", got)
	}
	if got := b.search(run, api.SearchRequest{Pattern: "secret"}); len(got) > 0 {
		t.Errorf("Search finds %q", got)
	}
	for i, got := range b.read(run, entries...) {
		if want := strings.Replace(files[entries[i].Path], "secret", "!not_found", 1); got != want {
			t.Errorf("%s reads as %q, want %q", entries[i].Path, got, want)
		}
	}

	b.restart()
	for path, want := range map[string]string{
		strings.TrimPrefix(segment, b.ws.Key("")): "!not_found", "private/absent": "!not_found",
		"src/../private/f": "!invalid", "src//../private/f": "!invalid", "../ws2/f": "!invalid", "/private/f": "!invalid",
		"src/./key.pem": "!invalid", "src/key.pem/": "!invalid", "src/key.pem\x00": "!invalid", "": "!invalid",
	} {
		if got := b.read(run, api.Entry{Path: path, Version: outside.ETag, Size: 6}); got[0] != want {
			t.Errorf("%q reads as %q, want %q", path, got[0], want)
		}
		if want == "!invalid" && path != "" {
			_, statErr := b.View.Stat(b.ctx, run, api.StatRequest{Paths: []string{path}})
			listErr := b.View.List(b.ctx, run, api.ListRequest{Dirs: []string{path}}, nil)
			if api.CodeOf(statErr) != api.CodeInvalid || api.CodeOf(listErr) != api.CodeInvalid {
				t.Errorf("for %q, Stat gives %v and List %v", path, statErr, listErr)
			}
		}
	}
	if requests := b.S3.Proxy.Requests(); len(requests) > 0 {
		t.Errorf("refused calls reached the store: %v", requests)
	}

	// These are ordinary names, which the store must not decode or take for a query. All the secrets have one version.
	for _, path := range []string{"src/%2e%2e/private/f", "src/..%2fprivate%2ff", "src/key.pem?x", "src/key.pem#x", "src/key%2epem", "src/h"} {
		if got := b.read(run, api.Entry{Path: path, Version: outside.ETag, Size: 6}); got[0] != "!stale" {
			t.Errorf("%q reads as %q", path, got[0])
		}
	}
	refused := b.events(run, receipt.Refused)
	if !slices.ContainsFunc(refused, func(e receipt.Event) bool { return e.Path == "src/key.pem" && strings.Contains(e.Reason, "*.pem") }) {
		t.Errorf("the log does not name the rule: %+v", refused)
	}
}

func TestARunReadsOnlyItsOwnVersionsInTheOutputArea(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	earlier := api.Entry{Path: "outputs/report", Version: b.put("outputs/report", "secret"), Size: 6}
	b.seed(map[string]string{"outputs/sub/other": "secret", "outputs/theirs/f": "secret"})
	run := b.start(grant.Scope{})
	own := b.publish(run, map[string]string{"outputs/report": "mine", "outputs/sub/deep/f": "mine too"})
	for _, ahead := range []int{0, api.Everything} {
		expectNames(t, b.tree(run, ahead), "outputs/", "outputs/report", "outputs/sub/", "outputs/sub/deep/", "outputs/sub/deep/f")
	}
	if got, want := b.read(run, own[0], own[1], earlier), []string{"mine", "mine too", "!not_found"}; !slices.Equal(got, want) {
		t.Errorf("read %q, want %q", got, want)
	}
	if got := b.read(b.start(grant.Scope{}), own[0]); got[0] != "!not_found" {
		t.Errorf("another run reads %q", got)
	}
	b.put("outputs/report", "replaced")
	if got := must(b.View.Stat(b.ctx, run, api.StatRequest{Paths: []string{"outputs/report", "outputs/sub/deep/f"}})); !slices.Equal(got, own[1:]) {
		t.Errorf("after a replacement Stat shows %+v", got)
	}
}

func TestRequestsPastTheLimitsAreRefused(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	run := b.start(everything)
	read := func(version string, offset, size int64) error {
		return b.View.Read(b.ctx, run, api.ReadRequest{Ranges: []api.Range{{Source: api.Source{Path: "f", Version: version, Offset: offset}, Size: size}}}, nil)
	}
	_, manyPaths := b.View.Stat(b.ctx, run, api.StatRequest{Paths: make([]string, 5000)})
	for name, err := range map[string]error{
		"no version":           read("", 0, 1),
		"a list of versions":   read(`a", "b`, 0, 1),
		"a header":             read("a\r\nRange: x", 0, 1),
		"a negative offset":    read("v", -1, 1),
		"an offset that wraps": read("v", 1<<63-1, 2),
		"a negative size":      read("v", 0, -1),
		"a large range":        read("v", 0, api.MaxRangeSize+1),
		"many ranges":          b.View.Read(b.ctx, run, api.ReadRequest{Ranges: make([]api.Range, api.MaxRanges+1)}, nil),
		"many paths":           manyPaths,
		"a negative ahead":     b.View.List(b.ctx, run, api.ListRequest{Ahead: -2}, nil),
		"a bad pattern":        b.Search.Search(b.ctx, run, api.SearchRequest{Pattern: "("}, nil),
		"a long pattern":       b.Search.Search(b.ctx, run, api.SearchRequest{Pattern: strings.Repeat("a", api.MaxPatternSize+1)}, nil),
		"a glob that climbs":   b.Search.Search(b.ctx, run, api.SearchRequest{Glob: "../*"}, nil),
		"many matches":         b.Search.Search(b.ctx, run, api.SearchRequest{Limit: api.MaxMatches + 1}, nil),
	} {
		if api.CodeOf(err) != api.CodeInvalid {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestAFloodOfRefusalsIsCounted(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	run := b.start(grant.Scope{})
	files := make([]api.Entry, 1000)
	for i := range files {
		files[i] = api.Entry{Path: strconv.Itoa(i), Version: "v"}
	}
	b.read(run, files...)
	if events := b.events(run, receipt.Refused); len(events) != 100 || events[99].Repeats != 900 {
		t.Errorf("%d events, ending with %+v", len(events), events[len(events)-1])
	}
}

type fullLedger struct{ gate.Ledger }

var errDiskFull = errors.New("disk full")

func (fullLedger) Append(context.Context, string, []receipt.Event) error { return errDiskFull }

func TestNothingIsReadOffTheRecord(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	g := gate.New(b.S3.Store, fullLedger{b.ledger}, gate.Options{})
	defer g.Close()
	run := b.start(everything)
	req := api.ReadRequest{Ranges: []api.Range{{Source: api.Source{Path: "f", Version: b.put("f", "x")}, Size: 1}}}
	for range 2 {
		if err := g.View.Read(b.ctx, run, req, nil); !errors.Is(err, errDiskFull) || b.S3.Proxy.Count(s3proxy.Is(s3proxy.Get)) > 0 {
			t.Errorf("Read: %v", err)
		}
	}
}
