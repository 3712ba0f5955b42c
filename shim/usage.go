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

// oomControlOf returns the file in which cgroup v1 counts the OOM kills of a process's cgroup, or "" under v2. Under
// v1, runc's OOM event can arrive after the exit.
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

// exitOf returns the exit for a status, and notes whether it was an OOM kill. The status alone cannot tell, since a
// shell passes on that of a command that was killed.
func (c *container) exitOf(status int) receipt.Exit {
	exit := receipt.Exit{Workload: status}
	if status == statusKilled {
		control, _ := os.ReadFile(c.first.Load().oomControl)
		if _, kills, counted := strings.Cut(string(control), "\noom_kill "); c.oomKilled.Load() || counted && kills[0] != '0' {
			exit.Stop = receipt.OutOfMemory
		}
	}
	return exit
}

// unlinked returns the bytes in the files of the container's root that have no name and are still open. Processes and
// descriptors come and go, so what cannot be read is skipped.
func (c *container) unlinked() (bytes int64) {
	pids, _ := c.first.Load().pids()
	rooted, holders := []int{c.pid()}, pids
	if c.gVisor != nil {
		// gVisor's kernel holds every file. The container's root is that of its file server, another process of the cgroup.
		rooted, holders = pids, rooted
	}
	roots := map[uint64]bool{}
	for _, pid := range rooted {
		if root, err := statCached(fmt.Sprintf("/proc/%d/root", pid)); err == nil {
			roots[root.Mnt_id] = true
		}
	}
	seen := map[uint64]bool{}
	for _, pid := range holders {
		files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
		for _, file := range files {
			if st, err := statCached(file); err == nil && roots[st.Mnt_id] && st.Nlink == 0 && !seen[st.Ino] {
				seen[st.Ino] = true
				bytes += int64(st.Blocks) * 512
			}
		}
	}
	return bytes
}

// statCached is statx with no request to a FUSE server, which might be this process.
func statCached(path string) (st unix.Statx_t, err error) {
	err = unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC, unix.STATX_BASIC_STATS|unix.STATX_MNT_ID, &st)
	return st, err
}
