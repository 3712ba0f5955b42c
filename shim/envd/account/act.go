package account

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// Do calls act with the account's rights to files. Goroutines that act starts do not get them.
func (a *Account) Do(act func() error) error {
	if a.Own {
		return act()
	}
	groups, err := unix.Getgroups()
	if err != nil {
		return err
	}
	uid, gid := os.Geteuid(), os.Getegid()
	runtime.LockOSThread()
	defer func() {
		// A thread that cannot change back stays locked, and ends with its goroutine.
		if errors.Join(setEffective(unix.SYS_SETRESUID, uid), setEffective(unix.SYS_SETRESGID, gid), unix.Setgroups(groups)) == nil {
			runtime.UnlockOSThread()
		}
	}()
	if err := errors.Join(unix.Setgroups(a.Groups), setEffective(unix.SYS_SETRESGID, a.GID), setEffective(unix.SYS_SETRESUID, a.UID)); err != nil {
		return fmt.Errorf("cannot act as user %d: %w", a.UID, err)
	}
	return act()
}

// setEffective changes an id of this thread alone. Go's own functions change those of every thread.
func setEffective(call uintptr, id int) error {
	const unchanged = ^uintptr(0)
	if _, _, errno := unix.RawSyscall(call, unchanged, uintptr(id), unchanged); errno != 0 {
		return errno
	}
	return nil
}
