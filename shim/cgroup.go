package shim

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/containerd/cgroups/v3"
	"github.com/containerd/cgroups/v3/cgroup1"
	"github.com/containerd/cgroups/v3/cgroup2"

	"github.com/grantfs/grantfs/shim/spawn"
)

const (
	cgroupRoot = "/sys/fs/cgroup"
	// freezeTimeout is how long to wait for a cgroup's last task to freeze. One that takes longer is blocked in the
	// kernel, where it can do no harm.
	freezeTimeout = 200 * time.Millisecond
)

// freezer is the cgroup through which a container is paused.
//
// runc cannot do this for us. A task that waits for a FUSE reply does not freeze until it has one, so runc gives up and
// thaws the others, just when grantd is away and they must stop.
type freezer struct {
	dir string
	freezerFiles
}

// freezerFiles are the file names and values that one version of cgroups uses.
type freezerFiles struct{ control, freeze, thaw, state, frozen string }

var (
	freezerV1 = freezerFiles{control: "freezer.state", freeze: "FROZEN", thaw: "THAWED", state: "freezer.state", frozen: "FROZEN"}
	freezerV2 = freezerFiles{control: "cgroup.freeze", freeze: "1", thaw: "0", state: "cgroup.events", frozen: "frozen 1"}
)

func freezerAt(dir string) freezer {
	if cgroups.Mode() == cgroups.Unified {
		return freezer{dir, freezerV2}
	}
	return freezer{dir, freezerV1}
}

func freezerOf(pid int) (freezer, error) {
	if cgroups.Mode() == cgroups.Unified {
		group, err := cgroup2.PidGroupPath(pid)
		return freezerAt(filepath.Join(freezerRoot(), group)), err
	}
	group, err := cgroup1.PidPath(pid)(cgroup1.Freezer)
	return freezerAt(filepath.Join(freezerRoot(), group)), err
}

// freezerRoot returns where the hierarchy that has the freezer is mounted.
func freezerRoot() string {
	if cgroups.Mode() == cgroups.Unified {
		return cgroupRoot
	}
	return filepath.Join(cgroupRoot, string(cgroup1.Freezer))
}

// set freezes or thaws. A task that is still in the kernel when it returns freezes before it runs its own code again.
func (f freezer) set(frozen bool) error {
	control := filepath.Join(f.dir, f.control)
	if !frozen {
		return os.WriteFile(control, []byte(f.thaw), 0)
	}
	if err := os.WriteFile(control, []byte(f.freeze), 0); err != nil {
		return err
	}
	for start := time.Now(); time.Since(start) < freezeTimeout; time.Sleep(time.Millisecond) {
		if state, err := os.ReadFile(filepath.Join(f.dir, f.state)); err != nil || strings.Contains(string(state), f.frozen) {
			return err
		}
	}
	return nil
}

// signal signals every process.
func (f freezer) signal(sig syscall.Signal) error {
	pids, err := f.pids()
	for _, pid := range pids {
		if failure := syscall.Kill(pid, sig); !errors.Is(failure, syscall.ESRCH) {
			err = errors.Join(err, failure)
		}
	}
	return err
}

// kill kills every process, frozen or not.
func (f freezer) kill() error { return errors.Join(f.signal(syscall.SIGKILL), f.set(false)) }

func (f freezer) pids() ([]int, error) {
	list, err := os.ReadFile(filepath.Join(f.dir, "cgroup.procs"))
	own, _ := os.ReadFile(filepath.Join(f.dir, spawn.OwnCgroup, "cgroup.procs")) // it exists only after a spawn
	var pids []int
	for field := range strings.FieldsSeq(string(list) + string(own)) {
		// A process outside our PID namespace is listed as 0, which to kill(2) means our own group.
		if pid, _ := strconv.Atoi(field); pid > 0 {
			pids = append(pids, pid)
		}
	}
	return pids, err
}
