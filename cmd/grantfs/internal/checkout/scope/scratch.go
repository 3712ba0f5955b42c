package scope

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/grant/glob"
)

const (
	// maxScratchBytes keeps the token small enough for an annotation and a header.
	maxScratchBytes = 6 << 10
	// maxChoiceBytes leaves room in a pattern for the directories around a choice of names.
	maxChoiceBytes = glob.MaxLength / 2
	// overlapBudget bounds the comparison of one name with the exceptions.
	overlapBudget = 100_000
)

// rule is a line of a .gitignore as a pattern in three parts: the directories, the last name, and "/*" for a directory.
type rule struct{ before, name, after string }

func (r rule) String() string { return r.before + r.name + r.after }

// WithIgnored returns s with scratch patterns for what git ignores. ignores holds the text of each .gitignore by its
// path, and files are the paths in the copy.
//
// Scratch files are lost when the run ends, so a rule is passed over if it could match a file that git would keep: one
// of files, one that a line with ! excepts, or one in .git. A pull leaves out what such a rule ignores.
func WithIgnored(s grant.Scope, ignores map[string]string, files []string) grant.Scope {
	if s.Mode == grant.ReadOnly {
		return s
	}
	var rules []rule
	var excepted []string
	// The rules nearest the root come first, in case there is no room for all.
	for _, file := range slices.SortedFunc(maps.Keys(ignores), func(a, b string) int {
		return cmp.Or(strings.Count(a, "/")-strings.Count(b, "/"), strings.Compare(a, b))
	}) {
		ignored, kept := parseIgnores(path.Dir(file), ignores[file])
		rules, excepted = append(rules, ignored...), append(excepted, kept...)
	}
	rules = slices.DeleteFunc(rules, func(r rule) bool { return overlaps(r.name, excepted) })
	rules = withoutMatches(rules, slices.Concat(files, []string{gitDir + "/HEAD"}))
	size := 0
	for _, pattern := range join(rules) {
		trial := s
		trial.Scratch = []string{grant.TypedPattern(pattern)}
		// Minting refuses a pattern that matches nothing writable.
		if _, err := claims(trial); err == nil && size+len(pattern) <= maxScratchBytes {
			s.Scratch, size = append(slices.Clip(s.Scratch), trial.Scratch...), size+len(pattern)
		}
	}
	return s
}

// literal escapes what is special in a grant's patterns but not in git's.
var literal = strings.NewReplacer("{", `\{`, "}", `\}`, ",", `\,`, "[^", "[!")

// parseIgnores returns the rules of the .gitignore in dir, and the last names of its exceptions.
func parseIgnores(dir, text string) (rules []rule, excepted []string) {
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		line, negated := strings.CutPrefix(strings.TrimRight(line, " \r\n"), "!")
		if line == "" || line[0] == '#' && !negated {
			continue
		}
		line, onlyDirs := strings.CutSuffix(line, "/")
		anchored := strings.Contains(line, "/")
		pattern := literal.Replace(strings.TrimPrefix(line, "/"))
		understood := !strings.Contains(line, `\`) && !strings.Contains(line, "[:") && glob.Check(pattern) == nil
		before, name := path.Split(pattern)
		if name == "**" || !understood {
			name = "*"
		}
		if negated {
			excepted = append(excepted, name)
		}
		if negated || !understood {
			continue
		}
		if !anchored {
			before = anyDepth
		}
		r := rule{name: name}
		if onlyDirs {
			r.after = "/*"
		}
		for _, r.before = range beginnings(dir, before) {
			rules = append(rules, r)
		}
	}
	return rules, excepted
}

// beginnings returns the ways to spell, from the root, the directories of a rule in dir. None of them leads into .git.
func beginnings(dir, before string) []string {
	if dir != "." {
		return []string{glob.Escape(dir) + "/" + before}
	}
	all := []string{before}
	if rest, floats := strings.CutPrefix(before, anyDepth); floats {
		all = []string{rest, outsideGit + rest}
	}
	return slices.DeleteFunc(all, func(before string) bool {
		first, _, _ := strings.Cut(before, "/")
		return before != "" && matches(first, gitDir)
	})
}

func compile(groups ...[]string) (*glob.Set, error) {
	all := make([]glob.Group, len(groups))
	for i, patterns := range groups {
		all[i].Patterns = patterns
	}
	return glob.Compile(all...)
}

// matches says yes for a malformed pattern.
func matches(pattern, name string) bool {
	set, err := compile([]string{pattern})
	return err != nil || set.Match(name).Has(0)
}

// overlaps reports whether some name could match both pattern and one of others.
func overlaps(pattern string, others []string) bool {
	if len(others) == 0 {
		return false
	}
	set, err := compile([]string{pattern}, others)
	return err != nil || set.Possible("", &glob.Query{In: []int{0, 1}}, overlapBudget)
}

// withoutMatches returns the rules that match none of files.
func withoutMatches(rules []rule, files []string) []rule {
	rules = slices.DeleteFunc(rules, func(r rule) bool { return glob.Check(r.String()) != nil })
	for len(rules) > 0 {
		patterns := make([]string, len(rules))
		for i, r := range rules {
			patterns[i] = r.String()
		}
		set, err := compile(patterns)
		if err != nil {
			return nil
		}
		// A match names only one of the patterns, so the files that matched are tried again without those.
		matched := map[string]bool{}
		files = slices.DeleteFunc(files, func(file string) bool {
			m := set.Match(file)
			if m.Has(0) {
				matched[set.Pattern(m, 0)] = true
			}
			return !m.Has(0)
		})
		if len(matched) == 0 {
			break
		}
		rules = slices.DeleteFunc(rules, func(r rule) bool { return matched[r.String()] })
	}
	return rules
}

// join returns few patterns for many rules, by making a choice of the names of those that differ in nothing else.
func join(rules []rule) []string {
	var joined []rule
	open := map[rule]int{}
	for _, r := range rules {
		shape := rule{before: r.before, after: r.after}
		if i, ok := open[shape]; ok && len(joined[i].name)+len(r.name) < maxChoiceBytes {
			joined[i].name += "," + r.name
		} else {
			open[shape], joined = len(joined), append(joined, r)
		}
	}
	patterns := make([]string, len(joined))
	for i, r := range joined {
		if strings.Contains(r.name, ",") {
			r.name = "{" + r.name + "}"
		}
		patterns[i] = r.String()
	}
	return patterns
}
