package server

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/auth"
	"github.com/grantfs/grantfs/grantd/internal/gate/history"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

// deadlineSlack lets a session's grant outlast its deadline, so that what it wrote last is published.
const deadlineSlack = 10 * time.Minute

// sessionAPI keeps the records of sessions, and decides who may do what with them. It starts and stops no sandbox.
type sessionAPI struct {
	credentials *credentials
	grants      *grantStore
	history     *history.History
	ledger      *ledger.Ledger
	minter      *minter
	runs        *runStore
	// workspaces is where a session that names no workspace gets one.
	workspaces grant.Workspace
}

// find returns the session that ref names, if it is the caller's or the caller is an administrator. For a sandbox that is no
// session, the record has no id.
func (a *sessionAPI) find(c *call, only, ref string) (*ledger.Session, error) {
	admin := c.caller.Is(auth.Admin)
	if !sessionName.MatchString(ref) {
		return nil, noSuchSession(c, ref)
	}
	s, err := a.ledger.Sessions.Get(c.ctx, ref)
	if errors.Is(err, ledger.ErrNotFound) && only == "" {
		s, err = a.ledger.Sessions.Named(c.ctx, c.caller.Name, ref, admin)
	}
	if errors.Is(err, ledger.ErrNotFound) && only == "" {
		s, err = resolve("session", ref, func() ([]ledger.Session, error) { return a.ledger.Sessions.Find(c.ctx, c.caller.Name, ref, admin) })
		if api.CodeOf(err) == api.CodeNotFound {
			s, err = a.ofRun(c, ref)
		}
	}
	if errors.Is(err, ledger.ErrNotFound) || api.CodeOf(err) == api.CodeNotFound ||
		err == nil && (!c.caller.Represents(s.Owner) || only != "" && only != s.ID) {
		return nil, noSuchSession(c, ref)
	}
	return s, err
}

func noSuchSession(c *call, ref string) error {
	return api.WithHint(api.Errorf(api.CodeNotFound, "%s has no sandbox %.80q", c.caller.Name, ref), "`grantfs ps` lists your sessions")
}

func (a *sessionAPI) ofRun(c *call, ref string) (*ledger.Session, error) {
	r, err := a.runs.find(c, ref)
	switch {
	case err != nil:
		return nil, err
	case r.Session != "":
		return a.ledger.Sessions.Get(c.ctx, r.Session)
	case r.Kind != api.KindSandbox:
		return nil, ledger.ErrNotFound
	}
	s := &ledger.Session{Owner: r.User, State: api.SessionRunning, Grant: r.Grant, Sandbox: api.SandboxOf(r.ID), Run: r.ID, Created: r.Started}
	s.Image = r.Image
	if r.State == api.StateFinished {
		s.State = api.SessionEnded
	}
	return s, nil
}

// onSession makes a handler of a function of the session that the URL names and the request's JSON.
func onSession[In, Out any](a *sessionAPI, f func(*call, *ledger.Session, In) (Out, error)) sessionHandler {
	return func(c *call, only string) error {
		s, err := a.find(c, only, c.r.PathValue("ref"))
		if err != nil {
			return err
		}
		c.limited = only != ""
		return exchange(c, maxRequest, func(in In) (Out, error) { return f(c, s, in) })
	}
}

// unlimited refuses a credential that is for one session.
func unlimited(next handler) sessionHandler {
	return func(c *call, only string) error {
		if only != "" {
			return api.Errorf(api.CodeDenied, "that credential is for sandbox %s alone", only)
		}
		return next(c)
	}
}

func (a *sessionAPI) describe(ctx context.Context, s *ledger.Session) (api.Session, error) {
	g, err := a.grants.get(ctx, s.Grant)
	if err != nil {
		return api.Session{}, err
	}
	return api.Session{
		ID: s.ID, SessionSpec: s.SessionSpec, Owner: s.Owner, State: s.State, Claims: g.claims,
		Sandbox: s.Sandbox, Run: s.Run, Created: s.Created, Deadline: s.Deadline,
	}, nil
}

