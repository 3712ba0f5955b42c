package shim

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/containerd/cgroups/v3"
	"github.com/containerd/cgroups/v3/cgroup1"
	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/grantd/receipt"
)

const statusKilled = 128 + int(syscall.SIGKILL)

// oomControlOf returns the file in which cgroup v1 counts a process's group's kills for memory, or "". There runc's
// event for such a kill can come after the exit; under v2 it comes before.
func oomControlOf(pid int) string {
	if cgroups.Mode() == cgroups.Unified {
		return ""
	}
	group, err := cgroup1.PidPath(pid)(cgroup1.Memory)
	if err != nil {
		return ""
	}
	return filepath.Join(cgroupRoot, string(cgroup1.Memory), group, "memory.oom_control")
}

// ending tells whether a container that has exited with status was killed for memory. A shell passes on the status of
// a command that was.
func (c *container) ending(status int) receipt.Exit {
	exit := receipt.Exit{Workload: status}
	if status == statusKilled {
		control, _ := os.ReadFile(c.first.Load().oomControl)
		if _, kills, counted := strings.Cut(string(control), "\noom_kill "); c.starved.Load() || counted && kills[0] != '0' {
			exit.Stop = receipt.OutOfMemory
		}
	}
	return exit
}

// unlinked returns the bytes in the files of the container's root that have no name and are still open. Processes and
// descriptors come and go, so what cannot be read counts for nothing.
func (c *container) unlinked() (bytes int64) {
	pids, _ := c.first.Load().pids()
	rooted, holders := []int{c.pid()}, pids
	if c.gVisor != nil {
		// gVisor's kernel holds every file. The container's root is that of its file server, another process of the cgroup.
		rooted, holders = pids, rooted
	}
	roots := map[uint64]bool{}
	for _, pid := range rooted {
		if root, err := identify(fmt.Sprintf("/proc/%d/root", pid)); err == nil {
			roots[root.Mnt_id] = true
		}
	}
	seen := map[uint64]bool{}
	for _, pid := range holders {
		files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
		for _, file := range files {
			if st, err := identify(file); err == nil && roots[st.Mnt_id] && st.Nlink == 0 && !seen[st.Ino] {
				seen[st.Ino], bytes = true, bytes+int64(st.Blocks)*512
			}
		}
	}
	return bytes
}

// identify makes no request to a FUSE server, which might be this process.
func identify(path string) (st unix.Statx_t, err error) {
	err = unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC, unix.STATX_BASIC_STATS|unix.STATX_MNT_ID, &st)
	return st, err
}
