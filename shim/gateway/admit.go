package gateway

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"

	"github.com/grantfs/grantfs/grantd/address"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// destination is a host that the grant allows and the log names.
type destination struct {
	host grant.Host
	// chained says that it is reached through the company proxy.
	chained bool
}

// compiled is a grant with its rules for hosts.
type compiled struct {
	claims *grant.Claims
	rules  *grant.Rules
}

// grant returns the grant in force, and compiles it again after each widening.
func (g *Gateway) grant() (*compiled, error) {
	claims := g.options.Claims()
	if c := g.compiled.Load(); c != nil && c.claims == claims {
		return c, nil
	}
	// Only egress rules count, even with an open network: that opens the client's network, and the gateway dials from the
	// node's.
	rules, err := (&grant.Claims{Egress: claims.Egress}).Rules()
	if err != nil {
		return nil, err
	}
	c := &compiled{claims, rules}
	g.compiled.Store(c)
	return c, nil
}

// admit checks a request for a host against the grant and records the outcome. Both come before any lookup, because a
// DNS query is a message to whoever owns the name.
func (g *Gateway) admit(ctx context.Context, hostPort string, req *http.Request) (to destination, _ *failure) {
	var err error
	to.host, err = grant.ParseHost(hostPort)
	if err != nil {
		return to, &failure{http.StatusBadRequest, err}
	}
	to.host = g.names.named(to.host)
	c, err := g.grant()
	if err != nil {
		return to, g.dialFailure(to, err)
	}
	event, failed := g.decide(c, to.host, req)
	if failed != nil {
		return to, failed
	}
	if err := g.options.Log.Once(event); err != nil {
		return to, g.dialFailure(to, fmt.Errorf("the node cannot record it: %w", err))
	}
	to.chained = g.dialer.chains(to.host.String())
	if to.chained {
		err = g.dialer.screen(ctx, to.host.Name)
	}
	if err != nil {
		return to, g.dialFailure(to, err)
	}
	return to, nil
}

// decide returns the event of a request that the grant allows. It records a refusal itself.
func (g *Gateway) decide(c *compiled, host grant.Host, req *http.Request) (receipt.Event, *failure) {
	d := c.rules.Check(grant.Connect, host.String(), false)
	switch {
	case d.Allowed:
		return receipt.Event{Kind: receipt.Connected, Target: host.String()}, nil
	case d.Rule.Kind != grant.NoTunnel || req.Method == http.MethodConnect:
		return receipt.Event{}, g.refuse(c, grant.Connect, host.String(), d)
	}
	target := grant.Origin{Scheme: req.URL.Scheme, Host: host}.Request(req.Method, req.URL.EscapedPath())
	d = c.rules.Check(grant.Request, target, false)
	if !d.Allowed {
		return receipt.Event{}, g.refuse(c, grant.Request, target, d)
	}
	if err := grant.Confine(req); err != nil {
		g.options.Log.Refuse(receipt.Event{Action: grant.Request, Target: target, Reason: err.Error()})
		return receipt.Event{}, failf(http.StatusForbidden, "send the request without it", "cannot send %s: %v", target, err)
	}
	return receipt.Event{Kind: receipt.Requested, Action: grant.Request, Target: target}, nil
}

// refuse records and explains the grant's refusal of an action.
func (g *Gateway) refuse(c *compiled, a grant.Action, target string, d grant.Decision) *failure {
	event := receipt.Event{Action: a, Target: fmt.Sprintf("%.*s", grant.MaxRequestPath, target), Reason: d.Rule.String(), Hint: d.Hint(a, target)}
	denied := api.Denied(c.claims, a, target, d)
	if d.Rule.Kind == grant.NoTunnel {
		// Many clients show nothing of a failed CONNECT, and whoami shows the event.
		way := "send them to " + baseURL(d.Rule.Pattern) + "/PATH"
		event.Reason, event.Hint = event.Reason+": "+way, ""
		denied.Hint = way + "; for the whole host, " + denied.Hint
	}
	g.options.Log.Refuse(event)
	return &failure{http.StatusForbidden, denied}
}

// dialFailure explains why there is no connection to a host, and records the refusal if an address rule is why.
func (g *Gateway) dialFailure(to destination, err error) *failure {
	if failed, ok := errors.AsType[*failure](err); ok {
		return failed
	}
	status, hint := http.StatusBadGateway, ""
	if closed, ok := errors.AsType[*address.ClosedError](err); ok {
		err, status = closed, http.StatusForbidden
		hint = fmt.Sprintf("the node's operator can add %s to egress_addresses in its configuration", closed.Range())
		g.options.Log.Refuse(receipt.Event{
			Action: grant.Connect, Target: to.host.String(),
			Reason: "it leads to " + closed.Kind + ", which the node's egress_addresses does not open",
		})
	} else if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		err = errors.New(lookup.Err) // without the address of the node's name server
	}
	return failf(status, hint, "cannot connect to %s: %v", to.host, err)
}
