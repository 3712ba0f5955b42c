package pull

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// maxBranches keeps a run from flooding the user's repository.
const maxBranches = 20

var (
	objectID = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)
	// unusual matches what is kept out of a branch's name, so that it is safe in a terminal and a command.
	unusual = regexp.MustCompile(`[^A-Za-z0-9_-]+`)
)

// work is the commits that a sandbox made.
type work struct {
	// parents holds those of each new commit. One that is not new is the filtered base.
	parents map[string][]string
	// head is what the sandbox had checked out, or the filtered base if that is not new.
	head string
	// others are the branches that have new commits which head lacks, and surplus names those past maxBranches.
	others  []Branch
	surplus []string
}

func (in *inbox) findWork(ctx context.Context, base string) (*work, error) {
	branches := in.branches()
	head := strings.TrimSpace(in.refs["HEAD"])
	if name, ok := strings.CutPrefix(head, "ref: refs/heads/"); ok {
		// A branch that was never moved, or has no commit yet, has no work.
		head = base
		if id, moved := branches[name]; moved {
			head = id
		}
	}
	if !objectID.MatchString(head) {
		return nil, fmt.Errorf("the sandbox's repository is damaged: its HEAD leads to %.60q", head)
	}
	maps.DeleteFunc(branches, func(_, id string) bool { return !objectID.MatchString(id) })
	tips := append(slices.Collect(maps.Values(branches)), head)
	if err := in.checkOrigin(ctx, tips, base); err != nil {
		return nil, err
	}
	w := &work{head: base}
	if err := w.graft(ctx, in, tips, base); err != nil {
		return nil, err
	}
	if w.parents[head] != nil {
		w.head = head
	}
	pulled := w.history(w.head)
	for _, name := range slices.Sorted(maps.Keys(branches)) {
		switch id := branches[name]; {
		case w.parents[id] == nil || pulled[id]:
		case len(w.others) == maxBranches:
			w.surplus = append(w.surplus, name)
		default:
			w.others = append(w.others, Branch{Name: w.plainName(name), Commit: id})
			pulled[id] = true
		}
	}
	return w, nil
}

// graft lists the new commits. It moves onto the base any that begin elsewhere, as after an amend, with their files as
// they are. From an older commit, a branch would have older versions of the hidden files.
func (w *work) graft(ctx context.Context, in *inbox, tips []string, base string) error {
	list, err := in.Filter(ctx, strings.Join(tips, "\n")+"\n^"+base+"\n", "rev-list", "--parents", "--topo-order", "--reverse", "--stdin")
	if err != nil {
		return err
	}
	w.parents = map[string][]string{}
	for line := range strings.Lines(list) {
		ids := strings.Fields(line)
		var parents []string
		for _, parent := range ids[1:] {
			if w.parents[parent] == nil {
				parent = base
			}
			if !slices.Contains(parents, parent) {
				parents = append(parents, parent)
			}
		}
		if parents == nil {
			parents = []string{base}
		}
		w.parents[ids[0]] = parents
		if !slices.Equal(parents, ids[1:]) {
			if _, err := in.Text(ctx, append([]string{"replace", "--graft", ids[0]}, parents...)...); err != nil {
				return err
			}
		}
	}
	return nil
}

// history returns the new commits that lead to tip.
func (w *work) history(tip string) map[string]bool {
	found := map[string]bool{}
	for next := []string{tip}; len(next) > 0; next = next[1:] {
		if id := next[0]; w.parents[id] != nil && !found[id] {
			found[id], next = true, append(next, w.parents[id]...)
		}
	}
	return found
}

// plainName returns a name for a sandbox's branch that no other has.
func (w *work) plainName(name string) string {
	plain := fmt.Sprintf("%.60s", unusual.ReplaceAllString(name, "-"))
	for slices.ContainsFunc(w.others, func(b Branch) bool { return b.Name == plain }) {
		plain += "_"
	}
	return plain
}
