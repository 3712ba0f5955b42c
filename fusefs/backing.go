package fusefs

import (
	"os"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// These are FUSE_DEV_IOC_BACKING_OPEN and FUSE_DEV_IOC_BACKING_CLOSE. go-fuse offers them only with its own read loop.
const ioctlOpenBacking, ioctlCloseBacking = 0x4010e501, 0x4004e502

// OpenBacking implements staging.Kernel. It fails before Linux 6.9.
func (d *device) OpenBacking(file int) (id int32, err error) {
	err = os.ErrClosed
	d.control(func(fd int) {
		backing := fuse.BackingMap{Fd: int32(file)}
		n, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), ioctlOpenBacking, uintptr(unsafe.Pointer(&backing)))
		if errno != 0 {
			err = errno
			return
		}
		id, err = int32(n), nil
	})
	return id, err
}

// CloseBacking implements staging.Kernel. It fails only if the mount has gone.
func (d *device) CloseBacking(id int32) {
	d.control(func(fd int) { _ = unix.IoctlSetPointerInt(fd, ioctlCloseBacking, int(id)) })
}
