package prefetch

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
)

// scattered returns some of the files of new directories, in a seeded order.
func (f *fixture) scattered(count int) (files []*node) {
	for _, dir := range f.root.addDirs(20) {
		files = append(files, dir.addFiles(500, 100)...)
	}
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(files), func(i, j int) { files[i], files[j] = files[j], files[i] })
	return files[:count]
}

func pathsOf(files []*node) (paths []string) {
	for _, n := range files {
		paths = append(paths, n.object.Path)
	}
	return paths
}

// follow opens the first two files, and answers the request for hints with all.
func (f *fixture) follow(t *testing.T, files []*node) {
	t.Helper()
	f.open(files[:2]...)
	if req, ok := f.fetcher.AskForHints(); !ok || !slices.Equal(req.Opened, pathsOf(files[:2])) {
		t.Fatalf("asked for hints with %q", req.Opened)
	}
	f.fetcher.NoteHints(api.Hints{Paths: pathsOf(files)})
}

func TestARepeatedRunFetchesJustWhatItWillOpen(t *testing.T) {
	f := newFixture()
	files := f.scattered(3000)
	f.follow(t, files)
	got := f.open(files[2])
	for i, file := range files[3:] {
		if i >= len(got) || got[i] != file.object.Path {
			t.Fatalf("%s was not prefetched in its turn", file.object.Path)
		}
		if len(got) > earlyGain*(i+1) {
			t.Fatalf("%d opens prefetched %d files", i+3, len(got))
		}
		got = append(got, f.open(file)...)
	}
	if len(got) != len(files)-3 {
		t.Errorf("%d files were prefetched, want %d", len(got), len(files)-3)
	}
}

func TestHintsAreFollowedFromTheFirstFile(t *testing.T) {
	f := newFixture()
	files := f.scattered(100)
	f.open(files[0])
	if _, ok := f.fetcher.AskForHints(); !ok {
		t.Fatal("did not ask for hints")
	}
	f.fetcher.NoteHints(api.Hints{Paths: pathsOf(files)})
	if got := f.fetcher.Next().Files; len(got) != earlyGain || got[0] != files[1].object {
		t.Errorf("prefetched %v, want the %d that followed", got, earlyGain)
	}
}

func TestARunThatLeavesItsHintsFetchesNearbyAndCanComeBack(t *testing.T) {
	f := newFixture()
	files := f.scattered(1000)
	f.follow(t, files)
	f.open(files[2])
	others := f.root.addDirs(1)[0].addFiles(100, 100)
	if got := f.open(others[0]); !slices.Equal(got, pathsOf(others[1:37])) {
		t.Errorf("a file without hints prefetched %q, want those after it", got)
	}
	if got := f.open(files[500]); !slices.Equal(got, pathsOf(files[501:533])) {
		t.Errorf("a jump prefetched %q, want the hints from there on", got)
	}
}

func TestHintedDirectoriesAreListedTogetherAndOnce(t *testing.T) {
	f := newFixture()
	start, top := f.root.addFiles(3, 100), f.root.addDirs(2)
	deep := top[0].addDirs(1)[0]
	files := slices.Concat(start, deep.addFiles(2, 100), top[1].addFiles(1, 100))
	top[1].children = nil // the file has gone since the earlier run
	unlisted := []*node{top[0], deep, top[1]}
	for _, dir := range unlisted {
		dir.dir.Listed = false
	}
	f.follow(t, files)
	f.fetcher.NoteOpen(files[2], thread)
	batch := f.fetcher.Next()
	if batch.List == nil || !slices.Equal(batch.List.Likely, []string{"3", "3/0", "4"}) || len(batch.Files) > 0 {
		t.Fatalf("planned %v and %+v, want only the three directories", batch.Files, batch.List)
	}
	call := f.Begin(*batch.List)
	f.fetcher.NoteListing()
	if batch := f.fetcher.Next(); batch.List != nil {
		t.Errorf("asked for %+v again", batch.List)
	}
	for _, dir := range unlisted {
		dir.dir.Listed = true
	}
	f.End(call)
	f.fetcher.NoteListing()
	if batch := f.fetcher.Next(); len(batch.Files) != 2 || batch.List != nil || len(f.fetcher.trace.waiting) > 0 {
		t.Errorf("planned %v and %+v, want the two files that exist", batch.Files, batch.List)
	}
}

func TestFruitlessRequestsForHintsGrowRare(t *testing.T) {
	f := newFixture()
	asked := 0
	for _, file := range f.scattered(256) {
		f.fetcher.NoteOpen(file, thread)
		if _, ok := f.fetcher.AskForHints(); ok {
			asked++
			f.fetcher.NoteHints(api.Hints{})
		}
	}
	if asked != 10 { // at the 1st, 2nd, 4th … 64th miss, and then at every 64th
		t.Errorf("asked %d times", asked)
	}
}

func TestAWalkAsksForNoHints(t *testing.T) {
	f := newFixture()
	dir := f.root.addDirs(1)[0]
	files := dir.addFiles(9, 100)
	f.readDir(f.root)
	f.readDir(dir)
	for _, file := range files {
		f.fetcher.NoteOpen(file, thread)
	}
	if req, ok := f.fetcher.AskForHints(); ok {
		t.Errorf("asked with %q", req.Opened)
	}
}
