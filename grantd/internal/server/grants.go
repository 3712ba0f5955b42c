package server

import (
	"context"
	"errors"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

// findGrant returns the grant that the URL names.
func (s *Server) findGrant(c *call) (*standing, error) {
	ref := c.r.PathValue("ref")
	g, err := resolve("grant", ref, func() ([]ledger.Grant, error) { return s.Ledger.FindGrants(c.ctx, c.viewer(), ref) })
	if err != nil {
		return nil, err
	}
	return s.standingOf(*g)
}

// records returns grants as clients see them.
func (s *Server) records(ctx context.Context, grants ...ledger.Grant) ([]api.Grant, error) {
	running, err := s.Ledger.Running(ctx)
	if err != nil {
		return nil, err
	}
	records, now := make([]api.Grant, len(grants)), time.Now()
	for i, g := range grants {
		claims, err := grant.Parse(g.Token)
		if err != nil {
			return nil, err
		}
		records[i] = api.Grant{Claims: claims, State: api.GrantLive, Revoked: g.Revoked, Running: running[claims.ID]}
		if g.Revoked != nil {
			records[i].State = api.GrantRevoked
		} else if !now.Before(claims.Expiry()) {
			records[i].State = api.GrantExpired
		}
	}
	return records, nil
}

func (s *Server) replyGrant(c *call, g *standing) error {
	records, err := s.records(c.ctx, g.Grant)
	if err != nil {
		return err
	}
	records[0].Spent, err = s.Ledger.Spent(c.ctx, g.claims.ID)
	if err != nil {
		return err
	}
	return c.reply(records[0])
}

func (s *Server) showRunsGrant(c *call, r *run) error { return s.replyGrant(c, r.standing) }

func (s *Server) listGrants(c *call) error {
	all, flagErr := c.flag("all")
	limit, limitErr := c.limit()
	if err := errors.Join(flagErr, limitErr); err != nil {
		return err
	}
	grants, err := s.Ledger.Grants(c.ctx, c.viewer(), api.GrantFilter{All: all, Limit: limit}, time.Now())
	if err != nil {
		return err
	}
	records, err := s.records(c.ctx, grants...)
	if err != nil {
		return err
	}
	return c.reply(records)
}

func (s *Server) showGrant(c *call) error {
	g, err := s.findGrant(c)
	if err != nil {
		return err
	}
	return s.replyGrant(c, g)
}

func (s *Server) grantStatus(c *call) error {
	req, err := decode[api.StatusRequest](c, maxRequest)
	if err != nil {
		return err
	}
	g, err := s.authenticate(c.ctx, req.Token)
	if err == nil {
		err = s.confirm(c, g)
	}
	if err != nil {
		return err
	}
	return s.replyGrant(c, g)
}

func (s *Server) revoke(c *call) error {
	req, err := decode[api.RevokeRequest](c, maxRequest)
	if err != nil {
		return err
	}
	g, err := s.findGrant(c)
	if err != nil {
		return err
	}
	// An agent may give up its own grant.
	if c.caller.Name != g.claims.Agent {
		if err := s.checkOversees(c, g.claims, "revoke"); err != nil {
			return err
		}
	}
	if req.Unshared {
		err = s.Ledger.Release(c.ctx, g.claims.ID, c.caller.Name, time.Now())
	} else if err = s.Ledger.Revoke(c.ctx, g.claims.ID, c.caller.Name, time.Now()); err == nil {
		s.Guard.Revoked(c.ctx, g.claims)
	}
	if errors.Is(err, ledger.ErrVolatile) {
		volatile := api.Errorf(api.CodeUnavailable, "grant %s is revoked, but grantd cannot write that to its disk, and would forget it at a restart", g.claims.ShortID())
		return errors.Join(api.WithHint(volatile, "free some space in grantd's state directory, and revoke it again"), err)
	} else if err != nil {
		return err
	}
	s.Log.Info("revoked a grant", "grant", g.claims.ID, "by", c.caller.Name)
	g, err = s.standing(c.ctx, g.claims.ID)
	if err != nil {
		return err
	}
	return s.replyGrant(c, g)
}
