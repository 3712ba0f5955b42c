package server

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/rollback"
)

// grantAPI shows and revokes grants.
type grantAPI struct {
	grants *grantStore
	guard  *rollback.Guard
	ledger *ledger.Ledger
	log    *slog.Logger
}

// records returns grants as clients see them.
func (a *grantAPI) records(ctx context.Context, grants ...ledger.Grant) ([]api.Grant, error) {
	running, err := a.ledger.Running(ctx)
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

// record returns one grant as clients see it, with what it has spent.
func (a *grantAPI) record(ctx context.Context, g ledger.Grant) (*api.Grant, error) {
	records, err := a.records(ctx, g)
	if err != nil {
		return nil, err
	}
	records[0].Spent, err = a.ledger.Calls.Spent(ctx, records[0].Claims.ID)
	return &records[0], err
}

func (a *grantAPI) replyGrant(c *call, g *currentGrant) error {
	record, err := a.record(c.ctx, g.Grant)
	if err != nil {
		return err
	}
	return c.reply(record)
}

func (a *grantAPI) showOwn(c *call, r *run) error { return a.replyGrant(c, r.currentGrant) }

func (a *grantAPI) list(c *call) error {
	all, flagErr := c.flag("all")
	limit, limitErr := c.limit()
	if err := errors.Join(flagErr, limitErr); err != nil {
		return err
	}
	grants, err := a.ledger.Grants(c.ctx, c.viewer(), api.GrantFilter{All: all, Limit: limit}, time.Now())
	if err != nil {
		return err
	}
	records, err := a.records(c.ctx, grants...)
	if err != nil {
		return err
	}
	return c.reply(records)
}

func (a *grantAPI) show(c *call) error {
	g, err := a.grants.find(c)
	if err != nil {
		return err
	}
	return a.replyGrant(c, g)
}

func (a *grantAPI) status(c *call) error {
	req, err := decode[api.StatusRequest](c, maxRequest)
	if err != nil {
		return err
	}
	g, err := a.grants.authenticate(c.ctx, req.Token)
	if err == nil {
		err = a.grants.confirm(c, g)
	}
	if err != nil {
		return err
	}
	return a.replyGrant(c, g)
}

func (a *grantAPI) revoke(c *call) error {
	req, err := decode[api.RevokeRequest](c, maxRequest)
	if err != nil {
		return err
	}
	g, err := a.grants.find(c)
	if err != nil {
		return err
	}
	// An agent may give up its own grant.
	if c.caller.Name != g.claims.Agent {
		if err := a.grants.checkOversees(c, g.claims, "revoke"); err != nil {
			return err
		}
	}
	if req.Unshared {
		err = a.ledger.Release(c.ctx, g.claims.ID, c.caller.Name, time.Now())
	} else {
		err = a.ledger.Revoke(c.ctx, g.claims.ID, c.caller.Name, time.Now())
	}
	if err == nil && !req.Unshared {
		a.guard.Revoked(c.ctx, g.claims)
	}
	if errors.Is(err, ledger.ErrVolatile) {
		volatile := api.Errorf(api.CodeUnavailable, "grant %s is revoked, but grantd cannot write that to its disk, and would forget it at a restart", g.claims.ShortID())
		return errors.Join(api.WithHint(volatile, "free some space in grantd's state directory, and revoke it again"), err)
	} else if err != nil {
		return err
	}
	a.log.Info("revoked a grant", "grant", g.claims.ID, "by", c.caller.Name)
	g, err = a.grants.get(c.ctx, g.claims.ID)
	if err != nil {
		return err
	}
	return a.replyGrant(c, g)
}
