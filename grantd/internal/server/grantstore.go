package server

import (
	"context"
	"errors"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/rollback"
)

// tokenCacheSize is more than the grants that are in use at once on a busy grantd. A miss only costs a parse.
const tokenCacheSize = 1024

// grantStore reads grants from the ledger, and checks that a caller may use them.
type grantStore struct {
	guard  *rollback.Guard
	keys   *signingKeys
	ledger *ledger.Ledger
	// compiled caches the rules of tokens, which are costly to build.
	compiled *lru.Cache[string, *compiledGrant]
}

// compiledGrant is a parsed token with its rules. It is shared between calls, and never changed.
type compiledGrant struct {
	claims *grant.Claims
	rules  *grant.Rules
}

// currentGrant is a grant as the ledger has it now.
type currentGrant struct {
	ledger.Grant
	*compiledGrant
}

func (s *grantStore) compile(g ledger.Grant) (*currentGrant, error) {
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
		a = &compiledGrant{claims: claims, rules: rules}
		s.compiled.Add(g.Token, a)
	}
	return &currentGrant{Grant: g, compiledGrant: a}, nil
}

func (s *grantStore) get(ctx context.Context, id string) (*currentGrant, error) {
	g, err := s.ledger.Grant(ctx, id)
	if errors.Is(err, ledger.ErrNotFound) {
		return nil, api.WithHint(api.Errorf(api.CodeDenied, "grantd has no record of grant %s", id), "mint a new one")
	}
	if err != nil {
		return nil, err
	}
	return s.compile(*g)
}

// live returns a grant that is neither revoked nor expired.
func (s *grantStore) live(ctx context.Context, id string) (*currentGrant, error) {
	g, err := s.get(ctx, id)
	if err != nil {
		return nil, err
	}
	return g, g.ended(time.Now())
}

// ended says why the grant can no longer be used, if so.
func (g *currentGrant) ended(now time.Time) error {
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
func (s *grantStore) authenticate(ctx context.Context, token string) (*currentGrant, error) {
	ring, err := s.keys.load(ctx)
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
	return s.get(ctx, id)
}

// confirm checks that a grant is not live only because the ledger was restored from a backup older than its revocation.
func (s *grantStore) confirm(c *call, g *currentGrant) error {
	if g.Revoked != nil {
		return nil
	}
	stale, err := s.guard.Await(c.ctx, g.claims.Workspace, c.arrived)
	if err != nil || !stale {
		return err
	}
	fresh, err := s.get(c.ctx, g.claims.ID)
	if err == nil {
		g.Revoked = fresh.Revoked
	}
	return err
}

// present returns the live grant for a token, if the caller is its audience or may vouch for it. If agent is not empty,
// it is who the caller says is using the token.
func (s *grantStore) present(c *call, token, agent string) (*currentGrant, error) {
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

// find returns the grant that the URL names.
func (s *grantStore) find(c *call) (*currentGrant, error) {
	ref := c.r.PathValue("ref")
	g, err := resolve("grant", ref, func() ([]ledger.Grant, error) { return s.ledger.FindGrants(c.ctx, c.viewer(), ref) })
	if err != nil {
		return nil, err
	}
	return s.compile(*g)
}

// checkOversees lets through the user behind a grant, the holders of its ancestors, and administrators.
func (s *grantStore) checkOversees(c *call, claims *grant.Claims, verb string) error {
	if c.caller.Represents(claims.User) {
		return nil
	}
	above, err := s.ledger.Delegated(c.ctx, claims.ID, c.caller.Name)
	if err == nil && !above {
		return api.WithHint(api.Errorf(api.CodeDenied, "%s cannot %s grant %s", c.caller.Name, verb, claims.ShortID()),
			"ask "+claims.User+", an agent that it was delegated from, or an administrator")
	}
	return err
}
