// Package launch starts sandboxes as a client of containerd: to run to their end, or as sessions that go on alone.
package launch

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"

	"github.com/containerd/containerd/api/services/tasks/v1"
	runtimeoptions "github.com/containerd/containerd/api/types/runtimeoptions/v1"
	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/defaults"
	"github.com/containerd/containerd/v2/pkg/cio"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/containerd/errdefs"
	"github.com/containerd/errdefs/pkg/errgrpc"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/grantfs/grantfs/fusefs/cache"
	"github.com/grantfs/grantfs/fusefs/drain"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/conf"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/shim/process"
	"github.com/grantfs/grantfs/shim/spec"
)

const snapshotter = "overlayfs"

// StatusNotStarted distinguishes a sandbox that never ran from a command that failed.
const StatusNotStarted = 125

// ErrNoCommand means that neither the user nor the image names a command.
var ErrNoCommand = api.WithHint(errors.New("the image has no command"), "give one after --")

var linkAnnotations = map[receipt.Relation]string{receipt.Replay: spec.ReplaysAnnotation, receipt.Resume: spec.ResumesAnnotation}

// Sandbox describes what to run.
type Sandbox struct {
	// ID names the container, and with api.RunOf its run.
	ID string
	// Image is the name of its image.
	Image string
	// Session, if set, is the id of the session that the sandbox is for, and Owner that session's.
	Session, Owner string
	// Node is handed to the shim, so that it uses the same grantd as the caller.
	Node         conf.Node
	Token, Agent string
	// Memory and CPUs are the grant's limits, for a launcher that chooses a node. The shim enforces them either way.
	Memory int64
	CPUs   float64
	// Command, if it is not empty, replaces the image's. Env holds NAME=VALUE.
	Command, Env []string
	// User, as USER[:GROUP], and Workdir replace the image's. A relative Workdir is below the workspace.
	User, Workdir string

	// Follows names the run that this one replays or resumes, and Digest that run's image. Args, if set, replaces the
	// image's entry point as well as its command, and Setting its working directory and user.
	Follows receipt.Link
	Digest  string
	Args    []string
	Setting *receipt.Setting
	Prepare Prepare
	// FollowsContainer names the container that gave those, if that run was a pod.
	FollowsContainer string

	// Cgroup and CPU, if they are set, place the sandbox within another's limits.
	Cgroup string
	CPU    *specs.LinuxCPU

	// Stdin is nil for a sandbox without input. With Terminal, Stdout gets all output.
	Stdin          Input
	Stdout, Stderr io.Writer
	Terminal       bool

	// spare is the shape of a container that is started ahead.
	spare string
	// RunGroup sets these. beforeStart is called once the container has joined its run.
	group       string
	beforeStart func() error
}

// NewID returns a name for a new container.
func NewID() string { return api.SandboxOf(api.NewID()) }

// Client is a connection to containerd.
type Client struct {
	containerd *containerd.Client
	notef      func(format string, args ...any)
}

// Dial connects to the containerd and namespace that CONTAINERD_ADDRESS and CONTAINERD_NAMESPACE name. notef tells the
// user of progress and of problems that are not fatal.
func Dial(notef func(format string, args ...any)) (*Client, error) {
	address := strings.TrimPrefix(cmp.Or(os.Getenv("CONTAINERD_ADDRESS"), defaults.DefaultAddress), "unix://")
	// The client itself would wait ten seconds for a socket that is not there.
	probe, err := net.Dial("unix", address)
	if err != nil {
		hint := "start containerd, or set CONTAINERD_ADDRESS"
		if errors.Is(err, os.ErrPermission) {
			hint = "run as root"
		}
		return nil, api.WithHint(fmt.Errorf("cannot reach containerd at %s: %w", address, errors.Unwrap(err)), hint)
	}
	defer probe.Close()
	client, err := containerd.New(address, containerd.WithDefaultRuntime(spec.Runtime),
		containerd.WithDefaultNamespace(cmp.Or(os.Getenv(namespaces.NamespaceEnvVar), namespaces.Default)))
	return &Client{client, notef}, err
}

