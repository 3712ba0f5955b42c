package dircache

import (
	"context"
	"iter"
	"strings"
)

// Advance shows other runs' cuts up to the notice seq. They have changed paths or, if all is set, anything. It makes no
// request. Calls must not overlap.
//
// Until then grantd leaves those cuts out of its listings. They appear in one step, so a program that has seen any part
// of a cut cannot go on to see a file from before it.
func (r *Refresher) Advance(ctx context.Context, seq int64, paths []string, all bool) error {
	l := r.loader
	// First the client drops the affected names. While advancing is set, it gets no answer that it may cache.
	r.mu.Lock()
	l.advancing = true
	for dir, name := range r.affectedNames(paths, all) {
		if all {
			r.table.Invalidate(dir, name)
		} else {
			r.table.invalidateReplaced(dir, name)
		}
	}
	r.mu.Unlock()
	err := r.table.invalidations.flush(ctx)

	r.mu.Lock()
	defer r.mu.Unlock()
	l.advancing, l.seq = false, seq
	dirs := map[*Node]bool{}
	for dir, name := range r.affectedNames(paths, all) {
		dir.Dir.outdate(name)
		dirs[dir] = true
	}
	for dir := range dirs {
		r.table.Invalidate(dir, "")
	}
	if all {
		l.dropListedAhead(everything)
	} else if len(paths) > 0 {
		l.dropListedAhead(ancestorsOf(paths))
	}
	return err
}

// affectedNames yields, for each path, the first name on the way there that does not lead to a known directory.
func (r *Refresher) affectedNames(paths []string, all bool) iter.Seq2[*Node, string] {
	return func(yield func(*Node, string) bool) {
		if all {
			allNames(r.table.Root, yield)
			return
		}
		for _, p := range paths {
			dir := r.table.Root
			for name := range strings.SplitSeq(p, "/") {
				if sub := dir.Child(name); sub != nil && sub.Dir != nil {
					dir = sub
					continue
				}
				if r.table.FollowsBucket(dir, name) && !yield(dir, name) {
					return
				}
				break
			}
		}
	}
}

// allNames yields every file below dir, and "" for every directory. It reports whether yield wants more.
func allNames(dir *Node, yield func(*Node, string) bool) bool {
	for name, e := range dir.Dir.ByName {
		if e.Node.Dir == nil && !yield(dir, name) || e.Node.Dir != nil && !allNames(e.Node, yield) {
			return false
		}
	}
	return yield(dir, "")
}
