package tree

import (
	"errors"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/grantfs/grantfs/fusefs/staging"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// Spec describes something to create.
type Spec struct {
	Mode   uint32 // with the type bits
	Rdev   uint32
	Target string
}

// Make creates a directory, link, special file or empty file.
func (t *Tree) Make(c Caller, dirID ID, name string, spec Spec) (Entry, error) {
	dir, err := t.enter(c, dirID)
	if err != nil {
		return Entry{}, err
	}
	defer t.mu.Unlock()
	n, err := t.make(c, dir, name, spec, false)
	if err != nil {
		return Entry{}, err
	}
	return t.entryOf(c, dir, name, n), nil
}

// Create creates a file and opens it, as open(2) with O_CREAT does. With no name, the file has none until it is linked.
func (t *Tree) Create(c Caller, dirID ID, name string, mode uint32, flags int) (Entry, error) {
	dir, err := t.enter(c, dirID)
	if err != nil {
		return Entry{}, err
	}
	defer t.mu.Unlock()
	spec := Spec{Mode: api.TypeFile | mode&^api.TypeMask}
	var n *node
	if name != "" {
		n, err = t.make(c, dir, name, spec, Writes(flags))
	} else if err = t.mayAdd(c, dir, unnamed, spec.Mode); err == nil {
		n = t.fresh(c, dir, spec)
	}
	if errors.Is(err, syscall.EEXIST) && flags&syscall.O_EXCL == 0 {
		err = syscall.ESTALE // it has just appeared in the bucket, and the client will look again
	}
	if err != nil {
		return Entry{}, err
	}
	n.opened, n.fetched = true, true
	t.area.Acquire(n.inode, Writes(flags))
	return t.entryOf(c, dir, name, n), nil
}

// unnamed stands in for the name of a file that has none yet.
const unnamed = "new"

func (t *Tree) make(c Caller, dir *node, name string, spec Spec, open bool) (*node, error) {
	if err := t.vacant(c, dir, name); err != nil {
		return nil, err
	}
	if err := t.mayAdd(c, dir, name, spec.Mode); err != nil {
		return nil, err
	}
	if !utf8.ValidString(spec.Target) {
		return nil, syscall.EILSEQ
	}
	n := t.fresh(c, dir, spec)
	if n.dir != nil {
		seen := dir.dir.sighting(name)
		n.dir.listed, n.dir.seenUnder, n.dir.local = seen.began, seen.rules, true
	}
	if err := t.bind(dir, name, n, open); err != nil {
		t.unused(n)
		return nil, err
	}
	return n, nil
}

// vacant checks that nothing visible has the name.
func (t *Tree) vacant(c Caller, dir *node, name string) error {
	if dir.dir.listed.IsZero() {
		if err := t.load(c, dir, name); err != nil {
			return err
		}
	}
	if dir.child(name) != nil {
		return syscall.EEXIST
	}
	return nil
}

// mayAdd checks that a file of the given mode may get the name.
func (t *Tree) mayAdd(c Caller, dir *node, name string, mode uint32) error {
	if !dir.linked() {
		return syscall.ENOENT
	}
	if err := t.mayStore(join(dir.dir.path, name), mode); err != nil {
		return err
	}
	if !t.permits(c, dir, mayWrite|mayExec) {
		return syscall.EACCES
	}
	return nil
}

// mayStore checks that the bucket can hold the path, and that the grant allows a file of the given mode there.
func (t *Tree) mayStore(path string, mode uint32) error {
	switch err := t.claims.Workspace.CheckPath(path); {
	case errors.Is(err, grant.ErrTooLong):
		return syscall.ENAMETOOLONG
	case err != nil && !utf8.ValidString(path):
		return syscall.EILSEQ
	case mode&api.TypeMask == api.TypeSymlink:
		return t.allow(grant.Symlink, path)
	}
	return t.allow(grant.Write, path)
}

func (t *Tree) fresh(c Caller, dir *node, spec Spec) *node {
	kind, gid := spec.Mode&api.TypeMask, c.GID
	if t.area.Stat(dir.inode).Mode&syscall.S_ISGID != 0 {
		if gid = dir.gid; kind == api.TypeDir {
			spec.Mode |= syscall.S_ISGID
		}
	}
	now := time.Now().UnixNano()
	n := t.newNode(t.area.New(api.Attr{Mode: spec.Mode, Mtime: now, Ctime: now, Ino: t.claimIno(0)}, spec.Target), kind)
	n.uid, n.gid, n.owned, n.rdev, n.atime = c.UID, gid, true, spec.Rdev, now
	return n
}

// bind gives n one more name.
func (t *Tree) bind(dir *node, name string, n *node, open bool) error {
	path := join(dir.dir.path, name)
	stored := t.stores(n.kind, path)
	t.trackDir(dir)
	err := t.area.Update(func(tx *staging.Tx) {
		if len(n.names) > 0 {
			touch(tx, n)
		}
		if open {
			tx.Unclosed(n.inode)
		}
		tx.Bind(path, n.inode)
		touchDir(tx, dir, count(stored))
	})
	if err != nil {
		return err
	}
	t.attach(dir, name, n, nil)
	return nil
}

// Link gives a file another name.
func (t *Tree) Link(c Caller, id, dirID ID, name string) (Entry, error) {
	dir, err := t.enter(c, dirID)
	if err != nil {
		return Entry{}, err
	}
	defer t.mu.Unlock()
	n := t.nodes[id]
	if n == nil {
		return Entry{}, syscall.ESTALE
	}
	if t.writable(n) {
		if err := t.secure(c, n, false); err != nil {
			return Entry{}, err
		}
	}
	if err := t.vacant(c, dir, name); err != nil {
		return Entry{}, err
	}
	if err := t.mayAdd(c, dir, name, n.kind); err != nil {
		return Entry{}, err
	}
	if err := t.prepareChange(n); err != nil {
		return Entry{}, err
	}
	if err := t.bind(dir, name, n, false); err != nil {
		return Entry{}, err
	}
	return t.entryOf(c, dir, name, n), nil
}

// prepareChange checks that the grant allows changing n under each of its names, and has staging track them.
func (t *Tree) prepareChange(n *node) error {
	if n.superseded {
		return syscall.ESTALE
	}
	if n.id == RootID && !t.writable(n) {
		return t.refusal()
	}
	if len(n.names) == 1 { // a file has several only through Link, which has dealt with each
		path := n.names[0].path()
		if err := t.allow(grant.Change, path); err != nil {
			return err
		}
		t.area.Track(path, n.inode)
	}
	return nil
}

// Remove deletes a directory if dir is set, and otherwise anything else. Hidden files stay where they are.
func (t *Tree) Remove(c Caller, parentID ID, name string, dir bool) error {
	parent, err := t.enter(c, parentID)
	if err != nil {
		return err
	}
	defer t.mu.Unlock()
	if err := t.loadToRemove(c, parent); err != nil {
		return err
	}
	if n := parent.child(name); dir && n != nil && n.dir != nil {
		if err := t.load(c, n, ""); err != nil {
			return err
		}
	}
	e, err := t.removable(c, parent, name)
	if err != nil {
		return err
	}
	if err := replaceable(e.node, dir); err != nil {
		return err
	}
	t.trackDir(parent)
	err = t.area.Update(func(tx *staging.Tx) {
		touch(tx, e.node)
		tx.Bind(e.path(), nil)
		touchDir(tx, parent, -count(e.stored))
	})
	if err == nil {
		t.remove(e)
	}
	return err
}

// removable returns the entry if the caller may take it away, and has staging track it.
func (t *Tree) removable(c Caller, parent *node, name string) (*entry, error) {
	e := parent.dir.byName[name]
	if e == nil {
		return nil, syscall.ENOENT
	}
	if err := t.allow(grant.Change, e.path()); err != nil {
		return nil, err
	}
	if !t.permits(c, parent, mayWrite|mayExec) {
		return nil, syscall.EACCES
	}
	t.area.Track(e.path(), e.node.inode)
	return e, t.mayUnlink(c, e)
}

// replaceable checks that n can give way to a directory, if dir is set, or else to a file.
func replaceable(n *node, dir bool) error {
	switch {
	case dir && n.dir == nil:
		return syscall.ENOTDIR
	case !dir && n.dir != nil:
		return syscall.EISDIR
	case dir && len(n.dir.byName) > 0:
		return syscall.ENOTEMPTY
	}
	return nil
}

// trackDir lets a change of a directory's entries be published as a change of the directory, where the grant allows.
func (t *Tree) trackDir(dir *node) {
	if dir.id != RootID && t.rules.Check(grant.Change, dir.dir.path, true).Allowed {
		t.area.Track(dir.dir.path, dir.inode)
	}
}

func touch(tx *staging.Tx, n *node) { tx.Attr(n.inode).Ctime = time.Now().UnixNano() }

// touchDir records a change of entries that alters the number of stored ones by delta.
func touchDir(tx *staging.Tx, dir *node, delta int) {
	attr := tx.Attr(dir.inode)
	attr.Mtime = time.Now().UnixNano()
	attr.Ctime = attr.Mtime
	tx.SetEmpty(dir.inode, dir.dir.stored+delta == 0 && !dir.dir.hasUnseen())
	tx.Touch(dir.inode)
}

func count(b bool) int {
	if b {
		return 1
	}
	return 0
}
