package shim

// A spare is confined as its shape says, with an empty directory for a workspace. When it is claimed, the shim starts the run
// and confines the original spec again as for any container. Only if the two specs agree does it mount the workspace.

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"syscall"
	"time"

	taskapi "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/log"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/grantfs/grantfs/fusefs/run"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/shim/session/first"
	"github.com/grantfs/grantfs/shim/spare"
	"github.com/grantfs/grantfs/shim/spec"
	"github.com/grantfs/grantfs/shim/tee"
)

// spareTimeout is how long a spare waits for its launcher, and for its first process, to connect.
const spareTimeout = time.Minute

// spareState is what a container has until it is claimed.
type spareState struct {
	dir string
	// asked is the plan with the client's own spec, and confined the spec that runc was given.
	asked    plan
	confined *specs.Spec
	// launcher and firstProcess are where those two connect.
	launcher, firstProcess *net.UnixListener
}

// createSpare has runc create a spare. The caller holds s.creating.
func (s *service) createSpare(ctx context.Context, r *taskapi.CreateTaskRequest, p plan) (created *taskapi.CreateTaskResponse, err error) {
	c := newContainer(r)
	defer close(c.created)
	c.detached, c.spare = true, &spareState{dir: spare.Dir(p.node.StateDir, c.id), asked: p}
	err = c.confineSpare(p)
	if err == nil {
		c.output, err = tee.Open(ctx, r)
	}
	if err == nil {
		s.track(c)
		created, err = s.runc.Create(ctx, r)
	}
	if err != nil {
		s.forget(c)
		c.output.Close()
		c.spare.close()
		return nil, err
	}
	c.setFirst(int(created.GetPid()))
	go func() {
		defer c.spare.close()
		if err := s.awaitClaim(c); err != nil {
			c.unstarted.Store(true)
			_ = c.signal(syscall.SIGKILL, true) // it may have ended
		}
	}()
	return created, nil
}

func (c *container) confineSpare(p plan) (err error) {
	var shape spare.Shape
	if err := json.Unmarshal([]byte(p.request.Spare), &shape); err != nil {
		return fmt.Errorf("cannot read the shape of a spare: %w", err)
	}
	state := c.spare
	workspace, socket := filepath.Join(state.dir, "workspace"), filepath.Join(state.dir, "run.sock")
	program, err := findProgram()
	if err := errors.Join(err, os.MkdirAll(state.dir, 0o700), os.Mkdir(workspace, 0o755), os.Chmod(workspace, 0o755)); err != nil {
		return err
	}
	var launcherErr error
	state.launcher, launcherErr = spare.Listen(state.dir, "")
	state.firstProcess, err = spare.Listen(state.dir, filepath.Base(socket))
	if err := errors.Join(launcherErr, err, os.Chmod(socket, 0o666)); err != nil {
		return err
	}
	// The client's spec is read again, because confining changes it.
	state.confined = new(specs.Spec)
	*state.confined, err = readJSON[specs.Spec](filepath.Join(c.bundle, specFile))
	if err != nil {
		return err
	}
	p.spec, state.confined.Process.Args = state.confined, spec.SessionInit
	if err := c.shape(p, shape.Claims(), nil, spec.Sandbox{Binds: binds(workspace, socket, program)}); err != nil {
		return err
	}
	text, err := json.Marshal(state.confined)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(c.bundle, specFile), text, 0o600)
}

func (s *spareState) close() {
	for _, listener := range []*net.UnixListener{s.launcher, s.firstProcess} {
		if listener != nil {
			_ = listener.Close() // it may be closed already
		}
	}
	if err := os.RemoveAll(s.dir); err != nil {
		log.L.WithError(err).Warn("cannot remove a spare's directory")
	}
}

// endSpare is called when a container that was started ahead has exited. It waits for a claim that is under way.
func (s *service) endSpare(c *container) {
	s.creating.Lock()
	defer s.creating.Unlock()
	c.spare.close()
}

