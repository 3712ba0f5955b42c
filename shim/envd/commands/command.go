package commands

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"sync/atomic"
	"syscall"

	"github.com/containerd/containerd/v2/pkg/sys/reaper"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/shim/envd"
)

// The statuses of a program that did not start, as in a shell, and of one whose own is unknown.
const (
	statusUnknown   = 125
	statusCannotRun = 126
	statusNotFound  = 127
)

// command is a process that leads a group of its own, with its input and output.
type command struct {
	req    *envd.StartRequest
	output *output
	// owner is nil for a command without an ID.
	owner *owner

	// ready is closed when the command has started, or has failed to. The fields below it are fixed from then on.
	ready chan struct{}
	pid   int
	stdio stdio
	input input

	exited atomic.Bool
}

// start starts cmd, and calls exited with its status after the last of its output. A program that is missing or cannot
// be run counts as one that said so and exited.
func (c *command) start(cmd *exec.Cmd, exited func(status int)) (err error) {
	cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, &syscall.SysProcAttr{})
	cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Setpgid = true, false
	s := &c.stdio
	if c.req.PTY != nil {
		err = s.openTerminal(cmd, c.req.PTY.Size)
	} else {
		err = s.openPipes(cmd, c.req.Stdin == nil || *c.req.Stdin)
	}
	defer closeAll(s.theirs...)
	if err != nil {
		closeAll(s.stdin, s.stdout, s.stderr, s.terminal)
		return fmt.Errorf("cannot set up the command's input and output: %w", err)
	}
	if user := cmd.SysProcAttr.Credential; user != nil {
		s.giveTo(user.Uid)
	}
	exits, err := reaper.Default.Start(cmd)
	if err != nil {
		closeAll(s.stdin, s.stdout, s.stderr, s.terminal)
		return c.failed(err, exited)
	}
	c.pid = cmd.Process.Pid
	c.input = input{file: cmp.Or(s.terminal, s.stdin), terminal: s.terminal != nil, turn: make(chan struct{}, 1)}
	finish := s.pass(c.output)
	go func() {
		status, err := reaper.Default.Wait(cmd, exits)
		if err != nil {
			status = statusUnknown
		}
		c.exited.Store(true)
		_ = cmd.Process.Release() // exec keeps a descriptor for a process that it did not reap itself
		finish()
		exited(status)
	}()
	return nil
}

func (c *command) failed(err error, exited func(status int)) error {
	if errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.ENOMEM) {
		return envd.Busy("cannot start a command: the sandbox is at its limit of processes or memory", "end some of its processes")
	}
	status, cause := statusCannotRun, cmp.Or(errors.Unwrap(err), err)
	if errors.Is(err, fs.ErrNotExist) {
		status = statusNotFound
	}
	message := fmt.Sprintf("grantfs: cannot run %.200q: %v", c.req.Process.Cmd, cause)
	if c.req.PTY != nil {
		c.output.add(&envd.DataEvent{PTY: []byte(message + "\r\n")})
	} else {
		c.output.add(&envd.DataEvent{Stderr: []byte(message + "\n")})
	}
	c.exited.Store(true)
	exited(status)
	return nil
}

var errEnded = api.Errorf(api.CodeNotFound, "the command has ended")

func (c *command) running() bool {
	select {
	case <-c.ready:
		return !c.exited.Load()
	default:
		return false
	}
}

// signal signals the command's group. After the command's exit, its number may be another's.
func (c *command) signal(signal syscall.Signal) error {
	if !c.running() {
		return errEnded
	}
	err := syscall.Kill(-c.pid, signal)
	if errors.Is(err, syscall.ESRCH) {
		return errEnded
	}
	return err
}

func (c *command) kill() {
	_ = c.signal(syscall.SIGKILL) // it may have ended
}

// cost is about the memory that the command's request and output take.
func (c *command) cost() int {
	const perString = 16
	req := c.req
	cost := c.output.size() + len(req.Process.Cmd) + len(req.Process.Cwd) + len(req.Tag) + len(req.ID) + len(req.User) + len(req.Extra)
	for _, arg := range req.Process.Args {
		cost += perString + len(arg)
	}
	for name, value := range req.Process.Envs {
		cost += 2*perString + len(name) + len(value)
	}
	return cost
}

func endEvent(status int) *envd.EndEvent {
	end := &envd.EndEvent{ExitCode: status, Exited: true, Status: fmt.Sprintf("exit status %d", status)}
	if status != 0 {
		end.Error = end.Status
	}
	return end
}

// attach opens a stream of output: the owner's after the events that it has received, and anyone else's from now on.
func (c *command) attach(asOwner bool, received int64) (*cursor, error) {
	if asOwner {
		return c.owner.attach(received)
	}
	return c.output.open(), nil
}

func (c *command) detach(stream *cursor) {
	c.output.close(stream)
	if c.owner != nil {
		c.owner.detach(stream)
	}
}
