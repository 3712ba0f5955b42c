package grant

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Lengths are checked apart from the expressions, whose counted repeats would take every process milliseconds to compile.
const (
	maxSecretName = 128
	maxModelName  = 200
	maxRepoName   = 255
)

var (
	secretName = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_.-]*$`)
	modelName  = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.:/@+-]*$`)
	repoName   = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.-]*(/\.?[A-Za-z0-9_][A-Za-z0-9_.-]*)*$`)

	// reservedVariable matches what grantfs sets in a sandbox, and what decides which code a program loads.
	reservedVariable = regexp.MustCompile(`(?i)^(PATH|HOME|GIT_CONFIG|(GRANTFS|GRANTD|LD|OPENAI|ANTHROPIC|GIT_CONFIG)_.*|.*_PROXY)$`)
)

// ReservedVariable reports whether an environment variable, in any case, is one that no secret may be named or set.
func ReservedVariable(name string) bool {
	return reservedVariable.MatchString(name)
}

// CheckSecretName says why name cannot be a secret's: it is malformed, or a ReservedVariable.
func CheckSecretName(name string) error {
	switch {
	case len(name) > maxSecretName || !secretName.MatchString(name):
		// The text is left out, because the likely mistake is to give NAME=VALUE.
		return errors.New("a secret's name is a letter and then up to 127 letters, digits, dots, dashes and underscores")
	case ReservedVariable(name):
		return fmt.Errorf("the name %s is reserved for the sandbox's own environment: choose another", name)
	}
	return nil
}

func checkModelName(name string) error {
	if len(name) > maxModelName || !modelName.MatchString(name) {
		return fmt.Errorf("%.100q is not a model's name, such as gpt-4o, or the start of several followed by *", name)
	}
	return nil
}

// ParseRepo returns the canonical name of a repository, such as acme/planner: with no final .git, and its case kept.
func ParseRepo(typed string) (string, error) {
	repo := strings.TrimSuffix(typed, gitDir)
	return repo, checkRepo(repo)
}

func checkRepo(repo string) error {
	if len(repo) > maxRepoName || !repoName.MatchString(repo) || strings.Contains(repo+"/", gitDir+"/") {
		return fmt.Errorf("%.100q is not a repository's name, such as acme/planner: leave out the scheme and host", repo)
	}
	return nil
}

// allowWildcard returns check extended to patterns: the start of a name, followed by *.
func allowWildcard(check func(string) error) func(string) error {
	return func(pattern string) error {
		if start, wild := strings.CutSuffix(pattern, "*"); wild && check(start+"x") == nil {
			return nil
		}
		return check(pattern)
	}
}

// covers reports whether a pattern matches a name, or every name that another pattern matches.
func covers(pattern, name string) bool {
	start, wild := strings.CutSuffix(pattern, "*")
	return name == pattern || wild && strings.HasPrefix(name, start)
}

// findCovering returns the first of patterns that covers name.
func findCovering(patterns []string, name string) (string, bool) {
	for _, pattern := range patterns {
		if covers(pattern, name) {
			return pattern, true
		}
	}
	return "", false
}

// Access is a level of access to source. Each includes those before it.
type Access string

// The levels of access. Only grantd knows who started a repository, so Rules leaves that part of SourceCreate to it.
const (
	SourceRead   Access = "read"   // clone and fetch
	SourceWrite  Access = "write"  // push
	SourceCreate Access = "create" // start the repository; gives nothing on one that was there before
)

func (a Access) rank() int { return slices.Index([]Access{SourceRead, SourceWrite, SourceCreate}, a) }

// Source is access to a repository or, if Repo ends in *, to all whose names start alike. As text it is REPO:ACCESS.
type Source struct {
	Repo   string
	Access Access
}

// String returns REPO:ACCESS.
func (s Source) String() string { return s.Repo + ":" + string(s.Access) }

// MarshalText implements encoding.TextMarshaler.
func (s Source) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Source) UnmarshalText(text []byte) error {
	repo, access, _ := strings.Cut(string(text), ":")
	*s = Source{strings.TrimSuffix(repo, gitDir), Access(access)}
	return s.check()
}

func (s Source) check() error {
	if s.Access.rank() < 0 {
		return fmt.Errorf("%.100q is not REPO:read, REPO:write or REPO:create, with a REPO such as acme/planner", strings.TrimSuffix(s.String(), ":"))
	}
	return allowWildcard(checkRepo)(s.Repo)
}

// SourceTexts returns each source as text.
func SourceTexts(sources []Source) []string {
	texts := make([]string, len(sources))
	for i, s := range sources {
		texts[i] = s.String()
	}
	return texts
}

// onExisting returns the sources that give something on a repository that their holder did not start.
func onExisting(sources []Source) []Source {
	return slices.DeleteFunc(slices.Clone(sources), func(s Source) bool { return s.Access == SourceCreate })
}

// findSource returns the first of sources that gives all that wanted does.
func findSource(sources []Source, wanted Source) (Source, bool) {
	for _, s := range sources {
		if covers(s.Repo, wanted.Repo) && s.Access.rank() >= wanted.Access.rank() {
			return s, true
		}
	}
	return Source{}, false
}