// awaitClaim returns once the spare is a session's sandbox, or cannot become one.
func (s *service) awaitClaim(c *container) error {
	_ = c.spare.launcher.SetDeadline(time.Now().Add(spareTimeout)) // fails only if the accept does
	launcher, err := c.spare.launcher.Accept()
	if err != nil {
		return err
	}
	defer launcher.Close()
	conn, err := acceptFirstProcess(c.spare.firstProcess)
	if err != nil {
		return err
	}
	var claim spare.Claim
	if err := json.NewDecoder(launcher).Decode(&claim); err != nil {
		return err
	}
	s.creating.Lock()
	defer s.creating.Unlock()
	replies := json.NewEncoder(launcher)
	if c.exited.Load() {
		return spare.ErrGone
	}
	if err := replies.Encode(spare.Reply{}); err != nil {
		return err
	}
	var reply spare.Reply
	err = s.claim(c, claim, conn)
	if err != nil {
		reply.Refusal = api.Flatten(err)
	}
	_ = replies.Encode(reply) // the session goes on without its launcher
	return err
}

// acceptFirstProcess returns the connection on which the container's first process serves.
func acceptFirstProcess(listener *net.UnixListener) (net.Conn, error) {
	_ = listener.SetDeadline(time.Now().Add(spareTimeout)) // fails only if the accept does
	conn, err := listener.Accept()
	if err != nil {
		return nil, err
	}
	// It sends nothing after its request until it has the reply.
	_, err = http.ReadRequest(bufio.NewReader(conn))
	return conn, err
}

// claim does for a spare what Create and Start do for any other container.
func (s *service) claim(c *container, claim spare.Claim, conn net.Conn) error {
	ctx, p := s.background, c.spare.asked
	p.request.Token, p.request.Audience, p.request.Session, p.request.Run = claim.Token, claim.Agent, claim.Session, claim.Run
	c.process = receipt.Process{Image: p.request.Image, ImageDigest: p.request.ImageDigest, Command: p.spec.Process.Args}
	if err := spec.CheckProcess(p.spec.Process, claim.Token); err != nil {
		return p.refuse(ctx, c.id, err)
	}
	if err := s.enterRun(ctx, c, p); err != nil {
		c.unmark()
		return err
	}
	r := c.pod.run
	c.output.Start(func(stream api.Stream) io.WriteCloser { return r.Output(c.name, stream) })
	err := c.confine(ctx, p)
	if _, fits := spare.ShapeOf(r.Claims()); err == nil && (!fits || r.Session == nil || !sameButForSources(c.spare.confined, p.spec)) {
		err = errors.New("the grant does not fit the sandbox that was started ahead")
	}
	if err == nil {
		err = spare.Replace(c.pid(), binds(r.Mountpoint, r.Socket, "")[:2])
	}
	if err == nil {
		s.setUp(ctx, c, p)
		err = c.startErr
	}
	if err == nil {
		err = r.Log().Once(receipt.Event{Kind: receipt.Exec, Target: c.id, Process: &c.process})
	}
	if err != nil {
		c.logRefusal(err)
		return err
	}
	process := c.liveProcess(p.spec.Process)
	return c.session.Adopt(ctx, conn, first.SetUpRequest{Env: process.Env, Dir: process.Cwd})
}

// sameButForSources reports whether two confined specs differ only in where the run's own mounts come from.
func sameButForSources(a, b *specs.Spec) bool {
	sameMount := func(x, y specs.Mount) bool {
		if x.Destination == spec.Workspace || x.Destination == run.SandboxSocket {
			x.Source = y.Source
		}
		return reflect.DeepEqual(x, y)
	}
	return slices.EqualFunc(a.Mounts, b.Mounts, sameMount) && reflect.DeepEqual(a.Linux, b.Linux) && reflect.DeepEqual(a.Process, b.Process)
}
