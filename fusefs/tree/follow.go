package tree

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/fusefs/cache"
)

// An open file keeps its version, so that a reader never gets parts of two. But a version that only adds to the end
// changes nothing that was read, so an open file follows it. That is what `tail -f` needs.

// maxFollowed is the size past which a file stops following, because each step fetches and compares all of it.
const maxFollowed = 16 << 20

// Advance is the Refresher's, and first notes which of the paths are open.
func (t *Tree) Advance(ctx context.Context, seq int64, paths []string, all bool) error {
	t.mu.Lock()
	maps.DeleteFunc(t.followers, func(_ string, nodes []*node) bool { return !slices.ContainsFunc(nodes, t.mayFollow) })
	for _, path := range paths {
		if n, _ := t.walk(path, func(*node, string) error { return nil }); n != nil && t.mayFollow(n) && !slices.Contains(t.followers[path], n) {
			t.followers[path] = append(t.followers[path], n)
		}
	}
	t.mu.Unlock()
	return t.Refresher.Advance(ctx, seq, paths, all)
}

func (t *Tree) mayFollow(n *node) bool {
	st := t.area.Stat(n.Inode)
	return st.Opens > 0 && st.Size <= maxFollowed
}

// walk returns the node at a path, or nil. It calls load before it looks a name up.
func (t *Tree) walk(path string, load func(dir *node, name string) error) (*node, error) {
	n := t.nodes.Root
	for name := range strings.SplitSeq(path, "/") {
		if n == nil || n.Dir == nil {
			return nil, nil
		}
		if err := load(n, name); err != nil {
			return nil, err
		}
		n = n.Child(name)
	}
	return n, nil
}

// Follow lets the open files at paths grow into the versions that are there now. One that cannot keeps its own.
func (t *Tree) Follow(paths []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, path := range paths {
		if len(t.followers[path]) == 0 {
			continue
		}
		latest, err := t.walk(path, func(dir *node, name string) error { return t.loader.Load(Caller{}, dir, name) })
		if err != nil || latest == nil || latest.Incomplete {
			continue
		}
		for _, n := range slices.Clone(t.followers[path]) {
			if n != latest && !t.follow(n, latest) {
				t.followers[path] = slices.DeleteFunc(t.followers[path], func(other *node) bool { return other == n })
			}
		}
	}
}

// follow reports whether n has the version of latest. It unlocks the tree.
func (t *Tree) follow(n, latest *node) bool {
	from, to := t.area.Stat(n.Inode), t.area.Stat(latest.Inode)
	if !n.Superseded || !t.mayFollow(n) || latest.Kind != n.Kind || to.Origin.Size < from.Size {
		return false
	}
	t.mu.Unlock()
	same := t.content.samePrefix(from.Origin, to.Origin)
	t.mu.Lock()
	if !same || t.logRead(to.Origin) != nil || !t.area.Extend(n.Inode, to) {
		return false
	}
	t.nodes.Invalidate(n, "")
	return true
}

// samePrefix reports whether the longer version begins with all of the shorter. The tree must not be locked.
func (ct *content) samePrefix(shorter, longer cache.Object) bool {
	ctx := ct.mu.Context()
	a, b := make([]byte, min(shorter.Size, cache.BlockSize)), make([]byte, min(shorter.Size, cache.BlockSize))
	for off := int64(0); off < shorter.Size; off += cache.BlockSize {
		n := min(cache.BlockSize, shorter.Size-off)
		if ct.cache.ReadAt(ctx, shorter, a[:n], off) != nil || ct.cache.ReadAt(ctx, longer, b[:n], off) != nil || !bytes.Equal(a[:n], b[:n]) {
			return false
		}
	}
	return true
}
