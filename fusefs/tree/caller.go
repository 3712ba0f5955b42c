package tree

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// Caller is the thread behind an operation.
type Caller struct {
	UID, GID, PID uint32
}

// status returns the words of one line of the caller's /proc status.
func (c Caller) status(field string) []string {
	text, _ := os.ReadFile("/proc/" + strconv.FormatUint(uint64(c.PID), 10) + "/status") // fails if the thread has ended, or is the kernel
	_, rest, _ := strings.Cut(string(text), "\n"+field+":")
	line, _, _ := strings.Cut(rest, "\n")
	return strings.Fields(line)
}

// Killed implements dircache.Waiter.
func (c Caller) Killed() bool {
	pending, _ := strconv.ParseUint(strings.Join(c.status("SigPnd"), ""), 16, 64)
	return pending&(1<<(syscall.SIGKILL-1)) != 0
}

func (c Caller) inGroup(gid uint32) bool {
	return c.GID == gid || slices.Contains(c.status("Groups"), strconv.FormatUint(uint64(gid), 10))
}