// Close closes the connection.
func (c *Client) Close() error { return c.containerd.Close() }

// Run runs a sandbox to its end, removes it, and returns its exit status. An error means that it did not start.
// The end of ctx kills the sandbox, and what it wrote is still published.
func (c *Client) Run(ctx context.Context, image containerd.Image, box Sandbox) (int, error) {
	signals := &signals{queue: make(chan os.Signal, 16), notef: c.notef}
	// From here on a signal must not end this process, or the container would be left behind.
	Catch(signals.queue)
	defer signals.stop()
	// At a shutdown, this keeps containerd running until the container has been removed. The run itself ends without our
	// help.
	delay, err := drain.NewDelay(box.ID)
	if err != nil {
		return 0, err
	}
	defer delay.Release()
	streams := newStreams(box)
	defer context.AfterFunc(ctx, streams.abandon)()
	ctx = namespaces.WithNamespace(context.WithoutCancel(ctx), c.containerd.DefaultNamespace())

	container, err := c.create(ctx, image, box)
	if err != nil {
		return 0, fmt.Errorf("cannot create a container from %s: %w", image.Name(), err)
	}
	defer func() {
		if err := container.Delete(ctx, containerd.WithSnapshotCleanup); err != nil {
			c.notef("cannot remove container %s: %v", box.ID, err)
		}
	}()
	if box.Prepare != nil {
		if err := c.prepare(ctx, box); err != nil {
			return 0, err
		}
	}
	return c.runTask(ctx, container, streams, signals)
}

// Remove kills and removes a sandbox whose Run has died. What it wrote is still published.
func (c *Client) Remove(ctx context.Context, id string) error {
	return c.retry(ctx, func() error {
		container, err := c.containerd.LoadContainer(ctx, id)
		if err != nil {
			return err
		}
		task, err := container.Task(ctx, cio.Load)
		if err == nil {
			_, err = task.Delete(ctx, containerd.WithProcessKill)
		}
		if errdefs.IsNotFound(err) {
			// A client that died while deleting the task leaves a shim without one, which only another delete ends.
			_, err = c.containerd.TaskService().Delete(ctx, &tasks.DeleteTaskRequest{ContainerID: id})
			err = errgrpc.ToNative(err)
		}
		if err != nil && !errdefs.IsNotFound(err) {
			return err
		}
		return container.Delete(ctx, containerd.WithSnapshotCleanup)
	})
}

