package grant

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/grant/glob"
)

// A repository's history holds every file that was ever in its work tree. So a grant that hides files also hides the
// history of each repository that could hold one. Unlike a denied path, hidden history may be written, and a run reads
// what it wrote there: it can make a repository of its own.

const (
	// rootDir and anyDir are, in Claims.History, the workspace's root and every directory.
	rootDir = "."
	anyDir  = "**"
	// maxHistoryDirs is how many directories a grant names before it hides the history of all.
	maxHistoryDirs = 64
)

var (
	// historyNames are the directories in which version control systems keep a work tree's history.
	historyNames   = []string{gitDir, ".hg", ".sl", ".jj", ".svn", ".bzr"}
	historySegment = "{" + strings.Join(historyNames, ",") + "}"

	// bareStores finds, by its name or by its shape, a git directory that is in no work tree, and so may belong to any.
	// Temporary names count, so that an object which a run writes is its own from the start.
	bareStores = glob.Group{Patterns: []string{
		"**/?*.git/{HEAD,index,objects,refs,packed-refs,worktrees,lfs}",
		"**/objects/" + hexDigits(2) + "/{tmp_obj_," + hexDigits(38) + "}*",
		"**/objects/pack/{pack-" + hexDigits(40) + ",loose-" + hexDigits(40) + ",tmp_,.tmp-}*",
		"**/objects/tmp_objdir-*",
		"**/lfs/objects/" + hexDigits(2),
	}}
	inGitDir = glob.Group{Patterns: []string{"**/" + gitDir}}
)

func hexDigits(n int) string { return strings.Repeat("[0-9a-f]", n) }

// exclusion is the paths that hides matches and shows does not.
type exclusion struct{ hides, shows []string }

// hiddenHistory is what a grant hides of the directories that are named in historyNames, and of other git directories.
type hiddenHistory struct{ named, bare exclusion }

func namesHistory(pattern string) bool {
	return slices.ContainsFunc(strings.Split(pattern, "/"), func(s string) bool { return slices.Contains(historyNames, s) })
}

func namesBare(pattern string) bool { return strings.Contains(pattern+"/", gitDir+"/") }

// hiddenHistory expands c.History into patterns. An allow pattern that names a repository's directory outright shows it.
func (c *Claims) hiddenHistory() (h hiddenHistory) {
	if len(c.History) == 0 {
		return h
	}
	for _, dir := range c.History {
		h.named.hides = append(h.named.hides, strings.TrimPrefix(dir+"/"+historySegment, rootDir+"/"))
	}
	// These are worked out from whole keys, so that a workspace which begins inside a repository gains nothing.
	h.bare.hides, _ = bareStores.Rebase(c.Workspace.Prefix) // fails only for bad syntax
	h.bare.shows, _ = inGitDir.Rebase(c.Workspace.Prefix)
	for _, pattern := range c.Allow {
		if namesHistory(pattern) {
			h.named.shows = append(h.named.shows, pattern)
		} else if namesBare(pattern) {
			h.bare.shows = append(h.bare.shows, pattern)
		}
	}
	return h
}

// each returns h with f applied to each list of patterns.
func (h hiddenHistory) each(f func([]string) []string) hiddenHistory {
	return hiddenHistory{exclusion{f(h.named.hides), f(h.named.shows)}, exclusion{f(h.bare.hides), f(h.bare.shows)}}
}

// historyBeyond returns a path that bound hides, but that a grant with the given patterns and history could read.
func (c *comparison) historyBeyond(allow, deny []string, h, bound hiddenHistory) string {
	for _, pair := range [][2]exclusion{{h.named, bound.named}, {h.bare, bound.bare}} {
		inner, outer := pair[0], pair[1]
		if len(missing(outer.hides, inner.hides))+len(missing(inner.shows, outer.shows)) == 0 {
			continue
		}
		if path := c.findShown(h, slices.Concat(deny, outer.shows), outer.hides, allow); path != "" {
			return path
		}
	}
	return ""
}

