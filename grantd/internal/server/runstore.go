package server

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/fair"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// runStore reads runs from the ledger, and prepares them for the gate.
type runStore struct {
	captures *capturePolicy
	grants   *grantStore
	ledger   *ledger.Ledger
	presence *presence
}

// run is the run as which a call is made. It is read from the ledger for each call.
type run struct {
	*currentGrant
	record *ledger.Run
	gate   *access.Run
	// replayScope is set for a replay. The run's claims and rules already include it.
	replayScope *api.ReplayScope
}

type runHandler func(*call, *run) error

// load prepares a run for a call, along with the run that it views or replays.
func (s *runStore) load(ctx context.Context, record *ledger.Run) (*run, error) {
	r, err := s.loadAlone(ctx, record)
	if err != nil {
		return nil, err
	}
	r.gate.SeesFork = func(id string) bool {
		f, err := s.ledger.Fork(ctx, id)
		if err != nil && !errors.Is(err, ledger.ErrNotFound) {
			failCall(ctx, err)
		}
		return err == nil && r.seesFork(f)
	}
	r.gate.Replay, r.gate.Resumed = record.Follows.As == receipt.Replay, record.Follows.As == receipt.Resume
	r.gate.Shares = r.claims.Mode == grant.Review && record.View == "" && !r.gate.Replay
	switch {
	case r.gate.Replay:
		err = s.makeReplay(ctx, r)
	case record.View != "":
		r.gate.View, err = s.gateRun(ctx, record.View)
	case record.Kind == api.KindAPI && r.claims.Mode == grant.Review:
		// An API run has no node that overlays its held changes. Without this view, each write would be based on a file that
		// lacks the previous one.
		r.gate.View = new(*r.gate)
	}
	if err != nil || r.gate.InFork() {
		return r, err
	}
	return r, s.enterLinkedFork(ctx, r)
}

// enterLinkedFork puts a run whose grant names no fork in that of the run that it views, replays or undoes.
func (s *runStore) enterLinkedFork(ctx context.Context, r *run) (err error) {
	linked := r.gate.View
	if r.record.Follows.As == receipt.Undo {
		linked, err = s.gateRun(ctx, r.record.Follows.Run)
	}
	if linked != nil {
		r.gate.Fork = linked.Fork
	}
	return err
}

// loadAlone prepares a run without the runs that it is linked to.
func (s *runStore) loadAlone(ctx context.Context, record *ledger.Run) (*run, error) {
	g, err := s.grants.compile(record.Authority)
	if err != nil {
		return nil, err
	}
	return &run{currentGrant: g, record: record, gate: &access.Run{
		ID: record.ID, Claims: g.claims, Rules: s.captures.readingRules(ctx, g.compiledGrant), Started: record.Started,
		Fork: g.claims.ForkIDs,
	}}, nil
}

// startedRun returns a run that the caller started. Not even an administrator acts as anyone else's.
func (s *runStore) startedRun(c *call, id string) (*ledger.Run, error) {
	record, err := s.ledger.Run(c.ctx, id)
	if errors.Is(err, ledger.ErrNotFound) || err == nil && !c.caller.Started(record.Caller) {
		return nil, api.Errorf(api.CodeNotFound, "%s has started no run %.40q", c.caller.Name, id)
	}
	return record, err
}

// asRun makes a call as the run that the URL names.
func (s *runStore) asRun(next runHandler) handler {
	return func(c *call) error {
		record, err := s.startedRun(c, c.r.PathValue("run"))
		if err != nil {
			return err
		}
		return s.act(c, record, next)
	}
}

// act calls next as a run, and records that the run is alive.
func (s *runStore) act(c *call, record *ledger.Run, next runHandler) error {
	if record.Removed {
		return errRemoved(record)
	}
	c.run = record.ID
	defer s.presence.enter(record.ID)()
	if record.State == api.StateLost {
		if err := s.ledger.Seen(c.ctx, []string{record.ID}, time.Now()); err != nil {
			return err
		}
	}
	r, err := s.load(c.ctx, record)
	if err != nil {
		return err
	}
	c.actFor(fair.Root(r.claims))
	paced, leave := c.clients.pacer.Enter(c.ctx)
	defer leave()
	c.ctx = paced
	if err := fair.Step(c.ctx, 1); err != nil {
		return err
	}
	return next(c, r)
}

