package dircache

import (
	"context"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/grantfs/grantfs/fusefs/cache"
	"github.com/grantfs/grantfs/fusefs/staging"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

const (
	ttl       = 30 * time.Second
	roundTrip = 20 * time.Millisecond
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fixture is a cache in front of a workspace in memory, on a synctest clock. It is also the cache's observer.
type fixture struct {
	*Refresher
	t *testing.T

	mu sync.Mutex
	// cuts has, for each notice, the version of each file.
	cuts        []map[string]string
	away        bool
	requests    int
	invalidated []string
	prefetched  []string
}

// run runs a test on a workspace whose files all have the version v1.
func run(t *testing.T, files []string, test func(t *testing.T, f *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, cuts: []map[string]string{{}}}
		for _, file := range files {
			f.cuts[0][file] = "v1"
		}
		area, err := staging.Open(filepath.Join(t.TempDir(), "staging"), staging.Options{Quota: 1 << 20})
		check(t, err)
		defer area.Close()
		table, err := NewTable(area, &grant.Claims{Mode: grant.Direct, Allow: []string{"**"}, Workspace: grant.Workspace{Bucket: "b"}}, Users{})
		check(t, err)
		table.Observe(f)
		f.Refresher = NewRefresher(NewLoader(table, Options{
			Source: func(seq int64) Source { return source{f, seq} }, Prefetch: f.prefetch, TTL: ttl,
		}))
		defer f.locked(table.Monitor.Stop)
		test(t, f)
	})
}

func (f *fixture) NodeChanged(ID) {}

func (f *fixture) FileReplaced(dir ID, name string, _ ID) { f.EntryChanged(dir, name) }

func (f *fixture) EntryChanged(_ ID, name string) {
	f.set(func() { f.invalidated = append(f.invalidated, name) })
}

func (f *fixture) prefetch(_ context.Context, objects []cache.Object) {
	for _, o := range objects {
		f.set(func() { f.prefetched = append(f.prefetched, o.Path) })
	}
}

// set changes the fixture's own state, and locked the cache's.
func (f *fixture) set(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
}

func (f *fixture) locked(use func()) {
	f.table.Monitor.Lock()
	defer f.table.Monitor.Unlock()
	use()
}

// finishCalls lets the calls under way end, and returns how many there have been.
func (f *fixture) finishCalls() (requests int) {
	time.Sleep(10 * roundTrip)
	synctest.Wait()
	f.set(func() { requests = f.requests })
	return requests
}

// lookup resolves a path as a client would. It returns nil if that is absent.
func (f *fixture) lookup(p string) (*Node, error) {
	f.table.Monitor.Lock()
	defer f.table.Monitor.Unlock()
	n := f.table.Root
	for name := range strings.SplitSeq(p, "/") {
		if err := f.loader.Load(nil, n, name); err != nil {
			return nil, err
		}
		n = n.Child(name)
		if n == nil {
			return nil, nil
		}
		f.table.Ref(n)
	}
	return n, nil
}

// shows checks the version at a path, where "" means that it is absent.
func (f *fixture) shows(p, want string) {
	f.t.Helper()
	n, err := f.lookup(p)
	check(f.t, err)
	var got string
	if n != nil {
		got = f.table.area.Stat(n.Inode).Origin.Version
	}
	if got != want {
		f.t.Errorf("%s has the version %q, want %q", p, got, want)
	}
}

// source answers as of one notice. It lists nothing ahead.
type source struct {
	*fixture
	seq int64
}

// look returns all files and directories as they are now, one round trip later.
func (s source) look() (map[string]api.Entry, error) {
	defer time.Sleep(roundTrip)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests++
	if s.away {
		return nil, &api.Error{Code: api.CodeUnavailable}
	}
	entries := map[string]api.Entry{}
	for p, version := range s.cuts[s.seq] {
		entries[p] = api.Entry{Path: p, Version: version, Size: 1, Attr: api.Attr{Mode: api.TypeFile}}
		for dir := path.Dir(p); dir != "."; dir = path.Dir(dir) {
			entries[dir] = api.Entry{Path: dir, Attr: api.Attr{Mode: api.TypeDir}}
		}
	}
	return entries, nil
}

func (s source) List(_ context.Context, req api.ListRequest, each func(api.Listing) error) error {
	entries, err := s.look()
	if err != nil {
		return err
	}
	for _, dir := range slices.Concat(req.Dirs, req.Likely) {
		listing := api.Listing{Dir: dir}
		for _, p := range slices.Sorted(maps.Keys(entries)) {
			if p == Join(dir, path.Base(p)) {
				listing.Entries = append(listing.Entries, entries[p])
			}
		}
		if !slices.Contains(req.Dirs, dir) && len(listing.Entries) > max(req.Ahead, 1000) {
			listing = api.Listing{Dir: dir, Large: true}
		}
		if err := each(listing); err != nil {
			return err
		}
	}
	return nil
}

func (s source) Stat(_ context.Context, paths ...string) ([]api.Entry, error) {
	entries, err := s.look()
	var found []api.Entry
	for _, p := range paths {
		if e, ok := entries[p]; ok {
			found = append(found, e)
		}
	}
	return found, err
}

func (source) Hints(context.Context, api.HintsRequest) (api.Hints, error) { return api.Hints{}, nil }
