package server

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/auth"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

const (
	maxReason  = 4096 // bytes in a reason or an answer, which a person reads
	maxPending = 16   // for one grant, so that an agent cannot bury the requests of others
	// byPolicy is recorded as the decider of a request that needed no person.
	byPolicy = "policy"
)

// requestAPI records agents' requests for more scope, and the decisions on them.
type requestAPI struct {
	captures *capturePolicy
	draining <-chan struct{}
	ledger   *ledger.Ledger
	minter   *minter
	policy   func() *auth.Policy
}

func (a *requestAPI) ask(c *call, r *run) error {
	return exchange(c, maxRequest, func(ask api.AskRequest) (*api.ScopeRequest, error) {
		ask.Wait = cmp.Or(ask.Wait, grant.Duration(api.DefaultWait))
		if err := checkAsk(r.claims, ask); err != nil {
			return nil, err
		}
		q, err := a.record(c.ctx, r, ask)
		if err != nil {
			return nil, err
		}
		q, err = a.recordVerdict(c.ctx, q, func() (*ledger.Verdict, error) { return a.decideByPolicy(c.ctx, q) })
		if err == nil && q.State == api.RequestPending {
			err = a.ledger.Requests.Announce(c.ctx, q.ID)
		}
		if err != nil {
			return nil, err
		}
		return a.awaitVerdict(c.ctx, r, q.ID)
	})
}

func checkAsk(claims *grant.Claims, ask api.AskRequest) error {
	switch {
	case !claims.MayAsk:
		return api.WithHint(api.Errorf(api.CodeDenied, "grant %s may not ask for more", claims.ShortID()), "mint it with --may-ask")
	case ask.Scope.IsZero():
		return api.Errorf(api.CodeInvalid, "the request asks for nothing")
	case len(ask.Reason) > maxReason:
		return api.Errorf(api.CodeInvalid, "a reason can have at most %d bytes", maxReason)
	case ask.Wait < 0 || time.Duration(ask.Wait) > api.MaxWait:
		return api.Errorf(api.CodeInvalid, "a request can wait for at most %s", grant.Duration(api.MaxWait))
	}
	return checkID("request", ask.ID)
}

// record returns the run's request with that id, which it records if it is new.
func (a *requestAPI) record(ctx context.Context, r *run, ask api.AskRequest) (*api.ScopeRequest, error) {
	if _, _, err := r.claims.Widen(ask.Scope, time.Now()); err != nil {
		return nil, scopeError(err)
	}
	if err := a.ledger.Requests.Add(ctx, r.record, ask, maxPending, time.Now()); err != nil {
		return nil, err
	}
	q, err := a.ledger.Requests.Get(ctx, ask.ID, time.Now())
	switch {
	case errors.Is(err, ledger.ErrNotFound):
		return nil, api.WithHint(api.Errorf(api.CodeInvalid, "grant %s already has %d pending requests", r.claims.ShortID(), maxPending),
			"wait for an answer to one of them")
	case err == nil && q.Run != r.record.ID:
		return nil, api.Errorf(api.CodeConflict, "another request has the id %s", ask.ID)
	}
	return q, err
}

// decideByPolicy returns the verdict that needs no person, if there is one.
func (a *requestAPI) decideByPolicy(ctx context.Context, q *api.ScopeRequest) (*ledger.Verdict, error) {
	amendment, _, err := a.minter.widen(ctx, q.Grant, q.Scope)
	if e, ok := errors.AsType[*api.Error](err); ok {
		return &ledger.Verdict{By: byPolicy, Answer: e.Message}, nil // nobody could approve it
	}
	if err != nil {
		return nil, err
	}
	old, err := grant.Parse(amendment.Old)
	if err != nil {
		return nil, err
	}
	// Patterns do not show what a capture holds, so only a person hands one over.
	namesCapture := len(newlyNamed(amendment.Claims, old)) > 0
	switch approved, refusal := a.policy().Judge(old, amendment.Claims, time.Now()); {
	case !namesCapture && grant.Within(amendment.Claims, old) == nil:
		return &ledger.Verdict{By: byPolicy, Answer: "the grant already allows that", Amendment: amendment}, nil
	case !namesCapture && approved:
		return &ledger.Verdict{By: byPolicy, Amendment: amendment}, nil
	case refusal != "":
		return &ledger.Verdict{By: byPolicy, Answer: refusal}, nil
	}
	return nil, nil
}

