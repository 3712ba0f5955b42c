// Package spawn starts sandboxes for a sandbox. A child runs on the same node, under a delegated grant and inside its
// parent's cgroup, so the two share the parent's limits.
package spawn

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os/exec"
	"sync"
	"syscall"
	"time"

	"github.com/containerd/containerd/v2/pkg/sys/reaper"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/grantfs/grantfs/fusefs/run"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/conf"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/shim/control"
	"github.com/grantfs/grantfs/shim/envd"
	"github.com/grantfs/grantfs/shim/envd/commands"
	"github.com/grantfs/grantfs/shim/spec"
)

const (
	// Path is where the run's socket serves envd's procedures on commands. Each command is a child, and has a delegation as Extra.
	Path = run.SandboxRoutes + "spawn"
	// OrderVariable gives spec.ChildCommand its Order, as JSON.
	OrderVariable = "GRANTFS_CHILD"

	// callTimeout bounds what is asked of grantd, or of a child's shim, on a child's behalf.
	callTimeout = time.Minute
	// maxAbsence is how long a child outlives the command that spawned it. Nothing between the two can restart.
	maxAbsence = time.Second
	// statusSignal plus a signal's number is the status of a process that the signal killed.
	statusSignal = 128
)

// Order describes a child to its launcher.
type Order struct {
	Node                            conf.Node
	ID, Token, Agent, Image, Digest string
	Command, Env                    []string
	User, Workdir                   string
	Terminal, Interactive           bool
	Cgroup                          string
	// CPU is the parent's share, which the kernel does not let a child exceed.
	CPU *specs.LinuxCPU
	// Notes are for the parent.
	Notes []string
}

// Options describe the parent.
type Options struct {
	Run  *run.Run
	Node conf.Node
	// Process is the parent's first, and User its user.
	Process receipt.Process
	User    specs.User
	CPU     *specs.LinuxCPU
	// Refusal, if set, is why the parent can have no children.
	Refusal error
	// Cgroup returns the mount point of a hierarchy, and the path of the parent's cgroup in all hierarchies.
	Cgroup func() (root, path string, err error)
	// Command returns a command of the grantfs program.
	Command func(args ...string) *exec.Cmd
}

// Spawner serves one parent. A nil one has no children.
type Spawner struct {
	opts      Options
	commands  *commands.Server
	transport *http.Transport
	life      context.Context
	end       context.CancelFunc

	mu       sync.Mutex
	children map[*exec.Cmd]child
}

type child struct {
	id, cgroup string
	// release ends the count of its memory.
	release func()
}

// New returns a Spawner that serves Path on mux.
func New(opts Options, mux *http.ServeMux) *Spawner {
	s := &Spawner{opts: opts, children: map[*exec.Cmd]child{}}
	s.life, s.end = context.WithCancel(context.Background())
	s.transport = control.NewTransport(func(ctx context.Context, sandbox string) (net.Conn, error) {
		return run.DialControl(ctx, opts.Node.StateDir, api.RunOf(sandbox))
	})
	s.commands = commands.New(commands.Options{Prepare: s.prepare, Ended: s.ended, MaxCommands: MaxDescendants, MaxAbsence: maxAbsence})
	// Most sandboxes never spawn, and should not pay for the routes when they start.
	routes := sync.OnceValue(func() http.Handler {
		procedures := http.NewServeMux()
		s.commands.Register(procedures)
		return http.StripPrefix(Path, procedures)
	})
	mux.HandleFunc(Path+"/", func(w http.ResponseWriter, r *http.Request) { routes().ServeHTTP(w, r) })
	return s
}

// prepare makes cmd the launcher of the child that req asks for. It runs as root on the node, so nothing of the request
// reaches it but through the Order.
func (s *Spawner) prepare(req *envd.StartRequest, cmd *exec.Cmd) error {
	order, err := s.order(req, cmd)
	if err != nil {
		s.opts.Run.Log().Refuse(receipt.Event{Action: "spawn", Target: "a sandbox", Reason: api.Flatten(err).Message})
		return fmt.Errorf("cannot spawn: %w", err)
	}
	text, err := json.Marshal(order)
	if err != nil {
		return err
	}
	launcher := s.opts.Command(spec.ChildCommand)
	cmd.Path, cmd.Args, cmd.Dir, cmd.Env = launcher.Path, launcher.Args, launcher.Dir, launcher.Env
	cmd.Env = append(cmd.Env, OrderVariable+"="+string(text))
	return nil
}

