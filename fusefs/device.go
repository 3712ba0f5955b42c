package fusefs

import (
	"errors"
	"math/bits"
	"os"
	"sync"
	"time"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/fusefs/tree"
)

const (
	// spinFor is how long the reader looks for the next request before it sleeps. A program that works through files
	// comes back sooner than that, and sooner than a sleeping core wakes.
	spinFor = 50 * time.Microsecond
	// Spinning backs off exponentially. A spin that finds nothing adds a miss, and one that finds a request takes one
	// away. At n misses, the next 2ⁿ⁻¹-1 spins are skipped. So little is wasted on a program that takes its time, or on
	// a node whose cores are all needed.
	maxMisses = 8
)

// device is an open /dev/fuse.
type device struct {
	fd int
	// file owns fd. It is unknown to Go's poller, which would wake a thread for every request.
	file *os.File
	// clearsTail is set if the kernel zeroes the rest of a page that a preload fills in part. Before Linux 6.11 it may
	// not, and a mapping of the file then shows what the node last kept in that memory (CVE-2024-44947).
	clearsTail bool

	misses, skips int // these belong to the reader
	writeBacks
}

func newDevice(fd int, release Release) *device {
	return &device{fd: fd, file: os.NewFile(uintptr(fd), "/dev/fuse"), clearsTail: release.AtLeast(6, 11)}
}

// transfer makes a read or write system call. It never blocks, so it need not tell Go's scheduler.
func (d *device) transfer(call uintptr, p []byte) (int, unix.Errno) {
	n, _, errno := unix.RawSyscall(call, uintptr(d.fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)))
	return int(n), errno
}

// read waits for a request. Only one goroutine may call it at a time.
func (d *device) read(p []byte) (int, error) {
	var began time.Time
	for {
		switch n, errno := d.take(p); {
		case errno == 0:
			if !began.IsZero() && time.Since(began) < spinFor { // a longer spin means that the thread lost its core
				d.misses = max(d.misses-1, 0)
			}
			return n, nil
		case errno != unix.EAGAIN && errno != unix.EINTR && errno != unix.ENOENT:
			return 0, errno
		case d.skips > 0:
			d.skips--
		case began.IsZero():
			began = time.Now()
			continue
		case time.Since(began) < spinFor:
			continue
		default:
			d.misses = min(d.misses+1, maxMisses)
			d.skips = 1<<(d.misses-1) - 1
		}
		began = time.Time{}
		if _, err := unix.Poll([]unix.PollFd{{Fd: int32(d.fd), Events: unix.POLLIN}}, -1); err != nil && !errors.Is(err, unix.EINTR) {
			return 0, err
		}
	}
}

// NodeChanged implements dircache.Observer.
func (d *device) NodeChanged(id tree.ID) {
	notify(d, fuse.NOTIFY_INVAL_INODE, fuse.NotifyInvalInodeOut{Ino: uint64(id)}, nil)
}

// EntryChanged implements dircache.Observer.
func (d *device) EntryChanged(dir tree.ID, name string) {
	notify(d, fuse.NOTIFY_INVAL_ENTRY, fuse.NotifyInvalEntryOut{Parent: uint64(dir), NameLen: uint32(len(name))}, []byte(name+"\x00"))
}

// FileReplaced implements dircache.Observer. It is the only message that the kernel turns into an inotify event.
func (d *device) FileReplaced(dir tree.ID, name string, file tree.ID) {
	notify(d, fuse.NOTIFY_DELETE, fuse.NotifyInvalDeleteOut{Parent: uint64(dir), Child: uint64(file), NameLen: uint32(len(name))}, []byte(name+"\x00"))
}

// Preload implements tree.Preloader.
func (d *device) Preload(id tree.ID, size int, read func(p []byte) bool) {
	if !d.clearsTail && size%os.Getpagesize() != 0 {
		return
	}
	b := newBuffer(size)
	defer b.free()
	if read(b.bytes[:size]) {
		notify(d, fuse.NOTIFY_STORE_CACHE, fuse.NotifyStoreOut{Nodeid: uint64(id), Size: uint32(size)}, b.bytes[:size])
	}
}

type notification interface {
	fuse.NotifyInvalInodeOut | fuse.NotifyInvalEntryOut | fuse.NotifyInvalDeleteOut | fuse.NotifyStoreOut | fuse.NotifyPruneOut
}

// notify fails only if the kernel has already forgotten what the message is about.
func notify[T notification](d *device, code fuse.Status, body T, tail []byte) {
	head := struct {
		fuse.OutHeader
		body T
	}{fuse.OutHeader{Status: -int32(code)}, body}
	head.Length = uint32(int(unsafe.Sizeof(head)) + len(tail))
	message := [][]byte{unsafe.Slice((*byte)(unsafe.Pointer(&head)), unsafe.Sizeof(head)), tail}
	d.control(func(fd int) { _, _ = unix.Writev(fd, message) })
}

// control calls use unless the device has been closed.
func (d *device) control(use func(fd int)) {
	if conn, err := d.file.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { use(int(fd)) })
	}
}

// headroom is enough for any message but the bytes of a file or a directory.
const headroom = 8 << 10

// buffers has a pool for each power of two, so that a request that waits holds little more than it needs.
var buffers [bits.UintSize]sync.Pool

// buffer has headroom and at least a number of further bytes.
type buffer struct {
	bytes []byte
	class int
}

func newBuffer(payload int) *buffer {
	class := bits.Len(uint(max(payload, headroom) - 1))
	if b, ok := buffers[class].Get().(*buffer); ok {
		return b
	}
	return &buffer{make([]byte, headroom+1<<class), class}
}

func (b *buffer) free() { buffers[b.class].Put(b) }
