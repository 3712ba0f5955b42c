// Package attach joins this process's terminal, input and signals to a command in a sandbox.
package attach

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/cli/ui"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/launch"
	"github.com/grantfs/grantfs/shim/envd"
)

// interruptsToKill is how many SIGINTs end a command that ignores them.
const interruptsToKill = 3

// Flags are -e, -i and -t.
type Flags struct {
	env                   []string
	Interactive, Terminal bool
}

// AddEnv gives cmd the flag -e.
func (f *Flags) AddEnv(cmd *cobra.Command) {
	flags := pflag.NewFlagSet("-e", pflag.ContinueOnError)
	flags.StringArrayVarP(&f.env, "env", "e", nil, "set `NAME=VALUE` in the sandbox, or pass on NAME from here (repeatable)")
	ui.AddShared(cmd, flags)
}

// AddTerminal gives cmd the flags -i and -t.
func (f *Flags) AddTerminal(cmd *cobra.Command) {
	flags := pflag.NewFlagSet("-it", pflag.ContinueOnError)
	flags.BoolVarP(&f.Interactive, "interactive", "i", false, "pass standard input to the command")
	flags.BoolVarP(&f.Terminal, "tty", "t", false, "give the command a terminal")
	ui.AddShared(cmd, flags)
}

// Env checks the flags, and returns the command's variables as NAME=VALUE.
func (f *Flags) Env() (env []string, err error) {
	if f.Interactive && f.Terminal && !term.IsTerminal(int(os.Stdin.Fd())) {
		return nil, ui.Misuse("-it needs a terminal on standard input: use -i alone for a pipe")
	}
	if name := os.Getenv("TERM"); f.Terminal && name != "" {
		env = []string{"TERM=" + name}
	}
	for _, setting := range f.env {
		name, value, given := strings.Cut(setting, "=")
		if !given {
			value, given = os.LookupEnv(name)
		}
		if name == "" || !given {
			return nil, ui.Misuse("-e %q is neither NAME=VALUE nor a variable that is set here", name)
		}
		env = append(env, name+"="+value)
	}
	return env, nil
}

// Run runs a command with this process's input, as far as the flags say, and returns its status. It uses this process's
// output where cmd names none.
func (f *Flags) Run(ctx context.Context, client *envd.Client, cmd envd.Command) (int, error) {
	if cmd.Stdout == nil {
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	}
	if f.Interactive && cmd.Stdin == nil {
		cmd.Stdin = os.Stdin
	}
	if f.Terminal {
		cmd.Terminal = new(terminalSize())
	}
	if fd := int(os.Stdin.Fd()); f.Terminal && f.Interactive {
		state, err := term.MakeRaw(fd)
		if err != nil {
			return 0, fmt.Errorf("cannot take over the terminal: %w", err)
		}
		defer func() { _ = term.Restore(fd, state) }() // it fails only if the terminal has gone
	}
	caught := make(chan os.Signal, 16)
	launch.Catch(caught)
	defer signal.Stop(caught)
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	signals, sizes := make(chan syscall.Signal, 16), make(chan envd.Size, 16)
	cmd.Signals, cmd.Resize = signals, sizes
	go relay(ctx, caught, signals, sizes, stop, f.Terminal)
	status, err := client.Run(ctx, cmd)
	switch {
	case errors.Is(err, syscall.EPIPE): // like the writer in a shell's pipeline, the command ends when its reader has gone
		return statusSignal + int(syscall.SIGPIPE), nil
	case errors.Is(err, context.Canceled):
		return statusSignal + int(syscall.SIGKILL), nil
	}
	return status, err
}

// statusSignal plus a signal's number is the status of a process that the signal killed.
const statusSignal = 128

// relay passes signals on until ctx ends. It calls kill if the user insists.
func relay(ctx context.Context, caught <-chan os.Signal, signals chan<- syscall.Signal, sizes chan<- envd.Size, kill func(), terminal bool) {
	for interrupts := 0; ; {
		var sig os.Signal
		select {
		case <-ctx.Done():
			return
		case sig = <-caught:
		}
		if sig == syscall.SIGINT {
			interrupts++
		}
		switch {
		case interrupts == interruptsToKill:
			kill()
		case sig == syscall.SIGWINCH && terminal:
			offer(sizes, terminalSize())
		case sig != syscall.SIGWINCH && sig != syscall.SIGPIPE:
			offer(signals, sig.(syscall.Signal))
		}
	}
}

// offer drops a value that finds no room, as the kernel drops a signal that is pending already.
func offer[T any](to chan<- T, value T) {
	select {
	case to <- value:
	default:
	}
}

func terminalSize() envd.Size {
	for _, f := range []*os.File{os.Stdout, os.Stdin} {
		if width, height, err := term.GetSize(int(f.Fd())); err == nil {
			return envd.Size{Cols: uint16(width), Rows: uint16(height)}
		}
	}
	return envd.Size{Cols: 80, Rows: 24}
}
