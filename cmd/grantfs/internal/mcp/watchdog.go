package mcp

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/launch"
)

// WatchdogFlag makes `grantfs mcp` call Watchdog.
const WatchdogFlag = "watchdog"

// startWatchdog starts a process that removes a container if this one is killed before it can do so itself.
func startWatchdog(container string) (dismiss func(), err error) {
	watchdog := exec.Command("/proc/self/exe", "mcp", "--"+WatchdogFlag, container)
	watchdog.Args[0], watchdog.SysProcAttr = os.Args[0], &syscall.SysProcAttr{Setsid: true} // a client may kill the whole group
	_, err = watchdog.StdinPipe()
	if err == nil {
		err = watchdog.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("cannot start the sandbox's watchdog: %w", err)
	}
	return func() {
		_ = watchdog.Process.Kill()
		_ = watchdog.Wait() // its status is of no interest
	}, nil
}

// Watchdog removes a container once standard input has ended, as it does when the server dies.
func Watchdog(ctx context.Context, container string) error {
	if _, err := io.Copy(io.Discard, os.Stdin); err != nil {
		return err
	}
	containerd, err := launch.Dial(func(string, ...any) {})
	if err != nil {
		return err
	}
	defer containerd.Close()
	return containerd.Remove(ctx, container)
}
