package grant

import (
	"fmt"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/grant/glob"
)

// compareBudget bounds all the searches of one comparison together, to a fraction of a second.
const compareBudget = 20_000_000

// comparison answers questions about sets of patterns under one budget. It keeps its first error, after which
// its answers are meaningless.
type comparison struct {
	budget glob.Budget
	err    error
}

func newComparison() *comparison { return &comparison{budget: compareBudget} }

// find returns a path that a pattern of each list in all matches, but none of except, or "" if there is none.
func (c *comparison) find(except []string, all ...[]string) string {
	if c.err != nil || slices.ContainsFunc(all, func(list []string) bool { return len(list) == 0 }) {
		return ""
	}
	groups := []glob.Group{{Patterns: slices.Concat(except, reservedGroup.Patterns)}}
	query := &glob.Query{Out: []int{0}}
	for _, list := range all {
		query.In = append(query.In, len(groups))
		groups = append(groups, glob.Group{Patterns: list})
	}
	set, err := glob.Compile(groups...)
	if err != nil {
		c.err = err
		return ""
	}
	path, err := set.Find(query, &c.budget)
	if err != nil {
		c.err = fmt.Errorf("%w: use fewer wildcards, or repeat the wider grant's own patterns", err)
	}
	// Someone who wrote docs/** is thinking of what is in docs, so the example is a path inside it.
	if path != "" && strings.HasSuffix(set.Pattern(set.Match(path), 1), "/**") && query.Holds(set.Match(path+"/a")) {
		return path + "/a"
	}
	return path
}

// beyond returns a path that patterns match and that neither bound nor except does, or "" if there is none.
func (c *comparison) beyond(patterns, bound, except []string) string {
	// Each list left out makes the search smaller, and most are decided without it.
	patterns = slices.DeleteFunc(slices.Clone(patterns), func(p string) bool { return slices.Contains(bound, p) })
	if path := c.find(bound, patterns); path == "" || len(except) == 0 {
		return path
	}
	return c.find(slices.Concat(bound, except), patterns)
}

// overlap reports whether some path matches a and b, but not except.
func (c *comparison) overlap(a, b []string, except ...string) bool { return c.find(except, a, b) != "" }

// narrow returns patterns for paths that both wanted and bound match, those in except aside, and whether that is all
// of wanted. Where two globs overlap in part it may leave their common paths out.
func (c *comparison) narrow(wanted, bound, except []string) (patterns []string, whole bool) {
	if c.beyond(wanted, bound, except) == "" {
		return wanted, true
	}
	for _, pattern := range wanted {
		patterns = union(patterns, c.intersect(pattern, bound, except)...)
	}
	return patterns, false
}

func (c *comparison) intersect(pattern string, bound, except []string) (patterns []string) {
	if c.beyond([]string{pattern}, bound, except) == "" {
		return []string{pattern}
	}
	if dir, ok := glob.Literal(pattern); ok {
		below, err := glob.Group{Patterns: bound}.Rebase(dir)
		if err != nil {
			c.err = err
		}
		for _, rest := range below {
			patterns = append(patterns, glob.Escape(dir)+"/"+rest)
		}
		return patterns
	}
	for _, inner := range bound {
		if c.beyond([]string{inner}, []string{pattern}, nil) == "" {
			patterns = append(patterns, inner)
		}
	}
	return patterns
}
