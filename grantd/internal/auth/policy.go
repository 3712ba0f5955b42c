package auth

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/conf"
	"github.com/grantfs/grantfs/grantd/grant"
)

const policyVersion = 1

// Policy says who may call grantd and what each may do. It is safe for concurrent use.
type Policy struct {
	keys     map[digest]Identity
	issuers  map[string]*issuer
	access   []access
	requests []requestDecider
	sources  []grant.SourceMark
}

type access struct {
	accessEntry
	ceiling *grant.Ceiling
}

type requestDecider struct {
	requestRule
	ceiling *grant.Ceiling
}

// Load reads a policy file. The empty path means the default policy, under which the group grantfs may read
// workspaces and runs.
func Load(path string) (*Policy, error) {
	file := policyFile{Access: []accessEntry{{
		Groups: []Name{"grantfs"},
		Roles:  []Role{Auditor},
		Mint:   &grant.Scope{Read: []string{"s3://*"}, Mode: grant.ReadOnly, Capture: new(false)},
	}}}
	if path != "" {
		var err error
		file, err = conf.Load[policyFile](path)
		if err != nil {
			return nil, fmt.Errorf("cannot use the policy: %w", err)
		}
	}
	p, err := compile(file, filepath.Dir(path))
	if err != nil {
		return nil, fmt.Errorf("cannot use the policy: %s: %w", path, err)
	}
	return p, nil
}

// compile checks a policy, whose relative file names start from dir.
func compile(file policyFile, dir string) (*Policy, error) {
	if file.Version != 0 && file.Version != policyVersion {
		return nil, fmt.Errorf("it is version %d, and this grantd knows only version %d", file.Version, policyVersion)
	}
	p := &Policy{keys: map[digest]Identity{}, issuers: map[string]*issuer{}}
	err := errors.Join(
		addEach("api_keys", file.APIKeys, p.addKey),
		addEach("issuers", file.Issuers, func(e issuerEntry) error { return p.addIssuer(e, dir) }),
		addEach("access", file.Access, p.addAccess),
		addEach("requests", file.Requests, p.addRequestRule),
		addEach("sources", file.Sources, p.addSource),
	)
	return p, err
}

func addEach[T any](section string, entries []T, add func(T) error) error {
	for i, entry := range entries {
		if err := add(entry); err != nil {
			return fmt.Errorf("entry %d of %s: %w", i+1, section, err)
		}
	}
	return nil
}

func (p *Policy) addAccess(e accessEntry) (err error) {
	switch node := slices.Contains(e.Roles, Node); {
	case len(e.Names)+len(e.Groups) == 0:
		return errors.New("it applies to nobody: give names or groups")
	case len(e.Roles)+len(e.SecretsOf) == 0 && e.Mint == nil:
		return errors.New("it gives nothing: add roles, mint or secrets_of")
	case node && len(e.VouchesFor) == 0:
		return errors.New(`the role node needs vouches_for, the agents that it may run ("*" for all)`)
	case !node && len(e.VouchesFor) > 0:
		return errors.New("vouches_for needs the role node")
	}
	a := access{accessEntry: e}
	if e.Mint != nil {
		a.ceiling, err = grant.NewCeiling(*e.Mint)
	}
	p.access = append(p.access, a)
	return err
}

func (p *Policy) addRequestRule(r requestRule) (err error) {
	switch {
	case len(r.Users) == 0 || len(r.Agents) == 0:
		return errors.New(`give both users and agents ("*" for all)`)
	case (r.Approve == nil) == (r.Refuse == ""):
		return errors.New("give either approve, with the most that the grant may become, or refuse, with an answer")
	}
	v := requestDecider{requestRule: r}
	if r.Approve != nil {
		v.ceiling, err = grant.NewCeiling(*r.Approve)
	}
	p.requests = append(p.requests, v)
	return err
}

func (p *Policy) addSource(e sourceEntry) error {
	mark, err := grant.NewSourceMark(e.Repo, e.Paths)
	p.sources = append(p.sources, mark)
	return err
}

// Delegate returns the claims of a child of parent. Its errors are those of grant.Scope.Child.
func (p *Policy) Delegate(parent *grant.Claims, d api.Delegation, now time.Time) (*grant.Claims, []string, error) {
	scope, guarded := d.Scope.Guard(parent.Workspace, p.sources)
	claims, notes, err := scope.Child(parent, d.Agent, now)
	return claims, append(guarded, notes...), err
}

// Caller returns an identity with all that the entries which apply to it give. A service account with the role node
// is named ACCOUNT@HOST, so that one node cannot act as another's runs. An entry may use either name.
func (p *Policy) Caller(id Identity) *Caller {
	c := &Caller{Identity: id, sources: p.sources}
	onHost := id.Name
	if id.Host != "" {
		onHost += "@" + id.Host
	}
	for _, a := range p.access {
		member := slices.ContainsFunc(id.Groups, func(group string) bool { return matchAny(a.Groups, group) })
		if !member && !matchAny(a.Names, id.Name) && !matchAny(a.Names, onHost) {
			continue
		}
		c.roles = append(c.roles, a.Roles...)
		c.vouches = append(c.vouches, a.VouchesFor...)
		c.secretsOf = append(c.secretsOf, a.SecretsOf...)
		if a.ceiling != nil {
			c.ceilings = append(c.ceilings, a.ceiling)
		}
	}
	if id.Host != "" && slices.Contains(c.roles, Node) {
		c.Name, c.account = onHost, id.Name
	}
	return c
}

// Judge applies the rules for scope requests to the grant that a request would make of old. The first rule that refuses
// it or has room for it decides. If none does, approved is false and refusal is empty.
func (p *Policy) Judge(old, wider *grant.Claims, now time.Time) (approved bool, refusal string) {
	for _, v := range p.requests {
		if !matchAny(v.Users, wider.User) || !matchAny(v.Agents, wider.Agent) {
			continue
		}
		if v.ceiling == nil {
			return false, v.Refuse
		}
		// A rule that says nothing of time would otherwise give any amount of it, with nobody looking.
		if (v.Approve.TTL != 0 || wider.Expires == old.Expires) && v.ceiling.Admit(wider, now) == nil {
			return true, ""
		}
	}
	return false, ""
}
