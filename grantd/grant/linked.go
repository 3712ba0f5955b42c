package grant

import (
	"path"
	"slices"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/grant/glob"
)

// A work tree's history need not lie beside it. In a linked work tree, a submodule or a checkout with a separate git
// directory, .git is a file that names the git directory. Patterns cannot tell where that is, so grantd reads those files
// (see the package gitdirs) and passes what it finds to the methods here.

// GitDirs are the git directories that the work trees of some hidden files link to.
type GitDirs struct {
	// Paths are relative to the workspace that was searched.
	Paths []string
	// Doubt says why there may be others. It is empty if there are none.
	Doubt string
}

// RootedDenies returns the deny patterns whose work trees have to be searched for links. It returns none if the history
// in every directory is hidden already.
func (c *Claims) RootedDenies() []string {
	if len(c.History) == 0 || slices.Contains(c.History, anyDir) {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(c.Deny), namesHistory)
}

// HideLinked returns c with the git directories hidden that the work trees of its RootedDenies link to. If c is a widened
// grant, before is the grant as it was: what c has gained since cannot show those directories. Otherwise before is nil.
func (c *Claims) HideLinked(found GitDirs, before *Claims) (hidden *Claims, notes []string, err error) {
	d, minted := draft{Claims: c.clone()}, c
	if before != nil {
		minted = before
	}
	for _, dir := range found.Paths {
		// The token must not name a directory that its holder cannot see into anyway.
		if d.mayRead(dir) {
			d.hideGitDir(dir, minted.Allow)
		}
	}
	if found.Doubt != "" {
		d.History = union(d.History, anyDir)
		d.note("every repository's history is hidden, unless --read names it as DIR/.git, because %s", found.Doubt)
	}
	if before != nil {
		before = before.clone()
		before.History = d.History
		if err := d.widenHistory(before); err != nil {
			return nil, nil, err
		}
	}
	if _, err := d.compile(); err != nil {
		return nil, nil, err
	}
	return d.Claims, d.notes, nil
}

func (d *draft) mayRead(dir string) bool {
	compare := newComparison()
	return compare.overlap([]string{glob.Escape(dir)}, d.Allow, d.Deny...) || compare.err != nil
}

// hideGitDir hides the .git in which dir lies. A git directory with another name is denied, unless one of named spells
// it out as NAME.git.
func (d *draft) hideGitDir(dir string, named []string) {
	top := outermostGitDir(dir)
	if path.Base(top) != gitDir {
		if !namesGitDir(named, top) {
			d.Deny = union(d.Deny, glob.Escape(top))
			d.note("%s is denied too, because it holds the history of denied files", show(top))
		}
		return
	}
	if parent := glob.Escape(path.Dir(top)); !slices.Contains(d.History, parent) {
		d.History = append(d.History, parent)
		d.note("%s holds the history of denied files, and is hidden too unless --read names it", show(top))
	}
}

// outermostGitDir returns dir up to its first segment .git, or all of it if it has none.
func outermostGitDir(dir string) string {
	segments := strings.Split(dir, "/")
	if i := slices.Index(segments, gitDir); i >= 0 {
		segments = segments[:i+1]
	}
	return strings.Join(segments, "/")
}

// namesGitDir reports whether one of the allow patterns spells out a git directory, and covers dir.
func namesGitDir(allow []string, dir string) bool {
	named := slices.DeleteFunc(slices.Clone(allow), func(pattern string) bool { return !namesBare(pattern) })
	compare := newComparison()
	return compare.beyond([]string{glob.Escape(dir)}, named, nil) == "" && compare.err == nil
}

// PolicyBound returns claims for the whole of c's bucket that deny what the policy keeps from c: what the first of ceilings
// that admits c denies, and the marked sources to which c has no access.
func (c *Claims) PolicyBound(ceilings []*Ceiling, marks []SourceMark, now time.Time) *Claims {
	bound := &Claims{Workspace: Workspace{Bucket: c.Workspace.Bucket}}
	if i := slices.IndexFunc(ceilings, func(l *Ceiling) bool { return l.Admit(c, now) == nil }); i >= 0 {
		bound = ceilings[i].Reader(c.Workspace.Bucket)
		// Only a pattern that spells out a git directory waives it, and Reader drops one that a wider pattern covers.
		named := slices.DeleteFunc(slices.Concat(ceilings[i].scope.Read, ceilings[i].scope.Write), func(p string) bool { return !namesBare(p) })
		bound.Allow = bound.Workspace.rebase(named, false)
	}
	for _, m := range marks {
		if _, readable := findSource(onExisting(c.Sources), Source{m.repo, SourceRead}); !readable {
			bound.Deny = union(bound.Deny, bound.Workspace.rebase(m.keys, true)...)
		}
	}
	bound.History = dirsAbove(bound.Deny)
	return bound
}

// DenyLinked returns c with the git directories denied that the work trees of bound's RootedDenies link to. bound comes
// from PolicyBound. Only the policy can waive these, so neither --read nor the choice of a workspace shows them.
func (c *Claims) DenyLinked(found GitDirs, bound *Claims) (denied *Claims, notes []string, err error) {
	d := draft{Claims: c.clone()}
	for _, dir := range found.Paths {
		top := outermostGitDir(dir)
		if namesGitDir(bound.Allow, top) {
			continue
		}
		keys := []string{glob.Escape(c.Workspace.Bucket + "/" + top)}
		if added := missing(c.Workspace.rebase(keys, true), d.Deny); len(added) > 0 {
			d.Deny = append(d.Deny, added...)
			d.note("%s is denied, because it holds the history of files that the policy hides", enumerate(added))
		}
	}
	if _, err := d.compile(); err != nil {
		return nil, nil, err
	}
	return d.Claims, d.notes, nil
}
