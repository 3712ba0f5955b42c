package shim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/log"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/grantfs/grantfs/fusefs/fault"
	"github.com/grantfs/grantfs/fusefs/run"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/conf"
	"github.com/grantfs/grantfs/overlaycapture"
	"github.com/grantfs/grantfs/shim/spec"
)

const (
	specFile = "config.json"
	// statusNotCreated is recorded for a container that runc could not create. It is what clients exit with then.
	statusNotCreated = 125
)

// plan is a container that has passed every check that needs no grantd.
type plan struct {
	spec    *specs.Spec
	request spec.Request
	overlay overlaycapture.Overlay
	node    conf.Node
}

// Create verifies the grant, mounts the workspace, and only then has runc create the confined container.
func (s *service) Create(ctx context.Context, r *taskapi.CreateTaskRequest) (*taskapi.CreateTaskResponse, error) {
	s.creating.Lock()
	defer s.creating.Unlock()
	p, err := s.check(r)
	if err != nil {
		return nil, refusal(err)
	}
	c := &container{
		id: r.GetID(), bundle: r.GetBundle(),
		created: make(chan struct{}), settled: make(chan struct{}), announced: make(chan struct{}),
	}
	defer close(c.created)
	if err := s.enterRun(ctx, c, p); err != nil {
		c.unmark()
		return nil, refusal(err)
	}
	fault.Point("shim-mounted")
	s.track(c)
	created, err := s.createSandbox(ctx, c, p, r)
	if err != nil {
		s.forget(c)
		c.pod.leave(c, statusNotCreated)
		c.unmark()
		return nil, err
	}
	c.setFirst(int(created.GetPid()))
	var devicesErr error
	c.devices, devicesErr = networkDevices(c.pid())
	if err := errors.Join(devicesErr, c.pod.keepNetwork(c.pid())); err != nil {
		// runc's service has the container now, so it ends like any other.
		log.G(ctx).WithError(errors.Join(err, c.signal(syscall.SIGKILL, true))).Error("cannot find the container's network")
	}
	c.pod.enforce() // the run may have stopped or frozen meanwhile
	return created, nil
}

// check reads a request and readies it for runc. It leaves no trace on the node.
func (s *service) check(r *taskapi.CreateTaskRequest) (p plan, err error) {
	if r.GetCheckpoint() != "" {
		return p, errCheckpoint
	}
	read, err := readJSON[specs.Spec](filepath.Join(r.GetBundle(), specFile))
	if err != nil {
		return p, err
	}
	p.spec = &read
	if p.request, err = spec.ReadRequest(p.spec, r.GetID()); err != nil {
		return p, err
	}
	if err = spec.Check(p.spec, s.pod.pids()); err != nil {
		return p, err
	}
	if p.overlay, err = pinOverlay(r.GetRootfs()); err != nil {
		return p, err
	}
	p.node, r.Options, err = readOptions(r.GetOptions(), p.spec.Linux.CgroupsPath)
	return p, err
}

// enterRun makes c a member of the shim's run, which it starts if none is under way.
func (s *service) enterRun(ctx context.Context, c *container, p plan) error {
	if s.pod != nil {
		joined, err := s.pod.join(c, p.request)
		if err != nil {
			return err
		}
		if joined {
			c.pod = s.pod
			return nil
		}
	}
	program, err := findProgram()
	if err != nil {
		return err
	}
	options := run.Options{
		Node: p.node, ID: api.NewID(), Token: p.request.Token, Agent: p.request.Audience, Program: program,
		Info: api.RunInfo{
			Kind: api.KindSandbox, Image: p.request.Image, Command: p.spec.Process.Args, Container: c.id, Pod: p.request.Pod,
		},
	}
	options.UID, options.GID = spec.Owner(p.spec)
	// The marker comes first, so that a shim that dies while the run starts is cleaned up after.
	if err := c.mark(options); err != nil {
		return err
	}
	if c.pod, err = startPod(ctx, options, c); err != nil {
		return err
	}
	s.pod = c.pod
	return nil
}

// createSandbox confines the spec and hands it to runc.
func (s *service) createSandbox(
	ctx context.Context, c *container, p plan, r *taskapi.CreateTaskRequest,
) (*taskapi.CreateTaskResponse, error) {
	if err := c.confine(p); err != nil {
		return nil, refusal(err)
	}
	return s.runc.Create(ctx, r)
}

// confine writes the sandbox's spec over the client's, and tells the run what to capture.
func (c *container) confine(p plan) (err error) {
	r := c.pod.run
	if c.marker.Run == "" { // it joined a run
		if err := c.mark(c.pod.options); err != nil {
			return err
		}
	}
	if c.limits, err = spec.LimitsOf(r.Claims(), swapCounted()); err != nil {
		return err
	}
	box := spec.Sandbox{Limits: c.limits, Network: c.pod.networkPath(), Binds: []spec.Bind{
		{Source: r.Mountpoint, Destination: spec.Workspace, Writable: true},
		{Source: r.Socket, Destination: run.SandboxSocket},
		{Source: c.pod.options.Program, Destination: spec.Program},
	}}
	names := spec.NameFiles(p.spec)
	for _, place := range slices.Sorted(maps.Keys(names)) {
		file := filepath.Join(c.bundle, "grantfs-"+filepath.Base(place))
		// Every user of the sandbox reads these, whatever containerd's umask.
		if err := errors.Join(os.WriteFile(file, []byte(names[place]), 0o600), os.Chmod(file, 0o644)); err != nil {
			return err
		}
		box.Binds = append(box.Binds, spec.Bind{Source: file, Destination: place})
	}
	c.workdir = spec.Workdir(p.spec)
	if err := spec.Confine(p.spec, box); err != nil {
		return err
	}
	c.resources = p.spec.Linux.Resources
	confined, err := json.Marshal(p.spec)
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(c.bundle, specFile), confined, 0o600); err != nil {
		return err
	}
	p.overlay.Mountpoints = spec.Mountpoints(p.spec)
	err = r.AddContainer(run.Container{ID: c.id, Name: p.request.Name, Overlay: p.overlay, Refuge: refugeOf(p.overlay.Upper)})
	c.captured = err == nil
	return err
}

// mark notes in the bundle to which run the container belongs.
func (c *container) mark(o run.Options) error {
	c.marker = marker{Node: o.Node, Run: o.ID, InPod: o.Info.Pod != ""}
	if err := c.marker.write(c.bundle); err != nil {
		return fmt.Errorf("cannot note the run in the container's bundle: %w", err)
	}
	return nil
}

// unmark withdraws the marker of a container that never came to be, lest its clean-up stop the rest of a pod.
func (c *container) unmark() {
	if err := os.RemoveAll(filepath.Join(c.bundle, markerFile)); err != nil {
		log.L.WithError(err).Warn("cannot remove the marker")
	}
}