func (s *Spawner) order(req *envd.StartRequest, cmd *exec.Cmd) (*Order, error) {
	var asked api.Delegation
	if err := json.Unmarshal(req.Extra, &asked); err != nil {
		return nil, api.Errorf(api.CodeInvalid, "%v", err)
	}
	parent := s.opts.Run.Claims()
	o := &Order{
		Node: s.opts.Node, ID: api.SandboxOf(api.NewID()), Agent: cmp.Or(asked.Agent, parent.Agent+"-child"), CPU: s.opts.CPU,
		Command: req.Process.Argv(), Workdir: string(req.Process.Cwd), User: fmt.Sprintf("%d:%d", s.opts.User.UID, s.opts.User.GID),
		Terminal: req.PTY != nil, Interactive: req.Stdin == nil || *req.Stdin,
	}
	for name, value := range req.Process.Envs {
		o.Env = append(o.Env, name+"="+string(value))
	}
	if err := cmp.Or(s.opts.Refusal, s.chooseImage(o, cmp.Or(asked.Scope.Images...))); err != nil {
		return nil, err
	}
	if o.Digest != "" && len(asked.Scope.Images) > 0 { // the parent's own image, which its grant need not name
		asked.Scope.Images = asked.Scope.Images[1:]
	}
	if err := s.admit(cmd, o); err != nil {
		return nil, err
	}
	// The child sees what its parent has written so far.
	if err := s.opts.Run.PublishAll(s.life, false); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(s.life, callTimeout)
	defer cancel()
	minted, err := s.opts.Run.Client().Delegate(ctx, api.Delegation{Agent: o.Agent, Scope: asked.Scope})
	o.Token, o.Notes = minted.Token, minted.Notes
	return o, err
}

func (s *Spawner) chooseImage(o *Order, asked string) (err error) {
	own, claims := s.opts.Process, s.opts.Run.Claims()
	if asked == "" {
		o.Image, o.Digest = own.Image, own.ImageDigest
		if own.Image == "" {
			return api.WithHint(api.Errorf(api.CodeInvalid, "the shim does not know this sandbox's image"), "name one with --image")
		}
		return nil
	}
	o.Image, err = grant.ParseImage(asked)
	if err != nil {
		return api.Errorf(api.CodeInvalid, "%v", err)
	}
	if same, _ := grant.ParseImage(own.Image); same == o.Image { // an image with no such name is not the same
		return s.chooseImage(o, "")
	}
	if !claims.NamesImage(o.Image) {
		return api.WithHint(api.Errorf(api.CodeDenied, "grant %s does not name the image %s", claims.ShortID(), o.Image), "mint with --image "+asked)
	}
	return nil
}

// admit counts a child, and gives it a cgroup.
func (s *Spawner) admit(cmd *exec.Cmd, o *Order) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.life.Err() != nil {
		return api.Errorf(api.CodeConflict, "the sandbox has ended")
	}
	root, parent, err := s.opts.Cgroup()
	if err != nil {
		return err
	}
	release, err := s.chargeChild(o.ID)
	if err != nil {
		return err
	}
	o.Cgroup, err = makeCgroup(root, parent, o.ID)
	if err != nil {
		release()
		return err
	}
	s.children[cmd] = child{o.ID, root + o.Cgroup, release}
	return nil
}

// ended cleans up after a launcher, and shows the parent what the child wrote.
func (s *Spawner) ended(cmd *exec.Cmd, status int) {
	s.mu.Lock()
	c, admitted := s.children[cmd]
	s.mu.Unlock()
	if !admitted {
		return
	}
	if cmd.Process != nil {
		if status > statusSignal { // the launcher itself may have been killed
			s.remove(c.id)
		}
		ctx, cancel := context.WithTimeout(s.life, callTimeout)
		defer cancel()
		if err := s.opts.Run.Refresh(ctx); err != nil && s.life.Err() == nil {
			slog.Warn("cannot show a child's changes yet", "error", err)
		}
	}
	removeCgroup(c.cgroup)
	c.release()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.children, cmd)
}

// remove ends a child's container, if it still has one. What it wrote is published.
func (s *Spawner) remove(id string) {
	cmd := s.opts.Command(spec.RemoveCommand, id)
	exits, err := reaper.Default.Start(cmd)
	if err == nil {
		_, err = reaper.Default.Wait(cmd, exits)
	}
	if err != nil {
		slog.Warn("cannot remove a child", "container", id, "error", err)
	}
}

func (s *Spawner) list() (ids []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.children {
		ids = append(ids, c.id)
	}
	return ids
}

func (s *Spawner) shimOf(id string) control.Client {
	return control.Client{Transport: s.transport, URL: "http://" + id}
}

// Disk returns the bytes that the children, and theirs, have on the node.
func (s *Spawner) Disk() (bytes int64) {
	if s == nil {
		return 0
	}
	ctx, cancel := context.WithTimeout(s.life, callTimeout)
	defer cancel()
	for _, id := range s.list() {
		usage, _ := s.shimOf(id).Usage(ctx) // it may be starting or ending
		bytes += usage.Disk
	}
	return bytes
}

// Close ends the children, and waits until they have published.
func (s *Spawner) Close() {
	if s == nil {
		return
	}
	s.end()
	// A launcher that is being started gets the next signal.
	for ; len(s.list()) > 0; time.Sleep(10 * time.Millisecond) {
		s.commands.Signal(syscall.SIGKILL)
	}
}
