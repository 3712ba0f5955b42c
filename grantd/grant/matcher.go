package grant

import "github.com/grantfs/grantfs/grantd/grant/glob"

// Matcher matches paths against patterns as people type them for --deny, outside any grant.
type Matcher struct{ set *glob.Set }

// NewMatcher compiles the patterns that a flag was given. One with no leading or inner slash applies at any depth.
func NewMatcher(flag string, patterns []string) (*Matcher, error) {
	if err := rewrite(flag, &patterns, floatingPattern); err != nil {
		return nil, err
	}
	set, err := glob.Compile(glob.Group{Patterns: patterns, AnyForm: true})
	if err != nil {
		return nil, err
	}
	return &Matcher{set}, nil
}

// Match reports whether a pattern matches path or a directory above it.
func (m *Matcher) Match(path string) bool { return m.set.Match(path).Has(0) }
