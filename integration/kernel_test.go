package integration

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"testing"
	"unsafe"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

func TestKernelShortcutsChangeNothing(t *testing.T) {
	r := rig.New(t, rig.Options{Node: "publish_every: 300ms"})
	const slow = 20
	for i := range slow {
		r.Put(fmt.Sprint("slow/", i), fmt.Sprintln(i))
	}
	m := r.Mount("--grant", r.Mint("--write", "/"))

	t.Run("slow requests keep no other waiting", func(t *testing.T) {
		r := r.For(t)
		stall := r.Proxy.Inject(s3proxy.Stall, s3proxy.Is(s3proxy.Get), s3proxy.Key("slow/"))
		readers := r.Script(m.Dir, `for f in slow/*; do cat $f & done | sort -n | tail -1`).Start()
		r.Eventually("every read to reach the store", func() bool { return stall.Hits() >= slow })
		m.Sh(`echo quick > quick; cat quick`).Prints("quick")
		stall.Remove()
		readers.Wait().Prints(fmt.Sprint(slow - 1))
	})

	t.Run("a call with a large buffer is answered like any other", func(t *testing.T) {
		r, buffer := r.For(t), make([]byte, 64<<10)
		dir, err := os.Open(m.Dir)
		r.Check(err)
		defer dir.Close()
		const readMost = 2<<30 | (1<<14-1)<<16 | 'z'<<8 // an ioctl that nobody knows, with the largest answer
		_, getErr := unix.Fgetxattr(int(dir.Fd()), "user.a", buffer)
		_, listErr := unix.Flistxattr(int(dir.Fd()), buffer)
		_, _, errno := unix.Syscall(unix.SYS_IOCTL, dir.Fd(), readMost, uintptr(unsafe.Pointer(&buffer[0])))
		if !errors.Is(getErr, unix.ENODATA) || listErr != nil || errno != unix.ENOTTY {
			t.Errorf("getxattr: %v; listxattr: %v; ioctl: %v", getErr, listErr, errno)
		}
	})

	t.Run("a reader follows a writer that appends", func(t *testing.T) {
		r, want := r.For(t), bytes.Repeat([]byte("0123456789"), 2000)
		writer, err := os.OpenFile(m.Path("log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
		r.Check(err)
		defer writer.Close()
		reader, err := os.Open(m.Path("log"))
		r.Check(err)
		defer reader.Close()
		var writing errgroup.Group
		writing.Go(func() error {
			for i := 0; i < len(want) && err == nil; i += 10 {
				_, err = writer.Write(want[i : i+10])
			}
			return err
		})
		var got bytes.Buffer
		for got.Len() < len(want) {
			_, err := io.Copy(&got, reader)
			r.Check(err)
		}
		r.Check(writing.Wait())
		if !bytes.Equal(got.Bytes(), want) {
			t.Errorf("the reader got %d zeros, and other bytes than were written", bytes.Count(got.Bytes(), []byte{0}))
		}
	})

	t.Run("a write with O_DSYNC counts as fsynced", func(t *testing.T) {
		r := r.For(t)
		file, err := os.OpenFile(m.Path("dsync"), os.O_WRONLY|os.O_CREATE|unix.O_DSYNC, 0o644)
		r.Check(err)
		defer file.Close()
		_, err = file.WriteString("safe")
		r.Check(err)
		r.Eventually("a timed cut to take the open file", func() bool {
			text, _ := r.Lookup("dsync")
			return text == "safe"
		})
	})

	t.Run("a first open puts no old bytes over new ones", func(t *testing.T) {
		r, old := r.For(t), bytes.Repeat([]byte("old "), 16<<10)
		for i := range 200 {
			name := m.Path(fmt.Sprint("raced", i))
			r.Check(os.WriteFile(name, old, 0o644))
			var reading errgroup.Group
			reading.Go(func() error {
				_, err := os.ReadFile(name)
				return err
			})
			if i%2 == 0 {
				r.Check(os.WriteFile(name, []byte("old"), 0o644))
			} else {
				r.Check(os.Truncate(name, 3))
			}
			r.Check(reading.Wait())
			if got := r.ReadFile(name); got != "old" {
				t.Fatalf("%s has %d bytes after it was cut to 3", name, len(got))
			}
			r.Check(os.Remove(name))
		}
	})

	t.Run("set-id bits go as on a disk", func(t *testing.T) {
		r := r.For(t)
		r.Sandbox(r.Mint("--write", "/"), r.Busybox(), `
			try() {
				for mode in 6777 6767; do
					for change in "echo >> f" "echo > f" "echo 1<> f" "truncate -s 1 f" "fallocate -l 9 f"; do
						for user in root agent; do
							echo text > f; chmod $mode f; su $user -c "$change"; stat -c "$mode $user $change: %a" f
						done
					done
					chmod $mode f; chown agent f; stat -c "$mode chown: %a" f; rm f
				done | grep -v '^6767 agent' # which of a stranger's changes cost such a file its group bit varies with the kernel
			}
			mkdir -m 777 bits /tmp/bits; (cd /tmp/bits; try) > /tmp/want; (cd bits; try) | diff /tmp/want -
			grep -c ': 777' /tmp/want`).Run().Prints("6")
	})
}
