package tree

import (
	"cmp"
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
	// DropSetID is set if the update also clears the set-id bits.
	DropSetID bool

	// These are what the bucket is to keep.
	owner  *api.FileOwner
	xattrs *api.Xattrs
}

const setID = syscall.S_ISUID | syscall.S_ISGID

// withoutSetID returns the mode that n has once it has lost its set-id bits, or nil if it has none to lose.
func (t *Tree) withoutSetID(n *node) *uint32 {
	mode, bits := t.area.Stat(n.Inode).Mode, uint32(syscall.S_ISUID)
	if mode&syscall.S_IXGRP != 0 {
		bits = setID
	}
	if n.Dir != nil || mode&bits == 0 {
		return nil
	}
	return new(mode &^ bits)
}

// dropSetID clears the set-id bits, as a change of content by anyone but root must.
func (t *Tree) dropSetID(c Caller, n *node) error {
	mode := t.withoutSetID(n)
	if t.modes.isRoot(c) || mode == nil {
		return nil
	}
	defer t.nodes.Invalidate(n, "")
	return t.area.Update(func(tx *staging.Tx) { stageUpdate(tx, n, Update{Mode: mode}) })
}

// SetAttr is chmod, chown, truncate and utimensat.
func (t *Tree) SetAttr(c Caller, id ID, u Update) (Attr, error) {
	t.awaitPublishing(c)
	n, err := t.enterAfterPreload(c, id)
	if err != nil {
		return Attr{}, err
	}
	defer t.mu.Unlock()
	if uid, gid := *cmp.Or(u.UID, &n.UID), *cmp.Or(u.GID, &n.GID); uid != n.UID || gid != n.GID {
		u.owner = new(t.users.Owner(uid, gid))
	}
	if err := t.prepareUpdate(c, n, u); err != nil {
		return Attr{}, err
	}
	if u.DropSetID && u.Mode == nil {
		u.Mode = t.withoutSetID(n)
	}
	if err := t.modes.permitsUpdate(c, n, u); err != nil {
		return Attr{}, err
	}
	_ = t.area.Collect(n.Inode) // an earlier write must not set the mtime afterwards; close and fsync report a failure
	if u.Size != nil {
		if err := t.area.Truncate(n.Inode, *u.Size); err != nil {
			return Attr{}, err
		}
	}
	if u.Mode != nil && !t.modes.isRoot(c) && *u.Mode&syscall.S_ISGID != 0 && !c.inGroup(n.GID) {
		u.Mode = new(*u.Mode &^ syscall.S_ISGID)
	}
	if err := t.area.Update(func(tx *staging.Tx) { stageUpdate(tx, n, u) }); err != nil {
		return Attr{}, err
	}
	if u.Atime != nil {
		n.Atime = *u.Atime
	}
	t.chown(n, u)
	if u.Mode != nil || u.UID != nil {
		t.modes.invalidateUnsearchable(c, n)
	}
	return t.attr(n), nil
}

// prepareUpdate is prepareChange for attributes. It may unlock the tree.
func (t *Tree) prepareUpdate(c Caller, n *node, u Update) error {
	if n.Dir != nil && !n.Dir.Listed() { // an empty directory needs a marker in the bucket
		if err := t.loader.Load(c, n, ""); err != nil {
			return err
		}
	}
	if err := t.pinFor(c, n, u); err != nil {
		return err
	}
	return t.prepareChange(n)
}

// pinFor pins the stored bytes that a file will still have after u. It may unlock the tree.
func (t *Tree) pinFor(c Caller, n *node, u Update) error {
	keeps := u.Mode != nil || u.Mtime != nil || u.owner != nil || u.xattrs != nil
	if u.Size != nil {
		keeps = *u.Size > 0
	}
	if !keeps || n.Dir != nil || !t.grant.writable(n) {
		return nil
	}
	return t.content.pin(c, n, u.Size != nil)
}

func stageUpdate(tx *staging.Tx, n *node, u Update) {
	attr := tx.Attr(n.Inode)
	old := *attr
	if u.Mode != nil {
		attr.Mode = n.Kind | *u.Mode&^api.TypeMask
	}
	if u.Mtime != nil {
		attr.Mtime = *u.Mtime
	}
	attr.Owner, attr.Xattrs = *cmp.Or(u.owner, &attr.Owner), *cmp.Or(u.xattrs, &attr.Xattrs)
	kept := *attr != old // the bucket keeps no access times
	touch(tx, n)
	if n.Dir != nil {
		tx.SetEmpty(n.Inode, n.Dir.Stored == 0)
	}
	if kept {
		tx.Publish(n.Inode)
	}
}

func (t *Tree) chown(n *node, u Update) {
	if u.UID != nil {
		n.UID, n.Owned = *u.UID, true
		t.modes.noteUser(n.UID)
	}
	if u.GID != nil {
		n.GID = *u.GID
	}
}
