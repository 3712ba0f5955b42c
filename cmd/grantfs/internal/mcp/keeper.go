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

// KeepFlag makes `grantfs mcp` call Keep.
const KeepFlag = "keep"

// startKeeper starts a process that ends a container if this one is killed before it can do so itself.
func startKeeper(container string) (dismiss func(), err error) {
	keeper := exec.Command("/proc/self/exe", "mcp", "--"+KeepFlag, container)
	keeper.Args[0], keeper.SysProcAttr = os.Args[0], &syscall.SysProcAttr{Setsid: true} // a client may kill the whole group
	_, err = keeper.StdinPipe()
	if err == nil {
		err = keeper.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("cannot start the sandbox's keeper: %w", err)
	}
	return func() {
		_ = keeper.Process.Kill()
		_ = keeper.Wait() // which reports that
	}, nil
}

// Keep removes a container once standard input has ended, as it does when the server dies.
func Keep(ctx context.Context, container string) error {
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
