package grant

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/grantfs/grantfs/grantd/grant/glob"
)

const (
	day = Duration(24 * time.Hour)
	// MaxTTL is the longest that a grant can be made to last from now.
	MaxTTL           = 3650 * day
	leastMemory Size = 1 << 20
)

// Scope is what someone asks a grant to allow, as they type it. A zero field means the default.
type Scope struct {
	Read    []string `json:"read,omitempty" yaml:"read"`
	Deny    []string `json:"deny,omitempty" yaml:"deny" conf:"nonzero"`
	Write   []string `json:"write,omitempty" yaml:"write"`
	Protect []string `json:"protect,omitempty" yaml:"protect" conf:"nonzero"`
	Scratch []string `json:"scratch,omitempty" yaml:"scratch"`
	Outputs string   `json:"outputs,omitempty" yaml:"outputs" conf:"nonzero"`
	Mode    Mode     `json:"mode,omitempty" yaml:"mode" conf:"nonzero"`
	TTL     Duration `json:"ttl,omitempty" yaml:"ttl" conf:"nonzero"`
	Memory  Size     `json:"memory,omitempty" yaml:"memory" conf:"nonzero"`
	CPUs    float64  `json:"cpus,omitempty" yaml:"cpus" conf:"nonzero"`
	Pids    int64    `json:"pids,omitempty" yaml:"pids" conf:"nonzero"`
	Disk    Size     `json:"disk,omitempty" yaml:"disk" conf:"nonzero"`
	Capture *bool    `json:"capture,omitempty" yaml:"capture"`
	MayAsk  bool     `json:"may_ask,omitempty" yaml:"may_ask"`
	Egress  []string `json:"egress,omitempty" yaml:"egress"`
	Network Network  `json:"network,omitempty" yaml:"network"`
	Secrets []string `json:"secrets,omitempty" yaml:"secrets"`
	Models  []string `json:"models,omitempty" yaml:"models"`
	Budget  Money    `json:"budget,omitempty" yaml:"budget" conf:"nonzero"`
	Rate    int64    `json:"rate,omitempty" yaml:"rate" conf:"nonzero"`
	Sources []Source `json:"sources,omitempty" yaml:"sources"`
	Expose  []string `json:"expose,omitempty" yaml:"expose"`
	Images  []string `json:"images,omitempty" yaml:"images"`

	Isolation Isolation `json:"isolation,omitempty" yaml:"isolation" conf:"nonzero"`
	Fork      string    `json:"fork,omitempty" yaml:"fork" conf:"nonzero"`
}

// IsZero reports whether s asks for nothing at all.
func (s Scope) IsZero() bool {
	for _, list := range []*[]string{&s.Read, &s.Deny, &s.Write, &s.Protect, &s.Scratch, &s.Egress, &s.Secrets, &s.Models, &s.Expose, &s.Images} {
		if len(*list) == 0 {
			*list = nil
		}
	}
	if len(s.Sources) == 0 {
		s.Sources = nil
	}
	return reflect.ValueOf(s).IsZero()
}

// Over returns s laid over base: the lists of both, and base's other fields where s leaves them out.
func (s Scope) Over(base Scope) Scope {
	s.Read, s.Deny = slices.Concat(base.Read, s.Read), slices.Concat(base.Deny, s.Deny)
	s.Write, s.Protect = slices.Concat(base.Write, s.Write), slices.Concat(base.Protect, s.Protect)
	s.Scratch, s.Egress = slices.Concat(base.Scratch, s.Scratch), slices.Concat(base.Egress, s.Egress)
	s.Secrets, s.Models = slices.Concat(base.Secrets, s.Secrets), slices.Concat(base.Models, s.Models)
	s.Sources = slices.Concat(base.Sources, s.Sources)
	s.Expose, s.Images = slices.Concat(base.Expose, s.Expose), slices.Concat(base.Images, s.Images)
	s.Outputs, s.TTL, s.Fork = cmp.Or(s.Outputs, base.Outputs), cmp.Or(s.TTL, base.TTL), cmp.Or(s.Fork, base.Fork)
	for _, l := range limits {
		l.fill(&s, &base)
	}
	return s
}

// Scope returns the scope that mints the same grant again, apart from its time.
func (c *Claims) Scope() Scope {
	each := func(list []string, spell func(string) string) (typed []string) {
		for _, item := range list {
			typed = append(typed, spell(item))
		}
		return typed
	}
	scope := Scope{
		Read: each(c.Allow, TypedPattern), Deny: each(c.Deny, TypedPattern), Write: each(c.Write, TypedPath),
		Protect: each(c.Protect, TypedPattern), Scratch: each(c.Scratch, TypedPattern),
		Mode: c.Mode, Memory: Size(c.Memory), CPUs: c.CPUs, Pids: c.Pids, Disk: Size(c.Disk), Capture: &c.Capture,
		MayAsk: c.MayAsk, Egress: c.Egress, Network: c.Network, Secrets: c.Secrets, Models: c.Models, Budget: c.Budget, Rate: c.Rate,
		Sources: c.Sources, Isolation: c.Isolation, Fork: c.Fork, Expose: c.Expose, Images: c.Images,
	}
	if c.Outputs != "" {
		scope.Outputs = TypedPath(c.Outputs)
	}
	return scope
}

