package fusefs

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// Release is a version of Linux, as uname gives it.
type Release string

// RunningRelease returns that of this machine.
func RunningRelease() Release {
	var name unix.Utsname
	_ = unix.Uname(&name) // fails only for a bad pointer
	return Release(unix.ByteSliceToString(name.Release[:]))
}

// AtLeast reports whether r is that version or a later one.
func (r Release) AtLeast(major, minor int) bool {
	var ownMajor, ownMinor int
	_, _ = fmt.Sscanf(string(r), "%d.%d", &ownMajor, &ownMinor) // what cannot be read counts as old
	return ownMajor > major || ownMajor == major && ownMinor >= minor
}
