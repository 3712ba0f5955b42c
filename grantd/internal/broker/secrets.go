package broker

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// Secrets is the service that projects secrets into sandboxes.
type Secrets struct{ *Broker }

// Get returns the value of a secret that the run's sandbox may hold.
func (b Secrets) Get(ctx context.Context, run *Run, name string) ([]byte, error) {
	s, err := b.find(ctx, run, name)
	if err != nil {
		return nil, err
	}
	if s.As == api.Injected {
		const cause = "its owner keeps it out of sandboxes"
		return nil, b.Refuse(ctx, run, receipt.Event{Action: grant.UseSecret, Target: name, Reason: cause},
			api.WithHint(api.Errorf(api.CodeDenied, "cannot read the secret %s: %s", name, cause),
				fmt.Sprintf("send requests for %s to $%s, and grantd adds it", s.Upstream, s.Variable)))
	}
	return b.use(ctx, run, s, "read on demand")
}

// Environment implements Service. It fails unless every secret that the grant names can be projected.
func (b Secrets) Environment(ctx context.Context, run *Run, base string) ([]api.Variable, error) {
	var projected []*ledger.Secret
	taken := map[string]string{}
	for _, name := range run.Claims.SecretNames() {
		s, err := b.find(ctx, run, name)
		if err != nil {
			return nil, err
		}
		if s.As == api.OnDemand {
			continue
		}
		if other, clash := taken[s.Variable]; clash {
			return nil, api.WithHint(api.Errorf(api.CodeConflict, "the secrets %s and %s both use the variable %s", other, name, s.Variable),
				"leave one out of the grant, or set it again with another --env")
		}
		taken[s.Variable] = name
		projected = append(projected, s)
	}
	variables := make([]api.Variable, len(projected))
	for i, s := range projected {
		variables[i] = api.Variable{Name: s.Variable, Value: base + "/" + s.Name}
		if s.As == api.InEnv {
			value, err := b.use(ctx, run, s, "in the variable "+s.Variable)
			if err != nil {
				return nil, err
			}
			variables[i].Value, variables[i].Secret = string(value), s.Name
		}
	}
	return variables, nil
}

// Serve implements Service: it sends a request for /NAME/PATH to PATH under that secret's upstream.
func (b Secrets) Serve(w http.ResponseWriter, r *http.Request, run *Run) error {
	ctx := r.Context()
	name, _, _ := strings.Cut(strings.TrimPrefix(r.URL.EscapedPath(), "/"), "/")
	s, err := b.find(ctx, run, name)
	if err != nil {
		return err
	}
	if s.As != api.Injected {
		return api.WithHint(api.Errorf(api.CodeInvalid, "the secret %s has no upstream", name),
			"read it with: grantfs secret get "+name)
	}
	base, host, err := parseUpstream(s.Upstream)
	if err != nil {
		return err
	}
	rest := Below(r.URL, 1)
	to := Under(base, rest)
	var requests []receipt.Event
	if onlyForRequests(run, name) {
		requests = append(requests, requested(grant.RequestWithSecret, grant.SecretRequest(name, r.Method, rest.EscapedPath())))
	}
	// Otherwise whoever may name a secret could reach any host, whatever the policy says of egress.
	if !s.Vetted {
		if run.Rules.Check(grant.Connect, host.String(), false).Rule.Kind == grant.NoTunnel {
			origin := grant.Origin{Scheme: to.Scheme, Host: host}
			requests = append(requests, requested(grant.Request, origin.Request(r.Method, to.EscapedPath())))
		} else if err := b.Check(ctx, run, grant.Connect, host.String()); err != nil {
			return err
		}
	}
	if err := b.admit(r, run, requests); err != nil {
		return err
	}
	value, err := b.use(ctx, run, s, "added to a request for "+host.String(), requests...)
	if err != nil {
		return err
	}
	header, template, _ := strings.Cut(s.Header, ":")
	up := Upstream{
		URL: to, Masked: []string{string(value)}, publicOnly: !s.Vetted,
		Header: http.Header{header: {strings.ReplaceAll(strings.TrimSpace(template), valueMark, string(value))}},
	}
	resp, err := b.Send(r, up)
	if err != nil {
		return err
	}
	if location := resp.Header.Get("Location"); location != "" {
		resp.Header.Set("Location", relocate(location, up.URL, base, "/secrets/"+name))
	}
	return Relay(w, resp)
}

