// Package isolate runs a program again in network, mount and PID namespaces of its own. There it can reach nothing but
// its own loopback, and its mounts, processes and temporary files end with it, however it ends.
//
//	func TestMain(m *testing.M) {
//		isolate.Enter()
//		m.Run()
//	}
package isolate

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
)

// roleVar tells the three processes apart: the caller, the namespaces' init, and the program proper.
const (
	roleVar    = "GRANTFS_ISOLATE"
	roleInit   = "init"
	roleInside = "inside"
)

// Enter returns only inside the namespaces. Outside, it runs the program there and exits with its status.
func Enter() {
	if !Inside() {
		os.Exit(Spawn())
	}
}

// Inside reports whether this process runs in the namespaces.
func Inside() bool { return os.Getenv(roleVar) == roleInside }

// Spawn runs this program in new namespaces, with a TMPDIR of its own, and returns its exit status.
func Spawn() int {
	status, err := spawn()
	if err != nil {
		fmt.Fprintf(os.Stderr, "isolate: %v\n", err)
		return 1
	}
	return status
}

func spawn() (status int, err error) {
	tmp, err := os.MkdirTemp("", "gfs") // short, because socket paths are limited to 107 bytes
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(tmp)) }()
	if err := os.Chmod(tmp, 0o777|os.ModeSticky); err != nil {
		return 0, err
	}
	cmd := self(roleInit)
	cmd.Env = append(cmd.Env, "TMPDIR="+tmp, "AWS_EC2_METADATA_DISABLED=true")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID,
		Pdeathsig:  syscall.SIGKILL,
	}
	runtime.LockOSThread() // Pdeathsig fires when the starting thread ends
	defer runtime.UnlockOSThread()
	if err := start(cmd); err != nil {
		return 0, fmt.Errorf("cannot create namespaces: %w\n  hint: run as root, for example with sudo make test", err)
	}
	if err := cmd.Wait(); cmd.ProcessState == nil {
		return 0, err
	}
	return cmd.ProcessState.ExitCode(), nil
}

// self returns a command that runs this program as the given role.
func self(role string) *exec.Cmd {
	return &exec.Cmd{
		Path: "/proc/self/exe", Args: os.Args, Env: append(os.Environ(), roleVar+"="+role),
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
	}
}

// start starts cmd and passes it the signals that would otherwise end this process before it.
func start(cmd *exec.Cmd) error {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGHUP, syscall.SIGPIPE)
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() {
		for s := range signals {
			_ = cmd.Process.Signal(s) // it may have ended
		}
	}()
	return nil
}
