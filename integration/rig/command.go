package rig

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"time"
)

// Cmd is a command that has not started.
type Cmd struct {
	Args []string
	Dir  string
	// Env is added to the rig's environment.
	Env   []string
	Stdin io.Reader
	// Stdout, if set, gets the standard output, which Process and Result then lack.
	Stdout io.Writer
	// Timeout is when the command is killed and the test fails. The default is three minutes.
	Timeout time.Duration

	r *Rig
}

// Command prepares a command.
func (r *Rig) Command(args ...string) *Cmd { return &Cmd{Args: args, r: r} }

// untimed leaves a command to the timeout of the whole test binary.
func (c *Cmd) untimed() *Cmd {
	c.Timeout = math.MaxInt64
	return c
}

// Grantfs runs the grantfs command.
func (r *Rig) Grantfs(args ...string) Result {
	r.t.Helper()
	return r.Command(append([]string{"grantfs"}, args...)...).Run()
}

// Script prepares a bash script that runs in dir on the node and stops at its first failure.
func (r *Rig) Script(dir, script string) *Cmd {
	// The shell changes directory, because a fork that does so blocks this process for as long as a mount is stuck.
	return r.Command("bash", "-euo", "pipefail", "-c", `cd "$1"; `+script, "bash", dir)
}

// Sh runs a Script.
func (r *Rig) Sh(dir, script string) Result {
	r.t.Helper()
	return r.Script(dir, script).Run()
}

// Run runs the command to its end.
func (c *Cmd) Run() Result {
	c.r.t.Helper()
	return c.Start().Wait()
}

// Process is a command that has started. The rig kills it when the test ends.
type Process struct {
	PID int

	r              *Rig
	line           string
	cmd            *exec.Cmd
	stdin          io.WriteCloser
	stdout, stderr buffer
	done           chan struct{}
	timedOut       bool
}

var tokens = regexp.MustCompile(`eyJ[\w-]+\.[\w-]+\.[\w-]+`)

// Start starts the command. Unless Stdin is set, its standard input stays open for Send until Wait.
func (c *Cmd) Start() *Process {
	r := c.r
	r.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), cmp.Or(c.Timeout, 3*patience))
	cmd := exec.CommandContext(ctx, c.Args[0], c.Args[1:]...)
	p := &Process{r: r, cmd: cmd, line: tokens.ReplaceAllString(strings.Join(c.Args, " "), "TOKEN"), done: make(chan struct{})}
	cmd.Dir, cmd.Env = c.Dir, append(os.Environ(), c.Env...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = c.Stdin, &p.stdout, &p.stderr
	if c.Stdout != nil {
		cmd.Stdout = c.Stdout
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = 5 * time.Second // for descendants that keep the output open
	var err error
	if c.Stdin == nil {
		p.stdin, err = cmd.StdinPipe()
	}
	err = errors.Join(err, cmd.Start())
	if err != nil {
		cancel()
		r.t.Fatalf("%s: %v", p.line, err)
	}
	p.PID = cmd.Process.Pid
	r.note("[%d] $ %s", p.PID, p.line)
	go func() {
		defer close(p.done)
		defer cancel()
		_ = cmd.Wait() // Result has the status
		p.timedOut = ctx.Err() != nil
		r.note("[%d] %v %s", p.PID, cmd.ProcessState, tail(p.stderr.String(), 8))
	}()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.started = append(r.started, p)
	return p
}

// Send writes to the process's standard input.
func (p *Process) Send(text string) {
	p.r.t.Helper()
	_, err := io.WriteString(p.stdin, text)
	p.r.Check(err)
}

// Signal sends the process a signal, unless it has ended.
func (p *Process) Signal(s syscall.Signal) { _ = p.cmd.Process.Signal(s) }

// Ended reports whether the process has ended.
func (p *Process) Ended() bool { return closed(p.done) }

// Output returns what the process has written so far: its standard output, then its standard error.
func (p *Process) Output() string { return p.stdout.String() + p.stderr.String() }

// Await waits until Output contains text.
func (p *Process) Await(text string) {
	p.r.t.Helper()
	poll(patience, func() bool { return p.Ended() || strings.Contains(p.Output(), text) })
	if !strings.Contains(p.Output(), text) {
		p.r.t.Fatalf("%s\ndid not print %q, only:\n%s", p.line, text, p.Output())
	}
}

// Wait closes the process's standard input and waits for its end.
func (p *Process) Wait() Result {
	p.r.t.Helper()
	if p.stdin != nil {
		_ = p.stdin.Close() // it is closed already if the process has ended
	}
	<-p.done
	res := Result{Stdout: p.stdout.String(), Stderr: p.stderr.String(), Status: p.cmd.ProcessState.ExitCode(), t: p.r.t, line: p.line}
	if status, ok := p.cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		res.Status = 128 + int(status.Signal())
	}
	if p.timedOut {
		p.r.t.Fatalf("timed out: %v", res)
	}
	return res
}

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	// Status is the exit status, or 128 plus the number of the signal that killed the command.
	Status int

	t    T
	line string
}

func (res Result) String() string {
	return fmt.Sprintf("%s\nstatus %d\nstdout: %s\nstderr: %s", res.line, res.Status, tail(res.Stdout, 40), tail(res.Stderr, 40))
}

// OK ends the test unless the status is 0. It returns the standard output without surrounding space.
func (res Result) OK() string {
	res.t.Helper()
	return strings.TrimSpace(res.Exits(0).Stdout)
}

// Prints ends the test unless the status is 0 and the standard output, without surrounding space, is want.
func (res Result) Prints(want string) {
	res.t.Helper()
	if res.OK() != want {
		res.t.Fatalf("want the output %q from %v", want, res)
	}
}

// Exits ends the test unless the status is want and the standard error contains each of messages.
func (res Result) Exits(want int, messages ...string) Result {
	res.t.Helper()
	if res.Status != want {
		res.t.Fatalf("want status %d from %v", want, res)
	}
	for _, message := range messages {
		if !strings.Contains(res.Stderr, message) {
			res.t.Fatalf("want the message %q from %v", message, res)
		}
	}
	return res
}

// Fails is Exits for any status but 0.
func (res Result) Fails(messages ...string) Result {
	res.t.Helper()
	if res.Status == 0 {
		res.t.Fatalf("want a failure from %v", res)
	}
	return res.Exits(res.Status, messages...)
}

// buffer is a bytes.Buffer that may be read while it is written.
type buffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}

func tail(text string, lines int) string {
	all := strings.Split(strings.TrimSpace(text), "\n")
	return strings.Join(all[max(0, len(all)-lines):], "\n")
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
