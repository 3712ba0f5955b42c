package launch

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/containerd/containerd/api/services/tasks/v1"
	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/errdefs"
	"github.com/containerd/errdefs/pkg/errgrpc"

	"github.com/grantfs/grantfs/grantd/receipt"
)

// retryAfter is the pause between calls while containerd restarts, which takes well under a second.
const retryAfter = 100 * time.Millisecond

func (c *Client) runTask(ctx context.Context, container containerd.Container, streams *streams, caught *signals) (int, error) {
	box := streams.box
	task, err := container.NewTask(ctx, streams.creator())
	if err != nil {
		return 0, Explain(err)
	}
	defer func() {
		if _, err := task.Delete(ctx, containerd.WithProcessKill); err != nil && !errdefs.IsNotFound(err) {
			c.notef("cannot remove the task of container %s: %v", box.ID, err)
		}
	}()
	if box.beforeStart != nil {
		if err := box.beforeStart(); err != nil {
			return 0, err
		}
	}
	restore, err := makeRaw(box)
	if err != nil {
		return 0, err
	}
	defer restore()
	if caught.wantEnd() || streams.isAbandoned() {
		return 0, errors.New("interrupted before the sandbox started")
	}
	relaying, stop := context.WithCancel(ctx)
	defer stop()
	go c.relayStreams(relaying, task, streams)
	go caught.relay(relaying, task, box)

	status, err := c.execute(ctx, task)
	if err == nil {
		task.IO().Wait() // Delete would cut off what is still on its way
	}
	return status, err
}

// execute starts a task and returns its exit status.
func (c *Client) execute(ctx context.Context, task containerd.Task) (status int, err error) {
	err = c.retry(ctx, func() error { return c.start(ctx, task) })
	if err == nil {
		err = c.retry(ctx, func() error { return wait(ctx, task, &status) })
	}
	switch {
	case err == nil:
		return status, nil
	case !lost(ctx, task):
		return 0, Explain(err)
	}
	c.notef("the sandbox's shim has died; recovery takes over what it wrote")
	return receipt.StatusUnpublished, nil
}

// start may be repeated, since containerd can go away after starting a task and before saying so.
func (c *Client) start(ctx context.Context, task containerd.Task) error {
	if state, err := task.Status(ctx); err != nil || state.Status != containerd.Created {
		return err
	}
	// task.Start would close the streams on any error.
	_, err := c.containerd.TaskService().Start(ctx, &tasks.StartRequest{ContainerID: task.ID()})
	return errgrpc.ToNative(err)
}

// wait sets status once the task has exited. Any failure is worth another try as long as the task exists.
func wait(ctx context.Context, task containerd.Task, status *int) error {
	exits, err := task.Wait(ctx)
	if err == nil {
		exit := <-exits
		*status, err = int(exit.ExitCode()), exit.Error()
	}
	if err != nil && !lost(ctx, task) {
		return errdefs.ErrUnavailable.WithMessage(err.Error())
	}
	return err
}

// lost reports whether containerd has lost a task, which it does when the shim dies.
func lost(ctx context.Context, task containerd.Task) bool {
	_, err := task.Status(ctx)
	return errdefs.IsNotFound(err)
}

// relayStreams tells the sandbox when this process's input or output has ended.
func (c *Client) relayStreams(ctx context.Context, task containerd.Task, s *streams) {
	for inputEnded, abandoned := s.inputEnded, s.abandoned; ; {
		var err error
		select {
		case <-ctx.Done():
			return
		case <-inputEnded:
			inputEnded, err = nil, c.retry(ctx, func() error { return task.CloseIO(ctx, containerd.WithStdinCloser) })
		case <-abandoned:
			// Like the writer in a shell's pipeline, the sandbox ends when its reader has gone.
			abandoned, err = nil, c.retry(ctx, func() error { return task.Kill(ctx, syscall.SIGKILL) })
		}
		warn(ctx, c.notef, err)
	}
}

// retry repeats a call for as long as containerd is unreachable.
func (c *Client) retry(ctx context.Context, call func() error) error {
	err := call()
	if errdefs.IsUnavailable(err) {
		c.notef("waiting for containerd: %v", err)
	}
	for ; errdefs.IsUnavailable(err) && ctx.Err() == nil; err = call() {
		time.Sleep(retryAfter)
	}
	return err
}

// warn reports that something could not be delivered to a sandbox, unless that is because it has ended.
func warn(ctx context.Context, notef func(format string, args ...any), err error) {
	if err != nil && ctx.Err() == nil && !errdefs.IsNotFound(err) {
		notef("cannot reach the sandbox: %v", err)
	}
}