// explicit returns s with its patterns and prefixes in the one form that tokens hold.
func (s Scope) explicit() (Scope, error) {
	if err := checkPatternLimits(s.Read, s.Deny, s.Write, s.Protect, s.Scratch); err != nil {
		return s, err
	}
	err := errors.Join(
		rewrite("--read", &s.Read, rootedPattern),
		rewrite("--deny", &s.Deny, floatingPattern),
		rewrite("--write", &s.Write, explicitPrefix),
		rewrite("--protect", &s.Protect, floatingPattern),
		rewrite("--scratch", &s.Scratch, floatingPattern),
		s.Mode.check(), s.explicitReach(CheckSecretName))
	if err != nil {
		return s, err
	}
	switch {
	case s.TTL < 0 || s.TTL > MaxTTL:
		return s, fmt.Errorf("--ttl must be positive, and at most %d days", MaxTTL/day)
	case s.Memory > 0 && s.Memory < leastMemory:
		return s, fmt.Errorf("no container can start in %v of memory: give --memory a unit, as in 512Mi", s.Memory)
	}
	if s.Outputs == "" {
		return s, nil
	}
	s.Outputs, err = explicitPrefix(s.Outputs)
	if err != nil {
		return s, flagError("--outputs", err)
	}
	if s.Outputs == Everything {
		return s, errors.New("--outputs must name a directory: for the whole workspace, use --write /")
	}
	return s, nil
}

// rewrite replaces a list with the distinct results of f.
func rewrite[T comparable](flag string, list *[]T, f func(T) (T, error)) error {
	var results []T
	for _, typed := range *list {
		result, err := f(typed)
		if err != nil {
			return flagError(flag, err)
		}
		if !slices.Contains(results, result) {
			results = append(results, result)
		}
	}
	*list = results
	return nil
}

// CleanPath returns a typed path or pattern from the workspace's root, which is itself "": ./src, /src/ and
// /workspace/src all mean src.
func CleanPath(typed string) (string, error) {
	switch {
	case strings.TrimSpace(typed) == "":
		return "", errors.New("the value is empty: for the whole workspace, write /")
	case strings.HasPrefix(typed, scheme):
		return "", fmt.Errorf("%.100q is a URL: write the path from the workspace's root", typed)
	}
	segments := slices.DeleteFunc(strings.Split(typed, "/"), func(s string) bool { return s == "" || s == "." })
	if slices.Contains(segments, "..") {
		return "", fmt.Errorf(`%.100q has ".." in it: write the path from the workspace's root`, typed)
	}
	if typed[0] == '/' && len(segments) > 0 && segments[0] == "workspace" {
		segments = segments[1:]
	}
	return strings.Join(segments, "/"), nil
}

func rootedPattern(typed string) (string, error) {
	if strings.HasPrefix(typed, "!") {
		return "", fmt.Errorf(`pattern %.100q: ! does not negate a pattern; write \! for the character`, typed)
	}
	pattern, err := CleanPath(typed)
	err = cmp.Or(err, checkTyped(typed), checkBrackets(typed))
	if err != nil {
		return "", err
	}
	pattern = cmp.Or(tokenForm(pattern), "**")
	return pattern, glob.Check(pattern)
}

// floatingPattern is rootedPattern, but a pattern with no leading or inner slash applies at any depth.
func floatingPattern(typed string) (string, error) {
	pattern, err := rootedPattern(typed)
	if err != nil || pattern == "**" || strings.Contains(strings.TrimRight(typed, "/"), "/") {
		return pattern, err
	}
	return "**/" + pattern, nil
}

func explicitPrefix(typed string) (string, error) {
	prefix, err := CleanPath(typed)
	err = cmp.Or(err, checkTyped(typed))
	if err != nil {
		return "", err
	}
	prefix = strings.TrimSuffix(prefix, "/**")
	if prefix == "" || prefix == "**" {
		return Everything, nil
	}
	// Brackets, and braces with no comma, are common in real names, such as app/[id].
	for _, c := range scan(prefix) {
		switch {
		case !c.escaped && strings.ContainsRune("*?,", c.value):
			return "", fmt.Errorf("%.100q is a glob, not a prefix: name the directory, and keep files in it with --protect", typed)
		case c.escaped && (unicode.IsLetter(c.value) || unicode.IsDigit(c.value)):
			return "", fmt.Errorf(`%.100q: \%c escapes nothing: directories are separated by /`, typed, c.value)
		}
	}
	prefix = respell(prefix, func(c char) string { return string(c.value) })
	return prefix, checkGrantable(prefix)
}
