// Package auth says who a caller is, and what the policy lets that caller do.
package auth

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// Identity is what authentication establishes. Users, agents and nodes share one set of names.
type Identity struct {
	Name   string
	Groups []string
	// Owner marks root, or the user that grantd runs as, on the local socket.
	Owner bool
	// Host is the Kubernetes node for which a service account's token was issued, if the token says.
	Host string
}

// Caller is an identity with what the policy gives it.
type Caller struct {
	Identity
	// account is set for a Kubernetes node, whose Name is ACCOUNT@HOST. All of a cluster's nodes have one account.
	account   string
	roles     []Role
	vouches   []Name
	secretsOf []Name
	ceilings  []*grant.Ceiling
	sources   []grant.SourceMark
}

// Is reports whether the caller has a role. An administrator has them all.
func (c *Caller) Is(role Role) bool {
	return c.Owner || slices.Contains(c.roles, Admin) || slices.Contains(c.roles, role)
}

// Represents reports whether the caller is that user or agent, or an administrator.
func (c *Caller) Represents(name string) bool { return c.Name == name || c.Is(Admin) }

// Started reports whether the caller started a run that is recorded under a name. A run that is recorded under a
// node's account began before grantd told nodes apart, and its node must still be able to finish it.
func (c *Caller) Started(name string) bool { return name == c.Name || name == c.account && name != "" }

// NodeName returns the name that Kubernetes has for the caller, if it is a node there.
func (c *Caller) NodeName() string {
	if c.account == "" {
		return ""
	}
	return c.Host
}

// VouchesFor reports whether the caller is a node that may start runs for an agent.
func (c *Caller) VouchesFor(agent string) bool { return matchAny(c.vouches, agent) }

// usesSecretsOf reports whether the caller's grants may use an agent's own secrets. Anyone who can mint may name
// any agent, and choose the code that runs under that name, so the name alone must bring nothing.
func (c *Caller) usesSecretsOf(agent string) bool {
	return c.Represents(agent) || matchAny(c.secretsOf, agent)
}

// usesSecrets reports whether a grant uses any secret, itself or as the key for a model.
func usesSecrets(claims *grant.Claims) bool { return len(claims.Secrets)+len(claims.Models) > 0 }

// Mint returns the claims of a new root grant in the caller's name, within one of the caller's ceilings.
func (c *Caller) Mint(req api.MintRequest, now time.Time) (*grant.Claims, []string, error) {
	if c.Is(Admin) {
		return c.root(req, req.Scope, now)
	}
	var fitted *grant.Claims
	var fittedNotes []string
	refusal := c.refusal()
	for _, ceiling := range c.ceilings {
		asked, notes, err := c.root(req, ceiling.Default(req.Scope), now)
		if err != nil {
			return nil, nil, err
		}
		claims, imposed := ceiling.Impose(asked)
		err = ceiling.Admit(claims, now)
		if err == nil {
			return claims, append(notes, imposed...), nil
		}
		var narrowed []string
		if req.Fit {
			claims, narrowed, err = ceiling.Fit(asked, now)
		} else if req.Scope.Outputs == "" {
			// An output area that nobody typed is dropped rather than refused, if no other ceiling has room for it.
			narrowed = slices.Concat(imposed, []string{"the grant has no output area, because the policy does not let you write " +
				claims.Outputs + ": name another with --outputs"})
			claims.Outputs = ""
			err = ceiling.Admit(claims, now)
		}
		if err != nil {
			refusal.add(err)
		} else if fitted == nil || rank(claims, asked) > rank(fitted, asked) {
			fitted, fittedNotes = claims, slices.Concat(notes, narrowed)
		}
	}
	if fitted == nil {
		return nil, nil, refusal.Error
	}
	return fitted, fittedNotes, nil
}

// rank orders the ways to narrow a scope: one that can write comes first, and then one that keeps the first allow pattern.
func rank(fitted, asked *grant.Claims) (n int) {
	if len(fitted.Write) > 0 {
		n += 2
	}
	if len(asked.Allow) > 0 && slices.Contains(fitted.Allow, asked.Allow[0]) {
		n++
	}
	return n
}

