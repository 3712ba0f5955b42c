// Package commands serves envd's procedures on commands. It waits for processes through containerd's reaper, so the
// program must call reaper.Reap on SIGCHLD.
package commands

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sync/semaphore"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/shim/envd"
)

const (
	// defaultMaxCommands leaves room for a signal among the calls that a shim passes on at once, even if every command has
	// one for its output and one for its input.
	defaultMaxCommands = 100
	// streamsPerCommand, times the limit on commands, limits the requests that wait on commands.
	streamsPerCommand = 4
)

// Options are all optional.
type Options struct {
	// Prepare takes the place of the package's Prepare, so nothing in the request is looked up or used unless it does
	// that. It gets an empty cmd. The server then sets its input and output, and gives it a session of its own.
	Prepare func(req *envd.StartRequest, cmd *exec.Cmd) error
	// Exited is called with the request's program and arguments, before any client learns of the end.
	Exited func(args []string, status int)
	// Ended is called just before that, with what Prepare has set up. It is also called if that did not start.
	Ended func(cmd *exec.Cmd, status int)
	// Output sees each piece of output before any client does. It must not change or keep it.
	Output func(*envd.DataEvent)
	// MaxCommands limits the commands that run at once.
	MaxCommands int
	// MaxAbsence takes the place of envd.MaxAbsence.
	MaxAbsence time.Duration
}

// Server runs commands.
type Server struct {
	opts     Options
	commands table
	streams  *semaphore.Weighted
}

// New returns a server without commands.
func New(opts Options) *Server {
	if opts.Prepare == nil {
		opts.Prepare = Prepare
	}
	if opts.Ended == nil {
		opts.Ended = func(*exec.Cmd, int) {}
	}
	opts.MaxCommands = cmp.Or(opts.MaxCommands, defaultMaxCommands)
	opts.MaxAbsence = cmp.Or(opts.MaxAbsence, envd.MaxAbsence)
	return &Server{
		opts:     opts,
		commands: table{limit: opts.MaxCommands, active: map[*command]bool{}},
		streams:  semaphore.NewWeighted(int64(streamsPerCommand * opts.MaxCommands)),
	}
}

// Register adds the procedures to mux.
func (s *Server) Register(mux *http.ServeMux) {
	envd.HandleReplies(mux, envd.ProcessStart, s.start)
	envd.HandleReplies(mux, envd.ProcessConnect, s.connect)
	envd.HandleCall(mux, envd.ProcessAcknowledge, s.acknowledge)
	envd.HandleCall(mux, envd.ProcessList, s.list)
	envd.HandleCall(mux, envd.ProcessUpdate, s.update)
	envd.HandleCall(mux, envd.ProcessSendInput, s.sendInput)
	envd.HandleRequests(mux, envd.ProcessStreamInput, s.streamInput)
	envd.HandleCall(mux, envd.ProcessCloseStdin, s.closeStdin)
	envd.HandleCall(mux, envd.ProcessSendSignal, s.sendSignal)
}

// Signal signals the process group of every running command, and returns how many there were.
func (s *Server) Signal(signal syscall.Signal) int {
	running := s.commands.running()
	for _, c := range running {
		_ = c.signal(signal) // it may have ended since
	}
	return len(running)
}

// admit counts a request that may wait for long. The caller releases s.streams.
func (s *Server) admit() error {
	if s.streams.TryAcquire(1) {
		return nil
	}
	return envd.Busy(fmt.Sprintf("%d requests are waiting on commands, which is the limit", streamsPerCommand*s.opts.MaxCommands), "close some")
}

func (s *Server) start(ctx context.Context, req *envd.StartRequest, send func(*envd.EventResponse) error) error {
	args := req.Process.Argv()
	if args[0] == "" || slices.ContainsFunc(args, func(arg string) bool { return strings.Contains(arg, "\x00") }) {
		return api.Errorf(api.CodeInvalid, "cannot start a command without a program, or with a NUL in an argument")
	}
	req.User = cmp.Or(req.User, envd.User(ctx))
	if err := s.admit(); err != nil {
		return err
	}
	defer s.streams.Release(1)
	c := s.newCommand(req)
	if err := s.commands.add(c); err != nil {
		return err
	}
	stream, err := c.attach(req.ID != "", 0)
	if err != nil {
		return err
	}
	defer c.detach(stream)
	if err := s.launch(ctx, c); err != nil {
		return err
	}
	return s.follow(ctx, c, stream, req.ID != "", send)
}

func (s *Server) newCommand(req *envd.StartRequest) *command {
	c := &command{req: req, output: newOutput(), ready: make(chan struct{})}
	c.output.observe = s.opts.Output
	if req.ID != "" {
		c.owner = &owner{output: c.output, acknowledged: c.output.open(), maxAbsence: s.opts.MaxAbsence, gone: func() {
			c.kill()
			s.commands.remove(c)
		}}
	}
	return c
}

// launch starts a command. As the SDKs expect, the request's deadline kills it, and a request that ends sooner does not.
func (s *Server) launch(ctx context.Context, c *command) error {
	defer close(c.ready)
	cancelTimeout := func() bool { return false }
	if deadline, ok := ctx.Deadline(); ok {
		cancelTimeout = time.AfterFunc(time.Until(deadline), func() {
			<-c.ready
			c.kill()
		}).Stop
	}
	cmd := &exec.Cmd{}
	err := s.opts.Prepare(c.req, cmd)
	if err == nil {
		err = c.start(cmd, func(status int) {
			cancelTimeout()
			s.opts.Ended(cmd, status)
			if s.opts.Exited != nil {
				s.opts.Exited(c.req.Process.Argv(), status)
			}
			if c.owner == nil {
				s.commands.remove(c)
			}
			c.output.finish(endEvent(status))
		})
	}
	if err != nil {
		cancelTimeout()
		s.opts.Ended(cmd, statusUnknown)
		c.exited.Store(true)
		s.commands.remove(c)
		c.output.add(&envd.DataEvent{Stderr: []byte("grantfs: " + err.Error() + "\n")}) // for an owner who has reconnected
		c.output.finish(endEvent(statusUnknown))
	}
	return err
}

