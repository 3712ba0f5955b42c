package isolate

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// The namespaces' first process never reaches main. It has to reap orphans, which would take exit statuses away from
// os/exec if the program proper did it.
func init() {
	if os.Getenv(roleVar) != roleInit {
		return
	}
	status, err := supervise()
	if err != nil {
		fmt.Fprintf(os.Stderr, "isolate: %v\n", err)
		status = 1
	}
	os.Exit(status)
}

func supervise() (int, error) {
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return 0, fmt.Errorf("cannot make mounts private: %w", err)
	}
	if err := unix.Mount("proc", "/proc", "proc", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return 0, fmt.Errorf("cannot mount /proc: %w", err)
	}
	if err := raiseLoopback(); err != nil {
		return 0, fmt.Errorf("cannot bring up loopback: %w", err)
	}
	inherited, err := mountinfo.GetMounts(nil)
	if err != nil {
		return 0, err
	}
	cmd := self(roleInside)
	if err := start(cmd); err != nil {
		return 0, err
	}
	defer abortFUSE(inherited)
	go func() {
		awaitDying(cmd.Process.Pid)
		abortFUSE(inherited)
	}()
	return reap(cmd.Process.Pid)
}

func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	req, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	req.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, req)
}

// reap collects children until pid ends, and returns its status as a shell would.
func reap(pid int) (int, error) {
	for {
		var status unix.WaitStatus
		ended, err := unix.Wait4(-1, &status, 0, nil)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return 0, err
		case ended == pid && status.Signaled():
			return 128 + int(status.Signal()), nil
		case ended == pid:
			return status.ExitStatus(), nil
		}
	}
}

// dying matches the status of a main thread that has ended, or that has SIGKILL (0x100) pending.
var dying = regexp.MustCompile(`(?m)^State:\tZ|^SigPnd:\t\w*[13579bdf]\w\w$`)

// awaitDying returns once pid has begun to die. If one of its threads is waiting for its own FUSE server it gets no
// further than that, and wait(2) does not report it.
func awaitDying(pid int) {
	for range time.Tick(time.Second) {
		if status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)); err != nil || dying.Match(status) {
			return
		}
	}
}

// abortFUSE fails the requests that are pending on FUSE mounts made in this namespace. It spares inherited ones, because
// an abort reaches every namespace that has the mount.
func abortFUSE(inherited []*mountinfo.Info) {
	mounts, _ := mountinfo.GetMounts(nil) // nothing more can be done on the way out
	for _, m := range mounts {
		same := func(o *mountinfo.Info) bool { return o.Major == m.Major && o.Minor == m.Minor }
		if strings.HasPrefix(m.FSType, "fuse") && !slices.ContainsFunc(inherited, same) {
			_ = unix.Unmount(m.Mountpoint, unix.MNT_FORCE|unix.MNT_DETACH)
		}
	}
}
