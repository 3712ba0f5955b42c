package tree

import (
	"syscall"

	"github.com/grantfs/grantfs/fusefs/dircache"
	"github.com/grantfs/grantfs/fusefs/staging"
	"github.com/grantfs/grantfs/grantd/api"
)

// modeChecker applies owners and mode bits. The kernel could, but then access(2) would not reach the grant.
//
// The client follows cached names without asking who may search their directory. That is right while there is only one
// user, so the checker notices a second, and from then on lets fewer names be cached.
type modeChecker struct {
	nodes   *dircache.Table
	area    *staging.Area
	rootUID uint32

	firstUser    *uint32
	severalUsers bool
}

// isRoot reports whether the caller is exempt from mode bits and ownership.
func (m *modeChecker) isRoot(c Caller) bool { return c.UID == 0 || c.UID == m.rootUID }

// owns reports whether the caller has an owner's rights. Everyone has them over what comes from the bucket, so
// that a run as another user can go on with the work.
func (m *modeChecker) owns(c Caller, n *node) bool { return m.isRoot(c) || !n.Owned || c.UID == n.UID }

const (
	mayExec = 1 << iota
	mayWrite
	mayRead
)

// permits applies a node's mode bits.
func (m *modeChecker) permits(c Caller, n *node, want uint32) bool {
	m.noteUser(c.UID)
	if m.isRoot(c) && (want&mayExec == 0 || n.Kind == api.TypeDir) {
		return true
	}
	mode := m.area.Stat(n.Inode).Mode
	group, other := mode>>3&want == want, mode&want == want
	switch {
	case m.isRoot(c):
		return mode&0o111 != 0
	case m.owns(c, n):
		return mode>>6&want == want
	case group != other && c.inGroup(n.GID):
		return group
	}
	return other
}

// mayUnlink applies the sticky bit.
func (m *modeChecker) mayUnlink(c Caller, e *entry) error {
	if !m.owns(c, e.Node) && !m.owns(c, e.Parent) && m.area.Stat(e.Parent.Inode).Mode&syscall.S_ISVTX != 0 {
		return syscall.EPERM
	}
	return nil
}

func (m *modeChecker) noteUser(uid uint32) {
	switch {
	case m.firstUser == nil:
		m.firstUser = new(uid)
	case !m.severalUsers && uid != *m.firstUser:
		m.severalUsers = true
		for n := range m.nodes.Referenced() {
			m.invalidateUnsearchable(Caller{UID: uid}, n)
		}
	}
}

// cacheable reports whether names in dir may be cached, because whoever might use them may search it.
func (m *modeChecker) cacheable(c Caller, dir *node) bool {
	if !m.severalUsers {
		return m.permits(c, dir, mayExec)
	}
	mode := m.area.Stat(dir.Inode).Mode
	return mode&0o111 == 0o111 || !dir.Owned && mode&0o100 != 0
}

// invalidateUnsearchable invalidates the cached names of a directory that someone may no longer search.
func (m *modeChecker) invalidateUnsearchable(c Caller, n *node) {
	if n.Dir == nil || m.cacheable(c, n) {
		return
	}
	for name, e := range n.Dir.ByName {
		if e.Node.Referenced() {
			m.nodes.Invalidate(n, name)
		}
	}
}

// permitsUpdate applies the rules of chmod, chown, truncate and utimensat.
func (m *modeChecker) permitsUpdate(c Caller, n *node, u Update) error {
	owner, old := m.owns(c, n), m.area.Stat(n.Inode).Mode&^api.TypeMask
	writer := u.Open || m.permits(c, n, mayWrite)
	switch {
	case u.Size != nil && !writer:
		return syscall.EACCES
	case m.isRoot(c):
		return nil
	case u.UID != nil && (!owner || *u.UID != n.UID && *u.UID != c.UID),
		u.GID != nil && (!owner || *u.GID != n.GID && !c.inGroup(*u.GID)):
		return syscall.EPERM
	case owner:
		return nil
	case u.Mode != nil:
		// Set-id bits are dropped in the name of whoever writes to the file.
		dropped := old ^ *u.Mode&^api.TypeMask
		if !writer || dropped == 0 || dropped&^(old&setID) != 0 {
			return syscall.EPERM
		}
	case u.Size != nil || u.Atime == nil && u.Mtime == nil:
	case !u.Now:
		return syscall.EPERM
	case !writer:
		return syscall.EACCES
	}
	return nil
}
