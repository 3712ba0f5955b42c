package tree

import (
	"errors"
	"path"
	"slices"
	"syscall"
	"unicode/utf8"

	"github.com/grantfs/grantfs/fusefs/audit"
	"github.com/grantfs/grantfs/fusefs/dircache"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// anyName stands for an ordinary name in a directory, where the real one is not known yet.
const anyName = "new"

// grantChecker is the node's check of changes against the grant. Reads need none, because the run may read whatever it
// can see.
type grantChecker struct {
	nodes *dircache.Table
	log   *audit.Log
}

// allow checks a change, and logs it if it is refused.
func (g grantChecker) allow(action grant.Action, path string) error {
	if g.log.Check(g.nodes.Rules, action, path, true) {
		return nil
	}
	return g.refusal()
}

// allowChange is allow for a name that exists.
func (g grantChecker) allowChange(e *entry) error {
	if g.ownLocal(e) {
		return nil
	}
	return g.allow(grant.Change, e.Path())
}

// ownLocal reports whether the run made a name that will never be published. Such a name needs no right to write.
func (g grantChecker) ownLocal(e *entry) bool {
	return !e.Stored && g.nodes.Rules.Local(e.Path()) && !g.nodes.FollowsBucket(e.Parent, e.Name)
}

// newLocal reports whether the run may make such a name. Beside a write prefix, it must be a file that is saving another.
func (g grantChecker) newLocal(dir *node, p string, mode uint32) bool {
	rules := g.nodes.Rules
	if !rules.Local(p) {
		return false
	}
	if rules.Check(grant.Write, p, true).Rule.Kind != grant.NotWritable {
		return true
	}
	return mode&api.TypeMask != api.TypeDir && slices.ContainsFunc(rules.Saves(p), func(prefix string) bool {
		saved := dir.Child(path.Base(prefix))
		return saved == nil || saved.Dir == nil
	})
}

func (g grantChecker) refusal() error {
	if g.nodes.Claims.Mode == grant.ReadOnly {
		return syscall.EROFS
	}
	return syscall.EACCES
}

// allowNew checks that the bucket can store the path, and that the grant allows a file of the given mode there.
func (g grantChecker) allowNew(dir *node, path string, mode uint32) error {
	action := grant.Write
	switch err := g.nodes.Claims.Workspace.CheckPath(path); {
	case errors.Is(err, grant.ErrTooLong):
		return syscall.ENAMETOOLONG
	case err != nil && !utf8.ValidString(path):
		return syscall.EILSEQ
	case mode&api.TypeMask == api.TypeSymlink:
		action = grant.Symlink
	}
	if g.nodes.Rules.Check(action, path, true).Allowed || g.newLocal(dir, path, mode) {
		return nil
	}
	return g.allow(action, path)
}

// writable reports whether a file may be changed, or one be made in a directory. It logs nothing.
func (g grantChecker) writable(n *node) bool {
	if n.Dir != nil {
		child := n.Dir.Join(anyName)
		return g.nodes.Rules.Check(grant.Write, child, true).Allowed || g.nodes.Rules.Local(child)
	}
	return len(n.Names) == 0 || g.nodes.Rules.Check(grant.Change, n.Names[0].Path(), true).Allowed || g.ownLocal(n.Names[0])
}
