package tree

import (
	"cmp"
	"syscall"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

const (
	// MaxName is the longest name in a directory, in bytes.
	MaxName = 255

	dotCookie    = 1
	dotDotCookie = 2
)

// Attr is what stat reports. It is valid until the observer hears otherwise.
type Attr struct {
	api.Attr
	Atime           int64
	Size, Allocated int64
	Links           uint32
	UID, GID        uint32
	Rdev            uint32
}

// Entry is what a name leads to. Unless ID is 0, which means nothing, the client gains a reference.
type Entry struct {
	ID ID
	Attr
	// TTL is how long the client may assume that the name leads there.
	TTL time.Duration
}

func (t *Tree) attr(n *node) Attr {
	st := t.area.Stat(n.Inode)
	if st.PassedThrough {
		_ = t.area.Collect(n.Inode) // close and fsync report a failure
		st = t.area.Stat(n.Inode)
	}
	a := Attr{
		Attr: st.Attr, Atime: cmp.Or(n.Atime, st.Mtime), Size: st.Size, Allocated: st.Allocated,
		Links: uint32(len(n.Names)), UID: n.UID, GID: n.GID, Rdev: n.Rdev,
	}
	if n.Dir != nil {
		a.Size, a.Allocated = 4096, 4096
		if n.Linked() {
			a.Links = 1 // tells find that the number of subdirectories is unknown
			if n.Dir.Listed() {
				a.Links = 2 + n.Dir.Subdirs
			}
		}
	}
	return a
}

// entryOf gives the client n, which may be nil, as found in dir under that name.
func (t *Tree) entryOf(c Caller, dir *node, name string, n *node) Entry {
	var e Entry
	if t.modes.cacheable(c, dir) {
		e.TTL = t.loader.NameTTL(dir, name)
	}
	if n != nil {
		t.nodes.Ref(n)
		e.ID, e.Attr = n.ID, t.attr(n)
	}
	return e
}

// Stat returns a node's attributes.
func (t *Tree) Stat(c Caller, id ID) (Attr, error) {
	n, err := t.enter(c, id)
	if err != nil {
		return Attr{}, err
	}
	defer t.mu.Unlock()
	return t.attr(n), nil
}

// Lookup finds a name. One that is hidden looks the same as one that is absent.
func (t *Tree) Lookup(c Caller, dirID ID, name string) (Entry, error) {
	dir, err := t.enter(c, dirID)
	if err != nil {
		return Entry{}, err
	}
	defer t.mu.Unlock()
	switch {
	case dir.Dir == nil:
		return Entry{}, syscall.ENOTDIR
	case !t.modes.permits(c, dir, mayExec):
		return Entry{}, syscall.EACCES
	case len(name) > MaxName:
		return Entry{}, syscall.ENAMETOOLONG
	}
	path := dir.Dir.Join(name)
	// A name that the run may only write is not forbidden: it sees what it writes, and looks a name up before creating it.
	forbidden := !t.nodes.Rules.Check(grant.Read, path, false).Allowed && !t.nodes.Rules.Check(grant.Write, path, false).Allowed
	if !forbidden || t.nodes.Rules.Dir(path) != grant.Hidden {
		if err := t.loader.Load(c, dir, name); err != nil {
			return Entry{}, err
		}
	}
	n := dir.Child(name)
	if n == nil && forbidden && !t.nodes.Rules.Local(path) {
		t.opts.Log.Check(t.nodes.Rules, grant.Read, path, false) // logs the refusal
	}
	return t.entryOf(c, dir, name, n), nil
}

// Dirent is one entry of a directory. Reading goes on after it from Cookie.
type Dirent struct {
	Name   string
	Kind   uint32
	Ino    uint64
	Cookie uint64
}

// ReadDir passes the entries after cookie to add until it returns false. add may call ref, except for "." and "..",
// where that is nil, to get a reference. What it was given is valid until the observer hears of the directory.
func (t *Tree) ReadDir(c Caller, id ID, cookie uint64, add func(d Dirent, ref func() Entry) bool) error {
	dir, err := t.enter(c, id)
	if err != nil {
		return err
	}
	defer t.mu.Unlock()
	if cookie == 0 || !dir.Dir.Listed() {
		if !t.modes.permits(c, dir, mayRead) {
			return syscall.EACCES
		}
		if err := t.loader.LoadToRead(c, dir, c.PID); err != nil {
			return err
		}
	}
	dir.PageIn()
	t.loader.ExpireLater(dir)
	dirent := func(name string, n *node, cookie uint64) Dirent {
		return Dirent{name, n.Kind, t.area.Stat(n.Inode).Ino, cookie}
	}
	if cookie < dotCookie && !add(dirent(".", dir, dotCookie), nil) ||
		cookie < dotDotCookie && !add(dirent("..", cmp.Or(dir.Parent(), dir), dotDotCookie), nil) {
		return nil
	}
	var e *entry
	ref := func() Entry { return t.entryOf(c, dir, e.Name, e.Node) }
	for e = range dir.Dir.After(cookie) {
		if !add(dirent(e.Name, e.Node, e.Cookie), ref) {
			break
		}
	}
	return nil
}

// Readlink returns a link's target.
func (t *Tree) Readlink(c Caller, id ID) (string, error) {
	n, err := t.enter(c, id)
	if err != nil {
		return "", err
	}
	defer t.mu.Unlock()
	return t.area.Stat(n.Inode).Target, t.noteRead(n)
}

// Access answers access(2) as the operations themselves would.
func (t *Tree) Access(c Caller, id ID, mask uint32) error {
	n, err := t.enter(c, id)
	if err != nil {
		return err
	}
	defer t.mu.Unlock()
	if mask&mayWrite != 0 && !t.grant.writable(n) {
		return t.grant.refusal()
	}
	if !t.modes.permits(c, n, mask) {
		return syscall.EACCES
	}
	return nil
}
