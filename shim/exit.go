package shim

// A client must not learn that a container has exited before its changes are published. This file covers every way of
// learning it: events, Wait, State, Kill, Pids and Delete. Until the publish ends, the container seems to be running.

import (
	"context"
	"syscall"
	"time"

	eventtypes "github.com/containerd/containerd/api/events"
	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	tasktypes "github.com/containerd/containerd/api/types/task"
	"github.com/containerd/containerd/v2/core/events"
	"github.com/containerd/containerd/v2/core/runtime"
	shimlib "github.com/containerd/containerd/v2/pkg/shim"
	"github.com/containerd/errdefs"
	"github.com/containerd/errdefs/pkg/errgrpc"
	"github.com/containerd/log"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/grantfs/grantfs/grantd/fault"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// exitFilter drops runc's events about a container's end, since the service sends its own later. It must not wait for a
// publish, because the events of a whole pod pass through it one by one.
type exitFilter struct {
	shimlib.Publisher
	s *service
}

// Publish implements events.Publisher.
func (f exitFilter) Publish(ctx context.Context, topic string, event events.Event) error {
	switch e := event.(type) {
	case *eventtypes.TaskDelete:
		return nil
	case *eventtypes.TaskOOM:
		if c, err := f.s.find(e.GetContainerID()); err == nil {
			c.oomKilled.Store(true)
		}
	case *eventtypes.TaskExit:
		switch c, err := f.s.find(e.GetContainerID()); {
		case err != nil:
		case c.pid() != int(e.GetPid()): // an exec may have its container's id, so the pid decides
			c.logExit(c.takeExec(e.GetID()), e.GetExitStatus())
		case !c.exited.Swap(true):
			go f.s.finishContainer(c, e)
			return nil
		}
	}
	return f.Publisher.Publish(ctx, topic, event)
}

// finishContainer publishes what an exited container wrote, and then reports its exit.
func (s *service) finishContainer(c *container, e *eventtypes.TaskExit) {
	if err := c.thawForExit(); err != nil {
		log.L.WithError(err).Warn("cannot thaw an exited container")
	}
	status := int(e.GetExitStatus())
	if c.spare != nil {
		s.endSpare(c)
	}
	if c.unstarted.Load() {
		status = statusNotCreated
	}
	if c.isPause() {
		s.endPause()
	} else {
		fault.Point("shim-exited")
		c.children.Close()
		result := receipt.Exit{Workload: status}
		if c.session != nil {
			result = c.session.Exited(status)
		}
		c.logExit(c.process, uint32(result.Workload))
		if result.Stop == "" {
			result = c.exitOf(result.Workload) // this reads the cgroup, which is removed along with gVisor
		}
		if c.gVisor != nil {
			if err := c.gVisor.remove(); err != nil {
				log.L.WithError(err).Warn("cannot remove an exited container from runsc")
			}
		}
		c.output.Drain()
		status = c.pod.leave(c, result).Status()
		fault.Point("shim-published")
	}
	c.marker.Exit = &exit{Pid: e.GetPid(), Status: uint32(status), At: time.Now()}
	c.saveMarker()
	fault.Point("shim-settled")
	close(c.finished)
	e.ExitStatus, e.ExitedAt = c.exit()
	s.announce(e)
	close(c.announced)
	if c.detached {
		s.removeDetached(c)
	}
}

// saveMarker only logs a failure, since an outdated marker just makes the clean-up after a dead shim more cautious.
func (c *container) saveMarker() {
	if err := c.marker.write(c.bundle); err != nil {
		log.L.WithError(err).Warn("cannot update the marker")
	}
}

// exit returns how a finished container ended.
func (c *container) exit() (uint32, *timestamppb.Timestamp) {
	return c.marker.Exit.Status, timestamppb.New(c.marker.Exit.At)
}

func (s *service) announce(e events.Event) {
	if err := s.events.Publish(s.background, runtime.GetTopic(e), e); err != nil {
		log.L.WithError(err).Warn("cannot send an event now; it is queued")
	}
}

func await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return errgrpc.ToGRPC(ctx.Err())
	}
}

// Wait returns when a process has exited and, if it was the container's first, the run has published.
func (s *service) Wait(ctx context.Context, r *taskapi.WaitRequest) (*taskapi.WaitResponse, error) {
	if r.GetExecID() != "" {
		return s.runc.Wait(ctx, r)
	}
	c, err := s.find(r.GetID())
	if err != nil {
		return nil, err
	}
	if err := await(ctx, c.finished); err != nil {
		return nil, err
	}
	status, at := c.exit()
	return &taskapi.WaitResponse{ExitStatus: status, ExitedAt: at}, nil
}

