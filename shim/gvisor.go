package shim

// Under --isolation gvisor, a container's first process as the node sees it is gVisor's kernel. Killing or freezing that
// works as with runc. The workload's own processes can be reached only through runsc.

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	tasktypes "github.com/containerd/containerd/api/types/task"
	"github.com/containerd/containerd/v2/cmd/containerd-shim-runc-v2/process"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/containerd/v2/pkg/sys/reaper"
	"github.com/containerd/errdefs"
	"github.com/containerd/errdefs/pkg/errgrpc"
	"github.com/containerd/typeurl/v2"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/shim/runsc"
	"github.com/grantfs/grantfs/shim/spec"
)

// runscTimeout bounds a call of runsc, which hangs if gVisor's kernel is frozen during the call.
const runscTimeout = 30 * time.Second

var errGVisorUpdate = api.WithHint(errors.New("the limits of a sandbox under gVisor cannot be changed"), "start it again with the new ones")

// gVisor is a container that runsc runs.
type gVisor struct {
	id string
	// root is the directory of runsc's state.
	root string
}

// isolate switches a confined container from runc to runsc, if its grant says so.
func (c *container) isolate(ctx context.Context, s *specs.Spec) error {
	if c.pod.run.Claims().Isolation != grant.GVisor {
		return nil
	}
	if err := cmp.Or(spec.CheckGVisor(s, c.pod.options.Info.Pod != ""), checkRunsc()); err != nil {
		return err
	}
	spec.ForGVisor(s, runtime.NumCPU())
	options, err := readOptions(c.request.GetOptions())
	if err != nil {
		return err
	}
	options.runc.BinaryName, err = runsc.Link(c.bundle)
	if err != nil {
		return err
	}
	options.runc.NoPivotRoot, options.runc.NoNewKeyring = false, false // runsc has no such flags
	c.request.Options, err = typeurl.MarshalAnyToProto(options.runc)
	if err != nil {
		return err
	}
	namespace, _ := namespaces.Namespace(ctx) // runc's service refuses a request without one
	c.gVisor = &gVisor{id: c.id, root: filepath.Join(cmp.Or(options.runc.GetRoot(), process.RuncRoot), namespace)}
	// gVisor keeps these in its own memory, so neither the workspace nor capture can name them one by one.
	return c.pod.run.Log().Once(receipt.Event{
		Kind: receipt.Skipped, Target: "any FIFO or socket", Reason: "under gVisor it lasts only as long as the run",
	})
}

func checkRunsc() error {
	printed, err := callRunsc("--version")
	if errors.Is(err, exec.ErrNotFound) {
		return api.WithHint(errors.New("the grant has --isolation gvisor, and this node has no runsc"), runsc.Hint)
	}
	return cmp.Or(err, runsc.CheckVersion(printed))
}

// callRunsc returns what runsc prints. The shim collects the status of every child in one place, so exec cannot wait for it.
func callRunsc(args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), runscTimeout)
	defer cancel()
	var printed bytes.Buffer
	cmd := exec.CommandContext(ctx, runsc.Program, args...)
	cmd.Stdout, cmd.Stderr = &printed, &printed
	exits, err := reaper.Default.Start(cmd)
	if err != nil {
		return "", fmt.Errorf("cannot run runsc: %w", err)
	}
	status, err := reaper.Default.Wait(cmd, exits)
	if err == nil && status != 0 {
		err = fmt.Errorf("runsc ended with status %d: %s", status, strings.TrimSpace(printed.String()))
	}
	return printed.String(), err
}

// signal signals the processes that target selects: with no flag, the workload's first.
func (g *gVisor) signal(sig syscall.Signal, target ...string) error {
	args := append([]string{"--root", g.root, "kill"}, target...)
	_, err := callRunsc(append(args, g.id, strconv.Itoa(int(sig)))...)
	return err
}

// remove ends what is left of a container whose kernel has exited. It must not wait for a client's Delete: runsc kills
// the pids that it has noted, which by then may be others'. Its state also holds the environment, with its secrets.
func (g *gVisor) remove() error {
	_, err := callRunsc("--root", g.root, "delete", "--force", g.id)
	return err
}

// killExec signals an exec under gVisor. runc's service would signal the process that waits for it on the node.
func (s *service) killExec(ctx context.Context, c *container, r *taskapi.KillRequest) error {
	state, err := s.runc.State(ctx, &taskapi.StateRequest{ID: c.id, ExecID: r.GetExecID()})
	if err != nil {
		return err
	}
	if state.GetStatus() != tasktypes.Status_RUNNING {
		return errgrpc.ToGRPCf(errdefs.ErrNotFound, "process is not running")
	}
	if err := c.runnable(); err != nil {
		return spec.EncodeRefusal(err)
	}
	pid, err := os.ReadFile(runsc.InnerPidFile(filepath.Join(c.bundle, r.GetExecID()+".pid")))
	if err != nil {
		return err
	}
	return c.gVisor.signal(syscall.Signal(r.GetSignal()), "--pid", string(pid))
}

// markFreezer tells the clean-up after a dead shim where gVisor's kernel is.
func (c *container) markFreezer() error {
	f, err := c.first.Load().freezer()
	if err != nil {
		return err
	}
	c.marker.Freezer = f.dir
	return c.marker.write(c.bundle)
}
