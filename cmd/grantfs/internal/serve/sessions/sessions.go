// Package sessions starts, pauses and stops sandboxes in their callers' names. It keeps no state and has no authority:
// grantd has the records and makes every decision, and each sandbox's shim keeps its own time.
package sessions

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/launch"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/shim/control"
	"github.com/grantfs/grantfs/shim/spec"
)

const (
	// DefaultIdleAfter is how long a session with no process and no call waits before it pauses, unless its owner chooses.
	DefaultIdleAfter = grant.Duration(10 * time.Minute)
	// startTimeout has room for pulling a large image. grantd takes a start back a little later.
	startTimeout = 14 * time.Minute
	// reachTimeout is how long a sandbox that grantd has as running may be out of reach, as it is for a moment when it starts
	// and when it ends.
	reachTimeout = 20 * time.Second
	// maxLaunches is how often one call resumes a session that keeps ending up paused.
	maxLaunches = 3
	// A session that is changing state is looked up again after firstPoll, and then less often, up to every lastPoll.
	firstPoll, lastPoll = 2 * time.Millisecond, 250 * time.Millisecond
)

// Service is safe for concurrent use.
type Service struct {
	// Private means that the service runs in its caller's own process. Set it before the first call.
	Private bool

	grantd   *api.Client
	launcher launch.Launcher
	shims    *http.Transport
	// starts are by owner. Only grantd knows who that is, so creates and calls, which come before, are by credential.
	starts, creates, calls turns
}

// New returns a service.
func New(grantd *api.Client, launcher launch.Launcher) *Service {
	return &Service{
		grantd: grantd, launcher: launcher, shims: control.NewTransport(launcher.Dial),
		starts:  turns{atOnce: launcher.StartsAtOnce(), starts: true, rest: restAfterStart},
		creates: turns{atOnce: maxWaiting, starts: true},
		calls:   turns{atOnce: callsAtOnce, rest: restAfterCall},
	}
}

// Caller acts in the name of a credential's holder. Its methods take a session's name or id, or one of its runs. They fail
// with api.CodeUnknownCaller for a bad credential, and with api.CodeNotFound for a session that has ended or is not the
// caller's.
type Caller struct {
	*Service
	credential string
	records    *api.SessionClient
}

// As returns the holder of a credential: one from api.Client.Credential, a session's AccessToken, an API key or an OIDC token.
func (s *Service) As(credential string) *Caller {
	return &Caller{s, credential, s.grantd.Sessions(credential)}
}

func (s *Service) shimOf(sandbox string) control.Client {
	return control.Client{Transport: s.shims, URL: "http://" + sandbox}
}

// Create starts a session. The result has no Token.
func (c *Caller) Create(ctx context.Context, req api.NewSession) (api.Launch, error) {
	req.OwnNode = c.Private
	// A create that is refused here has cost grantd nothing, and leaves no grant or record behind.
	leave, err := c.creates.enter(ctx, c.credential)
	if err != nil {
		return api.Launch{}, err
	}
	defer leave()
	l, err := inTurn(ctx, c, c.records.Create, req)
	if err != nil {
		return api.Launch{}, err
	}
	if err := c.launch(ctx, &l, true); err != nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), reachTimeout)
		defer cancel()
		if failure := c.records.End(ctx, l.ID); failure != nil {
			slog.Warn("cannot end a session that did not start", "session", l.ID, "error", failure)
		}
		return api.Launch{}, err
	}
	return l, nil
}

// launch starts the sandbox that grantd has asked for, and with begin the session's own command. It brings l up to date.
func (c *Caller) launch(ctx context.Context, l *api.Launch, begin bool) error {
	leave, err := c.starts.enter(ctx, l.Owner)
	// Once it has its turn, a start does not depend on its caller, so that no sandbox is left half made.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), startTimeout)
	defer cancel()
	if err == nil {
		err = c.launcher.Start(ctx, sandboxOf(l))
		leave()
	}
	l.Token = ""
	if err != nil {
		if api.CodeOf(err) == "" { // such as an image that cannot be pulled
			failure := api.Flatten(err)
			failure.Code, err = api.CodeInvalid, failure
		}
		return errors.Join(err, c.records.Abandon(ctx, l.ID, l.Sandbox))
	}
	if begin && (l.Role == api.CommandMain || l.Role == api.CommandBackground) {
		// A command that cannot start is no reason to lose the files of a session that was paused.
		shim := c.shimOf(l.Sandbox)
		if err := shim.Begin(ctx); api.CodeOf(err) == api.CodeInvalid && l.Role == api.CommandMain && l.Run == "" {
			_, failure := shim.Stop(ctx, control.StopRequest{Status: launch.StatusNotStarted})
			return errors.Join(err, failure)
		} else if err != nil && api.CodeOf(err) != api.CodeNotFound {
			l.Notes = append(l.Notes, api.Flatten(err).Message)
		}
	}
	l.Session, err = c.records.Find(ctx, l.ID)
	return err
}