// State adds to runc's view what runc does not know: the freezer and the publish.
func (s *service) State(ctx context.Context, r *taskapi.StateRequest) (*taskapi.StateResponse, error) {
	c, err := s.find(r.GetID())
	if err != nil {
		return nil, err
	}
	state, err := s.runc.State(ctx, r)
	if err == nil && r.GetExecID() == "" {
		c.output.Describe(state)
	}
	switch {
	case err != nil:
		return nil, err
	case state.GetStatus() == tasktypes.Status_RUNNING && c.freezeReasons().frozen():
		state.Status = tasktypes.Status_PAUSED
	case state.GetStatus() != tasktypes.Status_STOPPED || r.GetExecID() != "":
	case closed(c.finished):
		state.ExitStatus, state.ExitedAt = c.exit()
	default:
		state.Status, state.ExitStatus, state.ExitedAt = tasktypes.Status_RUNNING, 0, timestamppb.New(time.Time{})
	}
	return state, nil
}

// Kill sends a signal. No signal cuts a publish short.
func (s *service) Kill(ctx context.Context, r *taskapi.KillRequest) (*emptypb.Empty, error) {
	sig := syscall.Signal(r.GetSignal())
	c, err := s.find(r.GetID())
	switch {
	case err != nil:
		return nil, err
	case r.GetExecID() != "" && c.gVisor != nil:
		return &emptypb.Empty{}, s.killExec(ctx, c, r)
	case r.GetExecID() != "":
		return s.runc.Kill(ctx, r)
	case closed(c.finished):
		return nil, errgrpc.ToGRPCf(errdefs.ErrNotFound, "process already finished")
	case !c.exited.Load():
		err = c.signal(sig, r.GetAll())
	}
	// Docker waits ten seconds for the exit after this call, and then assumes that the container has stopped.
	if err == nil && sig == syscall.SIGKILL && c.isDocker {
		err = await(ctx, c.finished)
	}
	return &emptypb.Empty{}, err
}

// Pids lists the container's processes, and always at least one. A restarting containerd treats an empty list as a
// leaked shim, and would end the publish or lose its status.
func (s *service) Pids(ctx context.Context, r *taskapi.PidsRequest) (*taskapi.PidsResponse, error) {
	c, err := s.find(r.GetID())
	if err != nil {
		return nil, err
	}
	list := &taskapi.PidsResponse{}
	switch {
	case c.exited.Load():
	case c.freezeReasons().frozen() || c.gVisor != nil: // runsc would list pids that mean nothing on the node
		var pids []int
		pids, err = c.first.Load().pids()
		for _, pid := range pids {
			list.Processes = append(list.Processes, &tasktypes.ProcessInfo{Pid: uint32(pid)})
		}
	default:
		list, err = s.runc.Pids(ctx, r)
	}
	if err == nil && len(list.GetProcesses()) == 0 {
		list.Processes = []*tasktypes.ProcessInfo{{Pid: uint32(c.pid())}}
	}
	return list, err
}

// Delete removes a process that has exited or never started. For a container's first it waits for the publish.
func (s *service) Delete(ctx context.Context, r *taskapi.DeleteRequest) (*taskapi.DeleteResponse, error) {
	if r.GetExecID() != "" {
		return s.runc.Delete(ctx, r)
	}
	c, err := s.find(r.GetID())
	if err != nil {
		return nil, err
	}
	state, err := s.runc.State(ctx, &taskapi.StateRequest{ID: c.id})
	switch {
	case err != nil:
		return nil, err
	case state.GetStatus() == tasktypes.Status_CREATED:
		if err := c.signal(syscall.SIGKILL, true); err != nil {
			return nil, err
		}
	case state.GetStatus() != tasktypes.Status_STOPPED:
		return nil, errgrpc.ToGRPCf(errdefs.ErrFailedPrecondition, "cannot delete a running process")
	}
	if err := await(ctx, c.announced); err != nil {
		return nil, err
	}
	deleted, err := s.runc.Delete(ctx, r)
	if err != nil {
		return nil, err
	}
	c.output.Close()
	s.forget(c)
	c.marker.Deleted = true
	c.saveMarker()
	deleted.ExitStatus, deleted.ExitedAt = c.exit()
	s.announce(&eventtypes.TaskDelete{
		ContainerID: c.id, Pid: deleted.GetPid(), ExitStatus: deleted.GetExitStatus(), ExitedAt: deleted.GetExitedAt(),
	})
	return deleted, nil
}
