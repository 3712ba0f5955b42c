package staging

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/fusefs/cache"
)

func TestWriteAfterAPublishLeavesTheCachedVersionAlone(t *testing.T) {
	f := &fixture{T: t, bucket: newBucket()}
	shared, err := cache.Open(cache.Options{Dir: t.TempDir(), Limit: 1 << 20})
	check(t, err)
	f.open(t.TempDir(), Options{Quota: 1 << 20, Cache: shared})
	in := f.create("db", "first")
	reading := in.spools[0]
	check(t, f.spools.use(reading, 0)) // a read that is under way while the cut completes
	f.publishes(Whole, map[string]string{"db": "first"})
	f.cacheMover.copying.Wait()
	published := f.Stat(in).Origin

	check(t, f.Write(in, []byte("later"), 0))
	reading.users--
	if data := make([]byte, published.Size); shared.Peek(published, data, 0) != nil || string(data) != "first" {
		t.Errorf("the cache has %q for the version that is %q", data, "first")
	}
	f.publishes(Whole, map[string]string{"db": "later"})
}

func (f *fixture) onDisk() (bytes int64) {
	names, err := filepath.Glob(filepath.Join(f.dir, "*[0-9]"))
	check(f, err)
	for _, name := range names {
		var st unix.Stat_t
		check(f, unix.Stat(name, &st))
		bytes += st.Blocks * 512
	}
	return bytes
}

func TestTruncationFreesTheDisk(t *testing.T) {
	f := newFixture(t, 1<<20)
	in := f.save("log", strings.Repeat("x", 1<<20))
	check(t, f.Truncate(in, 2))
	if used := f.onDisk(); used > 4*blockSize {
		t.Errorf("a file that counts for 2 bytes of the quota takes %d", used)
	}
	f.publishes(Whole, map[string]string{"log": "xx"})
}

func TestRemovalFreesTheDiskAroundFilesThatStay(t *testing.T) {
	f, want := newFixture(t, 1<<20), map[string]string{}
	for i := range spoolsPerSlab + 100 {
		if name := strconv.Itoa(i); i%50 == 0 {
			f.save(name, name)
			want[name] = name
			continue
		}
		in := f.save("temporary", strings.Repeat("x", headSize/4))
		f.unlink("temporary")
		f.Drop(in)
	}
	if used := f.onDisk(); used > maxGarbage+1<<20 {
		t.Errorf("%d tiny files take %d bytes", len(want), used)
	}
	f.crash()
	f.publishes(Whole, want)
}

func TestRemovalFreesTheDiskOfSyncedFiles(t *testing.T) {
	f := newFixture(t, 1<<30)
	for _, size := range []int{1, maxGarbage} {
		in := f.save("file", strings.Repeat("x", size))
		check(t, f.Sync(in))
		f.unlink("file")
		f.Drop(in)
	}
	if used := f.onDisk(); used > 0 {
		t.Errorf("%d bytes are still staged", used)
	}
}

func TestPublishedFilesOfAnySizeMoveIntoTheCache(t *testing.T) {
	f := &fixture{T: t, bucket: newBucket()}
	shared, err := cache.Open(cache.Options{Dir: t.TempDir(), Limit: 1 << 30})
	check(t, err)
	f.open(t.TempDir(), Options{Quota: 1 << 30, Cache: shared})
	want, inodes := map[string]string{}, map[string]*Inode{}
	for _, size := range []int{1, headSize - 1, headSize, headSize + 1, 3 * headSize} {
		name := strconv.Itoa(size)
		want[name] = strings.Repeat(name+" ", size)[:size]
		inodes[name] = f.save(name, want[name])
	}
	f.publishes(Whole, want)
	f.cacheMover.copying.Wait()
	for name, in := range inodes {
		data := make([]byte, len(want[name]))
		_, err := f.Read(in, data, 0, shared.Peek)
		check(t, err)
		if string(data) != want[name] {
			t.Errorf("the cache has other bytes for the file of %s", name)
		}
	}
	if used := f.onDisk(); used > 0 {
		t.Errorf("%d bytes are still staged", used)
	}
}

func TestOnlyTheFileWrittenLastKeepsADescriptor(t *testing.T) {
	f, text := newFixture(t, 1<<20), strings.Repeat("x", headSize+1)
	first := f.save("first", text)
	last := f.save("last", text)
	if first.spools[0].tail != nil || last.spools[0].tail == nil {
		t.Errorf("the spools have descriptors %v and %v", first.spools[0].tail, last.spools[0].tail)
	}
	f.publishes(Whole, map[string]string{"first": text, "last": text})
	if used := f.onDisk(); used > 0 {
		t.Errorf("%d bytes are still staged", used)
	}
}

func TestPublishedFilesAreUsedWhileTheCacheIsBusy(t *testing.T) {
	f, dir := &fixture{T: t, bucket: newBucket()}, t.TempDir()
	shared, err := cache.Open(cache.Options{Dir: dir, Limit: blockSize})
	check(t, err)
	f.open(t.TempDir(), Options{Quota: 1 << 20, Cache: shared})
	// Another run is evicting, for as long as the test takes.
	boot, err := cache.BootID()
	check(t, err)
	check(t, os.Mkdir(filepath.Join(dir, boot), 0o700))
	usage, err := os.Create(filepath.Join(dir, boot, "usage"))
	check(t, err)
	defer usage.Close()
	check(t, unix.Flock(int(usage.Fd()), unix.LOCK_EX))
	timeout := time.AfterFunc(20*time.Second, func() { usage.Close() })

	read, cut := f.save("read", "first"), f.save("cut", "second")
	f.publishes(Whole, map[string]string{"read": "first", "cut": "second"})
	data := make([]byte, len("first"))
	_, err = f.Read(read, data, 0, func(cache.Object, []byte, int64) error { return errors.New("it was fetched") })
	check(t, err)
	check(t, f.Truncate(cut, 3)) // for which the whole mount is locked
	if string(data) != "first" || cut.needsOrigin() {
		t.Errorf("read %q; the shortened file needs the bucket: %v", data, cut.needsOrigin())
	}
	f.publishes(Whole, map[string]string{"read": "first", "cut": "sec"})
	if got := f.bucket.read(t, f.Area, cut); got != "sec" {
		t.Errorf("the next version reads as %q", got)
	}
	if !timeout.Stop() {
		t.Error("the files' users waited for the cache")
	}
}
