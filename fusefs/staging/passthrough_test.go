package staging

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"
)

// testKernel uses one backing file as the kernel does, through descriptors of its own.
type testKernel struct{ path atomic.Pointer[string] }

func (k *testKernel) OpenBacking(fd int) (int32, error) {
	k.path.Store(new("/proc/self/fd/" + strconv.Itoa(fd)))
	return 1, nil
}

func (k *testKernel) CloseBacking(int32) { k.path.Store(nil) }

func (k *testKernel) has() bool { return k != nil && k.path.Load() != nil }

func (k *testKernel) open() (*os.File, error) { return os.OpenFile(*k.path.Load(), os.O_RDWR, 0) }

func (k *testKernel) write(text string, off int64) error {
	file, err := k.open()
	if err != nil {
		return err
	}
	_, err = file.WriteAt([]byte(text), off)
	return errors.Join(err, file.Close())
}

func canPassThrough(dir string) bool {
	var disk unix.Statfs_t
	return unix.Statfs(dir, &disk) == nil && disk.Type == unix.EXT4_SUPER_MAGIC && int64(disk.Bavail)*disk.Bsize > minRoom
}

// passedThrough creates a file whose text goes to a backing.
func (f *fixture) passedThrough(path, text string) (*Inode, *testKernel) {
	if !canPassThrough(f.dir) {
		f.Skip("the temporary directory is not on ext4 with a gigabyte free")
	}
	in, kernel := f.create(path, ""), new(testKernel)
	f.PassThrough(in, os.O_WRONLY, kernel)
	check(f, kernel.write(text, 0))
	return in, kernel
}

func TestACutSendsWhatAPassedThroughFileHadAsItBegan(t *testing.T) {
	f, text := newFixture(t, 2*minRoom), strings.Repeat("text", headSize)
	_, kernel := f.passedThrough("log", text)
	_, err := f.Cut(Whole)
	check(t, err)
	check(t, kernel.write("later", 2*headSize))
	f.bucket.commit(t, f.Area)
	if f.bucket.files(t)["log"] != text {
		t.Error("a later write reached the cut")
	}
}

func TestPowerCutChecksAFileThatWasPassedThrough(t *testing.T) {
	text := strings.Repeat("text", headSize)
	for _, lost := range []bool{false, true} {
		f := newFixture(t, 2*minRoom)
		check(t, f.SyncDir(""))
		in, _ := f.passedThrough("out", text)
		check(t, f.Release(in, true))
		want, held := files{"out": text}, []string(nil)
		if lost {
			check(t, f.reading(in, in.spools[0], in.Size, func() error {
				f.lose(in, 2*headSize, 1)
				return nil
			}))
			want, held = files{}, []string{"out"}
		}
		check(t, f.snapshot())
		f.powerCut(f.journal.size())
		f.publishes(Stopped, want, held...)
	}
}

func TestACrashLeavesNoFileThatCannotBeRemoved(t *testing.T) {
	f := newFixture(t, 2*minRoom)
	in, kernel := f.passedThrough("log", "kept")
	writer, err := kernel.open()
	check(t, err)
	defer writer.Close()
	f.ShareQuota(2 * minRoom)
	f.passthrough.update(in, false)
	if _, err := writer.WriteAt([]byte("past the quota"), 4); !errors.Is(err, unix.EPERM) {
		t.Fatalf("a write gave %v", err)
	}
	f.passthrough.timer.Stop()
	f.crash()
	f.publishes(Stopped, files{}, "log")
	f.holds("log", "kept", false)
	check(t, os.RemoveAll(f.dir))
}
