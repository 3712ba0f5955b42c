package prefetch

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
)

func TestTheWayToTheFirstFileListsLittle(t *testing.T) {
	f := newFixture()
	dirs := f.root.addDirs(3)
	if req, _ := f.ForLookup(dirs[0]); req.Ahead != 100 || len(req.Near) > 0 {
		t.Errorf("the first lookup asks for %+v", req)
	}
	if n := f.skipStart(); n != 8 {
		t.Errorf("%d lookups asked for their names eagerly", n)
	}

	f = newFixture()
	f.open(f.root.addFiles(1, 10)...)
	if f.StatEagerly() {
		t.Error("a lookup is eager after the first file")
	}
}

func TestRepeatedMissesTakeNeighboursAlongUntilTheRunIsIdle(t *testing.T) {
	f := newFixture()
	dirs := f.root.addDirs(4)
	dirs[3].addFiles(1, 10) // already listed
	f.skipStart()
	wide := map[int]int{}
	for miss := 1; miss <= 20; miss++ {
		req, _ := f.ForLookup(dirs[1])
		if len(req.Near) == 0 {
			continue
		}
		wide[miss] = req.Ahead
		if !slices.Equal(req.Near, []string{"2", "0"}) {
			t.Errorf("miss %d takes %q along", miss, req.Near)
		}
	}
	if want := map[int]int{1: 1000, 4: 4000, 16: 16_000}; !maps.Equal(wide, want) {
		t.Errorf("these misses listed that far ahead: %v, want %v", wide, want)
	}
	f.wait(ttl)
	if req, _ := f.ForLookup(dirs[1]); len(req.Near) == 0 || req.Ahead != 1000 {
		t.Errorf("the first miss after an idle time asks for %+v", req)
	}
}

func TestListingAheadFollowsThePace(t *testing.T) {
	f := newFixture()
	dirs := f.root.addDirs(3)
	dirs[0].addFiles(4995, 1)
	dirs[1].addFiles(20_000, 1)
	expect := func(when string, want int) {
		t.Helper()
		if req, ok := f.ForRead(dirs[2]); !ok || req.Ahead != want {
			t.Errorf("%s, a call asks for %+v, want %d ahead", when, req, want)
		}
	}
	f.BeforeRead(f.root)
	expect("at the start of a walk", 4000)
	f.readDir(f.root)
	f.readDir(dirs[0])
	expect("after 5,000 more entries", 24_000)
	f.wait(ttl / 8)
	expect("an eighth of the TTL later", 8829) // 24,000 / e
	f.readDir(dirs[1])
	expect("after 20,000 more", 64_000)
	f.wait(ttl)
	expect("after an idle time", 1000)
}

func TestACallThatMayBringADirectoryIsAwaitedOnlyBriefly(t *testing.T) {
	f := newFixture()
	dirs := f.root.addDirs(11)
	inside, outside := dirs[1].addDirs(1)[0], dirs[10]
	call := f.Begin(api.ListRequest{Near: []string{"1"}, Ahead: 4000})
	if req, ok := f.ForRead(outside); !ok || req.Ahead == 0 {
		t.Errorf("a scan of 1 is taken to cover 10: %+v", req)
	}
	f.wait(249 * time.Millisecond)
	if req, ok := f.ForRead(inside); ok {
		t.Errorf("asked for %+v beside a call that covers it", req)
	}
	f.wait(time.Millisecond)
	if req, ok := f.ForRead(inside); !ok || req.Ahead != 0 {
		t.Errorf("beside a slow call, asked for %+v, want the directory alone", req)
	}
	f.End(call)
	if req, _ := f.ForRead(inside); req.Ahead == 0 {
		t.Errorf("after the call, asked for %+v", req)
	}
}

func TestALookupWaitsForACoveringCallOnlyIfManyAreUnderWay(t *testing.T) {
	f := newFixture()
	dir := f.root.addDirs(1)[0]
	f.skipStart()
	for calls := 1; calls <= fewCalls; calls++ {
		f.Begin(api.ListRequest{Dirs: []string{""}, Ahead: 1000})
		if req, ok := f.ForLookup(dir); ok != (calls < fewCalls) || ok && req.Ahead != onePage {
			t.Errorf("with %d calls under way, a lookup asks for %+v", calls, req)
		}
	}
}

func TestAWalkNamesTheDirectoriesThatItsBudgetReaches(t *testing.T) {
	f := newFixture()
	dirs := f.root.addDirs(50)
	if req, ok := f.ForWalk(dirs[0]); ok {
		t.Errorf("planned %+v before the parent was read", req)
	}
	f.readDir(f.root)
	dirs[0].addFiles(999, 1)
	f.readDir(dirs[0])
	// 2,051 entries count as read, which allows 8,204 objects: eight more subtrees of 1,001.
	want := []string{"1", "2", "3", "4", "5", "6", "7", "8", "9"}
	if req, _ := f.ForWalk(dirs[1]); !slices.Equal(req.Near, want) || req.Ahead != 8204 {
		t.Errorf("planned %+v, want %q", req, want)
	}
}

func TestLookupsInALargeDirectoryPayForListingIt(t *testing.T) {
	f := newFixture()
	var tries []int
	for range 5000 {
		if req, ok := f.ForLookupInLarge(f.root); ok {
			tries = append(tries, req.Ahead)
		}
	}
	if want := []int{4000, 16_000, 64_000, 256_000, 1_024_000}; !slices.Equal(tries, want) {
		t.Errorf("tried to list %v objects, want %v", tries, want)
	}
}
