package server

import (
	"context"
	"errors"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

func (s *Server) mint(c *call, req api.MintRequest) (api.Minted, error) {
	claims, notes, err := c.caller.Mint(req, time.Now())
	if err == nil {
		err = s.admitNamedBy(c, claims, nil)
	}
	if err != nil {
		return api.Minted{}, err
	}
	claims, linked, err := s.GitDirs.Root(c.ctx, claims, c.caller.Bound(claims, time.Now()))
	if err != nil {
		return api.Minted{}, err
	}
	notes = append(notes, linked...)
	if denies := req.Scope.Deny; req.CheckDenies && len(denies) > 0 {
		// The notes may tell only of what the caller could read with no deny pattern of their own.
		req.Scope.Deny, req.Fit = nil, true
		if undenied, _, err := c.caller.Mint(req, time.Now()); err == nil {
			notes = append(notes, s.Gate.View.IdleDenies(c.ctx, undenied, denies)...)
		}
	}
	return s.issue(c, claims, notes)
}

func (s *Server) delegate(c *call, req api.DelegateRequest) (api.Minted, error) {
	parent, err := s.present(c, req.Parent, "")
	if err != nil {
		return api.Minted{}, err
	}
	return s.issueChild(c, parent.claims, req.Delegation)
}

func (s *Server) delegateAsRun(c *call, r *run) error {
	return exchange(c, maxRequest, func(d api.Delegation) (api.Minted, error) {
		minted, err := s.issueChild(c, r.claims, d)
		if err != nil {
			return api.Minted{}, err
		}
		child, err := grant.Parse(minted.Token)
		if err != nil {
			return api.Minted{}, err
		}
		return minted, s.Ledger.Delegation(c.ctx, r.record.ID, child)
	})
}

func (s *Server) issueChild(c *call, parent *grant.Claims, d api.Delegation) (api.Minted, error) {
	claims, notes, err := s.Policy().Delegate(parent, d, time.Now())
	if err != nil {
		return api.Minted{}, scopeError(err)
	}
	if err := s.admitNamed(c.ctx, claims, claims.NamedCaptures(), "its parent", parent); err != nil {
		return api.Minted{}, err
	}
	claims, linked, err := s.GitDirs.Hide(c.ctx, claims, nil)
	if err != nil {
		return api.Minted{}, err
	}
	return s.issue(c, claims, append(notes, linked...))
}

// scopeError tells a scope that is too wide from one that is malformed.
func scopeError(err error) error {
	if errors.Is(err, grant.ErrWider) {
		return api.Errorf(api.CodeDenied, "%v", err)
	}
	return api.Errorf(api.CodeInvalid, "%v", err)
}

func (s *Server) issue(c *call, claims *grant.Claims, notes []string) (api.Minted, error) {
	token, err := s.sign(c.ctx, claims)
	if err != nil {
		return api.Minted{}, err
	}
	err = s.Ledger.AddGrant(c.ctx, claims, token, time.Now())
	if errors.Is(err, ledger.ErrCondition) {
		err = api.WithHint(api.Errorf(api.CodeDenied, "%d grants already descend from grant %s", ledger.MaxDescendants, claims.Chain[0]),
			"mint a new root grant")
	}
	return api.Minted{Token: token, Notes: notes}, err
}

// widen returns what a live grant would become with more scope, which for a child must lie within its parent.
func (s *Server) widen(ctx context.Context, id string, more grant.Scope) (*ledger.Amendment, []string, error) {
	g, err := s.live(ctx, id)
	if err != nil {
		return nil, nil, err
	}
	claims, notes, err := g.claims.Widen(more, time.Now())
	if err != nil {
		return nil, nil, scopeError(err)
	}
	if len(claims.Allow) > len(g.claims.Allow) {
		claims, _, err = s.GitDirs.Hide(ctx, claims, g.claims)
		if err != nil {
			return nil, nil, err
		}
	}
	if n := len(claims.Chain); n > 0 {
		parent, err := s.standing(ctx, claims.Chain[n-1])
		if err != nil {
			return nil, nil, err
		}
		if err := grant.Within(claims, parent.claims); err != nil {
			return nil, nil, api.WithHint(api.Errorf(api.CodeDenied, "%v", err), "widen or extend its parent, "+parent.claims.ShortID()+", first")
		}
		if err := s.admitNamed(ctx, claims, newlyNamed(claims, g.claims), "its parent", parent.claims); err != nil {
			return nil, nil, err
		}
	}
	token, err := s.sign(ctx, claims)
	return &ledger.Amendment{Claims: claims, Old: g.Token, New: token}, notes, err
}

func (s *Server) extend(c *call, req api.ExtendRequest) (api.Minted, error) {
	if req.TTL <= 0 {
		return api.Minted{}, api.Errorf(api.CodeInvalid, "give a ttl: how long from now the grant is to last")
	}
	g, err := s.findGrant(c)
	if err != nil {
		return api.Minted{}, err
	}
	if err := s.checkOversees(c, g.claims, "extend"); err != nil {
		return api.Minted{}, err
	}
	for {
		a, notes, err := s.widen(c.ctx, g.claims.ID, grant.Scope{TTL: req.TTL})
		// A child is bounded by its parent, which the policy admitted.
		if err == nil && len(a.Claims.Chain) == 0 {
			err = c.caller.Admit(a.Claims, time.Now())
		}
		if err != nil {
			return api.Minted{}, err
		}
		a.By = c.caller.Name
		if err := s.Ledger.Amend(c.ctx, a); !errors.Is(err, ledger.ErrCondition) {
			s.Log.Info("extending a grant", "grant", a.Claims.ID, "until", a.Claims.Expiry(), "by", c.caller.Name)
			return api.Minted{Token: a.New, Notes: notes}, err
		}
	}
}

// checkOversees lets through the user behind a grant, the holders of its ancestors, and administrators.
func (s *Server) checkOversees(c *call, claims *grant.Claims, verb string) error {
	if c.caller.Represents(claims.User) {
		return nil
	}
	above, err := s.Ledger.Delegated(c.ctx, claims.ID, c.caller.Name)
	if err == nil && !above {
		return api.WithHint(api.Errorf(api.CodeDenied, "%s cannot %s grant %s", c.caller.Name, verb, claims.ShortID()),
			"ask "+claims.User+", an agent that it was delegated from, or an administrator")
	}
	return err
}
