package tree

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/grantfs/grantfs/grantd/api"
)

// Caller is the thread behind an operation.
type Caller struct {
	UID, GID, PID uint32
}

// status returns the words of one line of the caller's /proc status.
func (c Caller) status(field string) []string {
	text, _ := os.ReadFile("/proc/" + strconv.FormatUint(uint64(c.PID), 10) + "/status") // gone, or the kernel itself
	_, rest, _ := strings.Cut(string(text), "\n"+field+":")
	line, _, _ := strings.Cut(rest, "\n")
	return strings.Fields(line)
}

func (c Caller) killed() bool {
	pending, _ := strconv.ParseUint(strings.Join(c.status("SigPnd"), ""), 16, 64)
	return pending&(1<<(syscall.SIGKILL-1)) != 0
}

func (c Caller) inGroup(gid uint32) bool {
	return c.GID == gid || slices.Contains(c.status("Groups"), strconv.FormatUint(uint64(gid), 10))
}

// isRoot reports whether the caller is exempt from mode bits and ownership.
func (t *Tree) isRoot(c Caller) bool { return c.UID == 0 || c.UID == t.opts.RootUID }

// owns reports whether the caller has an owner's rights. The bucket keeps no owners, so whoever runs has them there.
func (t *Tree) owns(c Caller, n *node) bool { return t.isRoot(c) || !n.owned || c.UID == n.uid }

const (
	mayExec = 1 << iota
	mayWrite
	mayRead
)

// permits applies a node's mode bits. The kernel could, but then access(2) would not reach the grant.
func (t *Tree) permits(c Caller, n *node, want uint32) bool {
	t.meet(c.UID)
	if t.isRoot(c) && (want&mayExec == 0 || n.kind == api.TypeDir) {
		return true
	}
	mode := t.area.Stat(n.inode).Mode
	group, other := mode>>3&want == want, mode&want == want
	switch {
	case t.isRoot(c):
		return mode&0o111 != 0
	case t.owns(c, n):
		return mode>>6&want == want
	case group != other && c.inGroup(n.gid):
		return group
	}
	return other
}

// mayUnlink applies the sticky bit.
func (t *Tree) mayUnlink(c Caller, e *entry) error {
	if !t.owns(c, e.node) && !t.owns(c, e.parent) && t.area.Stat(e.parent.inode).Mode&syscall.S_ISVTX != 0 {
		return syscall.EPERM
	}
	return nil
}

// users tracks whether more than one user has come by. The client walks cached names without asking who may search
// their directory, which is right for as long as there is only one.
type users struct {
	first         uint32
	known, shared bool
}

func (t *Tree) meet(uid uint32) {
	switch u := &t.users; {
	case !u.known:
		u.first, u.known = uid, true
	case !u.shared && uid != u.first:
		u.shared = true
		for _, n := range t.nodes {
			t.guard(Caller{UID: uid}, n)
		}
	}
}

// cacheable reports whether names in dir may be cached, because whoever might use them may search it.
func (t *Tree) cacheable(c Caller, dir *node) bool {
	if !t.users.shared {
		return t.permits(c, dir, mayExec)
	}
	mode := t.area.Stat(dir.inode).Mode
	return mode&0o111 == 0o111 || !dir.owned && mode&0o100 != 0
}

// guard withdraws the cached names of a directory that someone may no longer search.
func (t *Tree) guard(c Caller, n *node) {
	if n.dir == nil || t.cacheable(c, n) {
		return
	}
	for name, e := range n.dir.byName {
		if e.node.refs > 0 {
			t.changed(n, name)
		}
	}
}
