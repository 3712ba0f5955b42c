package prefetch

import (
	"slices"
	"testing"

	"github.com/grantfs/grantfs/fusefs/cache"
)

func TestPrefetchingBeginsWithTheThirdFile(t *testing.T) {
	f := newFixture()
	files := f.root.addFiles(1000, 100)
	if got := f.open(files[10], files[10], files[20], files[10]); len(got) > 0 {
		t.Errorf("two files prefetched %q", got)
	}
	if got := f.open(files[500]); len(got) != 32 || got[0] != "501" || got[31] != "532" {
		t.Errorf("the third prefetched %q, want the 32 after it", got)
	}
}

func TestAWalkPrefetchesFromItsFirstFileAndEachFileOnce(t *testing.T) {
	f := newFixture()
	dirs := f.root.addDirs(2)
	files := slices.Concat(dirs[0].addFiles(200, 100), dirs[1].addFiles(2000, 100))
	f.readDir(f.root)
	f.readDir(dirs[0])
	got := f.open(files[0])
	if len(got) != 288 { // 4 MiB for the walk, and 32 files for the one that was opened
		t.Errorf("the first file prefetched %d", len(got))
	}
	for i, file := range files[1:] {
		if i >= len(got) || got[i] != file.object.Path {
			t.Fatalf("%s was not prefetched in its turn", file.object.Path)
		}
		got = append(got, f.open(file)...)
	}
	if len(got) != len(files)-1 {
		t.Errorf("%d files were prefetched, want %d", len(got), len(files)-1)
	}
}

func TestARunThatJumpsAboutSpendsLittleInEachPlace(t *testing.T) {
	f := newFixture()
	dirs := f.root.addDirs(3)
	f.open(dirs[0].addFiles(3, smallFile)...) // credit for 2,048 tiny files
	here, there := dirs[1].addFiles(1000, 100), dirs[2].addFiles(1000, 100)
	var counts []int
	for _, file := range []*node{here[0], there[0], here[200], here[400]} {
		counts = append(counts, len(f.open(file)))
	}
	if want := []int{36, 36, 132, 516}; !slices.Equal(counts, want) {
		t.Errorf("the misses prefetched %v files, want %v", counts, want)
	}
}

func TestLargeAndNewFilesAreNeitherCreditedNorPrefetched(t *testing.T) {
	f := newFixture()
	small, large := f.root.addFiles(4, 100), f.root.addFiles(5, cache.BlockSize+1)
	created := f.root.addFiles(5, 100)
	for _, n := range created {
		n.usage.NoteCreated()
	}
	if got := f.open(slices.Concat(large[:3], created[:3])...); len(got) > 0 {
		t.Errorf("prefetched %q", got)
	}
	if got := f.open(small[:3]...); !slices.Equal(got, []string{"3"}) {
		t.Errorf("prefetched %q, want only the other small file", got)
	}
}

func TestPrefetchingListsWhatItNeedsAndWaitsForIt(t *testing.T) {
	f := newFixture()
	files, dirs := f.root.addFiles(3, 100), f.root.addDirs(2)
	for _, file := range files {
		f.fetcher.NoteOpen(file, thread)
	}
	req := f.fetcher.Next().List
	if req == nil || !slices.Equal(req.Likely, []string{"3"}) || !slices.Equal(req.Near, []string{"4"}) {
		t.Fatalf("asked for %+v, want both directories", req)
	}
	call := f.Begin(*req)
	dirs[1].addFiles(1, 100)
	f.fetcher.NoteListing()
	if batch := f.fetcher.Next(); len(batch.Files) > 0 || batch.List != nil {
		t.Errorf("planned %+v before the nearer directory had arrived", batch)
	}
	dirs[0].addFiles(1, 100)
	f.End(call)
	f.fetcher.NoteListing()
	if got := f.fetcher.Next().Files; len(got) != 2 || got[0].Path != "3/0" {
		t.Errorf("prefetched %v, want both files in order", got)
	}
}
