package spare

import (
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/shim/spec"
)

// Replace puts binds in place of the mounts at their destinations, in the container of a process. That must not have run
// any workload yet, since its paths are followed.
func Replace(pid int, binds []spec.Bind) error {
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/mnt", pid))
	if err != nil {
		return err
	}
	defer namespace.Close()
	trees := make([]int, len(binds))
	for i, b := range binds {
		trees[i], err = unix.OpenTree(unix.AT_FDCWD, b.Source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
		if err != nil {
			return fmt.Errorf("cannot bind %s: %w", b.Source, err)
		}
		defer unix.Close(trees[i])
		attr := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV, Propagation: unix.MS_PRIVATE}
		if !b.Writable {
			attr.Attr_set |= unix.MOUNT_ATTR_RDONLY
		}
		if err := unix.MountSetattr(trees[i], "", unix.AT_EMPTY_PATH, attr); err != nil {
			return fmt.Errorf("cannot bind %s: %w", b.Source, err)
		}
	}
	return onLastThread(func() error {
		// A thread that shares its root with others cannot change its mount namespace.
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			return err
		}
		if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS); err != nil {
			return fmt.Errorf("cannot enter the container: %w", err)
		}
		for i, b := range binds {
			err := unix.Unmount(b.Destination, unix.MNT_DETACH)
			if err == nil {
				err = unix.MoveMount(trees[i], "", unix.AT_FDCWD, b.Destination, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS)
			}
			if err != nil {
				return fmt.Errorf("cannot mount %s: %w", b.Destination, err)
			}
		}
		return nil
	})
}

// onLastThread calls f on a thread that ends afterwards. The main one cannot end, so it is passed over.
func onLastThread(f func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != os.Getpid() {
			result <- f()
			return
		}
		defer runtime.UnlockOSThread()
		result <- onLastThread(f)
	}()
	return <-result
}
