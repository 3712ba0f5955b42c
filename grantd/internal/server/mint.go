package server

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/auth"
	"github.com/grantfs/grantfs/grantd/internal/fair"
	"github.com/grantfs/grantfs/grantd/internal/gate/view"
	"github.com/grantfs/grantfs/grantd/internal/gitdirs"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

// minter makes grants: new ones, children, and wider or longer revisions.
type minter struct {
	captures *capturePolicy
	gitDirs  gitdirs.Finder
	grants   *grantStore
	keys     *signingKeys
	ledger   *ledger.Ledger
	log      *slog.Logger
	policy   func() *auth.Policy
	view     *view.Viewer
}

func (m *minter) mint(c *call, req api.MintRequest) (api.Minted, error) {
	return m.mintFrom(c, req, nil)
}

// mintFrom is mint for a grant whose fork, if that is new, is made from the fork base.
func (m *minter) mintFrom(c *call, req api.MintRequest, base grant.Lineage) (api.Minted, error) {
	claims, notes, err := c.caller.Mint(req, time.Now())
	if err == nil {
		err = m.captures.admitNamedBy(c, claims, nil)
	}
	if err != nil {
		return api.Minted{}, err
	}
	claims, linked, err := m.gitDirs.Root(c.ctx, claims, c.caller.Bound(claims, time.Now()))
	if err != nil {
		return api.Minted{}, err
	}
	notes = append(notes, linked...)
	if claims.Fork != "" {
		claims.ForkIDs = base
		notes, err = m.enterFork(c.ctx, claims, nil, !req.ExistingFork, notes)
		if err != nil {
			return api.Minted{}, err
		}
	}
	if denies := req.Scope.Deny; req.CheckDenies && len(denies) > 0 {
		// The listing uses the caller's own rights without these patterns, so the notes reveal nothing that the caller cannot
		// read.
		req.Scope.Deny, req.Fit = nil, true
		if undenied, _, err := c.caller.Mint(req, time.Now()); err == nil {
			notes = append(notes, m.view.IdleDenies(c.ctx, undenied, denies)...)
		}
	}
	return m.issue(c, claims, notes)
}

func (m *minter) delegate(c *call, req api.DelegateRequest) (api.Minted, error) {
	parent, err := m.grants.present(c, req.Parent, "")
	if err != nil {
		return api.Minted{}, err
	}
	return m.issueChild(c, parent.claims, req.Delegation)
}

func (m *minter) delegateAsRun(c *call, r *run) error {
	return exchange(c, maxRequest, func(d api.Delegation) (api.Minted, error) {
		minted, err := m.issueChild(c, r.claims, d)
		if err != nil {
			return api.Minted{}, err
		}
		child, err := grant.Parse(minted.Token)
		if err != nil {
			return api.Minted{}, err
		}
		return minted, m.ledger.Delegation(c.ctx, r.record.ID, child)
	})
}

func (m *minter) issueChild(c *call, parent *grant.Claims, d api.Delegation) (api.Minted, error) {
	c.actFor(fair.Root(parent))
	release, err := c.clients.delegations.Acquire(c.ctx, 1)
	if err != nil {
		return api.Minted{}, err
	}
	claims, notes, err := m.policy().Delegate(parent, d, time.Now())
	release()
	if err != nil {
		return api.Minted{}, scopeError(err)
	}
	if err := m.captures.admitNamed(c.ctx, claims, claims.NamedCaptures(), "its parent", parent); err != nil {
		return api.Minted{}, err
	}
	claims, linked, err := m.gitDirs.Hide(c.ctx, claims, nil)
	if err == nil && claims.Fork != parent.Fork {
		notes, err = m.enterFork(c.ctx, claims, parent, true, notes)
	}
	if err != nil {
		return api.Minted{}, err
	}
	return m.issue(c, claims, append(notes, linked...))
}

// scopeError distinguishes a scope that is too wide from one that is malformed.
func scopeError(err error) error {
	if errors.Is(err, grant.ErrWider) {
		return api.Errorf(api.CodeDenied, "%v", err)
	}
	return api.Errorf(api.CodeInvalid, "%v", err)
}

func (m *minter) issue(c *call, claims *grant.Claims, notes []string) (api.Minted, error) {
	token, err := m.keys.sign(c.ctx, claims)
	if err != nil {
		return api.Minted{}, err
	}
	err = m.ledger.AddGrant(c.ctx, claims, token, time.Now())
	if errors.Is(err, ledger.ErrCondition) {
		err = api.WithHint(api.Errorf(api.CodeDenied, "%d grants already descend from grant %s", ledger.MaxDescendants, claims.Chain[0]),
			"mint a new root grant")
	}
	return api.Minted{Token: token, Notes: notes}, err
}

// widen returns what a live grant would become with more scope, which for a child must lie within its parent.
func (m *minter) widen(ctx context.Context, id string, more grant.Scope) (*ledger.Amendment, []string, error) {
	g, err := m.grants.live(ctx, id)
	if err != nil {
		return nil, nil, err
	}
	claims, notes, err := g.claims.Widen(more, time.Now())
	if err != nil {
		return nil, nil, scopeError(err)
	}
	if len(claims.Allow) > len(g.claims.Allow) {
		claims, _, err = m.gitDirs.Hide(ctx, claims, g.claims)
		if err != nil {
			return nil, nil, err
		}
	}
	if n := len(claims.Chain); n > 0 {
		parent, err := m.grants.get(ctx, claims.Chain[n-1])
		if err != nil {
			return nil, nil, err
		}
		if err := grant.Within(claims, parent.claims); err != nil {
			return nil, nil, api.WithHint(api.Errorf(api.CodeDenied, "%v", err), "widen or extend its parent, "+parent.claims.ShortID()+", first")
		}
		if err := m.captures.admitNamed(ctx, claims, newlyNamed(claims, g.claims), "its parent", parent.claims); err != nil {
			return nil, nil, err
		}
	}
	token, err := m.keys.sign(ctx, claims)
	return &ledger.Amendment{Claims: claims, Old: g.Token, New: token}, notes, err
}

func (m *minter) extend(c *call, req api.ExtendRequest) (api.Minted, error) {
	if req.TTL <= 0 {
		return api.Minted{}, api.Errorf(api.CodeInvalid, "give a ttl: how long from now the grant is to last")
	}
	g, err := m.grants.find(c)
	if err != nil {
		return api.Minted{}, err
	}
	if err := m.grants.checkOversees(c, g.claims, "extend"); err != nil {
		return api.Minted{}, err
	}
	for {
		a, notes, err := m.widen(c.ctx, g.claims.ID, grant.Scope{TTL: req.TTL})
		// A child is bounded by its parent, which the policy admitted.
		if err == nil && len(a.Claims.Chain) == 0 {
			err = c.caller.Admit(a.Claims, time.Now())
		}
		if err != nil {
			return api.Minted{}, err
		}
		a.By = c.caller.Name
		if err := m.ledger.Amend(c.ctx, a); !errors.Is(err, ledger.ErrCondition) {
			m.log.Info("extending a grant", "grant", a.Claims.ID, "until", a.Claims.Expiry(), "by", c.caller.Name)
			return api.Minted{Token: a.New, Notes: notes}, err
		}
	}
}
