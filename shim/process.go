package shim

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"syscall"

	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/log"
	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/shim/spec"
)

// Start starts the container's first process or an exec, once that is in the run's log.
func (s *service) Start(ctx context.Context, r *taskapi.StartRequest) (*taskapi.StartResponse, error) {
	c, err := s.find(r.GetID())
	if err != nil {
		return nil, err
	}
	if c.isPause() {
		return s.runc.Start(ctx, r)
	}
	if err := cmp.Or(c.startErr, c.checkDevices()); err != nil {
		c.logRefusal(err)
		if r.GetExecID() == "" {
			err = errors.Join(err, c.signal(syscall.SIGKILL, true)) // otherwise it would wait for ever, and keep its run going
		}
		return nil, spec.EncodeRefusal(err)
	}
	if err := c.runnable(); err != nil {
		return nil, spec.EncodeRefusal(err)
	}
	process := c.process
	if r.GetExecID() != "" {
		c.mu.Lock()
		process = c.execs[r.GetExecID()]
		c.mu.Unlock()
	}
	if err := c.pod.run.Log().Once(receipt.Event{Kind: receipt.Exec, Target: c.id, Process: &process}); err != nil {
		return nil, spec.EncodeRefusal(fmt.Errorf("cannot start a process that the run's log has no room for: %w", err))
	}
	return s.runc.Start(ctx, r)
}

// Exec confines a further process, whose spec the client derives from its own copy of the container's.
func (s *service) Exec(ctx context.Context, r *taskapi.ExecProcessRequest) (*emptypb.Empty, error) {
	c, err := s.find(r.GetID())
	if err != nil {
		return nil, err
	}
	if c.isPause() {
		return nil, spec.EncodeRefusal(errPause)
	}
	var process specs.Process
	if err := json.Unmarshal(r.GetSpec().GetValue(), &process); err != nil {
		return nil, spec.EncodeRefusal(fmt.Errorf("cannot read the spec of the exec: %w", err))
	}
	if err := spec.CheckProcess(&process, c.pod.options.Token); err != nil {
		c.logRefusal(err)
		return nil, spec.EncodeRefusal(err)
	}
	if err := c.runnable(); err != nil {
		return nil, spec.EncodeRefusal(err)
	}
	c.setEnvironment(&process)
	spec.ConfineProcess(&process, c.workdir)
	r.Spec.Value, err = json.Marshal(process)
	if err != nil {
		return nil, err
	}
	done, err := s.runc.Exec(ctx, r)
	if err == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.execs[r.GetExecID()] = receipt.Process{Command: process.Args}
	}
	return done, err
}

// takeExec returns the description of an exec that has ended, and forgets it.
func (c *container) takeExec(id string) receipt.Process {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer delete(c.execs, id)
	return c.execs[id]
}

func (c *container) logExit(process receipt.Process, status uint32) {
	process.Status = int(status)
	if err := c.pod.run.Log().Once(receipt.Event{Kind: receipt.Exited, Target: c.id, Process: &process}); err != nil {
		log.L.WithError(err).Warn("cannot log an exit")
	}
}

// logRefusal notes why a process was not started in a run that is under way.
func (c *container) logRefusal(reason error) {
	c.pod.run.Log().Refuse(receipt.Event{Action: "start", Target: c.id, Reason: reason.Error()})
}
