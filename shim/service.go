package shim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	eventtypes "github.com/containerd/containerd/api/events"
	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	tasktypes "github.com/containerd/containerd/api/types/task"
	shimlib "github.com/containerd/containerd/v2/pkg/shim"
	"github.com/containerd/errdefs"
	"github.com/containerd/errdefs/pkg/errgrpc"
	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/shim/spec"
)

var errCheckpoint = api.WithHint(errors.New("a sandbox cannot be checkpointed or restored: its workspace ends with its run"),
	"stop it and start it again; what it wrote is published")

// service is containerd's task API for sandboxes.
type service struct {
	runc   taskapi.TTRPCTaskService
	events shimlib.Publisher
	// background carries the namespace, and outlasts every request.
	background context.Context
	// containerd is the path of its socket.
	containerd string

	// creating is held while a container is created. It guards pod, which is the latest run, and pause.
	creating sync.Mutex
	pod      *pod
	pause    *pause

	mu         sync.Mutex
	containers map[string]*container
}

func (s *service) track(c *container) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.containers[c.id] = c
}

func (s *service) forget(c *container) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.containers, c.id)
}

// find returns a container that has a first process, waiting for a Create that is under way.
func (s *service) find(id string) (*container, error) {
	s.mu.Lock()
	c := s.containers[id]
	s.mu.Unlock()
	if c != nil {
		<-c.created
		if c.pid() != 0 {
			return c, nil
		}
	}
	return nil, errgrpc.ToGRPCf(errdefs.ErrNotFound, "container not created")
}

// Update changes a container's limits within those of its grant.
func (s *service) Update(ctx context.Context, r *taskapi.UpdateTaskRequest) (*emptypb.Empty, error) {
	c, err := s.find(r.GetID())
	if err != nil {
		return nil, err
	}
	if c.isPause() {
		return s.runc.Update(ctx, r)
	}
	if c.gVisor != nil {
		return nil, spec.EncodeRefusal(errGVisorUpdate)
	}
	if c.freezeReasons().disconnected {
		return nil, spec.EncodeRefusal(errDisconnected)
	}
	c.updating.Lock()
	defer c.updating.Unlock()
	// An update names only what changes, so it is laid over a copy of what is in force.
	var next specs.LinuxResources
	current, err := json.Marshal(c.resources)
	if err := errors.Join(err, json.Unmarshal(current, &next), json.Unmarshal(r.GetResources().GetValue(), &next)); err != nil {
		return nil, spec.EncodeRefusal(fmt.Errorf("cannot read the new limits: %w", err))
	}
	next.Devices = c.resources.Devices
	if err := c.limits.Bound(&next); err != nil {
		return nil, spec.EncodeRefusal(err)
	}
	r.Resources.Value, err = json.Marshal(next)
	if err != nil {
		return nil, err
	}
	done, err := s.runc.Update(ctx, r)
	if err == nil {
		c.resources = &next
	}
	return done, err
}

// Pause freezes a running container. Its grant's clock goes on.
func (s *service) Pause(ctx context.Context, r *taskapi.PauseRequest) (*emptypb.Empty, error) {
	c, err := s.find(r.GetID())
	if err != nil {
		return nil, err
	}
	state, err := s.runc.State(ctx, &taskapi.StateRequest{ID: c.id})
	if err != nil {
		return nil, err
	}
	err = c.updateFreeze(func(h *freezeState) error {
		if h.paused || h.dying || state.GetStatus() != tasktypes.Status_RUNNING {
			return errgrpc.ToGRPCf(errdefs.ErrFailedPrecondition, "cannot pause a container that is not running")
		}
		h.paused = true
		return nil
	})
	if err != nil {
		return nil, err
	}
	s.announce(&eventtypes.TaskPaused{ContainerID: c.id})
	return &emptypb.Empty{}, nil
}

// Resume undoes Pause. It does not thaw a run that is cut off from grantd, yet succeeds, because clients resume a
// frozen container in order to stop it.
func (s *service) Resume(_ context.Context, r *taskapi.ResumeRequest) (*emptypb.Empty, error) {
	c, err := s.find(r.GetID())
	if err != nil {
		return nil, err
	}
	err = c.updateFreeze(func(h *freezeState) error {
		if !h.paused && !h.disconnected {
			return errgrpc.ToGRPCf(errdefs.ErrFailedPrecondition, "cannot resume a container that is not paused")
		}
		h.paused = false
		return nil
	})
	if err != nil {
		return nil, err
	}
	s.announce(&eventtypes.TaskResumed{ContainerID: c.id})
	return &emptypb.Empty{}, nil
}

// Checkpoint refuses.
func (s *service) Checkpoint(context.Context, *taskapi.CheckpointTaskRequest) (*emptypb.Empty, error) {
	return nil, spec.EncodeRefusal(errCheckpoint)
}

// Shutdown ends the shim if it has no container, and none on the way.
func (s *service) Shutdown(ctx context.Context, r *taskapi.ShutdownRequest) (*emptypb.Empty, error) {
	s.creating.Lock()
	defer s.creating.Unlock()
	return s.runc.Shutdown(ctx, r)
}