func (a *sessionAPI) show(c *call, s *ledger.Session, _ struct{}) (api.Session, error) {
	return a.describe(c.ctx, s)
}

func (a *sessionAPI) list(c *call) error {
	snapshots, err := c.flag("snapshots")
	if err != nil {
		return err
	}
	records, err := a.ledger.Sessions.List(c.ctx, c.caller.Name, snapshots)
	if err != nil {
		return err
	}
	sessions := make([]api.Session, len(records))
	for i := range records {
		sessions[i], err = a.describe(c.ctx, &records[i])
		if err != nil {
			return err
		}
	}
	return c.reply(sessions)
}

// launch describes a session as the ledger has it now. With start, the reply has what it takes to start its sandbox.
func (a *sessionAPI) launch(c *call, id string, start bool) (l api.Launch, err error) {
	s, err := a.ledger.Sessions.Get(c.ctx, id)
	if err != nil {
		return l, err
	}
	l.Session, err = a.describe(c.ctx, s)
	if err == nil && !c.limited { // or else a credential could renew itself for ever
		l.AccessToken, err = a.credentials.sign(c.ctx, c.caller.Identity, id, time.Now().Add(maxCredentialTTL))
	}
	if err != nil || !start {
		return l, err
	}
	g, err := a.grants.get(c.ctx, s.Grant)
	if err != nil {
		return l, err
	}
	l.Token, l.Setting = g.Token, s.Setting
	l.Digest, err = a.digest(c.ctx, s)
	return l, err
}

// digest returns that of the image on which a session's files rest, if it has had one.
func (a *sessionAPI) digest(ctx context.Context, s *ledger.Session) (string, error) {
	if s.Run == "" {
		return s.Digest, nil
	}
	last, err := a.ledger.Run(ctx, s.Run)
	if errors.Is(err, ledger.ErrNotFound) {
		return s.Digest, nil
	} else if err != nil {
		return "", err
	}
	return cmp.Or(last.ImageDigest, s.Digest), nil
}

func (a *sessionAPI) resume(c *call, s *ledger.Session, req api.ResumeRequest) (api.Launch, error) {
	c.ownNode = req.OwnNode
	if err := cmp.Or(checkIsSession(s), checkTimeout(req.Timeout)); err != nil {
		return api.Launch{}, err
	}
	if s.State != api.SessionPaused {
		return a.launch(c, s.ID, false)
	}
	timeout := cmp.Or(time.Duration(req.Timeout), s.Timeout)
	g, err := a.renew(c, s, max(timeout+deadlineSlack, time.Duration(grant.DefaultTTL)))
	if err == nil {
		err = admitImage(c, g.claims, s.Image)
	}
	if err != nil {
		return api.Launch{}, err
	}
	err = a.ledger.Sessions.Resume(c.ctx, s, api.SandboxOf(api.NewID()), timeout, time.Now())
	if !errors.Is(err, ledger.ErrCondition) {
		l, failure := a.launch(c, s.ID, true)
		return l, cmp.Or(err, failure)
	}
	l, err := a.launch(c, s.ID, false) // another call may have resumed it first
	if err == nil && l.State == api.SessionPaused {
		err = tooManySessions(s.Owner)
	}
	return l, err
}

