package tree

import (
	"errors"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/grantfs/grantfs/fusefs/dircache"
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
	dir, err := t.enterToChange(c, dirID)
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
	dir, err := t.enterToChange(c, dirID)
	if err != nil {
		return Entry{}, err
	}
	defer t.mu.Unlock()
	spec := Spec{Mode: api.TypeFile | mode&^api.TypeMask}
	var n *node
	if name != "" {
		n, err = t.make(c, dir, name, spec, Writes(flags))
	} else {
		n, err = t.makeUnnamed(c, dir, spec)
	}
	if errors.Is(err, syscall.EEXIST) && flags&syscall.O_EXCL == 0 {
		err = syscall.ESTALE // it has just appeared in the bucket, and the client will look again
	}
	if err != nil {
		return Entry{}, err
	}
	n.Usage.NoteCreated()
	t.area.Acquire(n.Inode, Writes(flags))
	return t.entryOf(c, dir, name, n), nil
}

func (t *Tree) makeUnnamed(c Caller, dir *node, spec Spec) (*node, error) {
	if err := t.mayCreate(c, dir, anyName, spec.Mode); err != nil {
		return nil, err
	}
	return t.newNode(c, dir, spec), nil
}

func (t *Tree) make(c Caller, dir *node, name string, spec Spec, open bool) (*node, error) {
	if err := t.checkAbsent(c, dir, name); err != nil {
		return nil, err
	}
	if err := t.mayCreate(c, dir, name, spec.Mode); err != nil {
		return nil, err
	}
	if !utf8.ValidString(spec.Target) {
		return nil, syscall.EILSEQ
	}
	n := t.newNode(c, dir, spec)
	if n.Dir != nil {
		n.Dir.StartEmpty(dir.Dir, name)
	}
	if err := t.bind(dir, name, n, open); err != nil {
		t.nodes.FreeIfUnused(n)
		return nil, err
	}
	return n, nil
}

// checkAbsent checks that nothing visible has the name.
func (t *Tree) checkAbsent(c Caller, dir *node, name string) error {
	if !dir.Dir.Listed() {
		if err := t.loader.Load(c, dir, name); err != nil {
			return err
		}
	}
	if dir.Child(name) != nil {
		return syscall.EEXIST
	}
	return nil
}

// mayCreate is mayAdd for a name that takes no other's place.
func (t *Tree) mayCreate(c Caller, dir *node, name string, mode uint32) error {
	if err := t.mayAdd(c, dir, name, mode); err != nil {
		return err
	}
	return t.nodes.MayGrow()
}

// mayAdd checks that a file of the given mode may get the name.
func (t *Tree) mayAdd(c Caller, dir *node, name string, mode uint32) error {
	if !dir.Linked() {
		return syscall.ENOENT
	}
	if err := t.grant.allowNew(dir, dir.Dir.Join(name), mode); err != nil {
		return err
	}
	if !t.modes.permits(c, dir, mayWrite|mayExec) {
		return syscall.EACCES
	}
	return nil
}

// newNode makes a node that belongs to the caller, or to the group of a set-gid directory.
func (t *Tree) newNode(c Caller, dir *node, spec Spec) *node {
	kind, gid := spec.Mode&api.TypeMask, c.GID
	if t.area.Stat(dir.Inode).Mode&syscall.S_ISGID != 0 {
		gid = dir.GID
		if kind == api.TypeDir {
			spec.Mode |= syscall.S_ISGID
		}
	}
	now := time.Now().UnixNano()
	n := t.nodes.New(api.Attr{Mode: spec.Mode, Mtime: now, Ctime: now, Owner: t.users.Owner(c.UID, gid)}, spec.Target)
	n.UID, n.GID, n.Owned = c.UID, gid, true
	n.Rdev, n.Atime = spec.Rdev, now
	return n
}

// bind gives n one more name. open says that it is being created open for writing.
func (t *Tree) bind(dir *node, name string, n *node, open bool) error {
	path := dir.Dir.Join(name)
	stored := t.nodes.Stores(n.Kind, path)
	t.trackDir(dir)
	err := t.area.Update(func(tx *staging.Tx) {
		if len(n.Names) > 0 {
			touch(tx, n)
		}
		if open {
			tx.Unclosed(n.Inode)
		}
		tx.Bind(path, n.Inode)
		touchDir(tx, dir, count(stored))
	})
	if err != nil {
		return err
	}
	t.nodes.Attach(dir, name, n, nil)
	return nil
}

