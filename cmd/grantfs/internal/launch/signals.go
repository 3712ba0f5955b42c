package launch

import (
	"context"
	"os"
	"os/signal"
	"slices"
	"syscall"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/errdefs"

	"github.com/grantfs/grantfs/shim/process"
)

// interruptsToKill is how many SIGINTs end a sandbox that ignores them.
const interruptsToKill = 3

// Ending are the signals with which people and supervisors end a command.
var Ending = []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT}

// signals are those sent to this process and meant for the sandbox.
type signals struct {
	queue      chan os.Signal
	interrupts int
	notef      func(format string, args ...any)
}

// Catch sends to queue the signals that are meant for a command in the foreground.
func Catch(queue chan<- os.Signal) {
	// With SIGPIPE caught, a closed output is an error from write and not the end of this process.
	signal.Notify(queue, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGWINCH, syscall.SIGPIPE)
	for _, sig := range Ending {
		if !signal.Ignored(sig) { // as under nohup
			signal.Notify(queue, sig)
		}
	}
}

func (s *signals) stop() { signal.Stop(s.queue) }

// wantEnd empties the queue, and reports whether it held a signal to end.
func (s *signals) wantEnd() bool {
	for len(s.queue) > 0 {
		if slices.Contains(Ending, <-s.queue) {
			return true
		}
	}
	return false
}

// relay forwards signals until ctx ends.
func (s *signals) relay(ctx context.Context, task containerd.Task, box Sandbox) {
	for {
		select {
		case <-ctx.Done():
			return
		case sig := <-s.queue:
			warn(ctx, s.notef, s.forward(ctx, task, box, sig.(syscall.Signal)))
		}
	}
}

// forward gives a signal the effect that it would have on the command outside a sandbox.
func (s *signals) forward(ctx context.Context, task containerd.Task, box Sandbox, sig syscall.Signal) error {
	var options []containerd.KillOpts
	switch sig {
	case syscall.SIGPIPE:
		return nil
	case syscall.SIGWINCH:
		if width, height, ok := terminalSize(box); ok {
			return task.Resize(ctx, uint32(width), uint32(height))
		}
		return nil
	case syscall.SIGINT:
		options = append(options, containerd.WithKillAll) // as Ctrl-C reaches a whole pipeline
		s.interrupts++
		if s.interrupts == interruptsToKill-1 {
			s.notef("interrupt once more to kill the sandbox; what it wrote is still published")
		}
	}
	if slices.Contains(Ending, os.Signal(sig)) && (s.interrupts >= interruptsToKill || process.Unhandled(int(task.Pid()), sig)) {
		sig = syscall.SIGKILL
	}
	err := task.Kill(ctx, sig, options...)
	if errdefs.IsUnavailable(err) && sig == syscall.SIGKILL {
		s.stop() // nothing can be done while containerd is away, so let the next signal end this process
	}
	return err
}
