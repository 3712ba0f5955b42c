package rig

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// processes returns the arguments of every live process by its id. The PID namespace holds only the rig's own.
func processes() map[int][]string {
	found := map[int][]string{}
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline") // the pattern is well formed
	for _, file := range files {
		line, _ := os.ReadFile(file) // empty once the process has ended
		if pid, err := strconv.Atoi(filepath.Base(filepath.Dir(file))); err == nil && len(line) > 0 {
			found[pid] = strings.Split(strings.TrimSuffix(string(line), "\x00"), "\x00")
		}
	}
	return found
}

// PIDs returns in order the rig's processes that run the named program and have each of args among their arguments.
func (r *Rig) PIDs(program string, args ...string) []int {
	var pids []int
	for pid, line := range processes() {
		exe, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid)) // empty once the process has ended
		lacks := func(arg string) bool { return !slices.Contains(line, arg) }
		if (filepath.Base(line[0]) == program || filepath.Base(exe) == program) && !slices.ContainsFunc(args, lacks) {
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	return pids
}

// Shims returns the ids of the grantfs shims, or with a container's full id, of that container's.
func (r *Rig) Shims(container ...string) []int {
	return r.PIDs("containerd-shim-grantfs-v1", container...)
}

// Measure is Run, and also returns the most memory, in bytes, that the command or one of its children had resident.
func (c *Cmd) Measure() (Result, int64) {
	c.r.t.Helper()
	// A direct child's rusage would include this process's own peak, which it inherits until it execs.
	timed, report := *c, filepath.Join(c.r.TempDir(), "peak")
	timed.Args = append([]string{"/usr/bin/time", "--quiet", "--format=%M", "--output=" + report}, c.Args...)
	res := timed.Run()
	return res, c.r.parseKiB(c.r.ReadFile(report))
}

// PeakMemory returns the most memory, in bytes, that a live process has had resident.
func (r *Rig) PeakMemory(pid int) int64 {
	r.t.Helper()
	_, rest, _ := strings.Cut(r.ReadFile(fmt.Sprintf("/proc/%d/status", pid)), "VmHWM:")
	return r.parseKiB(rest)
}

func (r *Rig) parseKiB(text string) int64 {
	var kib int64
	_, err := fmt.Sscan(text, &kib)
	r.Check(err)
	return kib << 10
}
