package tree

import (
	"context"
	"iter"
	"maps"
	"strings"
	"time"
)

// The tree shows other runs' cuts up to one notice, and grantd leaves later ones out of its listings. Going on to a later
// notice is one step, so a program that has seen any part of a cut cannot go on to see a file from before it.

// maxOutdated is how many names of one directory are told apart.
const maxOutdated = 4096

// outdatedNames has, for the names that are known to have changed in the bucket, when that was learnt. The name ""
// stands for all. Unlike a listing that is merely old, these are not used even while the store is away.
type outdatedNames struct{ outdated map[string]time.Time }

func (o *outdatedNames) outdate(name string) {
	if o.outdated == nil || len(o.outdated) >= maxOutdated {
		if o.outdated != nil {
			name = ""
		}
		o.outdated = map[string]time.Time{}
	}
	o.outdated[name] = time.Now()
}

// isOutdated reports whether a name is or, for "", whether any is.
func (d *directory) isOutdated(name string) bool {
	if len(d.outdated) == 0 || name == "" {
		return len(d.outdated) > 0
	}
	seen := d.sighting(name).began
	return seen.Before(d.outdated[name]) || seen.Before(d.outdated[""])
}

// relisted forgets the changes that a listing which began then has shown.
func (o *outdatedNames) relisted(began time.Time) {
	maps.DeleteFunc(o.outdated, func(_ string, learnt time.Time) bool { return !began.Before(learnt) })
}

// Advance shows the cuts up to the notice with that number. They have changed paths or, if all is set, anything. It
// makes no request. Calls must not overlap.
func (t *Tree) Advance(ctx context.Context, seq int64, paths []string, all bool) error {
	// The client is made to forget first, and meanwhile given nothing that it may keep.
	t.mu.Lock()
	t.advancing = true
	for dir, name := range t.affectedNames(paths, all) {
		t.changed(dir, name)
	}
	t.mu.Unlock()
	err := t.notices.flush(ctx)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.advancing, t.seq = false, seq
	dirs := map[*node]bool{}
	for dir, name := range t.affectedNames(paths, all) {
		dir.dir.outdate(name)
		dirs[dir] = true
	}
	for dir := range dirs {
		t.changed(dir, "")
	}
	if all {
		t.overtake(everyDir)
	} else if len(paths) > 0 {
		t.overtake(dirsOf(paths))
	}
	return err
}

// affectedNames yields, for each path, the first name on the way there that does not lead to a directory.
func (t *Tree) affectedNames(paths []string, all bool) iter.Seq2[*node, string] {
	return func(yield func(*node, string) bool) {
		if all {
			t.allNames(t.root, yield)
			return
		}
		for _, p := range paths {
			dir := t.root
			for name := range strings.SplitSeq(p, "/") {
				if sub := dir.child(name); sub != nil && sub.dir != nil {
					dir = sub
					continue
				}
				if t.follows(dir, name) && !yield(dir, name) {
					return
				}
				break
			}
		}
	}
}

func (t *Tree) allNames(dir *node, yield func(*node, string) bool) bool {
	for name, e := range dir.dir.byName {
		if e.node.dir == nil && !yield(dir, name) || e.node.dir != nil && !t.allNames(e.node, yield) {
			return false
		}
	}
	return yield(dir, "")
}

// follows reports whether a name shows what the bucket has, and not a change of the run's own.
func (t *Tree) follows(dir *node, name string) bool {
	_, settled := t.area.Version(join(dir.dir.path, name), nil, t.area.Epoch())
	return settled
}
