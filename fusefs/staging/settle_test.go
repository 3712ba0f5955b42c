package staging

import (
	"os"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/fusefs/cache"
	"github.com/grantfs/grantfs/grantd/api"
)

func TestWriteAfterAPublishLeavesTheCachedVersionAlone(t *testing.T) {
	f := &fixture{T: t, bucket: newBucket()}
	shared, err := cache.Open(cache.Options{Dir: t.TempDir(), Limit: 1 << 20})
	check(t, err)
	f.open(t.TempDir(), Options{Quota: 1 << 20, Cache: shared})
	in := f.create("db", "first")
	reading := in.spools[0]
	check(t, f.use(reading, 0)) // a read that is under way while the cut settles
	f.publishes(Whole, map[string]string{"db": "first"})
	published := f.Stat(in).Origin

	check(t, f.Write(in, []byte("later"), 0))
	reading.users--
	if data, _ := shared.Peek(published); string(data) != "first" {
		t.Errorf("the cache has %q for the version that is %q", data, "first")
	}
	f.publishes(Whole, map[string]string{"db": "later"})
}

func TestTruncationFreesTheDisk(t *testing.T) {
	f := newFixture(t, 1<<20)
	in := f.save("log", strings.Repeat("x", 1<<20))
	check(t, f.Truncate(in, 2))
	info, err := os.Stat(f.spoolPath(in.spools[0].id))
	check(t, err)
	if info.Size() != 2 {
		t.Errorf("a file that counts for 2 bytes of the quota takes %d", info.Size())
	}
	f.publishes(Whole, map[string]string{"log": "xx"})
}

func TestDirectoryAboveAnOpenFileGetsItsMarkerIfLeftEmpty(t *testing.T) {
	f := newFixture(t, 1<<20)
	dirAttr := api.Attr{Mode: api.TypeDir | 0o755}
	outer, inner := f.New(dirAttr, ""), f.New(dirAttr, "")
	check(t, f.Update(func(tx *Tx) {
		tx.Bind("build", outer)
		tx.Bind("build/tmp", inner)
		tx.SetEmpty(outer, false)
		tx.SetEmpty(inner, false)
	}))
	f.create("build/tmp/open", "half")
	f.publishes(Timed, map[string]string{})

	check(t, f.Update(func(tx *Tx) {
		tx.Bind("build/tmp/open", nil)
		tx.Bind("build/tmp", nil)
		tx.SetEmpty(outer, true)
		tx.Touch(outer)
	}))
	cut, err := f.Cut(Whole)
	check(t, err)
	if cut == nil || len(cut.Changes) != 1 || cut.Changes[0].Path != "build" || !cut.Changes[0].Empty {
		t.Errorf("got cut %+v, want a marker for build", cut)
	}
}
