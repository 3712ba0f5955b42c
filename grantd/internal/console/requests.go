package console

import (
	"context"
	"slices"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/report"
)

// request is a pending scope request.
type request struct {
	api.ScopeRequest
	gains
}

// gains is what approving a request would add to its grant.
type gains struct {
	Gains []report.Gain
	// NoGains, if set, is why Gains is not known.
	NoGains string
}

// gainsKey is a request and the size of its grant, which only ever grows.
type gainsKey struct {
	request string
	entries int
}

const (
	// maxRequests is how many of the oldest requests a page has.
	maxRequests = 100
	cachedGains = 10 * maxRequests
)

// gainsOf works out each request's gains once, because an agent can write patterns that are slow to compile.
func (c *Console) gainsOf(q api.ScopeRequest, claims *grant.Claims) gains {
	key := gainsKey{q.ID, len(claims.Allow) + len(claims.Write) + len(claims.Egress)}
	g, known := c.gains.Get(key)
	if known {
		return g
	}
	var err error
	g.Gains, err = report.Gains(claims, q.Scope, time.Now())
	if err != nil {
		g.NoGains = err.Error()
	}
	c.gains.Add(key, g)
	return g
}

// requests returns those of one run, or for "" of all. The oldest come first, so that a new one moves no other.
func (v *visit) requests(run string) ([]request, error) {
	pending, err := v.client.Requests(v.ctx, false)
	if err != nil {
		return nil, err
	}
	var requests []request
	for _, q := range slices.Backward(pending) {
		if run != "" && q.Run != run || len(requests) == maxRequests {
			continue
		}
		r := request{ScopeRequest: q}
		switch g, err := v.client.FindGrant(v.ctx, q.Grant); {
		case api.CodeOf(err) == api.CodeNotFound:
			r.NoGains = "you may not see the grant, which may already have some of this"
		case err != nil:
			return nil, err
		case g.State != api.GrantLive:
			r.NoGains = "the grant is " + string(g.State)
		default:
			r.gains = v.gainsOf(q, g.Claims)
		}
		requests = append(requests, r)
	}
	return requests, nil
}

func approve(v *visit, out *outcomes) error { return answer(v, out, "Approved", v.client.Approve) }

func deny(v *visit, out *outcomes) error { return answer(v, out, "Denied", v.client.Deny) }

func answer(v *visit, out *outcomes, done string, decide func(ctx context.Context, ref, answer string) (api.ScopeRequest, error)) error {
	ids, err := v.chosen()
	for _, id := range ids {
		if q, err := decide(v.ctx, id, v.form.Get("answer")); err != nil {
			out.failed(v.explain(err))
		} else {
			out.done(q.Run, "%s %s for %s.", done, report.Scope(q.Scope), q.Agent)
		}
	}
	return err
}
