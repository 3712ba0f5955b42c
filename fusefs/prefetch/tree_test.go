package prefetch

import (
	"fmt"
	"iter"
	"path"
	"slices"
	"time"

	"github.com/grantfs/grantfs/fusefs/cache"
)

const (
	ttl    = 30 * time.Second
	thread = 7
)

type node struct {
	parent   *node
	children []*node
	dir      Dir
	object   cache.Object
	usage    FileUsage
}

// addDirs appends that many unlisted subdirectories, and marks n as listed.
func (n *node) addDirs(count int) []*node {
	return n.add(count, func(name string) *node { return &node{dir: Dir{DirUsage: new(DirUsage), Path: name}} })
}

func (n *node) addFiles(count int, size int64) []*node {
	return n.add(count, func(name string) *node { return &node{object: cache.Object{Path: name, Size: size}} })
}

func (n *node) add(count int, create func(path string) *node) []*node {
	for range count {
		child := create(path.Join(n.dir.Path, fmt.Sprint(len(n.children))))
		child.parent = n
		n.children = append(n.children, child)
	}
	n.dir.Listed, n.dir.Entries = true, len(n.children)
	return n.children[len(n.children)-count:]
}

// fixture is a Tree in memory, with a clock that only the test moves.
type fixture struct {
	*Lister[*node]
	fetcher *Fetcher[*node]
	root    *node
	clock   time.Time
}

func newFixture() *fixture {
	f := &fixture{root: &node{dir: Dir{DirUsage: new(DirUsage)}}, clock: time.Unix(1e9, 0)}
	f.Lister = NewLister[*node](f, ttl, func() time.Time { return f.clock })
	f.fetcher = NewFetcher(f.Lister)
	return f
}

func (*fixture) Parent(n *node) *node                    { return n.parent }
func (*fixture) Dir(n *node) Dir                         { return n.dir }
func (*fixture) File(n *node) (cache.Object, *FileUsage) { return n.object, &n.usage }
func (*fixture) NeedsListing(n *node) bool               { return !n.dir.Listed }
func (*fixture) Expand(*node)                            {}

func (f *fixture) Root() *node { return f.root }

func (*fixture) Child(dir *node, name string) *node {
	for _, n := range dir.children {
		if dir.dir.Listed && path.Base(n.dir.Path+n.object.Path) == name {
			return n
		}
	}
	return nil
}

func (*fixture) Children(dir, after *node) iter.Seq[*node] {
	at := slices.Index(dir.children, after) + 1
	return slices.Values(slices.Concat(dir.children[at:], dir.children[:at]))
}

func (f *fixture) wait(d time.Duration) { f.clock = f.clock.Add(d) }

// readDir reads a directory as the tree would.
func (f *fixture) readDir(dir *node) {
	f.BeforeRead(dir)
	f.NoteRead(dir, thread)
	dir.dir.RecentlyRead = true
}

// skipStart uses up the lookups that are on the way to the first file, and returns how many there were.
func (f *fixture) skipStart() (lookups int) {
	for f.StatEagerly() {
		lookups++
	}
	return lookups
}

// open opens files, and returns the paths that are prefetched meanwhile.
func (f *fixture) open(files ...*node) (paths []string) {
	for _, file := range files {
		if f.fetcher.NoteOpen(file, thread) {
			for _, o := range f.fetcher.Next().Files {
				paths = append(paths, o.Path)
			}
		}
	}
	return paths
}
