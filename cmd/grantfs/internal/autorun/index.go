package autorun

import (
	"crypto/sha1" //nolint:gosec // only its size
	"crypto/sha256"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/gitdir"
)

var usesSHA256 = regexp.MustCompile(`(?im)^\s*objectformat\s*=\s*sha256`)

// checkIndex keeps out an index with an entry such as .git/hooks/pre-commit. git checks a path only when it adds one, and
// `git restore .` would write that file.
func (g *Guard) checkIndex(name, content string) string {
	hashSize := sha1.Size
	if g.sha256[fold(path.Dir(name))] {
		hashSize = sha256.Size
	}
	entries, ok := gitdir.ReadIndex(content, hashSize)
	if !ok {
		return "it is not a plain index of git's, and could have git write outside the work tree"
	}
	for _, e := range entries {
		if slices.ContainsFunc(strings.Split(fold(e.Path), "/"), func(s string) bool { return s == "" || s == ".." || s == dotGit }) {
			return "it would have git write outside the work tree"
		}
	}
	return ""
}
