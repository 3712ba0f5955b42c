// Package scope fits a grant's scope to the copy of a checkout: git must work there, and what git ignores is scratch.
package scope

import (
	"slices"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/grant"
)

const (
	gitDir   = ".git"
	anyDepth = "**/"
	// otherDotNames are the choices that together match every name with a leading dot but .git.
	otherDotNames = ".[!g]*,.g,.g[!i]*,.gi,.gi[!t]*,.git?*"
	// outsideGit leads to every directory but the root and those in its .git.
	outsideGit = "{[!.]*," + otherDotNames + "}/" + anyDepth
)

// gitFiles are examples of what git reads and writes in order to commit.
var gitFiles = []string{
	"HEAD", "COMMIT_EDITMSG", "config", "index", "index.lock", "packed-refs", "shallow", "info/exclude", "logs/HEAD", "refs/heads/main",
	"refs/tags", "objects/0a/tmp_obj_x", "objects/pack/pack-0a.pack", "objects/pack/pack-0a.idx",
}

// claims returns what s would be as a root grant, before any policy.
func claims(s grant.Scope) (*grant.Claims, error) {
	c, _, err := s.Root(grant.Workspace{Bucket: "checkout"}, "user", "agent", time.Now())
	return c, err
}

// WithGit returns s with the use of the copy's .git, and the view that it has.
func WithGit(s grant.Scope) (_ grant.Scope, view string, err error) {
	s.Read = append(slices.Clip(s.Read), gitDir)
	if s.Mode != grant.ReadOnly {
		s.Write = append(slices.Clip(s.Write), gitDir)
	}
	s.Deny, s.Protect, s.Scratch = spareGit(s.Deny), spareGit(s.Protect), spareGit(s.Scratch)
	c, err := claims(s)
	if err != nil {
		return s, "", err
	}
	return s, View(c), nil
}

// View returns a text that is the same for grants which show the same files of a checkout.
func View(c *grant.Claims) string {
	allow := c.Allow
	if slices.Contains(allow, "**") {
		// Beside this, only a pattern that names a repository shows more.
		allow = slices.DeleteFunc(slices.Clone(allow), func(p string) bool { return p != "**" && !strings.Contains(p, gitDir) })
	}
	var lists []string
	for _, list := range [][]string{allow, c.Deny, c.History, {c.Outputs}} {
		lists = append(lists, strings.Join(slices.Sorted(slices.Values(list)), "\x00"))
	}
	return strings.Join(lists, "\x00\x00")
}

// spareGit respells each pattern for any depth, such as *.lock, that would also match one of git's own files. It leaves
// a malformed one for minting to refuse.
func spareGit(typed []string) (spared []string) {
	for _, pattern := range typed {
		c, err := claims(grant.Scope{Protect: []string{pattern}})
		if err != nil {
			spared = append(spared, pattern)
			continue
		}
		name, floats := strings.CutPrefix(c.Protect[0], anyDepth)
		top := name
		if name == ".*" {
			top = "{" + otherDotNames + "}"
		}
		hits := func(file string) bool { return matches(c.Protect[0], gitDir+"/"+file) }
		if floats && slices.ContainsFunc(gitFiles, hits) && !matches(top, gitDir) {
			spared = append(spared, grant.TypedPattern(top), grant.TypedPattern(outsideGit+name))
		} else {
			spared = append(spared, pattern)
		}
	}
	return spared
}
