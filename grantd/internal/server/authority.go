package server

import (
	"context"
	"errors"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

const rememberedTokens = 1024

// authority is a token made ready for use. It is shared, and never changed.
type authority struct {
	claims *grant.Claims
	rules  *grant.Rules
}

// standing is a grant as the ledger has it now.
type standing struct {
	ledger.Grant
	*authority
}

func (s *Server) standingOf(g ledger.Grant) (*standing, error) {
	a, ok := s.compiled.Get(g.Token)
	if !ok {
		claims, err := grant.Parse(g.Token)
		if err != nil {
			return nil, err
		}
		rules, err := claims.Rules()
		if err != nil {
			return nil, err
		}
		a = &authority{claims: claims, rules: rules}
		s.compiled.Add(g.Token, a)
	}
	return &standing{Grant: g, authority: a}, nil
}

func (s *Server) standing(ctx context.Context, id string) (*standing, error) {
	g, err := s.Ledger.Grant(ctx, id)
	if errors.Is(err, ledger.ErrNotFound) {
		return nil, api.WithHint(api.Errorf(api.CodeDenied, "grantd has no record of grant %s", id), "mint a new one")
	}
	if err != nil {
		return nil, err
	}
	return s.standingOf(*g)
}

// live returns a grant that is neither revoked nor expired.
func (s *Server) live(ctx context.Context, id string) (*standing, error) {
	g, err := s.standing(ctx, id)
	if err != nil {
		return nil, err
	}
	return g, g.ended(time.Now())
}

// ended says why the grant can no longer be used, if so.
func (g *standing) ended(now time.Time) error {
	id := g.claims.ShortID()
	switch {
	case g.Revoked != nil && g.Revoked.Grant != g.claims.ID:
		return api.WithHint(api.Errorf(api.CodeRevoked, "grant %s was revoked by %s, with its ancestor %.8s", id, g.Revoked.By, g.Revoked.Grant),
			"mint a new one")
	case g.Revoked != nil:
		return api.WithHint(api.Errorf(api.CodeRevoked, "grant %s was revoked by %s", id, g.Revoked.By), "mint a new one")
	case !now.Before(g.claims.Expiry()):
		return api.WithHint(api.Errorf(api.CodeExpired, "grant %s expired at %s", id, g.claims.Expiry().UTC().Format(time.RFC3339)),
			"mint a new one; `grantfs grant extend` works only before a grant runs out")
	}
	return nil
}

// authenticate returns the grant in force for a token that grantd signed. The token's own expiry does not count,
// because the grant may have been extended since.
func (s *Server) authenticate(ctx context.Context, token string) (*standing, error) {
	ring, err := s.keyring(ctx)
	if err != nil {
		return nil, err
	}
	id, ok := ring.signed.Get(token)
	if !ok {
		claims, err := grant.Authenticate(token, ring.public)
		if err != nil {
			return nil, api.WithHint(api.Errorf(api.CodeDenied, "%v", err), "use a token from this grantd, as `grantfs grant mint` prints it")
		}
		id = claims.ID
		ring.signed.Add(token, id)
	}
	return s.standing(ctx, id)
}

// confirm sees to it that a grant which the call has read was not revived by a restore of the ledger.
func (s *Server) confirm(c *call, g *standing) error {
	if g.Revoked != nil {
		return nil
	}
	stale, err := s.Guard.Await(c.ctx, g.claims.Workspace, c.arrived)
	if err != nil || !stale {
		return err
	}
	fresh, err := s.standing(c.ctx, g.claims.ID)
	if err == nil {
		g.Revoked = fresh.Revoked
	}
	return err
}

// present returns the live grant for a token, if the caller is its audience or may vouch for it. If agent is not empty,
// it is who the caller says is using the token.
func (s *Server) present(c *call, token, agent string) (*standing, error) {
	g, err := s.authenticate(c.ctx, token)
	if err != nil {
		return nil, err
	}
	audience := g.claims.Agent
	switch {
	case agent != "" && agent != audience:
		return nil, api.WithHint(api.Errorf(api.CodeDenied, "%v: its audience is %s, not %.200q", grant.ErrAudience, audience, agent),
			"name the agent that the grant was minted for, or mint one for this agent")
	case !c.caller.Represents(audience) && (agent == "" || !c.caller.VouchesFor(audience)):
		hint := "call as that agent, or get a grant with --agent " + c.caller.Name
		if agent != "" {
			hint += ", or start the run on a node that the policy lets vouch for " + audience
		}
		return nil, api.WithHint(api.Errorf(api.CodeDenied, "%v: its audience is %s, and you are %s", grant.ErrAudience, audience, c.caller.Name), hint)
	}
	if err := s.confirm(c, g); err != nil {
		return nil, err
	}
	return g, g.ended(time.Now())
}
