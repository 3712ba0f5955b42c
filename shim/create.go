package shim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/log"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/grantfs/grantfs/fusefs/run"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/conf"
	"github.com/grantfs/grantfs/grantd/fault"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/shim/gateway"
	"github.com/grantfs/grantfs/shim/spec"
)

const (
	specFile = "config.json"
	// statusNotCreated is recorded for a container that runc could not create. It is what clients exit with then.
	statusNotCreated = 125
)

// plan is what is known of a container without asking grantd.
type plan struct {
	spec    *specs.Spec
	request spec.Request
	root    rootfs
	node    conf.Node
	// served and podNetwork, the path of the pod's own network namespace, are set for a pod of the sandbox service.
	served     spec.Served
	podNetwork string
}

// Create verifies the grant, mounts the workspace, and only then has runc create the confined container.
func (s *service) Create(ctx context.Context, r *taskapi.CreateTaskRequest) (created *taskapi.CreateTaskResponse, err error) {
	s.creating.Lock()
	defer s.creating.Unlock()
	p, err := readPlan(r)
	if err != nil {
		return nil, spec.EncodeRefusal(err)
	}
	if spec.IsPause(p.spec, r.GetID()) {
		return s.createPause(ctx, r, p.spec)
	}
	if err := s.check(r, &p); err != nil {
		return nil, spec.EncodeRefusal(p.refuse(ctx, r.GetID(), err))
	}
	if p.request.Spare != "" {
		return s.createSpare(ctx, r, p)
	}
	c := newContainer(r)
	c.name, c.detached = p.request.Name, p.request.Detached
	c.process = receipt.Process{Image: p.request.Image, ImageDigest: p.request.ImageDigest, Command: p.spec.Process.Args}
	if c.name != "" {
		c.process.Container, c.process.Setting = c.name, spec.SettingOf(p.spec.Process)
	}
	defer close(c.created)
	if err := s.enterRun(ctx, c, p); err != nil {
		c.unmark()
		return nil, spec.EncodeRefusal(err)
	}
	fault.Point("shim-mounted")
	s.track(c)
	err = c.confine(ctx, p)
	if err != nil {
		err = spec.EncodeRefusal(err)
	} else {
		err = c.withLiveSpec(ctx, *p.spec, func() (err error) {
			created, err = s.createKeepingOutput(ctx, c, r)
			return err
		})
	}
	if created == nil {
		s.forget(c)
		c.logRefusal(err)
		c.pod.leave(c, receipt.Exit{Workload: statusNotCreated})
		c.unmark()
		return nil, err
	}
	c.setFirst(int(created.GetPid()))
	// runc's service owns the container now, so a failure from here on is reported by Start.
	c.startErr = err
	s.setUp(ctx, c, p)
	return created, nil
}

// setUp gives a container that has a process, and has run no workload yet, all that it needs from its run. It notes a
// failure in c.startErr.
func (s *service) setUp(ctx context.Context, c *container, p plan) {
	c.startErr = errors.Join(c.startErr, c.pod.connect(c), c.pod.run.Reached())
	if c.pod.control.Load() == nil {
		c.children = s.newSpawner(c, p)
		c.startErr = errors.Join(c.startErr, c.pod.serveControl(c, p))
	}
	if c.session != nil && c.startErr == nil {
		c.startErr = c.session.Restore(ctx)
	}
	c.pod.run.WatchRoot(c.id, run.Root{Upper: p.root.Upper, Elsewhere: func() int64 { return c.unlinked() + c.children.Disk() }})
	c.pod.enforce() // the run may have stopped or frozen meanwhile
}

// readPlan reads a request's spec and options, and gives it runc's options in their place.
func readPlan(r *taskapi.CreateTaskRequest) (p plan, err error) {
	read, err := readJSON[specs.Spec](filepath.Join(r.GetBundle(), specFile))
	if err != nil {
		return p, err
	}
	if read.Process == nil || read.Root == nil || read.Linux == nil {
		return p, errors.New("the container's spec describes no Linux process")
	}
	p.spec = &read
	options, err := readOptions(r.GetOptions())
	if err != nil {
		return p, err
	}
	r.Options, err = options.forRunc(read.Linux.CgroupsPath)
	if err != nil {
		return p, err
	}
	p.node, err = options.node()
	return p, err
}

// check completes the plan of a sandbox. It leaves no trace on the node.
func (s *service) check(r *taskapi.CreateTaskRequest, p *plan) (err error) {
	p.request, err = spec.ReadRequest(p.spec, r.GetID())
	s.identifyImage(r, p)
	if err != nil {
		return err
	}
	if r.GetCheckpoint() != "" {
		return errCheckpoint
	}
	node := spec.Node{Peers: s.pod.pids(), HostPaths: p.node.HostPaths, Exists: exists}
	if s.pause != nil {
		s.pause.Resolve(p.spec)
		node.Pause = s.pause.Pid
	}
	err = spec.Check(p.spec, node)
	if err != nil {
		return err
	}
	p.root, err = findRoot(r, p.spec)
	if err != nil {
		return err
	}
	return s.checkServed(r, p)
}

