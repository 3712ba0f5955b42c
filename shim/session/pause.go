package session

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/grantfs/grantfs/fusefs/run"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/shim/control"
	"github.com/grantfs/grantfs/shim/session/first"
)

const (
	// statusKilled is that of a process which SIGKILL ended.
	statusKilled = 137
	// busyTimeout keeps a first process that does not answer from putting off the deadline.
	busyTimeout = 5 * time.Second
)

// SetTimeout implements control.Session.
func (s *Session) SetTimeout(timeout time.Duration) {
	s.update(func() {
		s.deadline = time.Time{}
		if timeout > 0 {
			s.deadline = time.Now().Add(timeout)
		}
	})
}

// keepTime acts on the deadline and on idleness, until the session ends.
func (s *Session) keepTime() {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-s.life.Done():
			return
		case <-s.changed:
		case <-timer.C:
		}
		s.mu.Lock()
		active, deadline, idle := s.active, s.deadline, time.Time{}
		if s.opts.IdleAfter > 0 && s.calls == 0 && !active.IsZero() {
			idle = active.Add(s.opts.IdleAfter)
		}
		s.mu.Unlock()
		timer.Stop()
		switch now := time.Now(); {
		case !deadline.IsZero() && !now.Before(deadline):
			s.timeOut()
		case !idle.IsZero() && !now.Before(idle):
			s.onIdle(active)
		case !idle.IsZero() && (deadline.IsZero() || idle.Before(deadline)):
			timer.Reset(idle.Sub(now))
		case !deadline.IsZero():
			timer.Reset(deadline.Sub(now))
		}
	}
}

func (s *Session) timeOut() {
	if s.opts.PauseAtDeadline {
		err := s.Pause(s.life)
		if s.life.Err() != nil {
			return
		}
		s.logRefusal(err)
	}
	s.kill(receipt.Exit{Workload: statusKilled, Stop: receipt.TimedOut})
}

// onIdle ends a session whose client has gone, and pauses any other if that loses nothing. since is when it was last active.
func (s *Session) onIdle(since time.Time) {
	if s.opts.Role == api.CommandAttached {
		s.kill(receipt.Exit{Workload: statusKilled})
		return
	}
	ctx, cancel := context.WithTimeout(s.life, busyTimeout)
	defer cancel()
	if busy, err := control.Call[bool](ctx, s.link.client, first.BusyPath, struct{}{}); busy || err != nil {
		s.update(func() { s.active = time.Now() })
		return
	}
	err := s.pause(s.life, func() bool { return s.calls == 0 && s.active.Equal(since) }, true)
	if err != nil && s.life.Err() == nil {
		s.logRefusal(err)
		s.update(func() {
			s.active = time.Time{} // another try would fail too, until something has been done in the sandbox
			if api.CodeOf(err) == api.CodeUnavailable {
				s.active = time.Now()
			}
		})
	}
}

func (s *Session) logRefusal(err error) {
	s.opts.Run.Log().Refuse(receipt.Event{Action: "pause", Target: s.opts.ID, Reason: api.Flatten(err).Message})
}

func (s *Session) kill(outcome receipt.Exit) {
	if err := s.Kill(outcome); err != nil {
		slog.Error("cannot kill the session", "error", err)
	}
}

// Pause implements control.Session.
func (s *Session) Pause(ctx context.Context) error {
	// A pause that has begun does not depend on its caller, because grantd may have recorded it.
	_, leave, err := s.Enter(ctx)
	if err != nil {
		return err
	}
	leave()
	if err := s.pause(s.life, func() bool { return true }, false); err != nil {
		return err
	}
	return s.awaitFinish(ctx)
}

// pause stores the session's files and kills it, if wanted agrees. That is called with mu held.
func (s *Session) pause(ctx context.Context, wanted func() bool, lossless bool) error {
	s.storing.Lock()
	defer s.storing.Unlock()
	done := make(chan struct{})
	s.mu.Lock()
	begin := s.life.Err() == nil && wanted()
	if begin {
		s.pausing = done
	}
	s.mu.Unlock()
	if !begin {
		return nil
	}
	defer close(done)
	defer s.update(func() { s.pausing = nil })
	if err := s.store(ctx, run.Archive{Archive: api.Archive{ID: api.NewID()}, Lossless: lossless}); err != nil {
		return fmt.Errorf("cannot pause the sandbox: %w", errors.Join(err, s.opts.Container.Freeze(false)))
	}
	return s.Kill(receipt.Exit{Stop: receipt.Paused})
}

// Snapshot implements control.Session.
func (s *Session) Snapshot(ctx context.Context, req control.SnapshotRequest) error {
	s.storing.Lock()
	defer s.storing.Unlock()
	err := s.store(ctx, run.Archive{Archive: api.Archive{ID: req.ID, Snapshot: true, Name: req.Name}})
	if err := errors.Join(err, s.opts.Container.Freeze(false)); err != nil {
		return fmt.Errorf("cannot take a snapshot: %w", err)
	}
	return nil
}

// store leaves the container frozen.
func (s *Session) store(ctx context.Context, a run.Archive) error {
	if err := s.opts.Container.Freeze(true); err != nil {
		return err
	}
	a.Root = s.opts.Root
	return s.opts.Run.KeepArchive(ctx, a)
}