func (c *Client) create(ctx context.Context, image containerd.Image, box Sandbox) (containerd.Container, error) {
	node, err := json.Marshal(box.Node)
	if err != nil {
		return nil, err
	}
	boot, err := cache.BootID()
	if err != nil {
		return nil, err
	}
	// The lease keeps the snapshot until the container refers to it, and releases it if that never happens.
	ctx, release, err := c.containerd.WithLease(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = release(ctx) }() // it expires by itself
	annotations := map[string]string{
		spec.GrantAnnotation: box.Token, spec.AgentAnnotation: box.Agent,
		spec.ImageAnnotation: image.Name(), spec.DigestAnnotation: image.Target().Digest.String(),
		spec.RunAnnotation: api.RunOf(box.ID),
	}
	labels := map[string]string{bootLabel: boot}
	if box.Session != "" {
		annotations[spec.SessionAnnotation], annotations[spec.DetachedAnnotation], labels[sessionLabel] = box.Session, "true", box.Session
	}
	if box.spare != "" {
		annotations[spec.SpareAnnotation], labels[sessionLabel] = box.spare, "spare"
	}
	if name, ok := linkAnnotations[box.Follows.As]; ok {
		annotations[name] = box.Follows.Run
	}
	if box.group != "" {
		annotations[spec.GroupAnnotation] = box.group
	}
	// The shim adds the rest: limits, the default seccomp profile, /workspace.
	options := []oci.SpecOpts{
		oci.WithImageConfigArgs(image, box.Command),
		oci.WithHostname("sandbox"),
		oci.WithAnnotations(annotations),
	}
	if len(box.Args) > 0 {
		options = append(options, oci.WithProcessArgs(box.Args...))
	}
	if box.User != "" {
		options = append(options, process.WithUser(box.User))
	}
	if box.Workdir != "" {
		options = append(options, oci.WithProcessCwd(spec.ExplicitWorkdir(box.Workdir)))
	}
	options = append(options, withOrdinaryProcess(box.Session != "" || box.spare != ""))
	options = append(options, hostOptions(box.ID)...)
	if box.Cgroup != "" {
		options = append(options, withinCgroup(box.Cgroup, box.CPU))
	} else {
		// A child gets only runc's own devices, because cgroup v1 refuses it one that its parent lacks, as a pod does.
		options = append(options, oci.WithDefaultUnixDevices)
	}
	if box.Terminal {
		options = append(options, oci.WithTTY)
		if width, height, ok := terminalSize(box); ok {
			options = append(options, oci.WithTTYSize(width, height))
		}
	}
	return c.containerd.NewContainer(ctx, box.ID,
		containerd.WithImage(image),
		containerd.WithContainerLabels(labels),
		containerd.WithSnapshotter(snapshotter),
		containerd.WithNewSnapshot(box.ID, image),
		containerd.WithRuntime(spec.Runtime, &runtimeoptions.Options{TypeUrl: spec.NodeOptions, ConfigBody: node}),
		containerd.WithNewSpec(append(options, oci.WithEnv(box.Env), c.withSetting(box.Setting))...))
}

// withSetting starts the process as an earlier run's was, if there is one, and names the variables that it lacks.
func (c *Client) withSetting(then *receipt.Setting) oci.SpecOpts {
	return func(_ context.Context, _ oci.Client, _ *containers.Container, s *oci.Spec) error {
		if then == nil {
			return nil
		}
		p := s.Process
		p.Cwd, p.User.UID, p.User.GID, p.User.AdditionalGids = then.Directory, then.UID, then.GID, then.Groups
		if names := then.Lacking(spec.SettingOf(p)); len(names) > 0 {
			c.notef("note: the earlier run also had the variables %q; a receipt has no values, so give them with -e", names)
		}
		return nil
	}
}

// withOrdinaryProcess undoes two of containerd's defaults: a limit of 1,024 open files, and a tmpfs on /run, which
// would hide the image's files there and keep writes from capture.
func withOrdinaryProcess(session bool) oci.SpecOpts {
	return func(ctx context.Context, client oci.Client, c *containers.Container, s *oci.Spec) error {
		switch {
		case len(s.Process.Args) > 0:
		case session:
			s.Process.Args = spec.SessionInit
		default:
			return ErrNoCommand
		}
		s.Process.Rlimits = nil
		return oci.WithoutRunMount(ctx, client, c, s)
	}
}

func withinCgroup(path string, cpu *specs.LinuxCPU) oci.SpecOpts {
	return func(_ context.Context, _ oci.Client, _ *containers.Container, s *oci.Spec) error {
		s.Linux.CgroupsPath, s.Linux.Resources.CPU = path, &specs.LinuxCPU{Quota: cpu.Quota, Period: cpu.Period}
		return nil
	}
}

// Explain extracts the cause from containerd's error for a failed start.
func Explain(err error) error {
	text := strings.TrimSuffix(err.Error(), ": "+errdefs.ErrUnknown.Error())
	if refusal, ok := spec.DecodeRefusal(text); ok {
		return refusal
	}
	if _, cause, ok := strings.Cut(text, "unable to start container process: "); ok {
		return fmt.Errorf("cannot start the command: %s", strings.TrimPrefix(cause, "exec: "))
	}
	err = fmt.Errorf("cannot start the sandbox: %s", text)
	if strings.Contains(text, "binary not installed") {
		return api.WithHint(err, "put containerd-shim-grantfs-v1 on containerd's PATH, as `make install` does")
	}
	return err
}
