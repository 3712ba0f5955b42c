package launch

import (
	"context"
	"errors"
	"fmt"
	"net"
	"runtime"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/cio"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/errdefs"
	"github.com/distribution/reference"

	"github.com/grantfs/grantfs/fusefs/run"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/conf"
	"github.com/grantfs/grantfs/shim/spare"
)

const (
	// sessionLabel has the id of a container's session.
	sessionLabel = "io.grantfs.session"
	// sweepAfter is longer than a container takes from being made to having a task.
	sweepAfter = 15 * time.Minute
)

// A Launcher starts the sandboxes of sessions, which go on without it.
type Launcher interface {
	// Start returns once a sandbox runs, or with the reason why it does not. It ignores the sandbox's node and streams.
	Start(ctx context.Context, box Sandbox) error
	// Dial connects to the control endpoint of the sandbox with that ID.
	Dial(ctx context.Context, id string) (net.Conn, error)
	// Sweep removes what ended sandboxes have left.
	Sweep(ctx context.Context) error
	// StartsAtOnce is how many sandboxes one owner may be starting, so that other owners are not slowed.
	StartsAtOnce() int
}

// Local is the Launcher for this machine's containerd.
type Local struct {
	*Client
	Node conf.Node
	// Spares is optional.
	Spares *Spares
}

// Start implements Launcher. The shim has the container removed when it exits.
func (l Local) Start(ctx context.Context, box Sandbox) error {
	ctx = namespaces.WithNamespace(ctx, l.containerd.DefaultNamespace())
	image, err := l.Image(ctx, box.Image, box.Digest)
	if err != nil {
		return err
	}
	// A digest comes from a run's record, which its caller may have written. It must not lead to an image of another name.
	if repositoryOf(image.Name()) != repositoryOf(box.Image) {
		return api.Errorf(api.CodeDenied, "this node has no image %s with the digest %s", box.Image, box.Digest)
	}
	refill, err := l.Spares.claim(ctx, l, image, box)
	if errors.Is(err, spare.ErrGone) {
		err = l.startDetached(ctx, image, box)
	}
	if err == nil {
		refill()
	}
	return err
}

func (l Local) startDetached(ctx context.Context, image containerd.Image, box Sandbox) error {
	ctx = namespaces.WithNamespace(ctx, l.containerd.DefaultNamespace())
	box.Node = l.Node
	container, err := l.create(ctx, image, box)
	if err != nil {
		return fmt.Errorf("cannot create a container from %s: %w", image.Name(), err)
	}
	task, err := container.NewTask(ctx, cio.NullIO)
	if err == nil {
		err = task.Start(ctx)
	}
	if err != nil {
		warn(ctx, l.notef, l.Remove(context.WithoutCancel(ctx), box.ID))
		return Explain(err)
	}
	return nil
}

// repositoryOf returns an image's name without its tag or digest.
func repositoryOf(image string) string {
	named, err := reference.ParseNormalizedNamed(image)
	if err != nil {
		return image
	}
	return named.Name()
}

// StartsAtOnce implements Launcher. A start keeps about one core busy.
func (Local) StartsAtOnce() int { return max(2, runtime.GOMAXPROCS(0)/2) }

// Dial implements Launcher, for any sandbox of this machine.
func (l Local) Dial(ctx context.Context, id string) (net.Conn, error) {
	return run.DialControl(ctx, l.Node.StateDir, api.RunOf(id))
}

// Sweep implements Launcher. It finds the containers of sessions whose shim has died.
func (l Local) Sweep(ctx context.Context) error {
	ctx = namespaces.WithNamespace(ctx, l.containerd.DefaultNamespace())
	grantd, err := l.Node.Dial()
	if err != nil {
		return err
	}
	all, failures := l.containerd.Containers(ctx, fmt.Sprintf("labels.%q", sessionLabel))
	for _, container := range all {
		if ended(ctx, grantd, container) {
			if err := l.Remove(ctx, container.ID()); err != nil && !errdefs.IsNotFound(err) {
				failures = errors.Join(failures, fmt.Errorf("cannot remove container %s: %w", container.ID(), err))
			}
		}
	}
	return failures
}

func ended(ctx context.Context, grantd *api.Client, container containerd.Container) bool {
	task, err := container.Task(ctx, nil)
	if errdefs.IsNotFound(err) { // it is about to start, or its shim has died
		if record, err := grantd.FindRun(ctx, api.RunOf(container.ID())); err == nil {
			return record.State == api.StateFinished || record.State == api.StateRefused
		}
		info, err := container.Info(ctx, containerd.WithoutRefreshedMetadata)
		return err == nil && time.Since(info.CreatedAt) > sweepAfter
	} else if err != nil {
		return false
	}
	status, err := task.Status(ctx)
	return err == nil && status.Status == containerd.Stopped
}