// recordVerdict records the verdict on a request, if it is still pending and decide has one, and returns the request as
// it then is. It calls decide again if the grant changes meanwhile, so that no approval undoes another.
func (a *requestAPI) recordVerdict(ctx context.Context, q *api.ScopeRequest, decide func() (*ledger.Verdict, error)) (*api.ScopeRequest, error) {
	for q.State == api.RequestPending {
		verdict, err := decide()
		if err != nil || verdict == nil {
			return q, err
		}
		if err := a.ledger.Requests.Decide(ctx, q.ID, *verdict, time.Now()); err != nil && !errors.Is(err, ledger.ErrCondition) {
			return nil, err
		}
		q, err = a.ledger.Requests.Get(ctx, q.ID, time.Now())
		if err != nil {
			return nil, err
		}
	}
	return q, nil
}

func (a *requestAPI) awaitVerdict(ctx context.Context, r *run, id string) (*api.ScopeRequest, error) {
	changed, stop := a.ledger.Follow(r.claims)
	defer stop()
	for {
		q, err := a.ledger.Requests.Get(ctx, id, time.Now())
		if err != nil || q.State != api.RequestPending {
			return q, err
		}
		select {
		case <-changed:
		case <-time.After(time.Until(q.Deadline)):
		case <-a.draining:
			return nil, errDraining
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (c *call) requestViewer() ledger.Viewer {
	v := c.viewer()
	v.All = v.All || c.caller.Is(auth.Approver)
	return v
}

func (a *requestAPI) list(c *call) error {
	all, flagErr := c.flag("all")
	limit, limitErr := c.limit()
	if err := errors.Join(flagErr, limitErr); err != nil {
		return err
	}
	requests, err := a.ledger.Requests.List(c.ctx, c.requestViewer(), all, limit, time.Now())
	if err != nil {
		return err
	}
	return c.reply(requests)
}

func (a *requestAPI) approve(c *call, d api.Decision) (*api.ScopeRequest, error) {
	return a.decide(c, d, api.RequestApproved, func(q *api.ScopeRequest) (*ledger.Amendment, error) {
		asker, err := a.ledger.Run(c.ctx, q.Run)
		if err != nil {
			return nil, err
		}
		// The caller that started the run could have forged the request, so it cannot approve it either. The machine's owner
		// is the exception: the owner starts local runs and is the person to ask, and no sandbox can call as the owner.
		own := c.caller.Name == q.Agent || c.caller.Started(asker.Caller)
		if c.caller.Owner {
			own = c.caller.Name == q.Agent && asker.Kind != api.KindSandbox
		}
		if own {
			return nil, api.WithHint(api.Errorf(api.CodeDenied, "%s cannot approve its own request", c.caller.Name),
				"ask another approver, or next time give the agent a name of its own with --agent")
		}
		amendment, _, err := a.minter.widen(c.ctx, q.Grant, q.Scope)
		if err != nil {
			return nil, err
		}
		old, err := grant.Parse(amendment.Old)
		if err != nil {
			return nil, err
		}
		return amendment, cmp.Or(c.caller.Admit(amendment.Claims, time.Now()), a.captures.admitNamedBy(c, amendment.Claims, old))
	})
}

func (a *requestAPI) deny(c *call, d api.Decision) (*api.ScopeRequest, error) {
	return a.decide(c, d, api.RequestDenied, func(*api.ScopeRequest) (*ledger.Amendment, error) { return nil, nil })
}

// decide approves or denies the request that the URL names. amend returns the change to the grant, if there is one.
func (a *requestAPI) decide(c *call, d api.Decision, state api.RequestState, amend func(*api.ScopeRequest) (*ledger.Amendment, error)) (*api.ScopeRequest, error) {
	if len(d.Answer) > maxReason {
		return nil, api.Errorf(api.CodeInvalid, "an answer can have at most %d bytes", maxReason)
	}
	ref := c.r.PathValue("ref")
	q, err := resolve("request", ref, func() ([]api.ScopeRequest, error) {
		return a.ledger.Requests.Find(c.ctx, c.requestViewer(), ref, time.Now())
	})
	if err != nil {
		return nil, err
	}
	if !c.caller.Is(auth.Approver) && c.caller.Name != q.User {
		return nil, api.WithHint(api.Errorf(api.CodeDenied, "%s cannot decide request %s", c.caller.Name, q.ID),
			"ask "+q.User+", or someone with the role approver")
	}
	settled, err := a.recordVerdict(c.ctx, q, func() (*ledger.Verdict, error) {
		amendment, err := amend(q)
		return &ledger.Verdict{By: c.caller.Name, Answer: d.Answer, Amendment: amendment}, err
	})
	if err == nil && settled.State != state {
		return nil, api.WithHint(api.Errorf(api.CodeConflict, "request %s is already %s", q.ID, settled.State), "the agent can ask again")
	}
	return settled, err
}
