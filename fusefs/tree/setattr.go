package tree

import (
	"syscall"

	"github.com/grantfs/grantfs/fusefs/staging"
	"github.com/grantfs/grantfs/grantd/api"
)

// Update names the attributes to set. Times are Unix nanoseconds.
type Update struct {
	Size         *int64
	Mode         *uint32
	UID, GID     *uint32
	Atime, Mtime *int64
	// Now is set if both times are the present, which needs no more than the right to write.
	Now bool
	// Open is set if the update comes through a descriptor that is open for writing.
	Open bool
	// DropSetID is set if the update costs the file its set-id bits.
	DropSetID bool
}

const setID = syscall.S_ISUID | syscall.S_ISGID

// withoutSetID returns the mode that n has once it has lost its set-id bits, or nil if it has none to lose.
func (t *Tree) withoutSetID(n *node) *uint32 {
	mode, bits := t.area.Stat(n.inode).Mode, uint32(syscall.S_ISUID)
	if mode&syscall.S_IXGRP != 0 {
		bits = setID
	}
	if n.dir != nil || mode&bits == 0 {
		return nil
	}
	return new(mode &^ bits)
}

// dropSetID goes with a change of content.
func (t *Tree) dropSetID(c Caller, n *node) error {
	mode := t.withoutSetID(n)
	if t.isRoot(c) || mode == nil {
		return nil
	}
	defer t.changed(n, "")
	return t.area.Update(func(tx *staging.Tx) { stageUpdate(tx, n, Update{Mode: mode}) })
}

// SetAttr is chmod, chown, truncate and utimensat.
func (t *Tree) SetAttr(c Caller, id ID, u Update) (Attr, error) {
	n, err := t.enterSteady(c, id)
	if err != nil {
		return Attr{}, err
	}
	defer t.mu.Unlock()
	if n.dir != nil && n.dir.listed.IsZero() { // to know whether it needs a marker
		if err := t.load(c, n, ""); err != nil {
			return Attr{}, err
		}
	}
	if err := t.secureFor(c, n, u); err != nil {
		return Attr{}, err
	}
	if err := t.prepareChange(n); err != nil {
		return Attr{}, err
	}
	if u.DropSetID && u.Mode == nil {
		u.Mode = t.withoutSetID(n)
	}
	if err := t.permitsUpdate(c, n, u); err != nil {
		return Attr{}, err
	}
	if u.Size != nil {
		if err := t.area.Truncate(n.inode, *u.Size); err != nil {
			return Attr{}, err
		}
	}
	if u.Mode != nil && !t.isRoot(c) && *u.Mode&syscall.S_ISGID != 0 && !c.inGroup(n.gid) {
		u.Mode = new(*u.Mode &^ syscall.S_ISGID)
	}
	if err := t.area.Update(func(tx *staging.Tx) { stageUpdate(tx, n, u) }); err != nil {
		return Attr{}, err
	}
	if u.Atime != nil {
		n.atime = *u.Atime
	}
	t.chown(n, u)
	if u.Mode != nil || u.UID != nil {
		t.guard(c, n)
	}
	return t.attr(n), nil
}

// secureFor secures the stored bytes that a file will still have after u. It may unlock the tree.
func (t *Tree) secureFor(c Caller, n *node, u Update) error {
	keeps := u.Mode != nil || u.Mtime != nil
	if u.Size != nil {
		keeps = *u.Size > 0
	}
	if !keeps || n.dir != nil || !t.writable(n) {
		return nil
	}
	return t.secure(c, n, u.Size != nil)
}

func stageUpdate(tx *staging.Tx, n *node, u Update) {
	attr := tx.Attr(n.inode)
	old := *attr
	if u.Mode != nil {
		attr.Mode = n.kind | *u.Mode&^api.TypeMask
	}
	if u.Mtime != nil {
		attr.Mtime = *u.Mtime
	}
	kept := *attr != old // the bucket keeps neither owners nor access times
	touch(tx, n)
	if n.dir != nil {
		tx.SetEmpty(n.inode, n.dir.stored == 0)
	}
	if kept {
		tx.Publish(n.inode)
	}
}

func (t *Tree) chown(n *node, u Update) {
	if u.UID != nil {
		n.uid, n.owned = *u.UID, true
		t.meet(n.uid)
	}
	if u.GID != nil {
		n.gid = *u.GID
	}
}

func (t *Tree) permitsUpdate(c Caller, n *node, u Update) error {
	owner, old := t.owns(c, n), t.area.Stat(n.inode).Mode&^api.TypeMask
	writer := u.Open || t.permits(c, n, mayWrite)
	switch {
	case u.Size != nil && !writer:
		return syscall.EACCES
	case t.isRoot(c):
		return nil
	case u.UID != nil && (!owner || *u.UID != n.uid && *u.UID != c.UID),
		u.GID != nil && (!owner || *u.GID != n.gid && !c.inGroup(*u.GID)):
		return syscall.EPERM
	case owner:
		return nil
	case u.Mode != nil:
		// Set-id bits are dropped in the name of whoever writes to the file.
		if dropped := old ^ *u.Mode&^api.TypeMask; !writer || dropped == 0 || dropped&^(old&setID) != 0 {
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
