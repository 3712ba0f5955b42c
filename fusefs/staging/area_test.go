package staging

import (
	"bytes"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/fusefs/cache"
	"github.com/grantfs/grantfs/grantd/api"
)

type fixture struct {
	*testing.T
	*Area
	bucket *bucket
}

func newFixture(t *testing.T, quota int64) *fixture {
	f := &fixture{T: t, bucket: newBucket()}
	f.open(t.TempDir(), Options{Quota: quota})
	return f
}

func (f *fixture) open(dir string, opts Options) {
	area, err := Open(dir, opts)
	check(f, err)
	f.Cleanup(func() { area.Close() })
	f.Area = area
}

func (f *fixture) crash() { f.open(f.dir, f.opts) }

// powerCut keeps that much of the journal, and part of a frame.
func (f *fixture) powerCut(kept int64) {
	boot, err := cache.BootID()
	check(f, err)
	f.editJournal(func(text string) string {
		return strings.Replace(text[:kept], boot, "an earlier boot", 1) + "\x09\x00\x00\x00torn\x01\x00"
	})
	f.crash()
}

func (f *fixture) editJournal(edit func(string) string) {
	name := filepath.Join(f.dir, journalName)
	text, err := os.ReadFile(name)
	check(f, err)
	check(f, os.WriteFile(name, []byte(edit(string(text))), 0o600))
}

// create leaves the file open for writing.
func (f *fixture) create(path, text string) *Inode {
	in := f.New(fileAttr, "")
	check(f, f.Update(func(tx *Tx) { tx.Bind(path, in) }))
	f.Acquire(in, true)
	check(f, f.Write(in, []byte(text), 0))
	return in
}

func (f *fixture) save(path, text string) *Inode {
	in := f.create(path, text)
	check(f, f.Release(in, true))
	return in
}

func (f *fixture) stored(path, text string) *Inode {
	in := f.Stored(f.bucket.put(path, []byte(text)))
	f.Track(path, in)
	return in
}

func (f *fixture) unlink(path string) { check(f, f.Update(func(tx *Tx) { tx.Bind(path, nil) })) }

func (f *fixture) publishes(kind Kind, want map[string]string, held ...string) {
	f.Helper()
	f.bucket.publish(f, f.Area, kind)
	if got := f.bucket.files(f); !maps.Equal(got, want) {
		f.Fatalf("the bucket has %q, want %q", got, want)
	}
	if got := slices.Sorted(maps.Keys(f.bucket.held)); !slices.Equal(got, held) {
		f.Fatalf("held: %q, want %q", got, held)
	}
}

func TestPowerCutBringsBackASyncedFileWhole(t *testing.T) {
	for name, discard := range map[string]func(f *fixture, in *Inode){
		"replaced": func(f *fixture, in *Inode) {
			f.save("file", "unsynced")
			f.Drop(in)
		},
		"shortened": func(f *fixture, in *Inode) { check(f, f.Truncate(in, 3)) },
		"emptied":   func(f *fixture, in *Inode) { check(f, f.Truncate(in, 0)) },
	} {
		t.Run(name, func(t *testing.T) {
			f, old := newFixture(t, 1<<20), strings.Repeat("old", headSize/2)
			in := f.save("file", old)
			check(t, f.Sync(in))
			discard(f, in)
			f.mu.Lock()
			f.spools.collectGarbage()
			f.unlock()
			f.powerCut(f.journal.synced)
			f.publishes(Stopped, map[string]string{"file": old})
		})
	}
}

func TestPowerCutLeavesNoHalfOfARewrittenJournal(t *testing.T) {
	f := newFixture(t, 1<<20)
	in := f.stored("old", "text")
	check(t, f.Update(func(tx *Tx) { tx.Bind("new", in); tx.Bind("old", nil) }))
	check(t, f.snapshot())
	f.powerCut(f.journal.size() - 1)
	f.publishes(Stopped, map[string]string{"old": "text"})
}

func TestFsyncPromisesNothingAfterTheJournalLostAWrite(t *testing.T) {
	f := newFixture(t, 1<<20)
	first, good := f.save("first", "1"), f.journal.file.File
	broken, err := os.Open(os.DevNull) // which cannot be synced
	check(t, err)
	defer broken.Close()
	f.journal.file.File = broken
	lost := f.syncer.syncJournal()
	f.journal.file.File = good
	if later := f.Sync(first); lost == nil || later == nil {
		t.Errorf("the fsyncs gave %v and %v", lost, later)
	}
	f.publishes(Whole, map[string]string{"first": "1"})
}

func TestFileThatCameAndWentMakesNoCut(t *testing.T) {
	f := newFixture(t, 1<<20)
	dir := f.Stored(api.Entry{Path: "d", Attr: api.Attr{Mode: api.TypeDir | 0o755}})
	f.Track("d", dir)
	f.save("d/tmp", "x")
	check(t, f.Update(func(tx *Tx) {
		tx.Bind("d/tmp", nil)
		tx.Touch(dir)
	}))
	if cut, err := f.Cut(Whole); cut != nil || err != nil || f.Dirty() {
		t.Errorf("got cut %+v, error %v, dirty %v", cut, err, f.Dirty())
	}
}

func TestQuotaCountsWhatIsStagedUntilItIsPublished(t *testing.T) {
	f := newFixture(t, 100)
	large := f.stored("large", strings.Repeat("x", 1000))
	check(t, f.Write(large, bytes.Repeat([]byte{'y'}, 60), 500))
	in := f.save("new", strings.Repeat("z", 40))
	if err := f.Write(in, []byte("!"), 40); !errors.Is(err, unix.EDQUOT) {
		t.Errorf("write past the quota: %v", err)
	}
	if err := f.Truncate(in, 41); !errors.Is(err, unix.EDQUOT) {
		t.Errorf("hole past the quota: %v", err)
	}
	if err := f.Truncate(in, api.MaxFileSize+1); !errors.Is(err, unix.EFBIG) {
		t.Errorf("file past the limit: %v", err)
	}
	f.bucket.publish(t, f.Area, Whole)
	check(t, f.Write(in, bytes.Repeat([]byte{'z'}, 100), 40))
	f.bucket.publish(t, f.Area, Whole)
	if names, _ := filepath.Glob(filepath.Join(f.dir, "*[0-9]")); len(names) > 0 || f.used != 0 {
		t.Errorf("after publishing, spools %v and %d bytes are still in use", names, f.used)
	}
}

func TestRefreshDoesNotAdvanceTheBaseButOpeningDoes(t *testing.T) {
	f := newFixture(t, 1<<20)
	for path, opens := range map[string]bool{"overwritten": false, "reread": true} {
		first := f.bucket.put(path, []byte("first"))
		f.Superseded(path, f.Stored(first))
		second := f.bucket.put(path, []byte("second"))
		in, want := f.Stored(second), first.Version
		if opens {
			f.Opened(path, in)
			want = second.Version
		}
		f.Track(path, in)
		if got := f.slots[path].Base; got != want {
			t.Errorf("%s is conditional on %s, want %s", path, got, want)
		}
	}
}

func TestUnknownFormatIsRefused(t *testing.T) {
	f := newFixture(t, 1<<20)
	f.save("a", "a")
	f.editJournal(func(text string) string { return strings.Replace(text, `"format":4`, `"format":5`, 1) })
	if _, err := Open(f.dir, f.opts); err == nil || !strings.Contains(err.Error(), "format 5") {
		t.Errorf("got %v", err)
	}
}
