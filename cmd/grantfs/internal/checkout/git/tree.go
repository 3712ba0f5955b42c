package git

import (
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"hash"
	"strings"
)

// The modes of a tree's entries.
const (
	ModeFile       = "100644"
	ModeExecutable = "100755"
	ModeSymlink    = "120000"
	ModeSubmodule  = "160000"
)

// Entry is what a tree has at a path. The zero value means nothing.
type Entry struct{ Mode, ID string }

// Exists reports whether the entry is not the zero value.
func (e Entry) Exists() bool { return e != Entry{} }

// Tree holds entries by their whole paths. It has none for directories.
type Tree map[string]Entry

// NewHash returns the hash function of ids like the given one.
func NewHash(like string) hash.Hash {
	if len(like) == 2*sha256.Size {
		return sha256.New()
	}
	return sha1.New()
}

// Tree lists a commit or a tree.
func (r Repo) Tree(ctx context.Context, id string) (Tree, error) {
	lines, err := r.Paths(ctx, nil, "ls-tree", "-r", "-z", id)
	if err != nil {
		return nil, err
	}
	tree := make(Tree, len(lines))
	for _, line := range lines {
		about, path, _ := strings.Cut(line, "\t")
		mode, _, _ := strings.Cut(about, " ")
		tree[path] = Entry{Mode: mode, ID: about[strings.LastIndexByte(about, ' ')+1:]}
	}
	return tree, nil
}
