package grant

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// MaxReach is the most egress rules, secrets, models, sources, ports and images that a grant may have, of each.
const MaxReach = 256

// The actions that reach beyond the workspace. Rules.Check takes their target in place of a path.
const (
	Connect    Action = "connect" // to NAME:PORT
	UseSecret  Action = "secret"  // read a secret, or have it projected
	CallModel  Action = "model"   // call a model; the budget and the rate are grantd's to count
	Fetch      Action = "fetch"   // from a repository, named as by ParseRepo
	Push       Action = "push"    // to a repository
	CreateRepo Action = "create"  // a repository

	Request           Action = "request"        // send METHOD URL
	InjectSecret      Action = "inject"         // have a base URL for a secret's upstream
	RequestWithSecret Action = "secret-request" // send NAME METHOD PATH to that base URL
)

// accessFor is the access to source that each action on a repository needs.
var accessFor = map[Action]Access{Fetch: SourceRead, Push: SourceWrite, CreateRepo: SourceCreate}

// OnPath reports whether the action's target is a path in the workspace.
func (a Action) OnPath() bool { return a == Read || a == Write || a == Change || a == Symlink }

// reach is what a grant allows beyond its workspace.
type reach struct {
	open, direct    bool
	egress          []Host
	secrets, models []string
	sources         []Source
	ports, images   []string
	// urls and secretRules allow only certain requests, where egress and secrets allow all.
	urls        []urlRule
	secretRules []secretRule
}

func (c *Claims) reach() (reach, error) {
	r := reach{open: c.Network == OpenNetwork, direct: c.Mode == Direct, models: c.Models, sources: c.Sources, ports: c.Expose, images: c.Images}
	var errs []error
	for _, text := range c.Egress {
		if isURLRule(text) {
			rule, err := parseURLRule(text)
			r.urls, errs = append(r.urls, rule), append(errs, err)
		} else {
			host, err := parseEgress(text)
			r.egress, errs = append(r.egress, host), append(errs, err)
		}
	}
	for _, text := range c.Secrets {
		if strings.Contains(text, " ") {
			rule, err := parseSecretRule(text)
			r.secretRules, errs = append(r.secretRules, rule), append(errs, err)
		} else {
			r.secrets = append(r.secrets, text)
		}
	}
	return r, errors.Join(errs...)
}

func (r reach) check(a Action, target string) Decision {
	switch a {
	case Connect:
		host, err := ParseHost(target)
		if err != nil {
			return refuse(BadTarget, "")
		}
		return r.connect(host.Name, host.Port)
	case Request:
		return r.request(target)
	case UseSecret:
		return r.secret(target)
	case InjectSecret:
		if d := r.secret(target); d.Rule.Kind != RequestsOnly {
			return d
		}
		return Decision{true, Rule{SecretName, r.rulesWith(target)[0].text}}
	case RequestWithSecret:
		return r.requestWithSecret(target)
	case CallModel:
		return named(r.models, target, checkModelName, ModelName, NoModel)
	case Fetch, Push, CreateRepo:
		if checkRepo(target) != nil {
			return refuse(BadTarget, "")
		}
		source, ok := findSource(r.sources, Source{target, accessFor[a]})
		if !ok {
			return refuse(NoSource, "")
		}
		if a != Fetch && !r.direct {
			return refuse(NotDirect, "")
		}
		return Decision{true, Rule{SourceAccess, source.String()}}
	}
	return Decision{}
}

func (r reach) connect(name string, port uint16) Decision {
	if rule, ok := findOpening(r.egress, name, port); ok {
		return Decision{true, Rule{EgressRule, rule.String()}}
	}
	if r.open {
		return Decision{true, Rule{Kind: NetworkOpen}}
	}
	for _, rule := range r.urls {
		if rule.origin.Host.opens(name, port) {
			return refuse(NoTunnel, Origin{rule.origin.Scheme, Host{name, port}}.String())
		}
	}
	return refuse(NoEgress, "")
}

// NamesHost reports whether an egress rule allows anything, on any port, at a name in the form of Host.Name.
func (r *Rules) NamesHost(name string) bool {
	covers := func(rule Host) bool { return rule.opens(name, rule.ports()[0]) }
	return slices.ContainsFunc(r.reach.egress, covers) || slices.ContainsFunc(r.reach.urls, func(rule urlRule) bool { return covers(rule.origin.Host) })
}

func named(patterns []string, name string, check func(string) error, yes, no Kind) Decision {
	if check(name) != nil {
		return refuse(BadTarget, "")
	}
	if pattern, ok := findCovering(patterns, name); ok {
		return Decision{true, Rule{yes, pattern}}
	}
	return refuse(no, "")
}

// excess describes something that r allows and bound does not, or returns "" if there is nothing. It leaves rules for
// certain requests to excessRequest.
func (r reach) excess(bound reach) string {
	for _, rule := range r.egress {
		for _, port := range rule.ports() {
			if !bound.connect(rule.Name, port).Allowed {
				return "connect to " + Host{rule.Name, port}.String()
			}
		}
	}
	for _, name := range r.secrets {
		if _, ok := findCovering(bound.secrets, name); !ok {
			return "use the secret " + name
		}
	}
	for _, name := range r.models {
		if _, ok := findCovering(bound.models, name); !ok {
			return "call the model " + name
		}
	}
	for _, source := range r.sources {
		if _, ok := findSource(bound.sources, source); !ok {
			return fmt.Sprintf("%s the source %s", source.Access, source.Repo)
		}
	}
	for _, ports := range r.ports {
		if !exposes(bound.ports, ports) {
			return "expose port " + ports
		}
	}
	for _, image := range r.images {
		if !namesImage(bound.images, image) {
			return "run the image " + image
		}
	}
	return ""
}

// explicitReach puts the lists of s that reach beyond the workspace in the one form that tokens hold.
func (s *Scope) explicitReach(checkSecret func(string) error) error {
	if max(len(s.Egress), len(s.Secrets), len(s.Models), len(s.Sources), len(s.Expose), len(s.Images)) > MaxReach {
		return fmt.Errorf("a grant may name at most %d each of hosts, secrets, models, sources, ports and images", MaxReach)
	}
	return errors.Join(
		rewrite("--egress", &s.Egress, explicitEgress),
		rewrite("--secret", &s.Secrets, explicitSecret(checkSecret)),
		rewrite("--model", &s.Models, unchanged(allowWildcard(checkModelName))),
		rewrite("--source", &s.Sources, unchanged(Source.check)),
		rewrite("--expose", &s.Expose, explicitPorts),
		rewrite("--image", &s.Images, explicitImage),
		s.Network.check())
}

func unchanged[T any](check func(T) error) func(T) (T, error) {
	return func(v T) (T, error) { return v, check(v) }
}

// setReach gives c the hosts, secrets, models, sources, ports and images of the explicit scope s, and no others.
func (c *Claims) setReach(s Scope) {
	c.Egress, c.Secrets, c.Models, c.Sources = s.Egress, s.Secrets, s.Models, s.Sources
	c.Expose, c.Images = s.Expose, s.Images
}

func (c *Claims) checkReach() error {
	s := Scope{Egress: c.Egress, Network: c.Network, Secrets: c.Secrets, Models: c.Models, Sources: c.Sources, Expose: c.Expose, Images: c.Images}
	return s.explicitReach(CheckSecretName)
}