// Link gives a file another name.
func (t *Tree) Link(c Caller, id, dirID ID, name string) (Entry, error) {
	dir, err := t.enterToChange(c, dirID)
	if err != nil {
		return Entry{}, err
	}
	defer t.mu.Unlock()
	n := t.nodes.Get(id)
	if n == nil {
		return Entry{}, syscall.ESTALE
	}
	if t.grant.writable(n) {
		if err := t.content.pin(c, n, false); err != nil {
			return Entry{}, err
		}
	}
	if err := t.checkAbsent(c, dir, name); err != nil {
		return Entry{}, err
	}
	if err := t.mayCreate(c, dir, name, n.Kind); err != nil {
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
	if n.Superseded {
		return syscall.ESTALE
	}
	if n.ID == dircache.RootID && !t.grant.writable(n) {
		return t.grant.refusal()
	}
	if len(n.Names) == 1 { // a file gets more names only through Link, which has checked and tracked each
		if err := t.grant.allowChange(n.Names[0]); err != nil {
			return err
		}
		t.area.Track(n.Names[0].Path(), n.Inode)
	}
	return nil
}

// Remove deletes a directory if dir is set, and otherwise anything else. Hidden files stay where they are.
func (t *Tree) Remove(c Caller, parentID ID, name string, dir bool) error {
	parent, err := t.enterToChange(c, parentID)
	if err != nil {
		return err
	}
	defer t.mu.Unlock()
	if err := t.loader.LoadToRemove(c, parent); err != nil {
		return err
	}
	if n := parent.Child(name); dir && n != nil && n.Dir != nil {
		if err := t.loader.Load(c, n, ""); err != nil {
			return err
		}
	}
	e, err := t.removable(c, parent, name)
	if err != nil {
		return err
	}
	if err := replaceable(e.Node, dir); err != nil {
		return err
	}
	t.trackDir(parent)
	err = t.area.Update(func(tx *staging.Tx) {
		touch(tx, e.Node)
		tx.Bind(e.Path(), nil)
		touchDir(tx, parent, -count(e.Stored))
	})
	if err == nil {
		t.nodes.Remove(e)
	}
	return err
}

// removable returns the entry if the caller may take it away, and has staging track it.
func (t *Tree) removable(c Caller, parent *node, name string) (*entry, error) {
	e := parent.Dir.ByName[name]
	if e == nil {
		return nil, syscall.ENOENT
	}
	if err := t.grant.allowChange(e); err != nil {
		return nil, err
	}
	if !t.modes.permits(c, parent, mayWrite|mayExec) {
		return nil, syscall.EACCES
	}
	t.area.Track(e.Path(), e.Node.Inode)
	return e, t.modes.mayUnlink(c, e)
}

// replaceable checks that n may be replaced by a directory, if dir is set, or else to a file.
func replaceable(n *node, dir bool) error {
	switch {
	case dir && n.Dir == nil:
		return syscall.ENOTDIR
	case !dir && n.Dir != nil:
		return syscall.EISDIR
	case dir && (len(n.Dir.ByName) > 0 || n.Dir.Stored > 0): // some may be paged out
		return syscall.ENOTEMPTY
	}
	return nil
}

// trackDir lets a change of a directory's entries be published as a change of the directory, where the grant allows.
func (t *Tree) trackDir(dir *node) {
	if dir.ID != dircache.RootID && t.nodes.Rules.Check(grant.Change, dir.Dir.Path, true).Allowed {
		t.area.Track(dir.Dir.Path, dir.Inode)
	}
}

func touch(tx *staging.Tx, n *node) { tx.Attr(n.Inode).Ctime = time.Now().UnixNano() }

// touchDir records a change of entries that alters the number of stored ones by delta.
func touchDir(tx *staging.Tx, dir *node, delta int) {
	attr := tx.Attr(dir.Inode)
	attr.Mtime = time.Now().UnixNano()
	attr.Ctime = attr.Mtime
	tx.SetEmpty(dir.Inode, dir.Dir.Stored+delta == 0 && !dir.Dir.HasUnseen())
	tx.Touch(dir.Inode)
}

func count(b bool) int {
	if b {
		return 1
	}
	return 0
}
