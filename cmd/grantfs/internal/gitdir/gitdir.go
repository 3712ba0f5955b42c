// Package gitdir knows the layout of a git directory: what each file in it is for, and how to read an index. It runs
// nothing and opens no file.
package gitdir

import "regexp"

// Name is what a checkout calls its git directory, or the file that points to it.
const Name = ".git"

// Marks are the entries that every whole git directory has.
var Marks = []string{"HEAD", "objects", "refs"}

// Part is what a path in a git directory is for.
type Part int

const (
	// Other is a setting, a hook, or anything else that does not have to match the rest.
	Other Part = iota
	// Object is a file that is named after its content, and so never changes.
	Object
	// Ref says which objects count, as a branch or HEAD does.
	Ref
	// Index is the index, which git also rewrites only to refresh the times in it.
	Index
	// Log is a reflog.
	Log
	// Derived is a cache or a note that git writes by itself. It must match the rest, but is nobody's work.
	Derived
	// Private has a meaning on one machine only: a lock, a temporary file, or the record of a linked work tree.
	Private
)

var parts = []struct {
	part  Part
	paths *regexp.Regexp
}{
	{Private, regexp.MustCompile(`^(worktrees(/.*)?|gc\.pid|objects/(.*/)?\.?tmp[_-].*|.*\.lock)$`)},
	{Ref, regexp.MustCompile(`^(HEAD|(MERGE|CHERRY_PICK|REVERT)_HEAD|packed-refs|shallow|(refs|reftable)(/.*)?|objects/info/alternates)$`)},
	{Derived, regexp.MustCompile(`^([A-Z_]+(HEAD|MSG)|AUTO_MERGE|info/refs|sharedindex\..*|objects/(info/|pack/multi-pack-index).*)$`)},
	{Object, regexp.MustCompile(`^(objects(/.*)?|lfs/objects/.*)$`)},
	{Index, regexp.MustCompile(`^index$`)},
	{Log, regexp.MustCompile(`^logs(/.*)?$`)},
}

var looseObject = regexp.MustCompile(`^objects/[0-9a-f]{2}/[0-9a-f]+$`)

// PartOf takes a path relative to the git directory.
func PartOf(path string) Part {
	if looseObject.MatchString(path) { // most paths are, and this is the cheapest test
		return Object
	}
	for _, p := range parts {
		if p.paths.MatchString(path) {
			return p.part
		}
	}
	return Other
}

// IsData reports whether the part is one of those that have to be copied together.
func (p Part) IsData() bool { return p != Other && p != Private }

// IsEssential reports whether a repository is damaged or wrong without the part.
func (p Part) IsEssential() bool { return p == Object || p == Ref || p == Index }
