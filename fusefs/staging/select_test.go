package staging

import (
	"errors"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/grantd/api"
)

type files = map[string]string

func (f *fixture) write(in *Inode, off int64, text string) { check(f, f.Write(in, []byte(text), off)) }

func (f *fixture) holds(path, content string, incomplete bool) {
	f.Helper()
	if got := f.bucket.held[path]; got.content != content || got.Incomplete != incomplete {
		f.Fatalf("%s is held as %.200q, incomplete: %v", path, got.content, got.Incomplete)
	}
}

func TestOpenFileIsTakenAsOfItsLastFsync(t *testing.T) {
	f := newFixture(t, 1<<20)
	f.stored("old", "old")
	f.unlink("old")
	f.save("closed", "whole")
	open := f.create("open", "half")
	f.publishes(Timed, files{"closed": "whole"})
	if cut, err := f.Cut(Timed); cut != nil || err != nil {
		t.Fatalf("an open file alone made the cut %+v: %v", cut, err)
	}
	check(t, f.Sync(open))
	f.write(open, 2, "LF more")
	f.publishes(Timed, files{"closed": "whole", "open": "half"})
	f.publishes(Timed, files{"closed": "whole", "open": "half"})
	f.publishes(Whole, files{"closed": "whole", "open": "haLF more"})
}

func TestJournalOfAnEarlierTransactionDoesNotOutliveIt(t *testing.T) {
	f := newFixture(t, 1<<20)
	db := f.stored("db", "0")
	f.Acquire(db, true)
	begin := func(old string) {
		journal := f.create("journal", old)
		check(t, errors.Join(f.Sync(journal), f.SyncDir(""), f.Release(journal, true)))
	}
	commit := func(text string) {
		f.write(db, 0, text)
		check(t, f.Sync(db))
		f.unlink("journal")
	}
	begin("0")
	f.publishes(Timed, files{"db": "0", "journal": "0"})
	commit("1")
	begin("1")
	commit("2")
	f.create("journal", "half")
	f.publishes(Timed, files{"db": "2", "journal": ""})
}

func TestOpenFileKeepsItsStoredVersionUnderANewName(t *testing.T) {
	f := newFixture(t, 1<<20)
	log := f.stored("log", "stored")
	f.Acquire(log, true)
	f.write(log, 6, " and more")
	check(t, f.Update(func(tx *Tx) { tx.Bind("log.1", log); tx.Bind("log", nil) }))
	f.publishes(Timed, files{"log.1": "stored"})
	f.publishes(Whole, files{"log.1": "stored and more"})
}

func TestCrashHoldsOnlyWhatWasBeingWritten(t *testing.T) {
	f := newFixture(t, 1<<20)
	f.stored("doomed", "old")
	f.unlink("doomed")
	f.stored("open", "good")
	f.create("open", "ha")
	saved := f.save("saved", "fsynced")
	check(t, f.Sync(saved))
	f.Acquire(saved, true)
	check(t, f.Truncate(saved, 0))
	f.write(saved, 0, "ne")
	f.save("closed", "whole")
	f.crash()
	f.publishes(Stopped, files{"open": "good", "saved": "fsynced", "closed": "whole"}, "open", "saved")
	f.holds("saved", "ne", false)
	f.crash()
	if got := f.Totals(); got != (Totals{Published: 3, Held: 2}) || f.Dirty() {
		t.Errorf("after another crash: totals %+v, dirty %v", got, f.Dirty())
	}
}

func TestCloseCountsUntilTheFileIsUsedAgain(t *testing.T) {
	f := newFixture(t, 1<<20)
	closing := func(in *Inode, owners ...uint64) {
		for _, owner := range owners {
			_, err := f.Closing(in, owner)
			check(t, err)
		}
	}
	closing(f.create("once", "whole"), 1)
	closing(f.create("inherited", "whole"), 1, 2)
	closing(f.create("duplicated", "half"), 1, 1)
	written := f.create("written", "ha")
	closing(written, 1)
	f.write(written, 2, "lf")
	closing(written, 2)
	kept := f.create("kept", "half")
	closing(kept, 1)
	check(t, f.StillOpen(kept))
	emptied := f.stored("emptied", "good")
	f.Acquire(emptied, true)
	check(t, f.Truncate(emptied, 0))
	closing(emptied, 1)
	f.publishes(Timed, files{"emptied": "good"})
	f.crash()
	f.publishes(Stopped, files{"once": "whole", "inherited": "whole", "emptied": "good"}, "duplicated", "emptied", "kept", "written")
}

func TestDirectoryOfAnOpenFileIsPublishedWithAMarker(t *testing.T) {
	f := newFixture(t, 1<<20)
	dir := f.New(api.Attr{Mode: api.TypeDir | 0o700}, "")
	check(t, f.Update(func(tx *Tx) {
		tx.Bind("logs", dir)
		tx.SetEmpty(dir, false)
	}))
	f.create("logs/open", "half")
	cut, err := f.Cut(Timed)
	check(t, err)
	if cut == nil || len(cut.Changes) != 1 || cut.Changes[0].Path != "logs" || !cut.Changes[0].Empty {
		t.Errorf("got cut %+v, want a marker for logs", cut)
	}
}

func TestFileThatLostAWriteIsOnlyHeld(t *testing.T) {
	f := newFixture(t, 1<<20)
	mapped, mended := f.stored("mapped", "good"), f.stored("mended", "good")
	f.write(mapped, 0, "b")
	f.Damage(mapped)
	f.Damage(mended)
	check(t, f.Truncate(mended, 0))
	f.write(mended, 0, "new")
	if err := f.Sync(mapped); !errors.Is(err, unix.EIO) {
		t.Errorf("fsync gave %v", err)
	}
	f.publishes(Whole, files{"mapped": "good", "mended": "new"}, "mapped")
	f.holds("mapped", "bood", true)
}

func TestCheckpointCountsAgainstTheQuota(t *testing.T) {
	f, full := newFixture(t, 100), strings.Repeat("x", 100)
	in := f.create("a", full)
	check(t, errors.Join(f.Sync(in), f.Truncate(in, 0)))
	if err := f.Write(f.New(fileAttr, ""), []byte("!"), 0); !errors.Is(err, unix.EDQUOT) {
		t.Errorf("a write beside the fsynced bytes gave %v", err)
	}
	f.write(in, 0, full)
	check(t, errors.Join(f.Truncate(in, 0), f.Release(in, true)))
	f.save("b", full)
}

// The archive has two areas that commit 43ae69d wrote. Each has a pending cut, closed changes and an open file, which in
// "database" was fsynced and then overwritten.
func TestFormat2IsRecovered(t *testing.T) {
	for name, want := range map[string]struct {
		published files
		held      []string
		open      string
	}{
		"closed":   {files{"sent": "in the pending cut", "log": "one\ntwo\n", "closed": "whole"}, []string{"open"}, "half"},
		"database": {files{"sent": "in the pending cut", "log": "one\n", "doomed": "doomed"}, []string{"closed", "doomed", "log", "open"}, "HAlf"},
	} {
		t.Run(name, func(t *testing.T) {
			f, dir := &fixture{T: t, bucket: newBucket()}, t.TempDir()
			check(t, exec.Command("tar", "-xf", "testdata/format2.tar.gz", "-C", dir).Run())
			f.bucket.put("log", []byte("one\n"))
			f.bucket.put("doomed", []byte("doomed"))
			f.Area = &Area{dir: filepath.Join(dir, name)}
			f.setBoot(thisBoot(t))
			f.crash()
			f.publishes(Stopped, want.published, want.held...)
			f.holds("open", want.open, false)
		})
	}
}