func (s *Server) connect(ctx context.Context, req *envd.PositionRequest, send func(*envd.EventResponse) error) error {
	if err := s.admit(); err != nil {
		return err
	}
	defer s.streams.Release(1)
	c, err := s.commands.find(req.Process)
	if err != nil {
		return err
	}
	asOwner := req.Process.ID != ""
	stream, err := c.attach(asOwner, req.Received)
	if err != nil {
		return err
	}
	defer c.detach(stream)
	return s.follow(ctx, c, stream, asOwner, send)
}

// follow sends a command's events until the last.
func (s *Server) follow(ctx context.Context, c *command, stream *cursor, asOwner bool, send func(*envd.EventResponse) error) error {
	keepAlive := time.NewTicker(envd.KeepAliveInterval)
	defer keepAlive.Stop()
	event := envd.Event{Start: &envd.StartEvent{PID: c.pid}}
	for {
		if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
			return context.DeadlineExceeded // and not the status of the kill, which may come before ctx ends
		}
		if event.End != nil && asOwner {
			s.commands.retire(c)
		}
		if err := send(&envd.EventResponse{Event: event}); err != nil || event.End != nil {
			return err
		}
		var err error
		if event, err = next(ctx, c.output, stream, keepAlive.C); err != nil {
			return err
		}
	}
}

func next(ctx context.Context, out *output, stream *cursor, keepAlive <-chan time.Time) (envd.Event, error) {
	for {
		event, changed, err := out.take(stream)
		if changed == nil {
			return event, err
		}
		select {
		case <-changed:
		case <-keepAlive:
			return envd.Event{KeepAlive: &envd.Empty{}}, nil
		case <-ctx.Done():
			return envd.Event{}, ctx.Err()
		}
	}
}

func (s *Server) acknowledge(_ context.Context, req *envd.PositionRequest) (*envd.Empty, error) {
	c, err := s.commands.find(envd.Selector{ID: req.Process.ID})
	if err != nil {
		return nil, err
	}
	if c.owner != nil {
		c.output.advance(c.owner.acknowledged, req.Received)
	}
	return &envd.Empty{}, nil
}

func (s *Server) list(context.Context, *envd.Empty) (*envd.ListResponse, error) {
	// The SDKs can read only UTF-8.
	valid := func(t envd.Text) envd.Text { return envd.Text(strings.ToValidUTF8(string(t), "\uFFFD")) }
	var list envd.ListResponse
	for _, c := range s.commands.running() {
		asked := c.req.Process
		config := envd.ProcessConfig{Cmd: valid(asked.Cmd), Cwd: valid(asked.Cwd), Envs: map[string]envd.Text{}}
		for _, arg := range asked.Args {
			config.Args = append(config.Args, valid(arg))
		}
		for name, value := range asked.Envs {
			config.Envs[name] = valid(value)
		}
		list.Processes = append(list.Processes, envd.ProcessInfo{Config: config, PID: c.pid, Tag: c.req.Tag})
	}
	return &list, nil
}

func (s *Server) update(_ context.Context, req *envd.UpdateRequest) (*envd.Empty, error) {
	c, err := s.commands.find(req.Process)
	switch {
	case err != nil || req.PTY == nil:
		return &envd.Empty{}, err
	case c.stdio.terminal == nil:
		return nil, api.Errorf(api.CodeConflict, "cannot resize command %d: it has no terminal", c.pid)
	case c.stdio.resize(req.PTY.Size) != nil:
		return nil, errEnded
	}
	return &envd.Empty{}, nil
}

func (s *Server) sendInput(ctx context.Context, req *envd.InputRequest) (*envd.Empty, error) {
	if err := s.admit(); err != nil {
		return nil, err
	}
	defer s.streams.Release(1)
	c, err := s.commands.find(req.Process)
	if err != nil {
		return nil, err
	}
	return &envd.Empty{}, c.input.write(ctx, append(req.Input.Stdin, req.Input.PTY...), req.Offset)
}

func (s *Server) streamInput(ctx context.Context, requests *connect.ClientStream[envd.StreamInputRequest]) error {
	if err := s.admit(); err != nil {
		return err
	}
	defer s.streams.Release(1)
	var c *command
	for requests.Receive() {
		var err error
		switch req := requests.Msg(); {
		case req.Start != nil:
			c, err = s.commands.find(req.Start.Process)
		case req.Data != nil && c == nil:
			err = api.Errorf(api.CodeInvalid, "a stream of input must first name its command")
		case req.Data != nil:
			err = c.input.write(ctx, append(req.Data.Input.Stdin, req.Data.Input.PTY...), nil)
		}
		if err != nil {
			return err
		}
	}
	return requests.Err()
}

func (s *Server) closeStdin(ctx context.Context, req *envd.ProcessRequest) (*envd.Empty, error) {
	c, err := s.commands.find(req.Process)
	if err != nil {
		return nil, err
	}
	return &envd.Empty{}, c.input.close(ctx)
}

func (s *Server) sendSignal(_ context.Context, req *envd.SignalRequest) (*envd.Empty, error) {
	if req.Signal == 0 {
		return nil, api.Errorf(api.CodeInvalid, "the request names no signal")
	}
	c, err := s.commands.find(req.Process)
	if err != nil {
		return nil, err
	}
	return &envd.Empty{}, c.signal(syscall.Signal(req.Signal))
}
