package tree

import (
	"maps"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/fusefs/staging"
	"github.com/grantfs/grantfs/grantd/api"
)

// GetXattr is getxattr(2). No file has an attribute outside api.XattrPrefix.
func (t *Tree) GetXattr(c Caller, id ID, name string) (string, error) {
	name, kept := strings.CutPrefix(name, api.XattrPrefix)
	if !kept {
		return "", syscall.EOPNOTSUPP
	}
	n, err := t.enter(c, id)
	if err != nil {
		return "", err
	}
	defer t.mu.Unlock()
	if !t.modes.permits(c, n, mayRead) {
		return "", syscall.EACCES
	}
	value, ok := t.area.Stat(n.Inode).Xattrs.Values()[name]
	if !ok {
		return "", syscall.ENODATA
	}
	return value, nil
}

// ListXattrs returns a node's attributes' names as listxattr(2) does, each with a NUL after it.
func (t *Tree) ListXattrs(c Caller, id ID) (string, error) {
	attr, err := t.Stat(c, id)
	var list strings.Builder
	for _, name := range slices.Sorted(maps.Keys(attr.Xattrs.Values())) {
		list.WriteString(api.XattrPrefix + name + "\x00")
	}
	return list.String(), err
}

// SetXattr is setxattr(2) or, with no value, removexattr(2).
func (t *Tree) SetXattr(c Caller, id ID, name string, value *string, flags uint32) error {
	name, kept := strings.CutPrefix(name, api.XattrPrefix)
	if !kept {
		return syscall.EOPNOTSUPP
	}
	t.awaitPublishing(c)
	n, err := t.enterAfterPreload(c, id)
	if err != nil {
		return err
	}
	defer t.mu.Unlock()
	u := Update{xattrs: new(api.Xattrs)}
	if err := t.prepareUpdate(c, n, u); err != nil {
		return err
	}
	values := t.area.Stat(n.Inode).Xattrs.Values()
	switch _, exists := values[name]; {
	case !t.modes.permits(c, n, mayWrite):
		return syscall.EACCES
	case name == "":
		return syscall.EINVAL
	case exists && flags&unix.XATTR_CREATE != 0:
		return syscall.EEXIST
	case !exists && (value == nil || flags&unix.XATTR_REPLACE != 0):
		return syscall.ENODATA
	case value == nil:
		delete(values, name)
	default:
		values[name] = *value
	}
	*u.xattrs, err = api.NewXattrs(values)
	if err != nil {
		return syscall.ENOSPC // as ext4 says of a full attribute block
	}
	return t.area.Update(func(tx *staging.Tx) { stageUpdate(tx, n, u) })
}
