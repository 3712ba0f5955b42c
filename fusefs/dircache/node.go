package dircache

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/grantfs/grantfs/fusefs/cache"
	"github.com/grantfs/grantfs/fusefs/prefetch"
	"github.com/grantfs/grantfs/fusefs/staging"
	"github.com/grantfs/grantfs/grantd/grant"
)

// ID names a node for as long as the client has a reference to it. IDs are never reused, and a new version of a file is
// a new node.
type ID uint64

// RootID is the workspace's root.
const RootID ID = 1

// Node is a file of any type.
type Node struct {
	ID    ID
	Inode *staging.Inode
	Kind  uint32 // the type bits of its mode
	Names []*Entry
	Dir   *Directory // nil unless it is a directory
	refs  uint64     // the client's references

	UID, GID uint32 // as the node numbers them

	// The bucket does not keep these, so they last only as long as the run.
	Owned bool // the run gave it an owner; until then everyone has an owner's rights
	Rdev  uint32
	Atime int64 // 0 until it is set

	Superseded bool // it lost its last name to a change in the bucket
	Incomplete bool // it is a held file that lacks some of its bytes

	// These describe reads of its content.
	Confirmed  bool // its version has been found to exist
	Preloaded  bool // the client has been given its content
	Preloading bool
	Usage      prefetch.FileUsage
	Cursor     cache.Cursor
}

// Entry is a name in a directory.
type Entry struct {
	Parent *Node
	Name   string
	Node   *Node // nil once the name is removed
	// Cookie is the name's position in its directory, which is read by rising cookie. New names get lower ones, so a
	// program that creates files as it reads still reaches the end.
	Cookie uint64
	Stored bool // it is, or will be, in the bucket
}

// endCookie is above all cookies. Like inode numbers, they fit in a JavaScript number.
const endCookie = 1 << 52

// Directory has a directory's entries, and what is known of how fresh they are.
type Directory struct {
	Path    string
	ByName  map[string]*Entry // without those that are paged out
	Subdirs uint32
	Stored  int // the entries that are, or will be, in the bucket

	order        []*Entry // by falling cookie, with some that have been removed
	lowestCookie uint64
	pages        []page
	used         uint64 // when, by the clock of paging

	// listed is the observation of the whole directory, and singles has the names that were asked for singly since.
	listed  observation
	singles map[string]observation
	// outdated says when each name was found to have changed in the bucket. The name "" stands for all. Unlike those of a
	// listing that has only expired, these names are not used even while the store is away.
	outdated map[string]time.Time
	// extraTTL is how much longer than usual its listing is valid.
	extraTTL time.Duration

	large     bool // a lookup found it too large to list, and it has not been listed since
	local     bool // its parent's listing lacked it, which is as good as an empty listing of its own
	writeRoot bool // it leads to a place where the grant allows writing, and so exists whatever the bucket has
	expired   bool // it has been paged out since it was listed
	expiring  bool // a timer will invalidate the entries that the client has read
	usage     prefetch.DirUsage
}

// observation says when, and under which grant, the run last learned what a name leads to. The zero value means never.
type observation struct {
	began time.Time
	rules *grant.Rules
}

// Join returns the path of a name in the directory.
func (d *Directory) Join(name string) string { return Join(d.Path, name) }

// Join returns the path of a name in the directory with the path dir, which is "" for the root.
func Join(dir, name string) string {
	if dir == "" {
		return name
	}
	return dir + "/" + name
}

// Path returns the entry's path in the workspace.
func (e *Entry) Path() string { return e.Parent.Dir.Join(e.Name) }

// Linked reports whether the node can be reached from the root.
func (n *Node) Linked() bool { return len(n.Names) > 0 || n.ID == RootID }

// Referenced reports whether the client has a reference to the node.
func (n *Node) Referenced() bool { return n.refs > 0 }

// Child returns nil if the directory has no such name.
func (n *Node) Child(name string) *Node {
	n.PageIn()
	if e := n.Dir.ByName[name]; e != nil {
		return e.Node
	}
	return nil
}

// Parent returns nil for the root, and for a node that has been removed.
func (n *Node) Parent() *Node {
	if len(n.Names) == 0 {
		return nil
	}
	return n.Names[0].Parent
}

// find returns where a cookie belongs in d.order, and whether it is there.
func (d *Directory) find(cookie uint64) (int, bool) {
	return slices.BinarySearchFunc(d.order, cookie, func(e *Entry, c uint64) int { return cmp.Compare(c, e.Cookie) })
}

// After yields the entries whose cookies are higher than the given one, in the order in which they are read.
func (d *Directory) After(cookie uint64) iter.Seq[*Entry] {
	return func(yield func(*Entry) bool) {
		at, _ := d.find(cookie)
		for _, e := range slices.Backward(d.order[:at]) {
			if e.Node != nil && !yield(e) {
				return
			}
		}
	}
}

// Listed reports whether the directory has ever been listed.
func (d *Directory) Listed() bool { return !d.listed.began.IsZero() }

// HasUnseen reports whether the directory is known to have entries of which the run has not been told.
func (d *Directory) HasUnseen() bool { return d.large && !d.Listed() }

// StartEmpty prepares a directory that the run creates under a name in parent. It is known to be empty in the bucket for
// as long as that name is known to be absent there.
func (d *Directory) StartEmpty(parent *Directory, name string) {
	d.listed = parent.observed(name)
	d.local = true
}

func (d *Directory) observed(name string) observation {
	if o, ok := d.singles[name]; ok {
		return o
	}
	return d.listed
}

// maxOutdated bounds the memory for one directory's outdated names. Past it, all of its names count as outdated.
const maxOutdated = 4096

func (d *Directory) outdate(name string) {
	if len(d.outdated) >= maxOutdated {
		d.outdated, name = nil, ""
	}
	if d.outdated == nil {
		d.outdated = map[string]time.Time{}
	}
	d.outdated[name] = time.Now()
}

// isOutdated reports whether a name is outdated or, for "", whether any is.
func (d *Directory) isOutdated(name string) bool {
	if len(d.outdated) == 0 || name == "" {
		return len(d.outdated) > 0
	}
	seen := d.observed(name).began
	return seen.Before(d.outdated[name]) || seen.Before(d.outdated[""])
}

// forgetBefore drops what a listing that began at that time has made obsolete.
func (d *Directory) forgetBefore(began time.Time) {
	maps.DeleteFunc(d.outdated, func(_ string, at time.Time) bool { return !at.After(began) })
	maps.DeleteFunc(d.singles, func(_ string, o observation) bool { return !o.began.After(began) })
}
