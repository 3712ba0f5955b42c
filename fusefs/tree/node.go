package tree

import (
	"cmp"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/grantfs/grantfs/fusefs/cache"
	"github.com/grantfs/grantfs/fusefs/staging"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// ID names a node for as long as the client holds it. Ids are never reused; a new version of a file is a new node.
type ID uint64

// RootID is the workspace's root.
const RootID ID = 1

// node is a file of any type.
type node struct {
	id    ID
	inode *staging.Inode
	kind  uint32 // the type bits of its mode
	names []*entry
	refs  uint64 // held by the client
	dir   *directory

	// These last only as long as the run.
	uid, gid uint32
	owned    bool // the run gave it an owner; otherwise everyone counts as that
	rdev     uint32
	atime    int64 // 0 until it is set

	superseded bool // it lost its last name to a change in the bucket
	incomplete bool // it is a held file that lacks some of its bytes
	opened     bool
	fetched    bool // it has been opened or prefetched
	confirmed  bool // its version has been found to exist
	preloaded  bool // the client has been given its content
	preloading bool
	cursor     cache.Cursor
}

// entry is a name in a directory.
type entry struct {
	parent *node
	name   string
	node   *node // nil once removed
	// cookie is the name's place in its directory. New names come first, so a reader that makes some still reaches the end.
	cookie uint64
	stored bool // it will be in the bucket
}

type directory struct {
	path    string
	byName  map[string]*entry
	order   []*entry // oldest first, which is by falling cookie
	cookies uint64   // the lowest so far
	subdirs uint32
	stored  int // entries that will be in the bucket

	listed time.Time // when the listing that it reflects began; zero if there has been none
	// seenUnder is the grant under which the run last saw what is in it, or that it did not exist; nil if it never has.
	seenUnder *grant.Rules
	// local is set if the parent's listing lacked it, which is as good as an empty listing of its own.
	local    bool
	planted  bool // it leads to a write root, and so exists whatever the bucket has
	expiring bool // a timer will withdraw its entries
	scanned  bool // all below it has been offered for prefetching
	usage
	outdatedNames
}

func join(dir, name string) string {
	if dir == "" {
		return name
	}
	return dir + "/" + name
}

func (e *entry) path() string { return join(e.parent.dir.path, e.name) }

// linked reports whether the node can be reached from the root.
func (n *node) linked() bool { return len(n.names) > 0 || n.id == RootID }

func (n *node) child(name string) *node {
	if e := n.dir.byName[name]; e != nil {
		return e.node
	}
	return nil
}

// parent returns nil for the root and for a directory that has been removed.
func (n *node) parent() *node {
	if len(n.names) == 0 {
		return nil
	}
	return n.names[0].parent
}

// find returns where a cookie belongs in order, and whether it is there. A reader goes on backward from that place.
func (d *directory) find(cookie uint64) (int, bool) {
	return slices.BinarySearchFunc(d.order, cookie, func(e *entry, c uint64) int { return cmp.Compare(c, e.cookie) })
}

func (t *Tree) newNode(in *staging.Inode, kind uint32) *node {
	t.lastID++
	n := &node{id: t.lastID, inode: in, kind: kind, uid: t.opts.UID, gid: t.opts.GID}
	if kind == api.TypeDir {
		n.dir = &directory{byName: map[string]*entry{}, cookies: endCookie}
	}
	return n
}

// storedNode makes a node for an entry of a listing. Its inode number and ctime are the same in every run.
func (t *Tree) storedNode(e api.Entry) *node {
	if e.Ino == 0 {
		hash := fnv.New64a()
		_, _ = hash.Write([]byte(e.Path))
		e.Ino = hash.Sum64()
	}
	e.Ino = t.claimIno(e.Ino)
	e.Mtime = cmp.Or(e.Mtime, t.impliedTime(e))
	e.Ctime = cmp.Or(e.Ctime, e.Mtime)
	n := t.newNode(t.area.Stored(e), e.Type())
	n.incomplete = e.Incomplete
	if n.dir != nil {
		n.dir.path = e.Path
	}
	return n
}

// impliedTime is the time of a directory that exists only through the keys below it.
func (t *Tree) impliedTime(e api.Entry) int64 {
	if e.Type() == api.TypeDir && e.Ctime == 0 {
		return t.started.UnixNano()
	}
	return 0
}

func (t *Tree) impliedDir(path string) *node {
	return t.storedNode(api.Entry{Path: path, Attr: api.Attr{Mode: api.TypeDir | 0o755}})
}

// claimIno returns the wanted inode number or, if that is taken, another. Numbers fit a JavaScript number.
func (t *Tree) claimIno(want uint64) uint64 {
	const mask = 1<<52 - 1
	for want &= mask; want == 0 || t.inos[want]; {
		want = rand.Uint64() & mask
	}
	t.inos[want] = true
	return want
}

// stores reports whether a node of this kind at this path will be in the bucket.
func (t *Tree) stores(kind uint32, path string) bool {
	return (kind == api.TypeFile || kind == api.TypeSymlink || kind == api.TypeDir) && !t.rules.Scratch(path)
}

// attach adds a name. If it replaces the detached entry old it takes that one's place, so a reader meets it just once.
func (t *Tree) attach(dir *node, name string, n *node, old *entry) {
	d := dir.dir
	e := &entry{parent: dir, name: name, node: n}
	if old != nil {
		e.cookie = old.cookie
	} else {
		d.cookies--
		e.cookie = d.cookies
	}
	if i, found := d.find(e.cookie); found {
		d.order[i] = e
	} else {
		d.order = slices.Insert(d.order, i, e)
	}
	d.byName[name], n.names = e, append(n.names, e)
	if n.dir != nil {
		d.subdirs++
	}
	t.place(e)
}

// place brings what depends on an entry's path up to date.
func (t *Tree) place(e *entry) {
	d, path := e.parent.dir, e.path()
	if e.stored {
		d.stored--
	}
	if e.stored = t.stores(e.node.kind, path); e.stored {
		d.stored++
	}
	if e.node.dir != nil {
		e.node.dir.path = path
	}
}

func (t *Tree) detach(e *entry) {
	d, n := e.parent.dir, e.node
	n.names = slices.DeleteFunc(n.names, func(other *entry) bool { return other == e })
	if n.dir != nil {
		d.subdirs--
	}
	if e.stored {
		d.stored--
	}
	delete(d.byName, e.name)
	e.node = nil
	if len(d.order) > 2*len(d.byName)+16 {
		d.order = slices.DeleteFunc(slices.Clone(d.order), func(e *entry) bool { return e.node == nil })
	}
}

// remove detaches an entry for good.
func (t *Tree) remove(e *entry) {
	n := e.node
	t.detach(e)
	if t.unused(n) {
		t.area.Drop(n.inode)
	}
}

// unused reports whether nothing leads to n any more, and then frees its inode number.
func (t *Tree) unused(n *node) bool {
	if n.refs > 0 || n.linked() {
		return false
	}
	delete(t.inos, t.area.Stat(n.inode).Ino)
	return true
}

func (t *Tree) hold(n *node) {
	if n.refs++; n.refs == 1 {
		t.nodes[n.id] = n
	}
}

// Forget gives up references that the client got with entries. A file that has no name keeps its content until then.
func (t *Tree) Forget(id ID, refs uint64) {
	t.mu.Lock()
	n := t.nodes[id]
	if n == nil || id == RootID {
		t.mu.Unlock()
		return
	}
	if n.refs -= refs; n.refs == 0 {
		delete(t.nodes, id)
	}
	unused := t.unused(n)
	t.mu.Unlock()
	if unused {
		t.area.Drop(n.inode)
	}
}
