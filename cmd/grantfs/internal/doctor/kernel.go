package doctor

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/fusefs"
)

const (
	// Linux 6.1 brought O_TMPFILE to FUSE, and is the oldest that the tests boot.
	oldestMajor, oldestMinor = 6, 1

	fuseDevice = "/dev/fuse"
	cgroupRoot = "/sys/fs/cgroup/"
)

func examineKernel() []Finding { return []Finding{checkRelease(), checkFUSE(), checkCgroups()} }

func checkRelease() Finding {
	release := fusefs.RunningRelease()
	if !release.AtLeast(oldestMajor, oldestMinor) {
		return failed("kernel", fmt.Errorf("this is Linux %s, which is too old", release), fmt.Sprintf("boot Linux %d.%d or later", oldestMajor, oldestMinor))
	}
	return passed("kernel", "Linux %s", release)
}

func checkFUSE() Finding {
	const fix = "run `modprobe fuse`; in a container, pass " + fuseDevice + " in"
	device, err := os.OpenFile(fuseDevice, os.O_RDWR, 0)
	if errors.Is(err, os.ErrPermission) {
		return failed("fuse", err, "run as root, or give "+fuseDevice+" its usual mode 0666")
	} else if err != nil {
		return failed("fuse", err, fix)
	}
	defer device.Close()
	var st unix.Stat_t
	if err := unix.Fstat(int(device.Fd()), &st); err != nil || st.Rdev != unix.Mkdev(10, 229) {
		return failed("fuse", errors.New(fuseDevice+" is not the FUSE device"), fix)
	}
	return passed("fuse", "%s opens", fuseDevice)
}

// checkCgroups looks for the controllers that enforce a grant's limits, and freeze a run that is cut off.
func checkCgroups() Finding {
	version, missing := 2, []string{"cpu", "memory", "pids"}
	if list, err := os.ReadFile(cgroupRoot + "cgroup.controllers"); err == nil {
		missing = slices.DeleteFunc(missing, func(name string) bool { return slices.Contains(strings.Fields(string(list)), name) })
	} else {
		version, missing = 1, slices.DeleteFunc(append(missing, "freezer"), func(name string) bool {
			_, err := os.Stat(cgroupRoot + name + "/cgroup.procs")
			return err == nil
		})
	}
	if len(missing) > 0 {
		return failed("cgroups", fmt.Errorf("%s lacks the controllers %s", cgroupRoot, strings.Join(missing, ", ")),
			"mount cgroups there, and take any cgroup_disable= off the kernel's command line")
	}
	return passed("cgroups", "version %d, with the controllers that limits need", version)
}
