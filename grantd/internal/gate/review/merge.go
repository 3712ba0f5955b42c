package review

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/commit"
	"github.com/grantfs/grantfs/grantd/internal/gate/fork"
	"github.com/grantfs/grantfs/grantd/internal/gate/merge"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

// mergeTries is how often a merge is worked out, if others change its files before it is written.
const mergeTries = 3

// target is a run's fork or workspace, as what others' changes are merged into.
type target struct {
	*Reviewer
	run *access.Run
	// holder is the run whose held changes are merged, if they are a run's.
	holder string
	// gained returns the paths that merge.Target's Added returns, whatever the grant shows.
	gained func(context.Context) ([]string, error)
}

func (t target) Current(ctx context.Context, slots []ledger.Slot) (fork.Records, error) {
	return t.View.Current(ctx, t.run, slots)
}

func (t target) Added(ctx context.Context) ([]string, error) {
	paths, err := t.gained(ctx)
	return slices.DeleteFunc(paths, func(p string) bool { return !t.run.Reads(p) }), err
}

func (t target) Read(ctx context.Context, r *index.Record) ([]byte, error) {
	return t.View.Bytes(ctx, t.run, t.holder, r.Entry())
}

// merge merges sides as one cut, unless there is a conflict that opts does not settle. cut says what else the cut is.
func (t target) merge(ctx context.Context, sides []merge.Side, opts merge.Options, cut commit.Request) (result api.Merged, err error) {
	for range mergeTries {
		m := merge.New(t, opts)
		for _, side := range sides {
			if err := m.Merge(ctx, side); err != nil {
				return result, err
			}
		}
		var changes []merge.Change
		changes, err = t.unobstructed(ctx, m, cut)
		if err != nil || len(m.Conflicts) > 0 && !opts.Markers {
			return api.Merged{Conflicts: m.Conflicts}, err
		}
		req := mergeRequest(cut, changes)
		var needs []access.Request
		for _, c := range req.Changes[len(cut.Changes):] {
			needs = append(needs, commit.Needs(c.Change)...)
		}
		if err := t.Access.Allow(ctx, t.run, needs); err != nil {
			return result, err
		}
		_, err = t.Commits.Do(ctx, req)
		if api.CodeOf(err) != api.CodeConflict {
			return api.Merged{Done: true, Changes: shownMerged(changes), Branches: m.Branches, Conflicts: m.Conflicts}, err
		}
	}
	return result, err
}

// unobstructed returns the merge's changes, without those that would put a file where a directory is, or the reverse. It
// also leaves out the attributes of directories that the run may not write.
func (t target) unobstructed(ctx context.Context, m *merge.Merger, cut commit.Request) ([]merge.Change, error) {
	changes := slices.DeleteFunc(m.Changes(), func(c merge.Change) bool { return isImplicit(c) && !t.run.Publishes(c.Path) })
	slices.SortStableFunc(changes, func(a, b merge.Change) int { return cmp.Compare(stageOf(a), stageOf(b)) })
	cut.Changes = nil
	blocked, err := t.Commits.Obstructed(ctx, mergeRequest(cut, changes))
	var kept []merge.Change
	for i := range blocked {
		if !blocked[i] || !m.Obstructed(changes[i].Path) {
			kept = append(kept, changes[i])
		}
	}
	return kept, err
}

// stageOf puts creations before replacements, as a cut's bytes must be.
func stageOf(c merge.Change) int {
	if c.Before == nil {
		return 0
	}
	return 1
}

// isImplicit reports whether a change only records the attributes of a directory that has files.
func isImplicit(c merge.Change) bool { return c.Dir && c.After != nil && c.After.Version == "" }

// mergeRequest returns cut with changes added.
func mergeRequest(cut commit.Request, changes []merge.Change) commit.Request {
	cut.Mode, cut.ID, cut.Changes = commit.ModePublish, api.NewID(), slices.Clone(cut.Changes)
	var bodies []io.Reader
	for _, c := range changes {
		change := commit.Change{Change: api.Change{Op: api.OpDelete, Path: c.Path}, Replaces: c.Before}
		if c.Before != nil {
			change.Base = c.Before.Version
		}
		switch f := c.After; {
		case c.Dir && f == nil:
			change.Op, change.Base = api.OpRmdir, ""
		case c.Dir:
			change.Op, change.Base, change.Attr, change.Empty = api.OpMkdir, "", f.Attr, f.Version != ""
		case f == nil:
		case f.Data != nil:
			change.Op, change.Attr, change.Content = api.OpPut, f.Attr, []api.Piece{{Size: f.Size}}
			bodies = append(bodies, bytes.NewReader(f.Data))
		default:
			change.Change, change.StoredSHA256 = commit.PutStored(f.Entry(), change.Base), f.SHA256
			change.Path = c.Path
		}
		cut.Changes = append(cut.Changes, change)
	}
	cut.Body = io.MultiReader(bodies...)
	return cut
}

func shownMerged(changes []merge.Change) (shown []api.MergedChange) {
	for _, c := range changes {
		if isImplicit(c) || c.Dir && c.Before != nil && c.After != nil {
			continue
		}
		how := api.MergeTaken
		if c.After == nil {
			how = api.MergeDeleted
		} else if c.After.Data != nil {
			how = api.MergeCombined
		}
		shown = append(shown, api.MergedChange{Path: c.Path, Dir: c.Dir, How: how})
	}
	slices.SortFunc(shown, func(a, b api.MergedChange) int { return cmp.Compare(a.Path, b.Path) })
	return shown
}
