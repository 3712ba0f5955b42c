package integration

import (
	"bytes"
	"fmt"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

func TestListingOfALargeDirectoryIsAvoided(t *testing.T) {
	const files = 2100
	r := rig.New(t, rig.Options{})
	for i := range files {
		r.Put(fmt.Sprint("big/f", i), fmt.Sprintln(i))
	}
	var laterPages atomic.Int64
	r.Proxy.Inject(func(e s3proxy.Exchange) {
		if q := e.Request.URL.Query(); q.Has("continuation-token") && q.Get("prefix") == "big/" {
			laterPages.Add(1)
		}
		e.Store.ServeHTTP(e.Writer, e.Request)
	}, s3proxy.Is(s3proxy.List))
	step := func(name string, f func(t *testing.T, r *rig.Rig, m *rig.Mount)) {
		t.Run(name, func(t *testing.T) {
			r := r.For(t)
			laterPages.Store(0)
			r.Proxy.Forget()
			f(t, r, r.Mount("--grant", mintFull(r)))
		})
	}

	step("one file", func(t *testing.T, r *rig.Rig, m *rig.Mount) {
		m.Sh("cat big/f999").Prints("999")
		m.Unmount().OK()
		if gets := r.Proxy.Count(s3proxy.Is(s3proxy.Get), s3proxy.Key("big/")); gets != 1 || laterPages.Load() > 0 {
			t.Errorf("it took %d downloads and %d pages after the first", gets, laterPages.Load())
		}
	})
	step("many lookups lead to a listing", func(t *testing.T, r *rig.Rig, m *rig.Mount) {
		m.Sh("stat -c %s big/f{1000..1999} | sort -u").Prints("5")
		if n := r.Proxy.Count(s3proxy.Is(s3proxy.Head)); n > 500 {
			t.Errorf("%d names were asked for singly", n)
		}
	})
	step("names stay fresh", func(_ *testing.T, r *rig.Rig, m *rig.Mount) {
		m.Sh("cat big/f1; test ! -e big/new").Prints("1")
		r.Put("big/f1", "changed\n")
		r.Put("big/new", "theirs\n")
		m.Sync().OK()
		m.Sh("cat big/f1; echo mine > big/new").Prints("changed")
		m.Unmount().Exits(75) // the run had seen that name absent
		r.Holds("big/new", "theirs\n")
	})
	step("changes", func(t *testing.T, r *rig.Rig, m *rig.Mount) {
		m.Sh("rm big/f2; mkdir big/sub").OK()
		m.Sync().OK()
		if _, marked := r.Lookup("big/"); marked {
			t.Error("the directory was taken for empty")
		}
		m.Sh("mv big/f3 big/sub/moved; ls big | wc -l; cat big/sub/moved; test ! -e big/f3").Prints(fmt.Sprint(files, "\n3"))
		m.Unmount().OK()
		r.Holds("big/sub/moved", "3\n")
	})
}

func TestListingATreeTakesFewRequests(t *testing.T) {
	const tops, subs = 8, 20
	r := rig.New(t, rig.Options{})
	writer := r.Mount("--grant", mintFull(r))
	writer.Sh(fmt.Sprintf("mkdir -p tree/t{1..%d}/s{1..%d}; for d in tree/*/*; do for f in a b c; do echo $d > $d/$f; done; done", tops, subs)).OK()
	writer.Unmount().OK()
	r.Eventually("grantd has cleared up after the cut, which takes a listing", func() bool {
		return !slices.ContainsFunc(r.Keys(".grantfs/index/"), func(key string) bool { return strings.HasSuffix(key, ".intent") })
	})
	r.EmptyCache()

	m := r.Mount("--grant", r.Mint("--read", "**", "--mode", "read-only"))
	within := func(what string, limit int) {
		t.Helper()
		if requests := r.Proxy.Requests(s3proxy.Is(s3proxy.List, s3proxy.Get, s3proxy.Head)); len(requests) > limit {
			t.Errorf("%s took %d requests: %s", what, len(requests), strings.Trim(fmt.Sprint(requests), "[]"))
		}
		r.Proxy.Forget()
	}
	r.Proxy.Forget()
	m.Sh("grep -r tree tree | wc -l").Prints(fmt.Sprint(3 * tops * subs))
	within("a cold scan", 70)
	m.Sync().OK()
	within("a sync", 30)
	m.Sh("grep -r tree tree | wc -l").Prints(fmt.Sprint(3 * tops * subs))
	within("a warm scan", 0)
}

// How much a slow walk lists depends on the clock, so package prefetch tests that with one of its own.
func TestListingAheadKeepsToThePace(t *testing.T) {
	const dirs, tops, files = 300, 40, 500
	r := rig.New(t, rig.Options{Node: "refresh_every: 1s"})
	r.Put("small/d1/f", "")
	r.Sh(rig.BucketDir, fmt.Sprintf(`for i in {2..%d}; do cp -al small/d1 small/d$i; done
		mkdir -p big/t1; for i in {1..%d}; do ln small/d1/f big/t1/f$i; done
		for i in {2..%d}; do cp -al big/t1 big/t$i; done`, dirs, files, tops)).OK()
	var objects atomic.Int64
	r.Proxy.Inject(func(e s3proxy.Exchange) {
		reply := httptest.NewRecorder()
		e.Store.ServeHTTP(reply, e.Request)
		objects.Add(int64(bytes.Count(reply.Body.Bytes(), []byte("<Key>"))))
		_, _ = reply.Body.WriteTo(e.Writer) // grantd may have left
	}, s3proxy.Is(s3proxy.List))
	m := r.Mount("--grant", r.Mint("--read", "**", "--mode", "read-only"))
	within := func(what string, maxPages int, maxObjects int64) {
		t.Helper()
		if pages, n := r.Proxy.Count(s3proxy.Is(s3proxy.List)), objects.Swap(0); pages > maxPages || n > maxObjects {
			t.Errorf("%s listed %d objects in %d pages; the limits are %d and %d", what, n, pages, maxObjects, maxPages)
		}
		r.Proxy.Forget()
	}

	m.Sh("find small -name d1 -exec sleep 1.1 ';' -o -type f -print | wc -l").Prints(fmt.Sprint(dirs))
	within("a walk that outlasts its first listings", dirs/2, tops*files)
	m.Sh("sleep 1.1; ls big | wc -l; sleep 1.1").Prints(fmt.Sprint(tops))
	within("one directory after a rest", tops, tops*files*3/4)
}