func sandboxOf(l *api.Launch) launch.Sandbox {
	box := launch.Sandbox{
		ID: l.Sandbox, Session: l.ID, Owner: l.Owner, Token: l.Token, Agent: l.Claims.Agent, Image: l.Image, Digest: l.Digest,
		Command: l.Command, Args: l.Args, User: l.User, Workdir: l.Workdir, Setting: l.Setting, Memory: l.Claims.Memory, CPUs: l.Claims.CPUs,
	}
	if l.Role == "" {
		box.Command, box.Args = nil, spec.SessionInit
	}
	return box
}

// Find returns a session in any state, or a snapshot. It wakes nothing.
func (c *Caller) Find(ctx context.Context, ref string) (api.Session, error) {
	return inTurn(ctx, c, c.records.Find, ref)
}

// FindSettled is Find, but waits for a sandbox that is ending. grantd has that as running until it has published, which is
// after its commands' streams have broken.
func (c *Caller) FindSettled(ctx context.Context, ref string) (api.Session, error) {
	s, err := c.Find(ctx, ref)
	if err == nil && s.State == api.SessionRunning && c.shimOf(s.Sandbox).Wake(ctx) != nil {
		return c.Find(ctx, ref)
	}
	return s, err
}

// List returns the caller's sessions that have not ended, newest first.
func (c *Caller) List(ctx context.Context) ([]api.Session, error) {
	return inTurn(ctx, c, c.records.List, false)
}

// Snapshots returns the caller's snapshots, newest first.
func (c *Caller) Snapshots(ctx context.Context) ([]api.Session, error) {
	return inTurn(ctx, c, c.records.List, true)
}

func endedError(s api.Session) error {
	err := api.Errorf(api.CodeNotFound, "sandbox %s has ended", nameOf(s))
	if s.Run != "" {
		err.Hint = "`grantfs runs show " + s.Run + "` says how"
	}
	return err
}

// nameOf returns what a message calls a session.
func nameOf(s api.Session) string { return cmp.Or(s.Name, s.ID, s.Run) }

