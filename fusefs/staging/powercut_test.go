package staging

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/fusefs/cache"
)

func thisBoot(t *testing.T) string {
	boot, err := cache.BootID()
	check(t, err)
	return boot
}

func (f *fixture) setBoot(boot string) {
	f.editJournal(func(text string) string {
		return regexp.MustCompile(`"boot":"[^"]*"`).ReplaceAllString(text[:80], `"boot":"`+boot+`"`) + text[80:]
	})
}

// lose zeroes part of a block, as a disk does that got the block before its last bytes were written.
func (f *fixture) lose(in *Inode, off, n int64) {
	for e := range in.within(off, off+n) {
		_, err := in.spool(e.Spool).WriteAt(make([]byte, e.Len), e.Off)
		check(f, err)
	}
}

func TestPowerCutPublishesWhatSurvivedWhole(t *testing.T) {
	f, large := newFixture(t, 1<<20), strings.Repeat("large", headSize/4)
	check(t, f.Sync(f.save("synced", "safe")))
	f.write(f.save("unsynced", large), int64(len(large)), "!")
	f.lose(f.create("open", "half"), 2, 2)
	f.powerCut(f.journal.size())
	f.publishes(Stopped, files{"synced": "safe", "unsynced": large + "!"}, "open")
	f.holds("open", "ha\x00\x00", true)
}

func TestPowerCutThatDamagesAFilePublishesOnlyWhatWasSynced(t *testing.T) {
	for _, compacted := range []bool{false, true} {
		f := newFixture(t, 1<<20)
		log := f.save("log", "synced")
		check(t, f.Sync(log))
		f.write(log, 4, "ED and lost")
		f.lose(log, 10, 5)
		f.stored("object", "good")
		f.lose(f.save("object", "never reached the disk"), 5, 1)
		f.save("reference", "intact")
		scattered := f.save("scattered", "abc")
		f.write(scattered, 0, "A")
		if compacted {
			check(t, f.snapshot())
		}
		f.powerCut(f.journal.size())
		_, err := f.Cut(Stopped)
		check(t, err)
		f.crash() // of the recovery
		f.publishes(Stopped, files{"log": "synced", "object": "good"}, "log", "object", "reference", "scattered")
		f.holds("object", "never\x00reached the disk", true)
		f.holds("scattered", "Abc", true)
		f.holds("reference", "intact", false)
	}
}

func TestPowerCutHoldsEverythingWhereNoPartCanStandAlone(t *testing.T) {
	for name, cause := range map[string]func(f *fixture, synced *Inode){
		"a file is removed for one that is damaged": func(f *fixture, _ *Inode) {
			f.lose(f.save("other", "compressed"), 0, 1)
			f.unlink("good")
		},
		"fsynced bytes are gone": func(f *fixture, _ *Inode) {
			lost := f.save("other", strings.Repeat("l", maxInline+1))
			check(f, f.Sync(lost))
			lost.spools[0].slab.punch(headOffset(lost.spools[0].id), headSize)
			f.save("good", "new")
		},
		"the pending cut is damaged": func(f *fixture, synced *Inode) {
			lost := f.save("other", "lost")
			_, err := f.Cut(Timed)
			check(f, err)
			f.lose(lost, 0, 1)
			f.write(synced, 0, "SA")
			f.lose(synced, 0, 1)
			f.save("good", "new")
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, 1<<20)
			f.stored("good", "good")
			synced := f.save("synced", "safe")
			check(t, f.Sync(synced))
			cause(f, synced)
			f.powerCut(f.journal.size())
			f.publishes(Stopped, files{"good": "good"}, "good", "other", "synced")
			f.holds("synced", "safe", false)
			if !f.bucket.held["other"].Incomplete {
				t.Error("the damaged file is not marked")
			}
		})
	}
}

func TestPowerCutHoldsEverythingIfNothingWasSynced(t *testing.T) {
	f := newFixture(t, 1<<20)
	f.save("lock", "a later cut, which the journal has lost, may have removed this")
	f.powerCut(f.journal.size())
	f.publishes(Stopped, files{}, "lock")
}

func TestSyncClosedOutlastsAReboot(t *testing.T) {
	f := newFixture(t, 1<<20)
	f.write(f.save("scattered", "abc"), 0, "A")
	f.create("open", "half")
	check(t, f.SyncClosed())
	f.powerCut(f.journal.synced)
	f.publishes(Stopped, files{"scattered": "Abc"}, "open")
}

func TestPowerCutRestoresWhatOnlyTheJournalHadDurably(t *testing.T) {
	f := newFixture(t, 1<<20)
	text := strings.Repeat("h", headSize-2)
	log := f.create("log", text)
	for _, line := range []string{"", "one", "two"} {
		f.write(log, int64(len(text)), line)
		check(t, f.Sync(log))
		text += line
	}
	f.write(log, int64(len(text)), "not synced")
	f.lose(log, headSize-2, 2)
	check(t, os.Remove(f.spools.tailPath(log.spools[0].id)))
	f.powerCut(f.journal.size())
	f.publishes(Stopped, files{"log": text}, "log")
}

func TestPowerCutDoesNotBringBackBytesThatWereOverwrittenAndFlushed(t *testing.T) {
	f := newFixture(t, 1<<20)
	db := f.create("db", "")
	check(t, f.Sync(db))
	f.write(db, 0, "old")
	f.write(db, 3, "kept")
	check(t, f.Sync(db))
	f.write(db, 0, "mid") // to a second spool, around the checkpoint
	check(t, f.Sync(db))
	f.write(db, 2, "w") // to the first again, and too scattered to be copied
	f.write(db, 0, "ne")
	check(t, f.Sync(db))
	f.powerCut(f.journal.synced)
	f.publishes(Stopped, files{"db": "newkept"})
}

func TestFsyncsDoNotLetTheJournalGrow(t *testing.T) {
	f := newFixture(t, 8<<20)
	db, page := f.create("db", ""), strings.Repeat("p", maxInline)
	for range 4 * compactAfter / maxInline {
		f.write(db, 0, page)
		check(t, f.Sync(db))
	}
	if size := f.journal.size(); size > 2*compactAfter {
		t.Errorf("the journal has %d bytes", size)
	}
	f.powerCut(f.journal.size())
	f.publishes(Stopped, files{"db": page})
}
