package shim

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/containerd/cgroups/v3"
)

// The freezer is part of every cgroup of version 2, so a machine with the hybrid layout can test it too.
func TestFreezerOfVersion2(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	root := cgroupRoot
	if cgroups.Mode() != cgroups.Unified {
		root = filepath.Join(cgroupRoot, "unified")
	}
	dir, err := os.MkdirTemp(root, "grantfs-test-")
	must(err)
	defer os.Remove(dir)
	group, err := os.Open(dir)
	must(err)
	defer group.Close()
	sleeper := exec.Command("sleep", "600")
	sleeper.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(group.Fd())}
	must(sleeper.Start())
	defer func() { _, _ = sleeper.Process.Kill(), sleeper.Wait() }()

	f := freezer{dir, freezerV2}
	for _, frozen := range []bool{true, false} {
		must(f.set(frozen))
		for start := time.Now(); ; time.Sleep(time.Millisecond) {
			events, err := os.ReadFile(filepath.Join(dir, "cgroup.events"))
			must(err)
			if strings.Contains(string(events), "frozen 1") == frozen {
				break
			}
			if time.Since(start) > time.Minute {
				t.Fatalf("want frozen %t, and the kernel says %q", frozen, events)
			}
		}
		if pids, err := f.pids(); err != nil || !slices.Equal(pids, []int{sleeper.Process.Pid}) {
			t.Errorf("got the processes %v (%v)", pids, err)
		}
	}
}