// settle calls act with a session once it is running or paused. If act finds that the session has changed its state, it is
// called again.
func (c *Caller) settle(ctx context.Context, ref string, act func(api.Session) error) error {
	var unreached time.Time
	for pause := firstPoll; ; pause = min(2*pause, lastPoll) {
		s, err := c.Find(ctx, ref)
		if err != nil {
			return err
		}
		switch ref = cmp.Or(s.ID, s.Run); s.State {
		case api.SessionEnded:
			return endedError(s)
		case api.SessionSnapshot:
			return api.Errorf(api.CodeNotFound, "%s is a snapshot, and not a sandbox", nameOf(s))
		case api.SessionStarting, api.SessionPausing:
			unreached = time.Time{}
		case api.SessionRunning, api.SessionPaused:
			err = act(s)
			if code := api.CodeOf(err); code != api.CodeNotFound && code != api.CodeUnavailable {
				return err
			}
			if unreached.IsZero() {
				unreached = time.Now()
			} else if time.Since(unreached) > reachTimeout {
				return api.WithHint(api.Errorf(api.CodeUnavailable, "sandbox %s: %s", nameOf(s), api.Flatten(err).Message),
					"its node may be down; revoking grant "+s.Claims.ShortID()+" ends it there")
			}
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// errChanged makes settle look again.
var errChanged = api.Errorf(api.CodeNotFound, "it is being started")

// awake is settle for an act that needs a running session. It resumes a paused one, with timeout if that is not zero.
func (c *Caller) awake(ctx context.Context, ref string, timeout time.Duration, begin bool, act func(api.Session, control.Client) error) error {
	launches := 0
	return c.settle(ctx, ref, func(s api.Session) error {
		if s.State == api.SessionPaused && launches == maxLaunches {
			return api.WithHint(api.Errorf(api.CodeInternal, "sandbox %s ends as soon as it is resumed", nameOf(s)), "`grantfs logs "+s.Run+"` may say why")
		}
		if s.State == api.SessionPaused {
			l, err := c.records.Resume(ctx, s.ID, api.ResumeRequest{Timeout: grant.Duration(timeout), OwnNode: c.Private})
			if err == nil && l.Token == "" { // another call is resuming it
				err = errChanged
			}
			if err == nil {
				launches++
				err = c.launch(ctx, &l, begin)
			}
			if err != nil {
				return err
			}
			s = l.Session
		}
		return act(s, c.shimOf(s.Sandbox))
	})
}

// Enter returns the control endpoint of a session, which it resumes if need be. The session will not pause for being idle
// until it has been so again.
func (c *Caller) Enter(ctx context.Context, ref string) (endpoint control.Client, err error) {
	err = c.awake(ctx, ref, 0, true, func(_ api.Session, shim control.Client) error {
		endpoint = shim
		return shim.Wake(ctx)
	})
	return endpoint, err
}

// Resume is Enter for a client that connects to a session, and needs its AccessToken. A timeout that is not zero puts the
// deadline off, and never brings it forward.
func (c *Caller) Resume(ctx context.Context, ref string, timeout time.Duration) (l api.Launch, err error) {
	err = c.awake(ctx, ref, timeout, true, func(s api.Session, shim control.Client) error {
		err := shim.Wake(ctx)
		if err == nil && timeout > 0 && !s.Deadline.IsZero() && time.Until(s.Deadline) < timeout {
			_, err = c.setTimeout(ctx, s, timeout)
		}
		if err != nil {
			return err
		}
		l, err = c.records.Resume(ctx, s.ID, api.ResumeRequest{Timeout: grant.Duration(timeout), OwnNode: c.Private})
		if err == nil && l.Token != "" { // it has been paused since
			return c.launch(ctx, &l, true)
		}
		return err
	})
	return l, err
}

// SetTimeout moves a session's deadline to timeout from now, or for a paused one from its resume.
func (c *Caller) SetTimeout(ctx context.Context, ref string, timeout time.Duration) (changed api.Session, err error) {
	err = c.settle(ctx, ref, func(s api.Session) (err error) {
		changed, err = c.setTimeout(ctx, s, timeout)
		return err
	})
	return changed, err
}

func (c *Caller) setTimeout(ctx context.Context, s api.Session, timeout time.Duration) (api.Session, error) {
	s, err := c.records.SetTimeout(ctx, cmp.Or(s.ID, s.Run), timeout)
	if err != nil || s.State == api.SessionPaused {
		return s, err
	}
	return s, c.shimOf(s.Sandbox).SetTimeout(ctx, timeout)
}

// Pause stores a session's files and ends its processes. It reports false if the session was paused already.
func (c *Caller) Pause(ctx context.Context, ref string) (paused bool, err error) {
	err = c.settle(ctx, ref, func(s api.Session) error {
		if s.State == api.SessionPaused {
			return nil
		}
		paused = true
		return c.shimOf(s.Sandbox).Pause(ctx)
	})
	return paused, err
}

// Stop ends a sandbox, and returns once what it wrote is published. A paused session is resumed for that, so that its root
// file system is captured. If its grant no longer allows that, its stored files are dropped and the exit is the zero value.
func (c *Caller) Stop(ctx context.Context, ref string, req control.StopRequest) (exit receipt.Exit, err error) {
	err = c.awake(ctx, ref, 0, false, func(_ api.Session, shim control.Client) (err error) {
		if err := shim.Wake(ctx); err != nil {
			return err
		}
		exit, err = shim.Stop(ctx, req)
		if err == nil && exit.Stop == receipt.Paused { // an idle pause came first
			return errChanged
		}
		return err
	})
	if code := api.CodeOf(err); code == api.CodeRevoked || code == api.CodeExpired {
		return receipt.Exit{}, c.records.End(ctx, ref)
	}
	return exit, err
}

// Drop ends a session that is paused or out of reach, or a snapshot, and deletes its stored files.
func (c *Caller) Drop(ctx context.Context, ref string) error { return c.records.End(ctx, ref) }

// Snapshot copies a session's files, while its processes wait. The name is optional.
func (c *Caller) Snapshot(ctx context.Context, ref, name string) (api.Session, error) {
	req := control.SnapshotRequest{ID: api.NewID(), Name: name}
	err := c.awake(ctx, ref, 0, true, func(_ api.Session, shim control.Client) error { return shim.Snapshot(ctx, req) })
	if err != nil {
		return api.Session{}, err
	}
	return c.records.Find(ctx, req.ID)
}

// RemoveSnapshot deletes a snapshot. The sessions that have started from it go on.
func (c *Caller) RemoveSnapshot(ctx context.Context, ref string) error {
	s, err := c.Find(ctx, ref)
	if err != nil {
		return err
	}
	if s.State != api.SessionSnapshot {
		return api.Errorf(api.CodeNotFound, "there is no snapshot %.80q", ref)
	}
	return c.Drop(ctx, s.ID)
}

// Usage returns what a sandbox uses now. A paused one uses nothing, and stays paused.
func (c *Caller) Usage(ctx context.Context, ref string) (usage control.Usage, err error) {
	err = c.settle(ctx, ref, func(s api.Session) (err error) {
		if s.State == api.SessionRunning {
			usage, err = c.shimOf(s.Sandbox).Usage(ctx)
		}
		return err
	})
	return usage, err
}

// DialPort connects to an exposed port on a sandbox's loopback.
func (c *Caller) DialPort(ctx context.Context, ref string, port uint16) (*control.Conn, error) {
	shim, err := c.Enter(ctx, ref)
	if err != nil {
		return nil, err
	}
	return shim.DialPort(ctx, port)
}
