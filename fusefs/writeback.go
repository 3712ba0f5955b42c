package fusefs

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

const (
	writeBackPoll = time.Millisecond
	// busyTimeout ends the wait on a mount whose queue never empties. A queue that has brought no write-back for that
	// long holds only other requests.
	busyTimeout = time.Second
)

// writeBacks counts the writes of mapped pages that have been read from the device and not yet answered.
type writeBacks struct {
	// taking is held from the read of a request until it is counted.
	taking     sync.Mutex
	unanswered atomic.Int32
}

func isWriteBack(request []byte) bool {
	start := unsafe.Pointer(&request[0])
	return (*fuse.InHeader)(start).Opcode == opWrite && (*fuse.WriteIn)(start).WriteFlags&fuse.WRITE_CACHE != 0
}

// take reads a request if there is one.
func (d *device) take(p []byte) (int, unix.Errno) {
	d.taking.Lock()
	defer d.taking.Unlock()
	n, errno := d.transfer(unix.SYS_READ, p)
	if errno == 0 && isWriteBack(p) {
		d.unanswered.Add(1)
	}
	return n, errno
}

// backlog reports whether a write-back is being answered, and whether the kernel has any request queued. It looks at the
// queue last, because an answer lets the kernel add the next write-back to it.
func (d *device) backlog() (writing, queued bool) {
	d.taking.Lock()
	defer d.taking.Unlock()
	writing = d.unanswered.Load() > 0
	d.control(func(fd int) {
		polled := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
		_, err := unix.Poll(polled, 0)
		queued = err != nil || polled[0].Revents == unix.POLLIN
	})
	return writing, queued
}

// AwaitWriteBack returns when the tree has the mapped pages that the kernel has begun to write back, or when ctx ends.
// syncfs(2) begins that, and does not wait for a FUSE server.
func (m *Mounted) AwaitWriteBack(ctx context.Context) {
	for last := time.Now(); ctx.Err() == nil; time.Sleep(writeBackPoll) {
		switch writing, queued := m.device.backlog(); {
		case writing:
			last = time.Now()
		case !queued || time.Since(last) > busyTimeout:
			return
		}
	}
}