// onlyForRequests reports whether a run may use a secret only for certain requests.
func onlyForRequests(run *Run, name string) bool {
	return run.Rules.Check(grant.UseSecret, name, false).Rule.Kind == grant.RequestsOnly
}

func requested(a grant.Action, target string) receipt.Event {
	return receipt.Event{Kind: receipt.Requested, Action: a, Target: target}
}

// admit checks a request by method and path, once for each of the events that are to record it.
func (b Secrets) admit(r *http.Request, run *Run, events []receipt.Event) error {
	for _, e := range events {
		if err := b.Check(r.Context(), run, e.Action, e.Target); err != nil {
			return err
		}
		if err := grant.Confine(r); err != nil {
			e.Reason = err.Error()
			return b.Refuse(r.Context(), run, e,
				api.WithHint(api.Errorf(api.CodeDenied, "cannot %s %s: %v", e.Action.Verb(), e.Target, err), "send the request without it"))
		}
	}
	return nil
}

// relocate points a Location that lies under base back at the gateway, and any other at where it leads from the
// upstream, which the client can follow only without the secret.
func relocate(location string, from, base *url.URL, gateway string) string {
	to, err := from.Parse(location)
	if err != nil {
		return location
	}
	rest, under := strings.CutPrefix(to.String(), strings.TrimSuffix(base.String(), "/"))
	if under && (rest == "" || strings.ContainsAny(rest[:1], "/?#")) {
		return gateway + rest
	}
	return to.String()
}

// find returns the secret that a name means for a run.
func (b Secrets) find(ctx context.Context, run *Run, name string) (*ledger.Secret, error) {
	if err := grant.CheckSecretName(name); err != nil {
		return nil, api.Errorf(api.CodeInvalid, "%v", err)
	}
	limited := onlyForRequests(run, name)
	if !limited {
		if err := b.Check(ctx, run, grant.UseSecret, name); err != nil {
			return nil, err
		}
	}
	for _, owner := range Owners(run.Claims) {
		s, err := b.Ledger.Secrets.Get(ctx, api.SecretRef{Owner: owner, Name: name})
		switch {
		case errors.Is(err, ledger.ErrNotFound) || err == nil && s.As == api.Internal:
		case err == nil && limited && s.As != api.Injected:
			const cause = "the grant allows only certain requests with it, and it has no upstream"
			return nil, b.Refuse(ctx, run, receipt.Event{Action: grant.UseSecret, Target: name, Reason: cause},
				api.WithHint(api.Errorf(api.CodeDenied, "cannot use the secret %s: %s", name, cause),
					"set it with --upstream, or mint with --secret "+name))
		default:
			return s, err
		}
	}
	return nil, api.WithHint(api.Errorf(api.CodeNotFound, "grant %s names the secret %s, and %s has one for runs", run.Claims.ShortID(), name, NoOwner(run.Claims)),
		"set it with: grantfs secret set "+name)
}

// use returns a secret's value once the run's log says so, and has the further events.
func (b Secrets) use(ctx context.Context, run *Run, s *ledger.Secret, how string, further ...receipt.Event) ([]byte, error) {
	value, err := openSecret(b.vault, s)
	if err != nil {
		return nil, err
	}
	used := receipt.Event{Kind: receipt.Secret, Action: grant.UseSecret, Target: s.Name, Reason: fmt.Sprintf("%s, from %s", how, s.Owner)}
	if onlyForRequests(run, s.Name) {
		used.Action = grant.InjectSecret
	}
	return value, b.Ledger.Append(ctx, run.ID, append([]receipt.Event{used}, further...))
}
