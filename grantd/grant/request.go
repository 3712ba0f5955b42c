package grant

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/grant/glob"
)

var (
	schemePorts = map[string]uint16{"http": 80, "https": 443}

	// requestLine matches a request's method and its escaped path, with a space between them.
	requestLine = regexp.MustCompile("^[A-Za-z0-9!#$%&'*+.^_`|~-]{1,32} /[!-~]*$")
)

// Origin is a host, and the scheme by which requests reach it.
type Origin struct {
	Scheme string
	Host   Host
}

// String returns SCHEME://NAME[:PORT], without the scheme's usual port.
func (o Origin) String() string {
	if o.Host.Port == schemePorts[o.Scheme] {
		o.Host.Port = 0
	}
	return o.Scheme + "://" + o.Host.String()
}

// Request returns the target of the action Request. The path is escaped as it will be sent, and has no query.
func (o Origin) Request(method, path string) string {
	return method + " " + o.String() + cmp.Or(path, "/")
}

// SecretRequest returns the target of the action RequestWithSecret. The path is what follows the secret's base URL.
func SecretRequest(name, method, path string) string {
	return name + " " + method + " " + cmp.Or(path, "/")
}

// cutURL splits a URL where its path begins. Unlike net/url it leaves wildcards and escapes as they are.
func cutURL(text string, parse func(string) (Host, error)) (o Origin, path string, err error) {
	scheme, rest, _ := strings.Cut(text, "://")
	o.Scheme = strings.ToLower(scheme)
	if schemePorts[o.Scheme] == 0 {
		return o, "", errors.New("it must be a host, or methods and an http or https URL, as in 'GET https://example.com/v1/**'")
	}
	host, _, _ := strings.Cut(rest, "/")
	o.Host, err = parse(host)
	o.Host.Port = cmp.Or(o.Host.Port, schemePorts[o.Scheme])
	return o, rest[len(host):], err
}

// ParseRequest reads METHOD URL, and returns it as the target of the action Request.
func ParseRequest(typed string) (string, error) {
	typed, _, _ = strings.Cut(typed, "?")
	o, method, path, err := parseRequest(typed)
	return o.Request(method, path), err
}

func parseRequest(target string) (o Origin, method, path string, err error) {
	method, address, _ := strings.Cut(target, " ")
	o, path, err = cutURL(address, func(text string) (Host, error) { return parseHost(text, canonicalName) })
	path = cmp.Or(path, "/")
	if err != nil || !requestLine.MatchString(method+" "+path) {
		return o, "", "", fmt.Errorf("%.100q is not a request such as 'GET https://example.com/v1/items'", target)
	}
	return o, method, path, nil
}

// CheckSecretRequest says why a text is not a target of the action RequestWithSecret.
func CheckSecretRequest(target string) error {
	name, line, _ := strings.Cut(target, " ")
	if !requestLine.MatchString(line) {
		return errors.New("a request with a secret is its name, a method and a path, as in 'tracker GET /issues/1'")
	}
	return CheckSecretName(name)
}

// urlRule is an egress rule of the form METHODS URL. The name in its origin may be * or start with "*.".
type urlRule struct {
	requestRule
	origin Origin
}

// isURLRule tells such a rule, even a malformed one, from a rule that names a host.
func isURLRule(text string) bool { return strings.Contains(text, " ") || strings.Contains(text, "://") }

func parseURLRule(text string) (rule urlRule, err error) {
	list, address, found := strings.Cut(text, " ")
	if !found {
		return rule, fmt.Errorf("%.100q names no method: for some requests write 'GET https://HOST/PATH/**', and for the whole host leave out the scheme and path", text)
	}
	var path string
	rule.origin, path, err = cutURL(address, parseEgress)
	if err == nil {
		rule.endpoint, err = parseEndpoint(list, path)
	}
	if err != nil {
		return rule, fmt.Errorf("%.100q: %w", text, err)
	}
	rule.text = rule.origin.Request(strings.Join(rule.methods, ","), rule.path)
	return rule, nil
}

// secretRule is an entry of the form NAME METHODS PATH among a grant's secrets.
type secretRule struct {
	requestRule
	name string
}

