package shim

import (
	"archive/tar"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/containerd/containerd/v2/pkg/archive"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/log"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/shim/control"
	"github.com/grantfs/grantfs/shim/session"
	"github.com/grantfs/grantfs/shim/session/first"
	"github.com/grantfs/grantfs/shim/spec"
)

// controlTimeout is how long the control endpoint's last answers have to get out.
const controlTimeout = time.Second

// serveControl starts the control endpoint of a run whose first container, c, has been created.
func (p *pod) serveControl(c *container, plan plan) error {
	var commands control.Session
	if opts := p.run.Session; opts != nil {
		own := c.process.Command
		if slices.Equal(own, spec.SessionInit) {
			own = nil
		}
		c.session = session.New(session.Options{
			SessionRun: *opts, Run: p.run, ID: c.id, Root: c.root, Command: own, Finished: p.finished,
			Container: sessionContainer{c, plan.spec.Linux},
		})
		commands = c.session
		p.routes.HandleFunc("POST "+first.AttachPath, c.session.Attach)
	}
	listener, err := p.run.ListenControl()
	if err != nil {
		return err
	}
	server := control.NewServer(controlled{p, c}, commands)
	p.control.Store(server)
	go func() { _ = server.Serve(listener) }() // it ends with closeControl
	if plan.podNetwork == "" {
		return nil
	}
	remote, err := plan.listenForService()
	if err == nil {
		go func() { _ = server.Serve(remote) }()
	}
	return err
}

// closeControl ends the control endpoint of a run that has finished.
func (p *pod) closeControl() {
	ctx, cancel := context.WithTimeout(context.Background(), controlTimeout)
	defer cancel()
	if server := p.control.Load(); server != nil && server.Shutdown(ctx) != nil {
		_ = server.Close()
	}
}

// controlled is a run, and its first container, as a control.Sandbox.
type controlled struct {
	*pod
	first *container
}

// Stop implements control.Sandbox.
func (p controlled) Stop(ctx context.Context, req control.StopRequest) (receipt.Exit, error) {
	if p.first.session != nil && req.Grace == 0 {
		if err := p.first.session.Kill(receipt.Exit{Workload: req.Status}); err != nil {
			return receipt.Exit{}, err
		}
	} else {
		go p.stop(req.Grace)
	}
	select {
	case <-p.finished:
		return p.exit, nil
	case <-ctx.Done():
		return receipt.Exit{}, ctx.Err()
	}
}

// stop gives the containers time to end by themselves, and then kills them.
func (p *pod) stop(grace time.Duration) {
	go p.release() // it waits for a publish that is under way
	if grace > 0 && p.terminate() {
		select {
		case <-p.over:
		case <-time.After(grace):
		}
	}
	for _, c := range p.live() {
		if err := c.signal(syscall.SIGKILL, true); err != nil {
			log.L.WithError(err).Errorf("cannot kill container %s", c.id)
		}
	}
}

// DialPort implements control.Sandbox.
func (p controlled) DialPort(ctx context.Context, port uint16) (*net.TCPConn, error) {
	claims, target := p.run.Claims(), fmt.Sprint("port ", port)
	if !claims.Exposes(port) {
		p.run.Log().Refuse(receipt.Event{Action: "expose", Target: target, Reason: "the grant does not expose it"})
		return nil, api.WithHint(api.Errorf(api.CodeDenied, "grant %s does not expose %s", claims.ShortID(), target), fmt.Sprint("mint with --expose ", port))
	}
	if err := p.run.Log().Once(receipt.Event{Kind: receipt.Exposed, Target: target}); err != nil {
		return nil, err
	}
	return p.gateway.DialLoopback(ctx, port)
}

// Sync implements control.Sandbox.
func (p controlled) Sync(ctx context.Context) (api.Synced, error) { return p.run.Sync(ctx) }

// Usage implements control.Sandbox.
func (p controlled) Usage() control.Usage {
	usage := control.Usage{Disk: p.run.DiskUsed()}
	for _, c := range p.live() {
		cpu, memory := c.first.Load().usage()
		usage.CPU, usage.Memory = usage.CPU+cpu, usage.Memory+memory
	}
	return usage
}

// ShareMemory implements control.Sandbox.
func (p controlled) ShareMemory(left int64) int64 { return p.run.Memory().Share(left) }

// sessionContainer is a container as a session.Container.
type sessionContainer struct {
	*container
	linux *specs.Linux
}

// Freeze implements session.Container.
func (c sessionContainer) Freeze(frozen bool) error {
	return c.updateFreeze(func(h *freezeState) error {
		h.storing = frozen
		return nil
	})
}

// Signal implements session.Container.
func (c sessionContainer) Signal(sig syscall.Signal) error { return c.signal(sig, false) }

// Unpack implements session.Container, with the precautions that containerd takes for an image.
func (c sessionContainer) Unpack(ctx context.Context, layer io.Reader) error {
	_, err := archive.Apply(ctx, filepath.Join(c.bundle, "rootfs"), layer, archive.WithFilter(func(h *tar.Header) (bool, error) {
		h.Uid, h.Gid = int(spec.OnNode(uint32(h.Uid), c.linux.UIDMappings)), int(spec.OnNode(uint32(h.Gid), c.linux.GIDMappings))
		// The layer may be a caller's, who must get no more than a command in the sandbox could make.
		for name := range h.PAXRecords {
			if name != "SCHILY.xattr.security.capability" {
				delete(h.PAXRecords, name)
			}
		}
		return h.Typeflag != tar.TypeChar && h.Typeflag != tar.TypeBlock, nil
	}))
	return err
}

// grantfs returns a command of the grantfs program that uses the shim's containerd and namespace.
func (s *service) grantfs(program string, args ...string) *exec.Cmd {
	namespace, _ := namespaces.Namespace(s.background) // a shim always has one
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = "/", append(os.Environ(), "CONTAINERD_ADDRESS="+s.containerd, namespaces.NamespaceEnvVar+"="+namespace)
	return cmd
}

// removeDetached has a container removed that has no client to do so. That ends the shim, so another process must do it.
func (s *service) removeDetached(c *container) {
	program, err := findProgram()
	if err == nil {
		cmd := s.grantfs(program, spec.RemoveCommand, c.id)
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
		err = cmd.Start()
	}
	if err != nil {
		log.L.WithError(err).Warnf("cannot remove container %s", c.id)
	}
}
