package dircache

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/grantfs/grantfs/fusefs/cache"
	"github.com/grantfs/grantfs/fusefs/staging"
	"github.com/grantfs/grantfs/grantd/api"
)

func TestAListingServesUntilItExpires(t *testing.T) {
	run(t, []string{"d/changed", "d/deleted"}, func(t *testing.T, f *fixture) {
		began := time.Now()
		f.shows("d/changed", "v1")
		requests := f.finishCalls()
		f.set(func() { f.cuts[0] = map[string]string{"d/changed": "v2", "d/created": "v1"} })

		time.Sleep(time.Until(began.Add(ttl - time.Second)))
		f.shows("d/changed", "v1")
		f.shows("d/deleted", "v1")
		f.shows("d/created", "")
		time.Sleep(time.Hour)
		if more := f.finishCalls() - requests; more != 0 {
			t.Errorf("valid listings and an idle hour took %d requests", more)
		}
		f.shows("d/changed", "v2")
		f.shows("d/deleted", "")
		f.shows("d/created", "v1")
	})
}

func TestAnotherRunsCutShowsAllAtOnceAndOnlyAfterAdvance(t *testing.T) {
	run(t, []string{"a/f", "b/f"}, func(t *testing.T, f *fixture) {
		f.shows("a/f", "v1")
		f.set(func() { f.cuts = append(f.cuts, map[string]string{"a/f": "v2", "b/f": "v2"}) })
		f.shows("b/f", "v1") // listed after the cut, as of the notice before it
		requests := f.finishCalls()

		check(t, f.Advance(t.Context(), 1, []string{"a/f", "b/f"}, false))
		if f.finishCalls() != requests || !slices.Equal(f.invalidated, []string{"f", "f"}) {
			t.Errorf("Advance made %d requests and invalidated %q", f.requests-requests, f.invalidated)
		}
		began := time.Now()
		f.shows("b/f", "v2")
		f.shows("a/f", "v2")
		if took := time.Since(began); took > 2*roundTrip {
			t.Errorf("the cut showed after %v", took)
		}
	})
}

func TestAnOutageIsBridgedWithExpiredListingsButNotWithOutdatedNames(t *testing.T) {
	run(t, []string{"same", "changed"}, func(t *testing.T, f *fixture) {
		f.shows("same", "v1")
		f.finishCalls()
		f.set(func() { f.cuts, f.away = append(f.cuts, map[string]string{"same": "v1", "changed": "v2"}), true })
		check(t, f.Advance(t.Context(), 1, []string{"changed"}, false))
		time.Sleep(ttl)

		began := time.Now()
		f.shows("same", "v1")
		if took := time.Since(began); took > SlowAfter+waitTick {
			t.Errorf("an expired listing was used only after %v", took)
		}
		if _, err := f.lookup("changed"); api.CodeOf(err) != api.CodeUnavailable || time.Since(began) < cache.OutageTimeout {
			t.Errorf("a name that has changed gave %v after %v", err, time.Since(began))
		}
	})
}

func TestRefreshFollowsTheBucketAndKeepsTheRunsOwnChanges(t *testing.T) {
	run(t, []string{"gone/f", "theirs", "mine"}, func(t *testing.T, f *fixture) {
		f.shows("gone/f", "v1")
		f.finishCalls()
		root := f.table.Root
		f.locked(func() {
			e := root.Dir.ByName["mine"]
			f.table.area.Track("mine", e.Node.Inode)
			check(t, f.table.area.Update(func(tx *staging.Tx) { tx.Bind("mine", nil) }))
			f.table.Remove(e)
		})
		f.set(func() { f.cuts[0] = map[string]string{"theirs": "v2", "mine": "v2"} })

		check(t, f.RefreshAll(t.Context()))
		if !slices.Contains(f.invalidated, "theirs") || !slices.Contains(f.invalidated, "gone") {
			t.Errorf("invalidated only %q", f.invalidated)
		}
		f.shows("theirs", "v2")
		f.shows("gone/f", "")
		f.shows("mine", "")
	})
}

func TestRefreshDoesNotAcceptAListingThatBeganBeforeIt(t *testing.T) {
	run(t, []string{"f"}, func(t *testing.T, f *fixture) {
		go f.shows("f", "v1")
		synctest.Wait() // the answer is on its way
		f.set(func() { f.cuts[0]["f"] = "v2" })
		check(t, f.RefreshAll(t.Context()))
		f.shows("f", "v2")
	})
}

func TestNamesInALargeDirectoryAreAskedForSinglyAndRefreshed(t *testing.T) {
	var files []string
	for i := range 1001 {
		files = append(files, fmt.Sprint(i))
	}
	run(t, files, func(t *testing.T, f *fixture) {
		f.shows("7", "v1")
		f.shows("absent", "")
		f.set(func() { f.cuts[0]["7"], f.cuts[0]["absent"] = "v2", "v1" })
		f.shows("7", "v1")
		check(t, f.RefreshAll(t.Context()))
		f.shows("7", "v2")
		f.shows("absent", "v1")
		if d := f.table.Root.Dir; len(d.ByName) != 2 || !d.HasUnseen() {
			t.Errorf("the directory has %d names", len(d.ByName))
		}
	})
}

func TestOpeningFilesPrefetchesTheRestInTheOrderOfAScan(t *testing.T) {
	run(t, []string{"a/1", "b/1", "b/2", "b/3", "b/4", "b/5", "c/1"}, func(t *testing.T, f *fixture) {
		f.shows("a/1", "v1")
		for _, p := range []string{"b/2", "b/3", "b/4"} {
			n, err := f.lookup(p)
			check(t, err)
			f.finishCalls()
			f.locked(func() { f.loader.NoteOpen(n, 0) })
		}
		f.finishCalls()
		if want := []string{"b/5", "b/1", "a/1", "c/1"}; !slices.Equal(f.prefetched, want) { // c has to be listed first
			t.Errorf("prefetched %q, want %q", f.prefetched, want)
		}
	})
}

type killed struct{}

func (killed) Killed() bool { return true }

func TestAWaitEndsForAKilledThreadAndAtStop(t *testing.T) {
	run(t, nil, func(t *testing.T, f *fixture) {
		f.away = true
		f.locked(func() {
			if err := f.loader.Load(killed{}, f.table.Root, ""); !errors.Is(err, syscall.EINTR) {
				t.Errorf("a killed thread got %v", err)
			}
		})
		time.AfterFunc(time.Second, func() { f.locked(f.table.Monitor.Stop) })
		if _, err := f.lookup("f"); !errors.Is(err, syscall.EACCES) {
			t.Errorf("after Stop, got %v", err)
		}
		f.finishCalls()
	})
}