// parseSecretRule leaves the name to its caller. Like CheckSecretName, it quotes nothing that may be a value.
func parseSecretRule(text string) (rule secretRule, err error) {
	name, rest, _ := strings.Cut(text, " ")
	list, path, _ := strings.Cut(rest, " ")
	rule.endpoint, err = parseEndpoint(list, path)
	if err != nil {
		return rule, fmt.Errorf("write a secret's name alone, or with methods and a path below its upstream, as in 'tracker GET /issues/**'; %w", err)
	}
	rule.name, rule.text = name, SecretRequest(name, strings.Join(rule.methods, ","), rule.path)
	return rule, nil
}

// explicitSecret returns the function that puts an entry among a scope's secrets in the form that tokens hold.
func explicitSecret(checkName func(string) error) func(string) (string, error) {
	return func(typed string) (string, error) {
		name, _, narrowed := strings.Cut(typed, " ")
		if err := checkName(name); err != nil || !narrowed {
			return typed, err
		}
		rule, err := parseSecretRule(typed)
		return rule.text, err
	}
}

// SecretNames returns the name of each secret that the grant allows, wholly or for certain requests.
func (c *Claims) SecretNames() (names []string) {
	for _, entry := range c.Secrets {
		name, _, _ := strings.Cut(entry, " ")
		names = union(names, name)
	}
	return names
}

// rulesTo returns the rules for requests to an origin, or to every origin that a pattern matches.
func (r reach) rulesTo(o Origin) (rules requestRules) {
	for _, rule := range r.urls {
		if rule.origin.Scheme == o.Scheme && rule.origin.Host.opens(o.Host.Name, o.Host.Port) {
			rules = append(rules, rule.requestRule)
		}
	}
	return rules
}

// rulesWith returns the rules for requests with a secret.
func (r reach) rulesWith(name string) (rules requestRules) {
	for _, rule := range r.secretRules {
		if covers(rule.name, name) {
			rules = append(rules, rule.requestRule)
		}
	}
	return rules
}

func (r reach) request(target string) Decision {
	o, method, path, err := parseRequest(target)
	if err != nil {
		return refuse(BadTarget, "")
	}
	if d := r.connect(o.Host.Name, o.Host.Port); d.Allowed {
		return d
	}
	return r.rulesTo(o).check(method, path, EgressRule, NoRequest)
}

// secret decides the use of a secret without limit.
func (r reach) secret(name string) Decision {
	d := named(r.secrets, name, CheckSecretName, SecretName, NoSecret)
	if d.Rule.Kind == NoSecret && len(r.rulesWith(name)) > 0 {
		return refuse(RequestsOnly, "")
	}
	return d
}

func (r reach) requestWithSecret(target string) Decision {
	if CheckSecretRequest(target) != nil {
		return refuse(BadTarget, "")
	}
	words := strings.Split(target, " ")
	name, method, path := words[0], words[1], words[2]
	if d := r.secret(name); d.Rule.Kind != RequestsOnly {
		return d
	}
	return r.rulesWith(name).check(method, path, SecretName, RequestsOnly)
}

// excessRequest describes a request that a rule of r allows and bound does not, or returns "" if there is none.
func (r reach) excessRequest(bound reach) (string, error) {
	budget := glob.Budget(compareBudget)
	for _, rule := range r.urls {
		if bound.connect(rule.origin.Host.Name, rule.origin.Host.Port).Allowed {
			continue
		}
		if method, path, err := bound.rulesTo(rule.origin).uncovered(rule.endpoint, &budget); method != "" || err != nil {
			return Request.Verb() + " " + rule.origin.Request(method, path), err
		}
	}
	for _, rule := range r.secretRules {
		if _, whole := findCovering(bound.secrets, rule.name); whole {
			continue
		}
		if method, path, err := bound.rulesWith(rule.name).uncovered(rule.endpoint, &budget); method != "" || err != nil {
			return RequestWithSecret.Verb() + " " + SecretRequest(rule.name, method, path), err
		}
	}
	return "", nil
}

// narrowest returns the least rule that allows the target of Request, RequestWithSecret or UseSecret.
func narrowest(a Action, target string) string {
	nameable := func(method string) string {
		if slices.Contains(methods, method) {
			return method
		}
		return anyMethod
	}
	switch words := strings.Split(target, " "); a {
	case Request:
		o, method, path, _ := parseRequest(target) // or the refusal would be BadTarget
		return o.Request(nameable(method), literalPath.Replace(path))
	case RequestWithSecret:
		return SecretRequest(words[0], nameable(words[1]), literalPath.Replace(words[2]))
	}
	return target
}
