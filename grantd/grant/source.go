package grant

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// SourceMark says which keys hold the source of a repository.
type SourceMark struct {
	repo          string
	keys, history []string
}

// NewSourceMark marks the keys that patterns such as s3://code/agents/planner match as the source of repo.
func NewSourceMark(repo string, patterns []string) (SourceMark, error) {
	repo, err := ParseRepo(repo)
	err = errors.Join(err, rewrite("paths", &patterns, keyPattern))
	if err == nil && len(patterns) == 0 {
		err = fmt.Errorf("give the paths that hold the source of %s", repo)
	}
	return SourceMark{repo, patterns, history(patterns)}, err
}

// Guard returns s, for a grant in w, with each marked source denied unless s has access to its repository, and
// protected unless that access can write. The patterns go into the token, so every check and every child has them.
func (s Scope) Guard(w Workspace, marks []SourceMark) (guarded Scope, notes []string) {
	rooted := func(list, patterns []string) []string {
		for _, pattern := range patterns {
			list = union(list, TypedPattern(pattern))
		}
		return list
	}
	// The notes are only about what s asks for. Minting reports a scope that is malformed.
	asked, err := s.explicit()
	if err != nil {
		return s, nil
	}
	sources, writes, compare := onExisting(s.Sources), prefixPatterns(asked.Write), newComparison()
	var hidden, readOnly []string
	for _, m := range marks {
		has := func(a Access) bool { _, ok := findSource(sources, Source{m.repo, a}); return ok }
		switch {
		case !has(SourceRead):
			patterns := w.rebase(slices.Concat(m.keys, m.history), true)
			s.Deny = rooted(s.Deny, patterns)
			if compare.overlap(patterns, slices.Concat(asked.Read, writes)) {
				hidden = append(hidden, m.repo)
			}
		case !has(SourceWrite):
			patterns := w.rebase(m.keys, true)
			s.Protect = rooted(s.Protect, patterns)
			if compare.overlap(patterns, writes) {
				readOnly = append(readOnly, m.repo)
			}
		}
	}
	if len(hidden) > 0 {
		notes = append(notes, fmt.Sprintf("the source of %s is hidden, with its git history: seeing it takes a grant with --source %s",
			enumerate(hidden), Source{hidden[0], SourceRead}))
	}
	if len(readOnly) > 0 {
		notes = append(notes, fmt.Sprintf("the source of %s is read-only: changing it takes a grant with --source %s",
			enumerate(readOnly), Source{readOnly[0], SourceWrite}))
	}
	return s, notes
}

// history returns patterns for the .git of each directory above what the key patterns match. Any of them may hold
// those files' past and present content.
func history(patterns []string) (dirs []string) {
	for _, pattern := range patterns {
		segments := strings.Split(pattern, "/")
		for i := 1; i < len(segments); i++ {
			dirs = union(dirs, strings.Join(segments[:i], "/")+"/"+gitDir)
		}
	}
	return dirs
}
