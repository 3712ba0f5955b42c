package rig

import (
	"fmt"
	"io/fs"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// inventory is what exists at one time.
type inventory struct {
	processes map[int][]string
	mounts    []*mountinfo.Info
}

func (r *Rig) inventory() inventory { return inventory{processes(), r.mountTable()} }

// added returns what has appeared since the rig began.
func (r *Rig) added() inventory {
	now := r.inventory()
	maps.DeleteFunc(now.processes, func(pid int, _ []string) bool { return r.before.processes[pid] != nil })
	now.mounts = slices.DeleteFunc(now.mounts, func(m *mountinfo.Info) bool {
		return slices.ContainsFunc(r.before.mounts, func(old *mountinfo.Info) bool { return old.ID == m.ID })
	})
	return now
}

// Leftovers describes the mounts, processes, cgroups and multipart uploads that exist beside the rig's own.
func (r *Rig) Leftovers() []string {
	var found []string
	added := r.added()
	for pid, args := range added.processes {
		program, _, _ := strings.Cut(args[0], ": ") // PostgreSQL's workers add what they are doing
		if !slices.Contains([]string{"grantd", "grantfs-store", "minio", "garage", "containerd", "postgres"}, filepath.Base(program)) {
			found = append(found, fmt.Sprintf("process %d: %.200s", pid, strings.Join(args, " ")))
		}
	}
	for _, m := range added.mounts {
		if !slices.Contains(r.kept, m.Mountpoint) {
			found = append(found, "mount "+m.Mountpoint+" ("+m.FSType+")")
		}
	}
	for _, dir := range cgroups() {
		found = append(found, "cgroup "+dir)
	}
	for _, key := range r.uploads() {
		found = append(found, "multipart upload "+key)
	}
	return found
}

// checkLeftovers ends in order what the test itself left running, and then requires that nothing else remains.
func (r *Rig) checkLeftovers() {
	if r.t.Failed() {
		return
	}
	if r.Store != nil {
		r.Proxy.Heal()
		r.Store.Start()
	}
	r.Grantd.Start()
	if r.Store == nil {
		r.connectToBuiltin() // it may have moved in a restart
	}
	for _, p := range r.started {
		if !p.Ended() {
			_ = p.cmd.Cancel() // it may have just ended
			<-p.done
		}
	}
	for _, m := range r.mounts {
		if m.Mounted() {
			r.Grantfs("unmount", m.Dir).OK()
		}
	}
	r.removeContainers()
	var left []string
	if !poll(patience/2, func() bool {
		left = r.Leftovers()
		return len(left) == 0
	}) {
		r.t.Errorf("left behind:\n%s", strings.Join(left, "\n"))
	}
}

func (r *Rig) tearDown() {
	const bridge = "nerdctl0"
	if r.t.Failed() {
		r.showLogs()
	}
	if !poll(patience, r.sweep) {
		r.t.Errorf("rig: cannot remove everything: %v", r.added().processes)
	}
	if r.Proxy != nil {
		r.Proxy.Close()
	}
	poll(patience, func() bool { return removeCgroups() == nil }) // a dying process holds its cgroup for a moment
	// The rigs of one test share a network namespace, and the next one's nerdctl would refuse a subnet that is taken.
	if _, err := net.InterfaceByName(bridge); err == nil {
		r.Check(exec.Command("ip", "link", "delete", bridge).Run())
	}
}

// sweep kills the processes and detaches the mounts that have appeared, and reports whether there were none.
func (r *Rig) sweep() bool {
	added := r.added()
	for pid := range added.processes {
		_ = syscall.Kill(pid, syscall.SIGKILL) // the next sweep sees what stayed
	}
	thaw()
	for _, m := range slices.Backward(added.mounts) {
		flags := unix.MNT_DETACH
		if strings.HasPrefix(m.FSType, "fuse") {
			flags |= unix.MNT_FORCE
		}
		_ = unix.Unmount(m.Mountpoint, flags)
	}
	return len(added.processes)+len(added.mounts) == 0
}

// note adds to the record of commands, which is shown if the test fails.
func (r *Rig) note(format string, args ...any) {
	fmt.Fprintf(&r.log, "%s %.1000s\n", time.Now().Format("15:04:05.000"), fmt.Sprintf(format, args...))
}

func (r *Rig) showLogs() {
	r.t.Logf("──── commands\n%s", tail(r.log.String(), 60))
	logs, _ := filepath.Glob(r.Dir + "/*.log") // the pattern is well formed
	mounts := r.added().mounts
	_ = filepath.WalkDir(StateDir, func(path string, d fs.DirEntry, err error) error {
		isFUSE := func(m *mountinfo.Info) bool { return m.Mountpoint == path && strings.HasPrefix(m.FSType, "fuse") }
		if slices.ContainsFunc(mounts, isFUSE) {
			return fs.SkipDir
		}
		if err == nil && d.Type().IsRegular() && (d.Name() == "log" || strings.HasSuffix(path, ".log")) {
			logs = append(logs, path)
		}
		return nil
	})
	for _, path := range logs {
		data, _ := os.ReadFile(path) // a run may have just removed it
		lines := slices.DeleteFunc(strings.Split(string(data), "\n"), containerdNoise.MatchString)
		if text := tail(strings.Join(lines, "\n"), 40); text != "" {
			r.t.Logf("──── %s\n%s", path, text)
		}
	}
}

var containerdNoise = regexp.MustCompile(`loading plugin|load plugin|plugin config|fsverity|NRI|config migrate|serving\.\.\.`)
