// Package dircache holds the names and nodes of a workspace as one run sees it: the bucket's listings, loaded lazily,
// with the run's own changes on top. Table stores them, Loader fills them in on demand, and Refresher follows other
// writers. Whether an operation is allowed is for package tree to say.
//
// The "client" is whatever caches the answers, which in a mount is the kernel. It has references to nodes, is told how
// long each name is valid, and hears through an Observer when something stops being valid sooner.
//
// One lock, the table's Monitor, guards everything. Refresher takes it; callers of all else must hold it. Methods that
// take a Waiter release it while they wait.
package dircache

import (
	"cmp"
	"hash/fnv"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/grantfs/grantfs/fusefs/staging"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// Table has the nodes of one run. It makes no requests.
type Table struct {
	Monitor *Monitor
	Root    *Node
	// Claims and Rules are the grant in force.
	Claims *grant.Claims
	Rules  *grant.Rules
	// MayGrow can refuse an operation that would add names.
	MayGrow func() error

	area          *staging.Area
	users         Users
	started       time.Time
	lastID        ID
	referenced    map[ID]*Node
	inos          map[uint64]bool // the inode numbers in use
	invalidations invalidations
	paging        paging
}

// NewTable returns a table that has only the root and the directories in which the grant allows writing.
func NewTable(area *staging.Area, claims *grant.Claims, users Users) (*Table, error) {
	t := &Table{
		Monitor: newMonitor(), area: area, users: users, started: time.Now(), MayGrow: func() error { return nil },
		referenced: map[ID]*Node{}, inos: map[uint64]bool{},
	}
	t.Root = t.impliedDir("")
	t.Ref(t.Root)
	return t, t.SetGrant(claims)
}

// SetGrant puts a grant in force, and shows the places where it newly allows writing as directories. It leaves out those
// of the previous grant, because the run may have removed them since.
func (t *Table) SetGrant(claims *grant.Claims) error {
	rules, err := claims.Rules()
	if err != nil {
		return err
	}
	var shown []string
	if t.Rules != nil {
		shown = t.Rules.WriteRoots()
	}
	t.Claims, t.Rules = claims, rules
	t.area.SetGrant(claims.Disk, rules.Local)
	for _, root := range rules.WriteRoots() {
		if !slices.Contains(shown, root) {
			t.showWriteRoot(root)
		}
	}
	return nil
}

// showWriteRoot makes the directories that lead to root, unless a file is in the way.
func (t *Table) showWriteRoot(root string) {
	names := strings.Split(root, "/")
	if last := len(names) - 1; root != t.Claims.Outputs && strings.Contains(names[last][1:], ".") {
		names = names[:last] // a name with an extension is probably meant for a file
	}
	dir := t.Root
	for _, name := range names {
		if dir.Child(name) == nil {
			t.Attach(dir, name, t.impliedDir(dir.Dir.Join(name)), nil)
			t.Invalidate(dir, name)
			t.Invalidate(dir, "")
		}
		dir = dir.Child(name)
		if dir.Dir == nil {
			return
		}
		dir.Dir.writeRoot = true
	}
}

// Get returns nil unless the client has a reference to the node.
func (t *Table) Get(id ID) *Node { return t.referenced[id] }

// Referenced yields the nodes to which the client has references.
func (t *Table) Referenced() iter.Seq[*Node] { return maps.Values(t.referenced) }

// Ref gives the client one more reference.
func (t *Table) Ref(n *Node) {
	n.refs++
	if n.refs == 1 {
		t.referenced[n.ID] = n
	}
}

// Unref takes references away, and reports what FreeIfUnused does.
func (t *Table) Unref(n *Node, refs uint64) bool {
	n.refs -= refs
	if n.refs == 0 {
		delete(t.referenced, n.ID)
	}
	return t.FreeIfUnused(n)
}

// FreeIfUnused frees a node's inode number if the node has neither a name nor a reference, and reports whether it did.
func (t *Table) FreeIfUnused(n *Node) bool {
	if n.refs > 0 || n.Linked() {
		return false
	}
	delete(t.inos, t.area.Stat(n.Inode).Ino)
	return true
}

// New returns a node that the run creates. It gets a fresh inode number, and has no name yet.
func (t *Table) New(attr api.Attr, target string) *Node {
	attr.Ino = t.claimIno(0)
	return t.newNode(t.area.New(attr, target), attr.Type())
}

func (t *Table) newNode(in *staging.Inode, kind uint32) *Node {
	t.lastID++
	n := &Node{ID: t.lastID, Inode: in, Kind: kind}
	if kind == api.TypeDir {
		n.Dir = &Directory{ByName: map[string]*Entry{}, lowestCookie: endCookie}
	}
	return n
}

// storedNode makes a node for an entry of a listing. Its inode number and ctime are the same in every run, so that git
// trusts its index.
func (t *Table) storedNode(e api.Entry) *Node {
	if e.Ino == 0 {
		hash := fnv.New64a()
		_, _ = hash.Write([]byte(e.Path))
		e.Ino = hash.Sum64()
	}
	e.Ino = t.claimIno(e.Ino)
	if e.Type() == api.TypeDir && e.Mtime == 0 && e.Ctime == 0 { // it exists only through the keys below it
		e.Mtime = t.started.UnixNano()
	}
	e.Ctime = cmp.Or(e.Ctime, e.Mtime)
	n := t.newNode(t.area.Stored(e), e.Type())
	n.UID, n.GID = t.users.idsOf(e.Owner)
	n.Incomplete = e.Incomplete
	if n.Dir != nil {
		n.Dir.Path = e.Path
	}
	return n
}

func (t *Table) impliedDir(path string) *Node {
	return t.storedNode(api.Entry{Path: path, Attr: api.Attr{Mode: api.TypeDir | 0o755}})
}

// claimIno returns the wanted inode number or, if that is taken, another. Numbers fit in a JavaScript number.
func (t *Table) claimIno(want uint64) uint64 {
	const mask = 1<<52 - 1
	want &= mask
	for want == 0 || t.inos[want] {
		want = rand.Uint64() & mask
	}
	t.inos[want] = true
	return want
}

// Stores reports whether a node of this kind at this path will be in the bucket.
func (t *Table) Stores(kind uint32, path string) bool {
	return (kind == api.TypeFile || kind == api.TypeSymlink || kind == api.TypeDir) && !t.area.Local(path)
}

// Attach adds a name. If it replaces the detached entry old, it takes that one's position, so that a program which is
// reading the directory meets the name only once.
func (t *Table) Attach(dir *Node, name string, n *Node, old *Entry) {
	d := dir.Dir
	e := &Entry{Parent: dir, Name: name, Node: n}
	if old != nil {
		e.Cookie = old.Cookie
	} else {
		d.lowestCookie--
		e.Cookie = d.lowestCookie
	}
	if i, found := d.find(e.Cookie); found {
		d.order[i] = e
	} else {
		d.order = slices.Insert(d.order, i, e)
	}
	d.ByName[name] = e
	n.Names = append(n.Names, e)
	if n.Dir != nil {
		d.Subdirs++
	}
	t.UpdatePath(e)
}

// UpdatePath recomputes what depends on an entry's path. After a rename, call it for parents before their children.
func (t *Table) UpdatePath(e *Entry) {
	d, path := e.Parent.Dir, e.Path()
	if e.Stored {
		t.countStored(d, -1)
	}
	e.Stored = t.Stores(e.Node.Kind, path)
	if e.Stored {
		t.countStored(d, 1)
	}
	if e.Node.Dir != nil {
		e.Node.Dir.Path = path
	}
}

func (t *Table) countStored(d *Directory, entries int) {
	d.Stored += entries
	t.paging.count(entries)
}

// Detach removes a name, and keeps its node for another.
func (t *Table) Detach(e *Entry) {
	d, n := e.Parent.Dir, e.Node
	n.Names = slices.DeleteFunc(n.Names, func(other *Entry) bool { return other == e })
	if n.Dir != nil {
		d.Subdirs--
	}
	if e.Stored {
		t.countStored(d, -1)
	}
	delete(d.ByName, e.Name)
	e.Node = nil
	// Removed entries are dropped only once they are the majority, so that emptying a directory takes linear time.
	if len(d.order) > 2*len(d.ByName)+16 {
		d.order = slices.DeleteFunc(slices.Clone(d.order), func(e *Entry) bool { return e.Node == nil })
	}
}

// Remove removes a name, and frees its node if nothing else leads there.
func (t *Table) Remove(e *Entry) {
	n := e.Node
	t.Detach(e)
	if t.FreeIfUnused(n) {
		t.area.Drop(n.Inode)
	}
}

// FollowsBucket reports whether a name shows what the bucket has, and not a change of the run's own.
func (t *Table) FollowsBucket(dir *Node, name string) bool {
	_, follows := t.area.Version(dir.Dir.Join(name), nil, t.area.Epoch())
	return follows
}

// MarkGone notes that the bucket no longer has n's version, so that its names are looked up again before they are used.
func (t *Table) MarkGone(n *Node) {
	for _, e := range n.Names {
		if t.FollowsBucket(e.Parent, e.Name) {
			e.Parent.Dir.outdate(e.Name)
			t.Invalidate(e.Parent, e.Name)
		}
	}
}
