package server

import (
	"context"
	"errors"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// recheckEvery is how soon a call that is under way notices that its grant has ended.
const recheckEvery = 250 * time.Millisecond

// run is the run as which a call is made. It is read from the ledger for each call.
type run struct {
	*standing
	record *ledger.Run
	gate   *access.Run
	// rehearsal is set for a replay, whose claims and rules already have it applied.
	rehearsal *api.Rehearsal
}

type runHandler func(*call, *run) error

func (s *Server) runOf(ctx context.Context, record *ledger.Run) (*run, error) {
	r, err := s.bareRun(ctx, record)
	if err != nil {
		return nil, err
	}
	r.gate.Replay, r.gate.Resumed = record.Follows.As == receipt.Replay, record.Follows.As == receipt.Resume
	switch {
	case r.gate.Replay:
		err = s.rehearse(ctx, r)
	case record.View != "":
		r.gate.View, err = s.gateRun(ctx, record.View)
	case record.Kind == api.KindAPI && r.claims.Mode == grant.Review:
		// It has no node to show it what it holds, and would otherwise base each change on a file that lacks the last.
		r.gate.View = new(*r.gate)
	}
	return r, err
}

func (s *Server) bareRun(ctx context.Context, record *ledger.Run) (*run, error) {
	g, err := s.standingOf(record.Authority)
	if err != nil {
		return nil, err
	}
	return &run{standing: g, record: record, gate: &access.Run{
		ID: record.ID, Claims: g.claims, Rules: s.readingRules(ctx, g.authority), Started: record.Started,
	}}, nil
}

// startedRun returns a run that the caller started. Not even an administrator acts as anyone else's.
func (s *Server) startedRun(c *call, id string) (*ledger.Run, error) {
	record, err := s.Ledger.Run(c.ctx, id)
	if errors.Is(err, ledger.ErrNotFound) || err == nil && record.Caller != c.caller.Name {
		return nil, api.Errorf(api.CodeNotFound, "%s has started no run %.40q", c.caller.Name, id)
	}
	return record, err
}

// asRun makes a call as the run that the URL names.
func (s *Server) asRun(next runHandler) handler {
	return s.identified(func(c *call) error {
		record, err := s.startedRun(c, c.r.PathValue("run"))
		if err != nil {
			return err
		}
		return s.act(c, record, next)
	})
}

func (s *Server) act(c *call, record *ledger.Run, next runHandler) error {
	c.run = record.ID
	defer s.presence.enter(record.ID)()
	if record.State == api.StateLost {
		if err := s.Ledger.Seen(c.ctx, []string{record.ID}, time.Now()); err != nil {
			return err
		}
	}
	r, err := s.runOf(c.ctx, record)
	if err != nil {
		return err
	}
	return next(c, r)
}

// confirmed keeps a call from relying on a grant that a restore of the ledger has revived.
func (s *Server) confirmed(next runHandler) runHandler {
	return func(c *call, r *run) error {
		if err := s.confirm(c, r.standing); err != nil {
			return err
		}
		return next(c, r)
	}
}

// inForce refuses a call whose grant has ended, and breaks off one whose grant ends while it is under way.
func (s *Server) inForce(next runHandler) runHandler {
	return s.confirmed(func(c *call, r *run) error {
		if err := r.ended(time.Now()); err != nil {
			return err
		}
		ctx, stop := context.WithCancelCause(c.ctx)
		// Most calls are over before the first recheck, and cost no goroutine.
		recheck := time.AfterFunc(recheckEvery, func() { stop(s.awaitEnd(ctx, r.claims.ID)) })
		// The cause is left for the reply, so the context ends with the request's own.
		defer recheck.Stop()
		c.ctx = ctx
		return next(c, r)
	})
}

// awaitEnd returns when a grant or ctx has ended.
func (s *Server) awaitEnd(ctx context.Context, id string) error {
	for {
		if _, err := s.live(ctx, id); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(recheckEvery):
		}
	}
}
