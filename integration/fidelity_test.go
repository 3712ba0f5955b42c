package integration

import (
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/integration/rig"
)

func TestMountDoesWhatADiskDoes(t *testing.T) {
	r := rig.New(t, rig.Options{})
	m := r.Mount("--grant", r.Mint("--write", "/", "--disk", "1Gi"))
	open := func(t *testing.T, name string) *os.File {
		f, err := os.OpenFile(m.Path(name), os.O_RDWR|os.O_CREATE, 0o644)
		r.For(t).Check(err)
		t.Cleanup(func() { f.Close() })
		return f
	}

	t.Run("shared mapping", func(t *testing.T) {
		r, f := r.For(t), open(t, "mapped")
		r.Check(f.Truncate(5))
		data, err := unix.Mmap(int(f.Fd()), 0, 5, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		r.Check(err)
		copy(data, "first")
		m.Sync().OK()
		r.Holds("mapped", "first")
		copy(data, "later")
		r.Check(unix.Munmap(data))
	})
	t.Run("a sync takes every page of a mapping", func(t *testing.T) {
		const size, stride = 16 << 20, 8 << 10 // the kernel sends one request for each page that is not next to another
		r, f := r.For(t), open(t, "scattered")
		r.Check(f.Truncate(size))
		data, err := unix.Mmap(int(f.Fd()), 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		r.Check(err)
		defer func() { r.Check(unix.Munmap(data)) }()
		for off := 0; off < size; off += stride {
			data[off] = 'x'
		}
		m.Sync().OK()
		if got := strings.Count(r.Get("scattered"), "x"); got != size/stride {
			t.Errorf("%d of %d pages were published", got, size/stride)
		}
	})
	t.Run("locks", func(t *testing.T) {
		a, b := open(t, "locked").Fd(), open(t, "locked").Fd()
		lock := &unix.Flock_t{Type: unix.F_WRLCK, Len: 10}
		checkSyscalls(t, []syscallCase{
			{"flock", unix.Flock(int(a), unix.LOCK_EX), nil},
			{"a second flock", unix.Flock(int(b), unix.LOCK_EX|unix.LOCK_NB), unix.EWOULDBLOCK},
			{"fcntl", unix.FcntlFlock(a, unix.F_OFD_SETLK, lock), nil},
			{"a second fcntl", unix.FcntlFlock(b, unix.F_OFD_SETLK, lock), unix.EAGAIN},
		})
	})
	t.Run("holes", func(t *testing.T) {
		r, f := r.For(t), open(t, "sparse")
		_, err := f.WriteAt([]byte("end"), 1<<20)
		r.Check(err)
		var st unix.Stat_t
		r.Check(unix.Fstat(int(f.Fd()), &st))
		if data, err := f.Seek(0, unix.SEEK_DATA); err != nil || data != 1<<20 || st.Blocks != 1 {
			t.Errorf("data begins at %d (%v), in %d blocks", data, err, st.Blocks)
		}
	})
	t.Run("FIFO and socket", func(t *testing.T) {
		r := r.For(t)
		m.Sh("mkdir special; mkfifo special/fifo; echo piped > special/fifo & cat special/fifo").Prints("piped")
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: m.Path("special/socket")})
		r.Check(err)
		listener.SetUnlinkOnClose(false)
		defer listener.Close()
		conn, err := net.Dial("unix", m.Path("special/socket"))
		r.Check(err)
		conn.Close()
	})
	t.Run("statfs", func(t *testing.T) {
		var st unix.Statfs_t
		r.For(t).Check(unix.Statfs(m.Dir, &st))
		if st.Blocks*uint64(st.Bsize) != 1<<30 || st.Bavail == 0 || st.Bavail >= st.Blocks || st.Namelen != 255 {
			t.Errorf("got %+v", st)
		}
	})
	t.Run("reading a directory while it changes", func(t *testing.T) { readWhileChanging(t, r.For(t), m.Path("busy")) })
	t.Run("opening a file while it is replaced", func(t *testing.T) { openWhileReplacing(t, r.For(t), m.Path("replaced")) })

	const stat = `stat -c '%n %i %a %u:%g %y %z' mapped owned old`
	m.Sh("echo x > linked; ln linked link; touch owned; chown 7:8 owned; touch -d '1969-07-20 20:17:40.123456789' old").OK()
	before := m.Sh(stat).OK()
	m.Unmount().OK()
	for path, want := range map[string]string{"special/fifo": "FIFO", "special/socket": "socket", "link": "hard link"} {
		if got := r.Grantfs("runs", "explain", "last", path).OK(); !strings.Contains(got, want) {
			t.Errorf("the log does not say what of %s did not last:\n%s", path, got)
		}
	}
	r.Holds("mapped", "later")
	r.Holds("link", "x\n")
	r.Holds("sparse", strings.Repeat("\x00", 1<<20)+"end")

	r.EmptyCache()
	m = r.Mount("--grant", r.Mint("--read", "**"))
	m.Sh(stat).Prints(before)
	m.Sh("ls -A special; stat -c %u owned").Prints("7")
}

// readWhileChanging checks that each entry that stays is seen exactly once.
func readWhileChanging(t *testing.T, r *rig.Rig, path string) {
	r.Sh("/", fmt.Sprintf("mkdir %s; cd %[1]s; for i in $(seq 1000 1399); do : > stay$i; : > go$i; done", path)).OK()
	dir, err := os.Open(path)
	r.Check(err)
	defer dir.Close()
	var seen []string
	for i := 1000; ; i++ {
		names, err := dir.Readdirnames(3)
		if err == io.EOF {
			break
		}
		r.Check(err)
		seen = append(seen, slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, "stay") })...)
		if i < 1400 {
			r.Check(os.Rename(fmt.Sprint(path, "/go", i), fmt.Sprint(path, "/new", i)))
		}
	}
	slices.Sort(seen)
	if len(seen) != 400 || len(slices.Compact(seen)) != 400 {
		t.Errorf("saw %d entries that stayed, want each of 400 once", len(seen))
	}
	r.Check(os.RemoveAll(path))
}

func openWhileReplacing(t *testing.T, r *rig.Rig, path string) {
	r.WriteFile(path, "whole")
	var readers sync.WaitGroup
	for range 2 {
		readers.Go(func() {
			for range 1500 {
				if data, err := os.ReadFile(path); err != nil || string(data) != "whole" {
					t.Errorf("read %q, %v", data, err)
					return
				}
			}
		})
	}
	for range 500 {
		r.WriteFile(path+".new", "whole")
		r.Check(os.Rename(path+".new", path))
	}
	readers.Wait()
}
