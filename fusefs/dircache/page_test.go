package dircache

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/grantfs/grantfs/fusefs/staging"
	"github.com/grantfs/grantfs/grantd/api"
)

// pageOut has the client give up its references, but those on the way to the kept paths, and pages out all that can go.
func (f *fixture) pageOut(kept ...string) {
	f.finishCalls()
	time.Sleep(ttl) // answers for single names keep a directory in memory
	f.pageOutNow(kept...)
}

func (f *fixture) pageOutNow(kept ...string) {
	inUse := ancestorsOf(kept)
	f.locked(func() {
		f.table.paging.file.dir = f.t.TempDir()
		for _, n := range slices.Collect(maps.Values(f.table.referenced)) {
			if len(n.Names) > 0 && !inUse(n.Names[0].Path()) {
				f.table.Unref(n, n.refs)
			}
		}
	})
	f.PageOut()
}

func (f *fixture) wantResident(want int) {
	f.t.Helper()
	var got int
	walk(f.table.Root, everything, func(dir *Node) { got += len(dir.Dir.ByName) })
	if got != want || f.table.paging.resident != want || len(f.table.inos) != want+1 {
		f.t.Errorf("%d entries are in memory, counted as %d, with %d inode numbers; want %d", got, f.table.paging.resident, len(f.table.inos), want)
	}
}

func (f *fixture) must(p string) *Node {
	f.t.Helper()
	n, err := f.lookup(p)
	if n == nil {
		f.t.Fatalf("%s is absent: %v", p, err)
	}
	return n
}

// publish returns the changes of a cut, which all succeed.
func (f *fixture) publish() []api.Change {
	cut, err := f.table.area.Cut(staging.Whole)
	check(f.t, err)
	check(f.t, cut.Complete(slices.Repeat([]api.Result{{Outcome: api.Published, Version: "own"}}, len(cut.Changes))))
	return cut.Changes
}

func TestPagedOutEntriesComeBackAsTheyWere(t *testing.T) {
	var files []string
	for i := range 60 {
		files = append(files, fmt.Sprintf("top/%d/%d/f%d", i%2, i%5, i))
	}
	run(t, files, func(t *testing.T, f *fixture) {
		describe := func() (all []string) {
			for _, p := range files {
				n := f.must(p)
				f.finishCalls() // a lookup may be answered before its directory's listing
				parent := n.Parent().Dir
				all = append(all, fmt.Sprint(f.table.area.Stat(n.Inode), n.Names[0].Cookie, parent.Stored, len(slices.Collect(parent.After(0)))))
			}
			return all
		}
		before := describe()
		f.wantResident(60 + 10 + 2 + 1)
		f.pageOut(files[0])
		f.wantResident(6 + 5 + 2 + 1) // the directories on the way to that file stay whole
		f.pageOut()
		f.wantResident(1)

		f.set(func() { f.away = true }) // so that nothing is listed again
		if after := describe(); !slices.Equal(before, after) {
			t.Errorf("they were\n%.600s\nand are\n%.600s", fmt.Sprint(before), fmt.Sprint(after))
		}
		f.pageOut()
		size := f.table.paging.file.end
		describe()
		f.pageOut()
		if f.table.paging.file.end > size {
			t.Errorf("the file grew from %d to %d bytes", size, f.table.paging.file.end)
		}
	})
}

func TestAWriteStaysConditionalOnWhatWasSeenBeforePaging(t *testing.T) {
	run(t, []string{"a/b/seen"}, func(t *testing.T, f *fixture) {
		f.shows("a/b/seen", "v1")
		f.pageOut()
		f.wantResident(1)
		f.set(func() { f.cuts[0] = map[string]string{"a/b/seen": "v2", "a/b/unseen": "v1"} })
		for _, p := range []string{"a/b/seen", "a/b/unseen"} {
			n := f.must(p)
			f.table.area.Track(p, n.Inode)
			check(t, f.table.area.Truncate(n.Inode, 0))
		}
		bases := map[string]string{}
		for _, c := range f.publish() {
			bases[c.Path] = c.Base
		}
		if want := map[string]string{"a/b/seen": "v1", "a/b/unseen": ""}; !maps.Equal(bases, want) {
			t.Errorf("the writes are conditional on %v, want %v", bases, want)
		}
	})
}

func TestAChangedFileIsPagedOutOnlyOncePublished(t *testing.T) {
	run(t, []string{"d/changed", "d/same"}, func(t *testing.T, f *fixture) {
		n := f.must("d/changed")
		f.table.area.Track("d/changed", n.Inode)
		check(t, f.table.area.Truncate(n.Inode, 0))
		f.pageOut()
		f.wantResident(2)
		f.publish()
		f.set(func() { f.cuts[0]["d/changed"] = "own" })
		f.pageOut()
		f.wantResident(1)

		f.table.area.SetGrant(1<<20, nil)
		check(t, f.table.area.Truncate(f.must("d/changed").Inode, 5))
		if c := f.publish(); len(c) != 1 || c[0].Base != "own" {
			t.Errorf("the next cut has %+v", c)
		}
	})
}

func TestPagedOutDirectoriesFollowOtherWriters(t *testing.T) {
	for name, learn := range map[string]func(*fixture) error{
		"a notice":       func(f *fixture) error { return f.Advance(f.t.Context(), 1, []string{"a/b/c/f"}, false) },
		"missed notices": func(f *fixture) error { return f.Advance(f.t.Context(), 1, nil, true) },
		"a refresh":      func(f *fixture) error { f.cuts[0] = f.cuts[1]; return f.RefreshAll(f.t.Context()) },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, []string{"a/b/c/f"}, func(t *testing.T, f *fixture) {
				f.shows("a/b/c/f", "v1")
				f.finishCalls()
				time.Sleep(ttl)
				f.shows("a/b/c/f", "v1") // now by listings alone, which are valid as they go out
				f.finishCalls()
				f.pageOutNow()
				f.wantResident(1)
				f.set(func() { f.cuts = append(f.cuts, map[string]string{"a/b/c/f": "v2"}) })
				check(t, learn(f))
				if name != "a refresh" && !f.table.Root.Child("a").Child("b").Child("c").Dir.isOutdated("f") {
					t.Error("the old version would be used in an outage")
				}
				f.shows("a/b/c/f", "v2")
			})
		})
	}
}

func TestPagesStayInMemoryIfTheDiskRefusesThem(t *testing.T) {
	file := pageFile{dir: t.TempDir() + "/absent"}
	entries, err := file.take(file.put([]pagedEntry{{Name: "a"}}))
	if err != nil || len(entries) != 1 || entries[0].Name != "a" {
		t.Errorf("%v: %v", entries, err)
	}
}