func (c *Caller) root(req api.MintRequest, scope grant.Scope, now time.Time) (*grant.Claims, []string, error) {
	scope, guarded := scope.Guard(req.Workspace, c.sources)
	claims, notes, err := scope.Root(req.Workspace, c.Name, cmp.Or(req.Agent, c.Name), now)
	if err != nil {
		return nil, nil, &api.Error{Code: api.CodeInvalid, Message: err.Error()}
	}
	// Whoever asks for a fit may show no notes, and the workspace would then seem empty.
	if req.Fit && len(guarded) > 0 && slices.Contains(claims.Deny, "**") {
		return nil, nil, &api.Error{Code: api.CodeDenied, Message: guarded[0]}
	}
	if !c.usesSecretsOf(claims.Agent) {
		claims.RootAgent = ""
		if usesSecrets(claims) {
			notes = append(notes, fmt.Sprintf("the grant uses none of the agent %s's own secrets or keys: that takes secrets_of in the policy", claims.Agent))
		}
	}
	return claims, append(guarded, notes...), nil
}

// Admit returns an error unless the caller could mint a grant with these claims now.
func (c *Caller) Admit(claims *grant.Claims, now time.Time) error {
	if c.Is(Admin) {
		return nil
	}
	refusal := c.refusal()
	if agent := claims.RootAgent; agent != "" && usesSecrets(claims) && !c.usesSecretsOf(agent) {
		refusal.add(fmt.Errorf("the grant could use the secrets and keys of the agent %s", agent))
		refusal.Hint = "have an administrator add " + agent + " to your `secrets_of` in grantd's policy"
		return refusal.Error
	}
	for _, ceiling := range c.ceilings {
		err := ceiling.Admit(claims, now)
		if err == nil {
			return nil
		}
		refusal.add(err)
	}
	return refusal.Error
}

// Renew returns a root grant that lasts for ttl from now, or for as long as one of the caller's ceilings allows.
func (c *Caller) Renew(claims *grant.Claims, ttl grant.Duration, now time.Time) (renewed *grant.Claims, err error) {
	ttls := []grant.Duration{ttl}
	for _, ceiling := range c.ceilings {
		ttls = append(ttls, ceiling.Longest(ttl))
	}
	slices.Sort(ttls)
	for _, ttl := range slices.Backward(slices.Compact(ttls)) {
		renewed, _, err = claims.Widen(grant.Scope{TTL: ttl}, now)
		if err == nil {
			err = c.Admit(renewed, now)
		}
		if err == nil {
			return renewed, nil
		}
	}
	return nil, err
}

// UsesImage reports whether the policy lets the caller run an image, which is in the form of grant.ParseImage.
func (c *Caller) UsesImage(image string) bool {
	return c.Is(Admin) || slices.ContainsFunc(c.ceilings, func(l *grant.Ceiling) bool { return l.NamesImage(image) })
}

// Bound returns claims that deny what the policy keeps from a root grant of the caller's, in the whole of its bucket.
func (c *Caller) Bound(claims *grant.Claims, now time.Time) *grant.Claims {
	if c.Is(Admin) {
		return claims.PolicyBound(nil, c.sources, now)
	}
	return claims.PolicyBound(c.ceilings, c.sources, now)
}

// Readers returns, for each of the caller's ceilings, the most that a grant may read in a bucket.
func (c *Caller) Readers(bucket string) []*grant.Claims {
	readers := make([]*grant.Claims, len(c.ceilings))
	for i, ceiling := range c.ceilings {
		readers[i] = ceiling.Reader(bucket)
	}
	return readers
}

// refusal gathers why each of a caller's ceilings refuses a grant.
type refusal struct {
	*api.Error
	separator string
}

func (c *Caller) refusal() *refusal {
	e := &api.Error{
		Code:    api.CodeDenied,
		Message: fmt.Sprintf("the policy does not let %s grant that", c.Name),
		Hint:    "ask for less, or have an administrator widen `mint` in grantd's policy",
	}
	if len(c.ceilings) == 0 {
		e.Message = fmt.Sprintf("the policy does not let %s grant anything", c.Name)
		e.Hint = "run this as root, or have an administrator add you to grantd's policy"
	}
	return &refusal{Error: e, separator: ": "}
}

func (r *refusal) add(reason error) {
	r.Message += r.separator + reason.Error()
	r.separator = "; by another rule, "
}
