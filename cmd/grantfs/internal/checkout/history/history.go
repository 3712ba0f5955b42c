// Package history rewrites a repository's history without the paths that a grant hides.
package history

import (
	"context"
	"slices"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/checkout/git"
)

// maxTips bounds the command line. The commits of a forgotten tip are read again, but not rewritten again.
const maxTips = 32

// Filter remembers what it has rewritten, so that a later call reads only new commits. The zero value is ready, and a
// Filter can be stored as JSON.
type Filter struct {
	// Tips are commits whose whole history is done, oldest first.
	Tips []string `json:"tips,omitempty"`
	// Commits maps each real commit that had to change to the one that stands for it.
	Commits map[string]string `json:"commits,omitempty"`
	Names   Names             `json:"names,omitempty"`
}

// Of returns the commit that stands for a real one. That is the real one itself if its history has no hidden path.
func (f *Filter) Of(commit string) string {
	if filtered, changed := f.Commits[commit]; changed {
		return filtered
	}
	return commit
}

// Extend filters the history of tip, and writes the new objects to store. After an error, f must not be used.
func (f *Filter) Extend(ctx context.Context, store git.Repo, tip string, visible func(path string) bool) error {
	if slices.Contains(f.Tips, tip) {
		return nil
	}
	if f.Commits == nil {
		f.Commits, f.Names = map[string]string{}, Names{}
	}
	revisions := []string{tip}
	for _, done := range f.Tips {
		revisions = append(revisions, "^"+done)
	}
	ids, err := store.Import(ctx, func(out *git.Importer) error {
		return store.Export(ctx, revisions, func(c git.Commit) error { return f.rewrite(out, c, visible) })
	})
	if err != nil {
		return err
	}
	for commit, filtered := range f.Commits {
		f.Commits[commit] = ids.Of(filtered)
	}
	f.Tips = append(f.Tips[max(len(f.Tips)-maxTips+1, 0):], tip)
	return nil
}

func (f *Filter) rewrite(out *git.Importer, c git.Commit, visible func(string) bool) (err error) {
	if _, done := f.Commits[c.ID]; done {
		return nil
	}
	filtered := c
	filtered.Changes, filtered.Parents = nil, nil
	for _, change := range c.Changes {
		if visible(change.Path) {
			filtered.Changes = append(filtered.Changes, change)
		} else {
			f.Names.add(change.Path)
		}
	}
	for _, parent := range c.Parents {
		if !slices.Contains(filtered.Parents, f.Of(parent)) {
			filtered.Parents = append(filtered.Parents, f.Of(parent))
		}
	}
	switch {
	case len(filtered.Changes) == len(c.Changes) && slices.Equal(filtered.Parents, c.Parents):
		// Its first parent has no hidden path and it adds none, so it keeps its id and its signature.
	case len(filtered.Changes) == 0 && len(filtered.Parents) == 1 && (len(c.Changes) > 0 || len(c.Parents) > 1):
		// All that it did is hidden, and its message would tell of that.
		f.Commits[c.ID] = filtered.Parents[0]
	default:
		filtered.Message = f.Names.redact(c.Message)
		if len(filtered.Changes) == 0 && len(c.Changes) > 0 && len(c.Parents) == 0 {
			filtered.Message = placeholder + "\n"
		}
		f.Commits[c.ID], err = out.Commit(filtered)
	}
	return err
}