// findShown is find among the paths that h does not hide.
func (c *comparison) findShown(h hiddenHistory, except []string, all ...[]string) string {
	// A path escapes each of the two exclusions in one of two ways: it is not hidden, or it is shown.
	for ways := range 4 {
		out, in := slices.Clip(except), slices.Clip(all)
		for i, own := range []exclusion{h.named, h.bare} {
			if ways>>i&1 == 0 {
				out = append(out, own.hides...)
			} else {
				in = append(in, own.shows)
			}
		}
		if path := c.find(out, in...); path != "" {
			return path
		}
	}
	return ""
}

// dirsAbove returns patterns for the directories above what patterns match, whose history may hold it.
func dirsAbove(patterns []string) (dirs []string) {
	for _, pattern := range patterns {
		if namesHistory(pattern) {
			continue // no work tree has such a path
		}
		dirs = union(dirs, rootDir)
		segments := strings.Split(strings.TrimSuffix(pattern, "/"+anyDir), "/")
		for i := 1; i < len(segments); i++ {
			dirs = union(dirs, strings.Join(segments[:i], "/"))
			if segments[i-1] == anyDir {
				break // it matches the deeper directories too
			}
		}
	}
	if slices.Contains(dirs, anyDir) || len(dirs) > maxHistoryDirs {
		return []string{anyDir}
	}
	return dirs
}

// dirsReadInPart returns the directories in which one of patterns, such as .*, happens to match the history, although
// allow does not match all that is beside it.
func dirsReadInPart(patterns, allow []string) (dirs []string) {
	for _, pattern := range patterns {
		pattern = strings.TrimSuffix(pattern, "/"+anyDir)
		dir, last := path.Dir(pattern), path.Base(pattern)
		set, err := glob.Compile(glob.Group{Patterns: []string{last}})
		if err != nil || namesHistory(pattern) || last == "*" || last == anyDir ||
			!slices.ContainsFunc(historyNames, func(name string) bool { return set.Match(name).Has(0) }) {
			continue
		}
		if compare := newComparison(); compare.beyond([]string{path.Join(dir, "*")}, allow, nil) != "" || compare.err != nil {
			dirs = union(dirs, dir)
		}
	}
	return dirs
}

// hideHistory hides the history that could reveal what the draft hides. The root .git is denied outright: a repository
// that a run made there would take the place of the workspace's own.
func (d *draft) hideHistory() {
	added := missing(union(dirsAbove(d.Deny), dirsReadInPart(d.Allow, d.Allow)...), d.History)
	d.History = union(d.History, added...)
	isRoot := func(pattern string) bool { return pattern == gitDir || pattern == anyDir+"/"+gitDir }
	namesRoot := func(pattern string) bool { return isRoot(pattern) || strings.HasPrefix(pattern, gitDir+"/") }
	switch {
	case len(d.Deny) > 0 && !slices.ContainsFunc(d.Allow, namesRoot) && !slices.ContainsFunc(d.Deny, isRoot):
		d.Deny = union(d.Deny, gitDir)
		d.note(".git is denied too, and any other history that could reveal denied files is hidden; to allow one, add --read .git or --read DIR/.git")
	case len(added) > 0:
		d.note("any history that could reveal hidden files is hidden too, unless --read names it as DIR/.git")
	}
}

// widenHistory keeps patterns that a live grant gains from showing more history. Whoever approves a request sees only a
// path, and a policy's rule may approve it unseen.
func (d *draft) widenHistory(before *Claims) error {
	gained := missing(d.Allow, before.Allow)
	if i := slices.IndexFunc(gained, func(p string) bool { return namesHistory(p) || namesBare(p) }); i >= 0 {
		if compare := newComparison(); compare.historyBeyond(gained, d.Deny, d.hiddenHistory(), before.hiddenHistory()) != "" || compare.err != nil {
			return fmt.Errorf("grant %s cannot gain %s, because that history could reveal hidden files: mint a new one", d.ShortID(), show(gained[i]))
		}
	}
	d.History = union(d.History, dirsReadInPart(gained, d.Allow)...)
	return nil
}

// historyHint returns the flag that shows the history in which path lies, or "" if its directory has no such name.
func historyHint(path string) string {
	segments := strings.Split(path, "/")
	i := slices.IndexFunc(segments, namesHistory)
	if i < 0 {
		i = slices.IndexFunc(segments, namesBare)
	}
	if i < 0 {
		return ""
	}
	return "--read " + shellQuote(suggested(strings.Join(segments[:i+1], "/")))
}
