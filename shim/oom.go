package shim

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/containerd/cgroups/v3"
	"github.com/containerd/cgroups/v3/cgroup1"
	"github.com/containerd/cgroups/v3/cgroup2"

	"github.com/grantfs/grantfs/grantd/receipt"
)

const statusKilled = 128 + int(syscall.SIGKILL)

// oomCounter reads the kernel's count of a cgroup's OOM kills, because runc's event can come after the exit, or never.
type oomCounter struct {
	file string
	// original tells the file from that of a cgroup which was made later at the same path, and counts from zero.
	original os.FileInfo
	// Under cgroup v2, parent is the file of the cgroup above, whose count includes this one's and began at parentBefore.
	parent       string
	parentBefore int64
}

func oomCounterOf(pid int) (c oomCounter) {
	if cgroups.Mode() != cgroups.Unified {
		if group, err := cgroup1.PidPath(pid)(cgroup1.Memory); err == nil {
			c.file = filepath.Join(cgroupRoot, string(cgroup1.Memory), group, "memory.oom_control")
		}
	} else if group, err := cgroup2.PidGroupPath(pid); err == nil {
		c.file, c.parent = filepath.Join(cgroupRoot, group, "memory.events"), filepath.Join(cgroupRoot, group, "../memory.events")
		c.parentBefore, _ = oomKills(c.parent)
	}
	c.original, _ = os.Stat(c.file) // then there is no count
	return c
}

func oomKills(file string) (kills int64, ok bool) {
	text, _ := os.ReadFile(file) // then there is no count
	_, rest, _ := strings.Cut(string(text), "\noom_kill ")
	_, err := fmt.Sscan(rest, &kills)
	return kills, err == nil
}

// killed reports whether the kernel has killed a process of the cgroup. systemd removes a cgroup as soon as it is empty.
// The count above it then decides, unless the shim itself has killed the container.
func (c oomCounter) killed(byShim bool) bool {
	kills, ok := oomKills(c.file)
	if now, _ := os.Stat(c.file); kills > 0 || ok && os.SameFile(now, c.original) {
		return kills > 0
	}
	kills, _ = oomKills(c.parent)
	return kills > c.parentBefore && !byShim
}

// exitOf returns the exit for a status, and notes whether it was an OOM kill. The status alone cannot tell, since a
// shell passes on that of a command that was killed.
func (c *container) exitOf(status int) receipt.Exit {
	exit := receipt.Exit{Workload: status}
	if status == statusKilled && (c.oomKilled.Load() || c.first.Load().oom.killed(c.killed.Load())) {
		exit.Stop = receipt.OutOfMemory
	}
	return exit
}
