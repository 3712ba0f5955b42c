// Package session is the shim's side of a sandbox that takes commands. It passes calls to the sandbox's first process,
// records each command, and pauses or ends the sandbox when it is idle or its time is up.
package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"syscall"
	"time"

	"github.com/containerd/containerd/v2/pkg/archive/compression"

	"github.com/grantfs/grantfs/fusefs/run"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/overlaycapture"
	"github.com/grantfs/grantfs/shim/control"
	"github.com/grantfs/grantfs/shim/session/first"
)

// Container is the session's container.
type Container interface {
	// Freeze stops its processes, or lets them go on.
	Freeze(frozen bool) error
	// Signal signals its first process.
	Signal(syscall.Signal) error
	// Unpack applies a layer, which is a tar file, to its root. It is safe only while no command has run there.
	Unpack(ctx context.Context, layer io.Reader) error
}

// Options describe a session's run.
type Options struct {
	api.SessionRun
	Run       *run.Run
	Container Container
	// ID is the container's, and Root its root file system.
	ID   string
	Root overlaycapture.Overlay
	// Command is the container's own, or empty.
	Command []string
	// Finished is closed when the run has finished.
	Finished <-chan struct{}
}

// Session is safe for concurrent use.
type Session struct {
	opts Options
	link link
	// life ends when the container has exited or is being killed.
	life context.Context
	end  context.CancelFunc
	// changed wakes keepTime.
	changed chan struct{}
	// storing is held while the container is frozen for an archive.
	storing sync.Mutex
	// unpacking keeps commands from starting while a layer is applied. It guards used.
	unpacking sync.Mutex
	used      bool

	mu sync.Mutex
	// calls counts those under way, and active is when the last one ended. It is zero once an idle pause has failed.
	calls    int
	active   time.Time
	deadline time.Time
	// pausing, if set, is closed when a pause has succeeded or failed.
	pausing chan struct{}
	// outcome, if set, stands for the status of a container that was killed on purpose.
	outcome *receipt.Exit
	// begun is set once the session's own command has been started, and ownRuns until the shim has seen its end.
	begun, ownRuns bool
}

// New returns a session whose container has been created, and not started.
func New(opts Options) *Session {
	s := &Session{opts: opts, changed: make(chan struct{}, 1), active: time.Now()}
	s.life, s.end = context.WithCancel(context.Background())
	s.link.init()
	s.SetTimeout(opts.Timeout)
	return s
}

// Restore puts back the files that the session had when it was paused, if it was.
func (s *Session) Restore(ctx context.Context) error {
	if !s.opts.Restores {
		return nil
	}
	err := s.opts.Run.RestoreArchive(ctx, func(layer io.Reader) error { return s.opts.Container.Unpack(ctx, layer) })
	if err != nil {
		return fmt.Errorf("cannot restore the session's files: %w", err)
	}
	return nil
}

var errEnded = api.Errorf(api.CodeNotFound, "the sandbox has ended, or has been paused")

// Enter implements control.Session. It waits for the first process, and for a pause that is under way.
func (s *Session) Enter(ctx context.Context) (context.Context, func(), error) {
	for wait := s.link.attached; ; {
		select {
		case <-wait:
		case <-s.life.Done():
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		}
		if s.life.Err() != nil {
			// The caller will ask grantd what has become of the session.
			return nil, nil, errors.Join(s.awaitFinish(ctx), errEnded)
		}
		s.mu.Lock()
		wait = s.pausing
		if wait == nil {
			s.calls++
		}
		s.mu.Unlock()
		if wait == nil {
			break
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	release := context.AfterFunc(s.link.closed, cancel)
	return ctx, func() {
		release()
		cancel()
		s.update(func() { s.calls, s.active = s.calls-1, time.Now() })
	}, nil
}

func (s *Session) awaitFinish(ctx context.Context) error {
	select {
	case <-s.opts.Finished:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// update changes what keepTime goes by.
func (s *Session) update(change func()) {
	s.mu.Lock()
	change()
	s.mu.Unlock()
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// Command implements control.Session.
func (s *Session) Command() []string { return s.opts.Command }

// Begin implements control.Session. It can be repeated.
func (s *Session) Begin(ctx context.Context) error {
	role := s.opts.Role
	if len(s.opts.Command) == 0 || role != api.CommandMain && role != api.CommandBackground || !s.beginOwn() {
		return nil
	}
	s.use()
	_, err := control.Call[struct{}](ctx, s.link.client, first.BeginPath, first.BeginRequest{Args: s.opts.Command, Main: role == api.CommandMain})
	if api.CodeOf(err) == api.CodeUnavailable || errors.Is(err, context.Canceled) {
		return nil // a main command that ends at once takes the reply with it
	}
	return err
}

// beginOwn reports whether the session's own command is yet to start, and notes that it has.
func (s *Session) beginOwn() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	begun := s.begun
	s.begun = true
	return !begun
}

// use notes that the workload can now change the root file system.
func (s *Session) use() {
	s.unpacking.Lock()
	defer s.unpacking.Unlock()
	s.used = true
}

// ApplyLayer implements control.Session.
func (s *Session) ApplyLayer(ctx context.Context, layer io.Reader) error {
	s.unpacking.Lock()
	defer s.unpacking.Unlock()
	if s.used {
		return api.Errorf(api.CodeConflict, "cannot unpack a layer into a sandbox that has run something")
	}
	plain, err := compression.DecompressStream(layer)
	if err != nil {
		return err
	}
	defer plain.Close()
	return s.opts.Container.Unpack(ctx, plain)
}

// Kill ends the session at once, with an outcome in place of its container's status.
func (s *Session) Kill(outcome receipt.Exit) error {
	s.update(func() { s.outcome = cmp.Or(s.outcome, &outcome) })
	s.end()
	return s.opts.Container.Signal(syscall.SIGKILL)
}

// Exited is called when the container has exited with a status, before its run finishes. It returns how the session ended.
func (s *Session) Exited(status int) receipt.Exit {
	s.end()
	s.link.drain()
	s.storing.Lock()
	defer s.storing.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	outcome := *cmp.Or(s.outcome, &receipt.Exit{Workload: status})
	select {
	case <-s.link.attached:
	default:
		if s.opts.Restores { // nothing has run, so the archive still has the session's files
			outcome.Stop = receipt.Paused
		}
	}
	if outcome.Stop == receipt.Paused {
		if err := s.opts.Run.SkipCapture(s.opts.ID); err != nil {
			slog.Warn("capturing a paused session", "error", err)
		}
	}
	return outcome
}
