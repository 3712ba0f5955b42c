package server

import (
	"context"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// checkLinks refuses a run that may not view or follow the earlier runs that info names, and gives those their full ids.
func (s *Server) checkLinks(c *call, g *standing, info *api.RunInfo) error {
	if info.View != "" {
		viewed, err := s.earlierRun(c, info.View, g.claims)
		if err != nil {
			return err
		}
		info.View = viewed.ID
	}
	link := &info.Follows
	if *link == (receipt.Link{}) {
		return nil
	}
	old, err := s.followedRun(c, link.Run, g.claims)
	if err != nil && link.As == receipt.Retry {
		*link = receipt.Link{}
		return nil
	} else if err != nil {
		return err
	}
	link.Run = old.ID
	switch {
	case link.As == receipt.Retry || link.As == receipt.Undo:
		return nil
	case link.As != receipt.Replay && link.As != receipt.Resume:
		return api.Errorf(api.CodeInvalid, "a run follows another as its retry, resume, replay or undo, not as %.40q", link.As)
	case info.View != "":
		return api.Errorf(api.CodeInvalid, "a run cannot both view another and %s one", link.As)
	}
	if err := api.CanFollow(&old.Run, link.As); err != nil {
		return err
	}
	next := &access.Run{Claims: g.claims, Rules: s.readingRules(c.ctx, g.authority)}
	stopped, err := s.bareRun(c.ctx, old)
	if err != nil {
		return err
	}
	if link.As == receipt.Replay {
		if err := s.Gate.Review.AdmitReplay(c.ctx, next, old.ID); err != nil || len(stopped.claims.Models) == 0 {
			return err
		}
		return s.admitHeir(c.ctx, g.claims, stopped, "the model replies")
	}
	if stopped.claims.Capture {
		if err := s.admitHeir(c.ctx, g.claims, stopped, "the root file system"); err != nil {
			return err
		}
	}
	return s.Gate.Review.AdmitResume(c.ctx, next, stopped.gate, c.caller.Name)
}

// followedRun is earlierRun, but a node may also follow another node's run under a grant for the same user and agent.
func (s *Server) followedRun(c *call, ref string, claims *grant.Claims) (*ledger.Run, error) {
	old, err := s.Ledger.Run(c.ctx, ref)
	if err == nil && old.User == claims.User && old.Agent == claims.Agent && old.Workspace == claims.Workspace {
		return old, nil
	}
	return s.earlierRun(c, ref, claims)
}

// earlierRun returns a run in the workspace of claims that the caller may see.
func (s *Server) earlierRun(c *call, ref string, claims *grant.Claims) (*ledger.Run, error) {
	old, err := s.findRun(c, ref)
	if err == nil && old.Workspace != claims.Workspace {
		err = api.Errorf(api.CodeInvalid, "run %s is in %s, and the grant is for %s", old.ID, old.Workspace, claims.Workspace)
	}
	return old, err
}

// gateRun returns an earlier run as the gate sees it.
func (s *Server) gateRun(ctx context.Context, id string) (*access.Run, error) {
	record, err := s.Ledger.Run(ctx, id)
	if err != nil {
		return nil, err
	}
	r, err := s.bareRun(ctx, record)
	if err != nil {
		return nil, err
	}
	return r.gate, nil
}

// rehearse makes r a replay of the run that it follows.
func (s *Server) rehearse(ctx context.Context, r *run) (err error) {
	r.gate.View, err = s.gateRun(ctx, r.record.Follows.Run)
	if err != nil {
		return err
	}
	r.rehearsal = api.RehearsalOf(r.gate.View.Claims)
	key := r.Token + " " + r.record.Follows.Run
	a, ok := s.compiled.Get(key)
	if !ok {
		a = &authority{claims: r.rehearsal.Over(r.claims)}
		a.rules, err = a.claims.Rules()
		if err != nil {
			return err
		}
		s.compiled.Add(key, a)
	}
	r.authority, r.gate.Claims, r.gate.Rules = a, a.claims, s.readingRules(ctx, a)
	return nil
}

// takeOver gives a run that resumes another the changes which that one holds.
func (s *Server) takeOver(ctx context.Context, r *run) error {
	if !r.gate.Resumed {
		return nil
	}
	old, err := s.gateRun(ctx, r.record.Follows.Run)
	if err != nil {
		return err
	}
	return s.Gate.Review.Resume(ctx, r.gate, old)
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

func (s *Server) published(c *call, r *run) error {
	return exchange(c, maxBatch, func(req api.Selection) ([]api.Effect, error) {
		old, err := s.earlierRun(c, req.Run, r.claims)
		if err != nil {
			return nil, err
		}
		req.Run = old.ID
		return orEmpty(s.Gate.Review.Published(c.ctx, r.gate, req))
	})
}

func (s *Server) undo(c *call, r *run) error {
	return exchange(c, maxBatch, func(req api.UndoRequest) ([]api.Undone, error) {
		old, err := s.earlierRun(c, req.Run, r.claims)
		if err == nil {
			err = api.CanFollow(&old.Run, receipt.Undo)
		}
		if err != nil {
			return nil, err
		}
		req.Run = old.ID
		return orEmpty(s.Gate.Review.Undo(c.ctx, r.gate, req))
	})
}

func (s *Server) compare(c *call, r *run) error {
	return exchange(c, maxRequest, func(req api.CompareRequest) (*api.Comparison, error) {
		record, err := s.earlierRun(c, req.Replay, r.claims)
		if err != nil {
			return nil, err
		}
		if record.Follows.As != receipt.Replay {
			return nil, api.Errorf(api.CodeInvalid, "run %s is not a replay", record.ID)
		}
		replay, err := s.runOf(c.ctx, record)
		if err != nil {
			return nil, err
		}
		return s.Gate.Review.Compare(c.ctx, r.gate, replay.gate)
	})
}