// renew returns a session's live grant. If it may, it first makes that last for ttl, or for as long as the policy allows.
// Nobody has the token of such a grant, so it can be renewed even after it has run out.
func (a *sessionAPI) renew(c *call, s *ledger.Session, ttl time.Duration) (*currentGrant, error) {
	for {
		g, err := a.grants.get(c.ctx, s.Grant)
		if err == nil {
			err = a.grants.confirm(c, g)
		}
		if err != nil {
			return nil, err
		}
		now := time.Now()
		if !s.Renewable || g.Revoked != nil || g.claims.Expiry().After(now.Add(ttl-deadlineSlack)) {
			return g, g.ended(now)
		}
		longer, err := c.caller.Renew(g.claims, grant.Duration(ttl), now)
		if err != nil {
			return nil, err
		}
		token, err := a.minter.keys.sign(c.ctx, longer)
		if err != nil {
			return nil, err
		}
		err = a.ledger.Amend(c.ctx, &ledger.Amendment{Claims: longer, Old: g.Token, New: token, By: c.caller.Name, Reason: "its session goes on"})
		if err == nil {
			return a.grants.live(c.ctx, s.Grant)
		} else if !errors.Is(err, ledger.ErrCondition) {
			return nil, err
		}
	}
}

func (a *sessionAPI) setTimeout(c *call, s *ledger.Session, req api.TimeoutRequest) (api.Session, error) {
	if err := cmp.Or(checkIsSession(s), checkTimeout(req.Timeout)); err != nil {
		return api.Session{}, err
	}
	timeout := time.Duration(req.Timeout)
	if s.State == api.SessionRunning {
		if _, err := a.renew(c, s, timeout+2*deadlineSlack); err != nil {
			return api.Session{}, err
		}
	}
	if err := a.ledger.Sessions.SetTimeout(c.ctx, s.ID, timeout, time.Now()); err != nil {
		return api.Session{}, err
	}
	l, err := a.launch(c, s.ID, false)
	return l.Session, err
}

func (a *sessionAPI) abandon(c *call, s *ledger.Session, req api.AbandonRequest) (struct{}, error) {
	return struct{}{}, a.ledger.Sessions.Abandon(c.ctx, s.ID, req.Sandbox, time.Now())
}

func (a *sessionAPI) end(c *call, s *ledger.Session, _ struct{}) (struct{}, error) {
	if err := a.ledger.Sessions.End(c.ctx, s.ID, time.Now()); err != nil || s.State != api.SessionSnapshot {
		return struct{}{}, err
	}
	// Nothing writes in a snapshot's fork. It stays if sessions' forks were made from it.
	f, err := a.ledger.Fork(c.ctx, s.Fork.ID())
	if err == nil {
		err = a.ledger.RemoveFork(c.ctx, f, time.Now())
	}
	if err == nil {
		objects.LogCleanup(a.history.DeleteFork(c.ctx, f))
	}
	return struct{}{}, objects.Ignore(err, ledger.ErrCondition)
}

func checkIsSession(s *ledger.Session) error {
	switch {
	case s.ID == "":
		return api.WithHint(api.Errorf(api.CodeInvalid, "run %s is not a session", s.Run), "start one with `grantfs run -d`")
	case s.State == api.SessionSnapshot:
		return api.Errorf(api.CodeInvalid, "%s is a snapshot, from which a new sandbox can start", cmp.Or(s.Name, s.ID))
	}
	return nil
}

func checkTimeout(timeout grant.Duration) error {
	if timeout < 0 || timeout > grant.MaxTTL/2 {
		return api.Errorf(api.CodeInvalid, "a timeout must be positive, and at most five years")
	}
	return nil
}

func tooManySessions(owner string) error {
	return api.WithHint(api.Errorf(api.CodeBusy, "%s has reached the limit of %d running sandboxes, or of %d paused ones and snapshots",
		owner, ledger.MaxRunningSessions, ledger.MaxSessions), "stop some; `grantfs ps` lists them")
}

func admitImage(c *call, claims *grant.Claims, image string) error {
	if c.ownNode || c.caller.UsesImage(image) || claims != nil && claims.NamesImage(image) {
		return nil
	}
	return api.WithHint(api.Errorf(api.CodeDenied, "%s may not run the image %s", c.caller.Name, image),
		"have an administrator add it to `images` under your `mint` in grantd's policy, or get a grant with --image")
}
