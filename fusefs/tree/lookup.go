package tree

import (
	"cmp"
	"slices"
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
	endCookie    = 1 << 52
)

// Attr is what stat reports. It holds until the Observer hears otherwise.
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
	st := t.area.Stat(n.inode)
	a := Attr{
		Attr: st.Attr, Atime: cmp.Or(n.atime, st.Mtime), Size: st.Size, Allocated: st.Allocated,
		Links: uint32(len(n.names)), UID: n.uid, GID: n.gid, Rdev: n.rdev,
	}
	if n.dir != nil {
		a.Size, a.Allocated = 4096, 4096
		if n.linked() {
			a.Links = 1 // tells find that the number of subdirectories is unknown
			if !n.dir.listed.IsZero() {
				a.Links = 2 + n.dir.subdirs
			}
		}
	}
	return a
}

// entryOf gives the client n, which may be nil, as found in dir under that name.
func (t *Tree) entryOf(c Caller, dir *node, name string, n *node) Entry {
	var e Entry
	if t.cacheable(c, dir) && !t.advancing {
		e.TTL = t.nameTrustedFor(dir, name)
	}
	if n != nil {
		t.hold(n)
		e.ID, e.Attr = n.id, t.attr(n)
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
	case dir.dir == nil:
		return Entry{}, syscall.ENOTDIR
	case !t.permits(c, dir, mayExec):
		return Entry{}, syscall.EACCES
	case len(name) > MaxName:
		return Entry{}, syscall.ENAMETOOLONG
	}
	path := join(dir.dir.path, name)
	// The run can see what it writes, and it looks a name up before creating it.
	beyond := !t.rules.Check(grant.Read, path, false).Allowed && !t.rules.Check(grant.Write, path, false).Allowed
	if !beyond || t.rules.Dir(path) != grant.Hidden {
		if err := t.load(c, dir, name); err != nil {
			return Entry{}, err
		}
	}
	n := dir.child(name)
	if n == nil && beyond {
		t.opts.Log.Check(t.rules, grant.Read, path, false)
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

// ReadDir passes the entries after cookie to add until it returns false. add may call hold, except for "." and "..",
// where that is nil, to get a reference. What it was given holds until the Observer hears of the directory.
func (t *Tree) ReadDir(c Caller, id ID, cookie uint64, add func(d Dirent, hold func() Entry) bool) error {
	dir, err := t.enter(c, id)
	if err != nil {
		return err
	}
	defer t.mu.Unlock()
	if cookie == 0 || dir.dir.listed.IsZero() {
		if !t.permits(c, dir, mayRead) {
			return syscall.EACCES
		}
		if err := t.visit(c, dir); err != nil {
			return err
		}
	}
	t.expireLater(dir)
	dirent := func(name string, n *node, cookie uint64) Dirent {
		return Dirent{name, n.kind, t.area.Stat(n.inode).Ino, cookie}
	}
	if cookie < dotCookie && !add(dirent(".", dir, dotCookie), nil) ||
		cookie < dotDotCookie && !add(dirent("..", cmp.Or(dir.parent(), dir), dotDotCookie), nil) {
		return nil
	}
	var e *entry
	hold := func() Entry { return t.entryOf(c, dir, e.name, e.node) }
	at, _ := dir.dir.find(cookie)
	for _, e = range slices.Backward(dir.dir.order[:at]) {
		if e.node != nil && !add(dirent(e.name, e.node, e.cookie), hold) {
			break
		}
	}
	return nil
}

// expireLater withdraws a directory's entries when its listing runs out, so that the next reader causes a new one.
func (t *Tree) expireLater(dir *node) {
	if dir.dir.expiring {
		return
	}
	dir.dir.expiring = true
	time.AfterFunc(t.trustedFor(dir), func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if dir.dir.expiring = false; t.stopped() == nil {
			t.changed(dir, "")
		}
	})
}

// Readlink returns a link's target.
func (t *Tree) Readlink(c Caller, id ID) (string, error) {
	n, err := t.enter(c, id)
	if err != nil {
		return "", err
	}
	defer t.mu.Unlock()
	return t.area.Stat(n.inode).Target, t.noteRead(n)
}

// Access answers access(2) as the operations themselves would.
func (t *Tree) Access(c Caller, id ID, mask uint32) error {
	n, err := t.enter(c, id)
	if err != nil {
		return err
	}
	defer t.mu.Unlock()
	if mask&mayWrite != 0 && !t.writable(n) {
		return t.refusal()
	}
	if !t.permits(c, n, mask) {
		return syscall.EACCES
	}
	return nil
}

func (t *Tree) writable(n *node) bool {
	if n.dir != nil { // a directory is writable if a file with an ordinary name can be made in it
		return t.rules.Check(grant.Write, join(n.dir.path, unnamed), true).Allowed
	}
	return len(n.names) == 0 || t.rules.Check(grant.Change, n.names[0].path(), true).Allowed
}
