package tree

import (
	"errors"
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

func (g grantChecker) refusal() error {
	if g.nodes.Claims.Mode == grant.ReadOnly {
		return syscall.EROFS
	}
	return syscall.EACCES
}

// allowNew checks that the bucket can store the path, and that the grant allows a file of the given mode there.
func (g grantChecker) allowNew(path string, mode uint32) error {
	switch err := g.nodes.Claims.Workspace.CheckPath(path); {
	case errors.Is(err, grant.ErrTooLong):
		return syscall.ENAMETOOLONG
	case err != nil && !utf8.ValidString(path):
		return syscall.EILSEQ
	case mode&api.TypeMask == api.TypeSymlink:
		return g.allow(grant.Symlink, path)
	}
	return g.allow(grant.Write, path)
}

// writable reports whether a file may be changed, or one be made in a directory. It logs nothing.
func (g grantChecker) writable(n *node) bool {
	if n.Dir != nil {
		return g.nodes.Rules.Check(grant.Write, n.Dir.Join(anyName), true).Allowed
	}
	return len(n.Names) == 0 || g.nodes.Rules.Check(grant.Change, n.Names[0].Path(), true).Allowed
}
