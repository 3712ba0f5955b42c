// Package prefetch decides what to ask grantd for before a run needs it: Lister chooses directories to list ahead, and
// Fetcher chooses small files to download. Both ask for more only as the run uses more, so reading one file costs one
// download, while a scan of the tree soon finds everything waiting for it. Fetcher takes the files that an
// earlier run opened next, if grantd has such hints, and otherwise those nearby.
//
// The package only plans. It does no I/O, starts no goroutine and takes no lock, and it is given its clock. A wrong
// guess costs time or requests, never correctness.
package prefetch

import (
	"iter"

	"github.com/grantfs/grantfs/fusefs/cache"
)

// MaxDirs is the most directories that one call names, which bounds the size of the request.
const MaxDirs = 512

// Tree is the part of a workspace that a run knows so far. N identifies a file or a directory; its zero value is none.
type Tree[N comparable] interface {
	// Root is the workspace's.
	Root() N
	// Child returns none unless the directory is known to have that name.
	Child(dir N, name string) N
	// Parent returns none for the root, and for a node that has no name.
	Parent(n N) N
	// Children yields a directory's entries in the order in which they are read. Given one of them, it starts just
	// after that one and wraps around to end with it.
	Children(dir, after N) iter.Seq[N]
	// Dir describes a directory. For a file it returns the zero Dir.
	Dir(n N) Dir
	// File returns the stored version that reading a file would download, if any, and the file's usage.
	File(n N) (cache.Object, *FileUsage)
	// NeedsListing reports whether reading a directory would have to wait for a request.
	NeedsListing(dir N) bool
	// Expand makes a directory's entries known if its listing has arrived.
	Expand(dir N)
}

// Dir is the present state of a directory.
type Dir struct {
	// DirUsage is nil if the node is not a directory.
	*DirUsage
	Path    string
	Entries int
	// Listed is set if its entries are known, however old their listing is.
	Listed bool
	// Large is set if it has proved too large to list for the sake of a lookup.
	Large bool
	// RecentlyRead is set from a read of its entries until their listing expires.
	RecentlyRead bool
}

// FileUsage is what this package remembers of a file. The tree stores it.
type FileUsage struct {
	opened    bool
	requested bool // it has been opened, or considered for prefetching
}

// DirUsage is what this package remembers of a directory. The tree stores it.
type DirUsage struct {
	reader  uint32 // the thread that read it last
	readAt  int    // what Lister.read was after that
	entered int    // the subdirectories that have been read since

	singleLookups int   // the names that have been asked for singly since its last listing
	streakStart   int64 // the allowance with which the latest streak in it began
	scanned       bool  // every file below it has been considered for prefetching
}

// NoteListed records that the directory has been listed in full.
func (u *DirUsage) NoteListed() { u.singleLookups = 0 }

// NoteChanged records that the bucket has given the directory other entries.
func (u *DirUsage) NoteChanged() { u.scanned = false }

func isNone[N comparable](n N) bool {
	var none N
	return n == none
}

// children yields a directory's entries from the first.
func children[N comparable](tree Tree[N], dir N) iter.Seq[N] {
	var none N
	return tree.Children(dir, none)
}
