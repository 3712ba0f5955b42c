package glob

import (
	"slices"
	"strings"
)

// Rebase returns the patterns that match a path relative to dir where one of the group's matches dir/path.
// The empty dir is the root.
func (g Group) Rebase(dir string) ([]string, error) {
	var rebased []string
	for _, pattern := range g.Patterns {
		segments, err := parse(pattern)
		if err != nil {
			return nil, err
		}
		// at[i] is set if the pattern's first i segments can match what has been read of dir.
		at := make([]bool, len(segments)+1)
		at[0] = true
		for name := range strings.FieldsFuncSeq(dir, func(r rune) bool { return r == '/' }) {
			at, err = g.advance(segments, at, name)
			if err != nil {
				return nil, err
			}
			if at[len(segments)] {
				return []string{anyDepth}, nil
			}
		}
		for i := range segments {
			if rest := join(segments[i:]); at[i] && !slices.Contains(rebased, rest) {
				rebased = append(rebased, rest)
			}
		}
	}
	return rebased, nil
}

func (g Group) advance(segments []segment, at []bool, name string) ([]bool, error) {
	next := make([]bool, len(at))
	for i, s := range segments {
		switch {
		case !at[i]:
		case s.text == anyDepth && i < len(segments)-1:
			next[i], at[i+1] = true, true
		default:
			set, err := Compile(Group{Patterns: []string{s.text}, AnyForm: g.AnyForm})
			if err != nil {
				return nil, err
			}
			next[i+1] = set.Match(name).Has(0)
		}
	}
	return next, nil
}

func join(segments []segment) string {
	texts := make([]string, len(segments))
	for i, s := range segments {
		texts[i] = s.text
	}
	return strings.Join(texts, "/")
}