// options describes the run that a container would start.
func (p plan) options(id string) run.Options {
	o := run.Options{
		Node: p.node, ID: cmp.Or(p.request.Run, api.NewID()), Token: p.request.Token, Agent: p.request.Audience,
		Info: api.RunInfo{
			Kind: api.KindSandbox, Image: p.request.Image, ImageDigest: p.request.ImageDigest, Command: p.spec.Process.Args,
			Setting: spec.SettingOf(p.spec.Process), Container: id, Pod: p.request.Pod, Follows: p.request.Follows,
			Session: p.request.Session,
		},
	}
	o.UID, o.GID = spec.Owner(p.spec)
	o.RootUID = spec.RootUID(p.spec)
	return o
}

// refuse records in grantd a start that the shim refused, and returns the reason.
func (p plan) refuse(ctx context.Context, id string, reason error) error {
	if err := run.Refuse(ctx, p.options(id), reason); err != nil {
		log.G(ctx).WithError(err).Warn("cannot record a refused start")
	}
	return reason
}

// enterRun makes c a member of the shim's run, which it starts if none is under way.
func (s *service) enterRun(ctx context.Context, c *container, p plan) (err error) {
	if s.pod != nil {
		joined, err := s.pod.join(c, p.request)
		if err != nil {
			return p.refuse(ctx, c.id, err)
		}
		if joined {
			c.pod = s.pod
			return nil
		}
		if s.pause != nil {
			s.pod.release() // the pause container's exit waits only for the latest run
		}
	}
	options := p.options(c.id)
	options.Program, err = findProgram()
	if err == nil {
		// The marker comes first, so that a shim that dies while the run starts is cleaned up after.
		err = c.mark(options)
	}
	if err == nil && s.pause != nil {
		err = s.pause.mark(options) // it may be the only container left when the shim dies
	}
	if err != nil {
		return p.refuse(ctx, c.id, err)
	}
	c.pod, err = startPod(ctx, options, c, s.pause != nil && p.request.Session == "")
	if err != nil {
		return err
	}
	s.pod = c.pod
	return nil
}

// confine makes the client's spec that of a sandbox, and tells the run what to capture.
func (c *container) confine(ctx context.Context, p plan) (err error) {
	r := c.pod.run
	if c.marker.Run == "" { // it joined a run
		if err := c.mark(c.pod.options); err != nil {
			return err
		}
	}
	granted, err := r.Environment(ctx, "http://"+gateway.Address)
	if err != nil {
		return err
	}
	if r.Session != nil && c.pod.control.Load() == nil {
		p.spec.Process.Args, c.sessionEnv = spec.SessionInit, r.Session.Env
	}
	box := spec.Sandbox{Network: c.pod.networkPath(), Binds: binds(r.Mountpoint, r.Socket, c.pod.options.Program)}
	if err := c.shape(p, r.Claims(), granted, box); err != nil {
		return err
	}
	p.root.Mountpoints, p.root.Home = spec.Mountpoints(p.spec), spec.Home(p.spec)
	c.root = p.root.Overlay
	err = r.AddContainer(run.Container{
		ID: c.id, Name: c.name, Overlay: p.root.Overlay, Snapshot: filepath.Dir(p.root.Upper), KeepDir: p.root.refuge,
	})
	c.captured, c.process.Capture = err == nil, r.CaptureName(c.id)
	if c.captured && c.isDocker {
		// Docker's mount may have moved with the snapshot, and runc refuses a root behind a link.
		p.spec.Root.Path, err = filepath.EvalSymlinks(p.spec.Root.Path)
	}
	return err
}

// binds returns what every sandbox gets of the node.
func binds(workspace, socket, program string) []spec.Bind {
	return []spec.Bind{
		{Source: workspace, Destination: spec.Workspace, Writable: true},
		{Source: socket, Destination: run.SandboxSocket},
		{Source: program, Destination: spec.Program},
	}
}

// shape confines the plan's spec to claims, whose variables are granted. box has the binds and the network.
func (c *container) shape(p plan, claims *grant.Claims, granted []string, box spec.Sandbox) (err error) {
	c.limits, err = spec.LimitsOf(claims, swapCounted())
	if err != nil {
		return err
	}
	box.Limits, box.Open = c.limits, claims.Network == grant.OpenNetwork
	files := c.furnish(p, claims, granted)
	for _, place := range slices.Sorted(maps.Keys(files)) {
		file := filepath.Join(c.bundle, "grantfs-"+filepath.Base(place))
		// Every user of the sandbox reads these, whatever containerd's umask. A spare has them mounted already, so they are
		// written in place.
		if err := errors.Join(os.WriteFile(file, []byte(files[place]), 0o600), os.Chmod(file, 0o644)); err != nil {
			return err
		}
		box.Binds = append(box.Binds, spec.Bind{Source: file, Destination: place})
	}
	c.workdir = spec.Workdir(p.spec)
	if err := spec.Confine(p.spec, box); err != nil {
		return err
	}
	c.resources = p.spec.Linux.Resources
	return nil
}

// mark notes in the bundle to which run the container belongs.
func (c *container) mark(o run.Options) error {
	c.marker = marker{Node: o.Node, Run: o.ID, InPod: o.Info.Pod != ""}
	if err := c.marker.write(c.bundle); err != nil {
		return fmt.Errorf("cannot note the run in the container's bundle: %w", err)
	}
	return nil
}

// unmark removes the marker of a container that was never created, so that its clean-up does not stop the rest of a
// pod.
func (c *container) unmark() {
	if err := os.RemoveAll(filepath.Join(c.bundle, markerFile)); err != nil {
		log.L.WithError(err).Warn("cannot remove the marker")
	}
}
