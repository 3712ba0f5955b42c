package api

import "io/fs"

// File types in Attr.Mode, with the values that stat(2) and s3fs use.
const (
	TypeMask    = 0o170000
	TypeDir     = 0o040000
	TypeFile    = 0o100000
	TypeSymlink = 0o120000
)

// Attr is what a workspace keeps about a file besides its bytes. Times are Unix nanoseconds.
type Attr struct {
	Mode  uint32 `json:"mode"`
	Mtime int64  `json:"mtime"`
	// Ctime and Ino are kept so that git trusts its index in the next run. Zero means unknown.
	Ctime  int64     `json:"ctime,omitempty"`
	Ino    uint64    `json:"ino,omitempty"`
	Owner  FileOwner `json:"owner,omitempty"`
	Xattrs Xattrs    `json:"xattrs,omitempty"`
}

// Type returns the file type bits of the mode.
func (a Attr) Type() uint32 { return a.Mode & TypeMask }

// Same reports whether two sets of attributes differ at most in Ctime and Ino, which no program sets.
func (a Attr) Same(b Attr) bool {
	a.Ctime, a.Ino = b.Ctime, b.Ino
	return a == b
}

// SameButTimes is Same for a directory, whose mtime follows from its entries.
func (a Attr) SameButTimes(b Attr) bool {
	a.Mtime = b.Mtime
	return a.Same(b)
}

// Perm returns the nine permission bits of the mode.
func (a Attr) Perm() fs.FileMode { return fs.FileMode(a.Mode) & fs.ModePerm }

// Entry is a file, link or directory. Paths are relative to the workspace, whose root is "".
type Entry struct {
	Path string `json:"path"`
	// Version is opaque. A directory has one only if the bucket holds a marker for it.
	Version string `json:"version,omitempty"`
	Size    int64  `json:"size,omitempty"`
	Attr
	Target string `json:"target,omitempty"`
	// Incomplete marks a held file that lacks some of its bytes. They read as zeros, or are missing at its end.
	Incomplete bool `json:"incomplete,omitempty"`
}

// Everything is the ListRequest.Ahead that lists whole subtrees.
const Everything = -1

// ListRequest asks for the contents of directories.
type ListRequest struct {
	Dirs []string `json:"dirs"`
	// Likely names directories that are listed only as far as Ahead reaches. Unless that is 0, it reaches a page of each.
	Likely []string `json:"likely,omitempty"`
	// Near names subtrees to list ahead, which the reply may omit.
	Near []string `json:"near,omitempty"`
	// Ahead also asks for directories below these, as far as scanning about this many objects reaches.
	Ahead int `json:"ahead,omitempty"`
	// AsOf is the Seq of a heartbeat. Other runs' cuts that ended after it are left out. The default is the present.
	AsOf *int64 `json:"as_of,omitempty"`
}

// Listing is all that the grant shows of one directory. Listings arrive in any order, each directory at most once.
// Every one of the request's Dirs gets one, which is empty if the directory is hidden or absent.
type Listing struct {
	Dir     string  `json:"dir"`
	Entries []Entry `json:"entries"`
	// Large stands in for the entries of a Likely directory that has more than Ahead reaches.
	Large bool `json:"large,omitempty"`
	// Odd names readable keys in Dir that cannot be shown as files. They are left untouched.
	Odd []OddKey `json:"odd,omitempty"`
}

// OddKey is an object that a file system has no place for.
type OddKey struct {
	Key    string `json:"key"`
	Reason string `json:"reason"`
}

// StatRequest asks for single entries. The reply leaves out those that are hidden or absent.
type StatRequest struct {
	Paths []string `json:"paths"`
	// AsOf is as in ListRequest.
	AsOf *int64 `json:"as_of,omitempty"`
}

// Limits on one read call.
const (
	MaxRangeSize = 8 << 20
	MaxRanges    = 4096
)

// Source names a place in one version of a file.
type Source struct {
	Path    string `json:"path"`
	Version string `json:"version"`
	Offset  int64  `json:"offset,omitempty"`
}

// Range is a span of bytes that lies wholly within its version.
type Range struct {
	Source
	Size int64 `json:"size"`
}

// ReadRequest asks for ranges. A version that was replaced is served from history, or fails with CodeStale.
type ReadRequest struct {
	Ranges []Range `json:"ranges"`
}

// PinRequest asks grantd to keep versions that staged changes are based on.
type PinRequest struct {
	Sources []Source `json:"sources"`
}
