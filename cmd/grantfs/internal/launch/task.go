package launch

import (
	"context"
	"errors"
	"syscall"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/errdefs"

	"github.com/grantfs/grantfs/grantd/receipt"
)

const retryAfter = 100 * time.Millisecond

func (c *Client) runTask(ctx context.Context, container containerd.Container, box Sandbox, caught *signals) (int, error) {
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
	if caught.wantEnd() {
		return 0, errors.New("interrupted before the sandbox started")
	}
	if err := task.Start(ctx); err != nil {
		return 0, explain(err)
	}

	exited := make(chan int)
	go func() { exited <- c.wait(ctx, task) }()
	inputEnded, outputFailed := streams.inputEnded, streams.outputFailed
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
		case sig := <-caught.queue:
			err = caught.forward(ctx, task, box, sig.(syscall.Signal))
		}
		if err != nil && !errdefs.IsNotFound(err) {
			c.notef("cannot reach the sandbox: %v", err)
		}
	}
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
			c.notef("the sandbox's shim has died; recovery takes over what it wrote")
			return receipt.StatusUnpublished
		}
		if !told {
			told = true
			c.notef("waiting for containerd: %v", err)
		}
	}
}