// find returns the run, among those that the caller may see, that ref names as for api.Client.FindRun.
func (s *runStore) find(c *call, ref string) (*ledger.Run, error) {
	r, err := s.findEvenRemoved(c, ref)
	if err == nil && r.Removed {
		return nil, errRemoved(r)
	}
	return r, err
}

func errRemoved(r *ledger.Run) error {
	return api.WithHint(api.Errorf(api.CodeNotFound, "run %s was removed", r.ID), "`grantfs receipt get "+r.ID+"` still has its receipt")
}

func (s *runStore) findEvenRemoved(c *call, ref string) (*ledger.Run, error) {
	if ref != "last" {
		id, err := s.latestOfSession(c, ref)
		if err != nil {
			return nil, err
		}
		return resolve("run", cmp.Or(id, ref), func() ([]ledger.Run, error) { return s.ledger.FindRuns(c.ctx, c.viewer(), cmp.Or(id, ref)) })
	}
	last, err := s.ledger.LastRun(c.ctx, c.viewer())
	if errors.Is(err, ledger.ErrNotFound) {
		return nil, api.Errorf(api.CodeNotFound, "there is no run yet that you may see")
	}
	return last, err
}

// latestOfSession returns the id of the latest run of the session that has ref for its name or id, or "".
func (s *runStore) latestOfSession(c *call, ref string) (string, error) {
	if !sessionName.MatchString(ref) {
		return "", nil
	}
	session, err := s.ledger.Sessions.Get(c.ctx, ref)
	if errors.Is(err, ledger.ErrNotFound) {
		session, err = s.ledger.Sessions.Named(c.ctx, c.caller.Name, ref, c.viewer().All)
	}
	if errors.Is(err, ledger.ErrNotFound) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	return session.Run, nil
}

// earlierRun returns a run in the workspace of claims that the caller may see.
func (s *runStore) earlierRun(c *call, ref string, claims *grant.Claims) (*ledger.Run, error) {
	old, err := s.find(c, ref)
	if err == nil && old.Workspace != claims.Workspace {
		err = api.Errorf(api.CodeInvalid, "run %s is in %s, and the grant is for %s", old.ID, old.Workspace, claims.Workspace)
	}
	return old, err
}

// gateRun returns an earlier run as the gate sees it.
func (s *runStore) gateRun(ctx context.Context, id string) (*access.Run, error) {
	record, err := s.ledger.Run(ctx, id)
	if err != nil {
		return nil, err
	}
	r, err := s.loadAlone(ctx, record)
	if err != nil {
		return nil, err
	}
	return r.gate, nil
}

// makeReplay makes r a replay of the run that it follows.
func (s *runStore) makeReplay(ctx context.Context, r *run) (err error) {
	r.gate.View, err = s.gateRun(ctx, r.record.Follows.Run)
	if err != nil {
		return err
	}
	r.replayScope = api.ReplayScopeOf(r.gate.View.Claims)
	key := r.Token + " " + r.record.Follows.Run
	a, ok := s.grants.compiled.Get(key)
	if !ok {
		a = &compiledGrant{claims: r.replayScope.Over(r.claims)}
		a.rules, err = a.claims.Rules()
		if err != nil {
			return err
		}
		s.grants.compiled.Add(key, a)
	}
	r.compiledGrant, r.gate.Claims, r.gate.Rules = a, a.claims, s.captures.readingRules(ctx, a)
	return nil
}

// notReplaying refuses a replay the calls that would have an effect beyond its own log.
func notReplaying(next runHandler) runHandler {
	return func(c *call, r *run) error {
		if r.gate.Replay {
			return api.Errorf(api.CodeDenied, "run %s is a replay, which changes nothing", r.record.ID)
		}
		return next(c, r)
	}
}
