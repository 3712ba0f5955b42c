package launch

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/errdefs"

	"github.com/grantfs/grantfs/grantd/receipt"
)

const (
	// interruptsToKill is how many SIGINTs end a sandbox whose first process ignores them, as the kernel makes it do
	// unless it has a handler.
	interruptsToKill = 3
	retryAfter       = 100 * time.Millisecond
)

// signals are those sent to this process and meant for the sandbox.
type signals chan os.Signal

func catchSignals() signals {
	s := make(signals, 16)
	// With SIGPIPE caught, a closed output is an error from write and not the end of this process.
	signal.Notify(s, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT,
		syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGWINCH, syscall.SIGPIPE)
	return s
}

func (s signals) stop() { signal.Stop(s) }

func (c *Client) runTask(ctx context.Context, container containerd.Container, box Sandbox, caught signals) (int, error) {
	streams := newStreams(box)
	task, err := container.NewTask(ctx, streams.creator())
	if err != nil {
		return 0, explain(err)
	}
	defer func() {
		if _, err := task.Delete(ctx, containerd.WithProcessKill); err != nil && !errdefs.IsNotFound(err) {
			c.notef("cannot remove the task of container %s: %v", box.ID, err)
		}
	}()
	restore, err := makeRaw(box)
	if err != nil {
		return 0, err
	}
	defer restore()
	if err := task.Start(ctx); err != nil {
		return 0, explain(err)
	}

	exited := make(chan int)
	go func() { exited <- c.wait(ctx, task) }()
	inputEnded, outputFailed, interrupts := streams.inputEnded, streams.outputFailed, 0
	for {
		var err error
		select {
		case status := <-exited:
			task.IO().Wait() // Delete would cut off what is still on its way
			return status, nil
		case <-inputEnded:
			inputEnded, err = nil, task.CloseIO(ctx, containerd.WithStdinCloser)
		case <-outputFailed:
			// Like the writer in a shell's pipeline, the sandbox ends when its reader has gone.
			outputFailed, err = nil, task.Kill(ctx, syscall.SIGKILL)
		case sig := <-caught:
			if sig == syscall.SIGINT {
				interrupts++
			}
			err = c.forward(ctx, task, box, sig.(syscall.Signal), interrupts)
		}
		if err != nil && !errdefs.IsNotFound(err) {
			c.notef("cannot reach the sandbox: %v", err)
		}
	}
}

func (c *Client) forward(ctx context.Context, task containerd.Task, box Sandbox, sig syscall.Signal, interrupts int) error {
	switch {
	case sig == syscall.SIGPIPE:
		return nil
	case sig == syscall.SIGWINCH:
		if width, height, ok := terminalSize(box); ok {
			return task.Resize(ctx, uint32(width), uint32(height))
		}
		return nil
	case sig == syscall.SIGINT && interrupts == interruptsToKill-1:
		c.notef("interrupt once more to kill the sandbox; what it wrote is still published")
	case sig == syscall.SIGINT && interrupts >= interruptsToKill:
		sig = syscall.SIGKILL
	}
	err := task.Kill(ctx, sig)
	if errdefs.IsUnavailable(err) && interrupts >= interruptsToKill {
		// Nothing can be done while containerd is away, so let the next signal end this process.
		signal.Reset()
	}
	return err
}

// wait returns the sandbox's exit status. It outlasts a restart of containerd.
func (c *Client) wait(ctx context.Context, task containerd.Task) int {
	for told := false; ; time.Sleep(retryAfter) {
		exits, err := task.Wait(ctx)
		if err == nil {
			exit := <-exits
			if err = exit.Error(); err == nil {
				return int(exit.ExitCode())
			}
		}
		if _, state := task.Status(ctx); errdefs.IsNotFound(state) {
			c.notef("the sandbox's shim has died; recovery publishes what it wrote")
			return receipt.StatusUnpublished
		}
		if !told {
			told = true
			c.notef("waiting for containerd: %v", err)
		}
	}
}
