package shim

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/overlaycapture"
	"github.com/grantfs/grantfs/shim/session"
	"github.com/grantfs/grantfs/shim/spawn"
	"github.com/grantfs/grantfs/shim/spec"
	"github.com/grantfs/grantfs/shim/tee"
)

// container is what the shim knows of a container beyond what runc's service does.
type container struct {
	id, bundle string
	// name identifies the container within its pod, and stays the same when it is restarted.
	name string
	pod  *pod
	// isDocker is set if the container is Docker's.
	isDocker bool
	// detached is set if no client waits to remove the container.
	detached bool
	// spare is set if the container was started ahead. It has no pod until it is claimed, which takes service.creating.
	// unstarted is set if it is killed without having served its session.
	spare     *spareState
	unstarted atomic.Bool
	// session is nil unless the container is a session's. sessionEnv holds the variables that its owner has set.
	session    *session.Session
	sessionEnv []string
	// children are the sandboxes that the run has spawned. It is nil for all but the run's first container.
	children *spawn.Spawner
	// request is what runc's service is asked to create.
	request *taskapi.CreateTaskRequest
	// gVisor is nil under runc.
	gVisor *gVisor
	// output is nil if the run keeps none.
	output *tee.Tee
	// captured is set once the run knows the container's root file system.
	captured bool
	root     overlaycapture.Overlay
	workdir  string
	limits   spec.Limits
	// devices are the network interfaces that the container was created with.
	devices []string
	// env holds the grant's variables, secrets among them, and defaultEnv those that a client may replace.
	env, defaultEnv []string
	// process describes the first process for the run's log.
	process receipt.Process
	// startErr, if set, is why a container that runc has created must not start.
	startErr error
	// oomKilled is set when runc reports an out-of-memory kill.
	oomKilled atomic.Bool
	// killed is set before the shim itself sends SIGKILL.
	killed atomic.Bool

	// created is closed when Create has set the fields above and first, or has failed.
	created chan struct{}
	first   atomic.Pointer[firstProcess]
	// exited is set when the first process has ended. finished is closed once its changes are published or held and
	// marker.Exit is set, and announced once the exit event has been sent.
	exited              atomic.Bool
	finished, announced chan struct{}
	marker              marker

	// updating guards resources, the limits now in force.
	updating  sync.Mutex
	resources *specs.LinuxResources

	mu          sync.Mutex
	freezeState freezeState
	// execs describes, by id, the further processes that have been asked for.
	execs map[string]receipt.Process
}

func newContainer(r *taskapi.CreateTaskRequest) *container {
	return &container{
		id: r.GetID(), bundle: r.GetBundle(), request: r, isDocker: fromDocker(r), execs: map[string]receipt.Process{},
		created: make(chan struct{}), finished: make(chan struct{}), announced: make(chan struct{}),
	}
}

// isPause reports whether c belongs to no run, as a pod's pause container and an unclaimed spare do.
func (c *container) isPause() bool { return c.pod == nil }

// firstProcess is a container's init process. Its handle is a pidfd, so it is safe to signal at any time.
type firstProcess struct {
	*os.Process
	freezer func() (freezer, error)
	oom     oomCounter
}

// freezeState has the reasons why a container is frozen.
type freezeState struct {
	paused       bool // a client has paused it
	disconnected bool // the run cannot reach grantd
	storing      bool // its session's files are being read
	// dying overrides those, because under cgroup v1 a frozen process cannot be killed.
	dying bool
}

func (h freezeState) frozen() bool { return (h.paused || h.disconnected || h.storing) && !h.dying }

func (c *container) setFirst(pid int) {
	process, _ := os.FindProcess(pid) // never fails on Unix
	c.first.Store(&firstProcess{process, sync.OnceValues(func() (freezer, error) { return freezerOf(pid) }), oomCounterOf(pid)})
}

// pid returns the id of the first process, or 0 if there is none yet.
func (c *container) pid() int {
	if first := c.first.Load(); first != nil {
		return first.Pid
	}
	return 0
}

func (c *container) freezeReasons() freezeState {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.freezeState
}

// updateFreeze changes the freeze state, and freezes or thaws the cgroup to match.
func (c *container) updateFreeze(change func(*freezeState) error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	next := c.freezeState
	if err := change(&next); err != nil {
		return err
	}
	if next.frozen() != c.freezeState.frozen() {
		f, err := c.first.Load().freezer()
		if err == nil {
			err = f.set(next.frozen())
		}
		if err != nil {
			return fmt.Errorf("cannot freeze or thaw container %s: %w", c.id, err)
		}
	}
	c.freezeState = next
	return nil
}

// thawForExit thaws the container, and keeps it from being frozen again.
func (c *container) thawForExit() error {
	return c.updateFreeze(func(h *freezeState) error {
		h.dying = true
		return nil
	})
}

// signal signals the first process, or all. It does not go through runc, which hangs on a cgroup that is only partly
// frozen, and thaws one that it was asked to signal.
func (c *container) signal(sig syscall.Signal, all bool) error {
	first := c.first.Load()
	if sig == syscall.SIGKILL {
		c.killed.Store(true)
	}
	var err error
	switch {
	case !all || sig == syscall.SIGKILL: // the others die with the first, and gVisor passes a signal on to the workload's
		err = first.Signal(sig)
		if errors.Is(err, os.ErrProcessDone) {
			err = nil
		}
	case c.gVisor == nil:
		err = signalAll(first, sig)
	default:
		err = c.runnable()
		if err == nil {
			err = c.gVisor.signal(sig, "--all")
		}
	}
	if sig == syscall.SIGKILL {
		err = errors.Join(err, c.thawForExit())
	}
	return err
}

func signalAll(first *firstProcess, sig syscall.Signal) error {
	f, err := first.freezer()
	if err != nil {
		return err
	}
	return f.signal(sig)
}

// pids lists the container's processes.
func (p *firstProcess) pids() ([]int, error) {
	f, err := p.freezer()
	if err != nil {
		return nil, err
	}
	return f.pids()
}

// runnable refuses to have runc work on a frozen container.
func (c *container) runnable() error {
	switch h := c.freezeReasons(); {
	case !h.frozen():
		return nil
	case h.disconnected:
		return errDisconnected
	}
	return api.WithHint(fmt.Errorf("container %s is paused", c.id), "unpause it first")
}

func closed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}
