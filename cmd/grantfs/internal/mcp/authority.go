package mcp

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/report"
)

type identity struct {
	Run      string        `json:"run"`
	Grant    *grant.Claims `json:"grant" jsonschema:"an absent claim grants nothing"`
	Expires  string        `json:"expires"`
	Spent    *grant.Money  `json:"spent_usd,omitempty"`
	Refusals []string      `json:"refusals,omitempty" jsonschema:"in a sandbox, the latest ones"`
}

func addWhoami(s *server, whoami func(context.Context) (api.Identity, error)) {
	add(s, "whoami", readOnly, "Show what the grant now allows, and until when.", func(ctx context.Context, _ struct{}) (identity, error) {
		me, err := whoami(ctx)
		if err != nil {
			return identity{}, err
		}
		out := identity{Run: me.Run, Grant: me.Claims, Expires: me.Claims.Expiry().UTC().Format(time.RFC3339), Spent: me.Spent}
		for _, e := range me.Refusals {
			out.Refusals = append(out.Refusals, report.Event(e))
		}
		return out, nil
	})
}

// identify is whoami for a run that has no socket.
func identify(ctx context.Context, session *transfer.Session) (api.Identity, error) {
	return transfer.Call(ctx, session, func(ctx context.Context, run *api.RunClient) (api.Identity, error) {
		g, err := run.Grant(ctx)
		me := api.Identity{Run: run.ID(), Claims: g.Claims}
		if err == nil && g.Claims.Budget > 0 {
			me.Spent = &g.Spent
		}
		return me, err
	})
}

type delegateInput struct {
	Agent string `json:"agent" jsonschema:"the name of the agent that may use the token"`
	grant.Scope
}

func addAuthority(s *server, run *api.RunClient, claims *grant.Claims) {
	add(s, "delegate", additive, `Make a token for another agent, with part of this grant. It reads (globs), writes (path prefixes) and
reaches only what you name, and keeps this grant's deny and protect patterns. By default it has this grant's mode, output
area, limits and expiry. It is revoked with this grant.`,
		func(ctx context.Context, in delegateInput) (api.Minted, error) {
			return run.Delegate(ctx, api.Delegation{Agent: in.Agent, Scope: in.Scope})
		})
	if claims.MayAsk {
		add(s, "ask", additive, `Ask a person, or the policy, to widen the grant. An approval takes effect at once. If the state is
pending, tell your user the request's id, and repeat the call to go on waiting.`, (&asker{run: run}).ask)
	}
}

const (
	// defaultAskWait is less than the minute after which clients tend to give up on a call.
	defaultAskWait = grant.Duration(30 * time.Second)
	// requestLifetime leaves time for a person who hears of the request from the agent.
	requestLifetime = grant.Duration(time.Hour)
)

type askInput struct {
	Read   []string       `json:"read,omitempty" jsonschema:"globs to read"`
	Write  []string       `json:"write,omitempty" jsonschema:"path prefixes to read and write under"`
	Egress []string       `json:"egress,omitempty" jsonschema:"each a HOST or HOST:PORT for commands to connect to, or requests such as GET https://HOST/PATH/**"`
	TTL    grant.Duration `json:"ttl,omitempty" jsonschema:"how long to last from the approval, such as 2h"`
	Reason string         `json:"reason" jsonschema:"why, for whoever decides"`
	Wait   grant.Duration `json:"wait,omitempty" jsonschema:"how long this call waits for an answer; by default 30s"`
}

type answer struct {
	ID        string           `json:"id"`
	State     api.RequestState `json:"state" jsonschema:"approved, denied, pending or, after an hour, unanswered"`
	DecidedBy string           `json:"decided_by,omitempty"`
	Answer    string           `json:"answer,omitempty"`
}

func (a answer) logNote() string { return "request " + a.ID + " is " + string(a.State) }

type asker struct {
	run *api.RunClient
	// open maps the scope of each request whose outcome the agent has not yet had to the request's id.
	open sync.Map
}

func (a *asker) ask(ctx context.Context, in askInput) (answer, error) {
	scope := grant.Scope{Read: in.Read, Write: in.Write, Egress: in.Egress, TTL: in.TTL}
	key := report.Scope(scope)
	id, _ := a.open.LoadOrStore(key, api.NewID())
	req := api.AskRequest{ID: id.(string), Scope: scope, Reason: in.Reason, Wait: requestLifetime}
	wait, cancel := context.WithTimeout(ctx, max(time.Duration(cmp.Or(in.Wait, defaultAskWait)), time.Second))
	defer cancel()
	decided, err := a.run.Ask(wait, req)
	switch {
	case err != nil && wait.Err() != nil: // the request outlasts a cancelled call too
		return answer{ID: req.ID, State: api.RequestPending}, nil
	case api.CodeOf(err) != api.CodeUnavailable:
		a.open.Delete(key)
	}
	return answer{ID: req.ID, State: decided.State, DecidedBy: decided.DecidedBy, Answer: decided.Answer}, err
}
