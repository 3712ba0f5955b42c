package shim

import (
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/containerd/cgroups/v3"
	"github.com/containerd/cgroups/v3/cgroup1"
	"github.com/containerd/cgroups/v3/cgroup2"
	"golang.org/x/sys/unix"
)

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

// usage returns the processor time and the memory of the container's cgroup, or zeros if that has gone.
func (p *firstProcess) usage() (cpu time.Duration, memory int64) {
	group, err := p.cgroup()
	if err != nil {
		return 0, 0
	}
	if cgroups.Mode() == cgroups.Unified {
		if manager, err := cgroup2.Load(group); err == nil {
			stats, _ := manager.Stat()
			return time.Duration(stats.GetCPU().GetUsageUsec()) * time.Microsecond, int64(stats.GetMemory().GetUsage())
		}
	} else if manager, err := cgroup1.Load(cgroup1.StaticPath(group)); err == nil {
		stats, _ := manager.Stat(cgroup1.IgnoreNotExist)
		return time.Duration(stats.GetCPU().GetUsage().GetTotal()), int64(stats.GetMemory().GetUsage().GetUsage())
	}
	return 0, 0
}

// cgroup returns the path of the container's cgroup, from the root of a hierarchy.
func (p *firstProcess) cgroup() (string, error) {
	f, err := p.freezer()
	return strings.TrimPrefix(f.dir, freezerRoot()), err
}
