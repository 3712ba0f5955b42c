package review

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/commit"
	"github.com/grantfs/grantfs/grantd/internal/gate/fork"
	"github.com/grantfs/grantfs/grantd/internal/gate/held"
	"github.com/grantfs/grantfs/grantd/internal/gate/lock"
	"github.com/grantfs/grantfs/grantd/internal/gate/merge"
	"github.com/grantfs/grantfs/grantd/internal/gate/objects"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
)

// ForkChanges lists what merging a fork would bring, as far as run's grant lets it read the paths. For a run in that fork,
// it compares the fork with what it was made from.
func (r *Reviewer) ForkChanges(ctx context.Context, run *access.Run, f *ledger.Fork, paths []string) ([]api.Effect, error) {
	if err := checkPaths(run, paths); err != nil {
		return nil, err
	}
	into := run.Fork
	if into.Extends(f.Lineage) {
		into = f.Parent()
	}
	unmerged, err := r.Forks.Unmerged(ctx, f.Lineage, into, nil)
	effects, _ := selected(run, effectsOf(unmerged.Changes), paths)
	shown := make([]api.Effect, len(effects))
	for i, e := range effects {
		shown[i] = e.Effect
	}
	return shown, err
}

// effectsOf leaves out the changes of directories that only follow from those of their files.
func effectsOf(changes []fork.Change) (effects []*ledger.Effect) {
	for _, c := range changes {
		if e := c.Effect(); !e.Implicit() {
			effects = append(effects, e)
		}
	}
	return effects
}

// Merge merges forks, in order, into run's fork or workspace as one cut of run.
func (r *Reviewer) Merge(ctx context.Context, run *access.Run, forks []*ledger.Fork, req api.MergeRequest) (api.Merged, error) {
	if err := checkMerge(run, forks, req); err != nil {
		return api.Merged{}, err
	}
	names := lock.Set{run.ID: true}
	for _, f := range forks {
		names[forkLock(f)] = true
	}
	ctx, unlock, err := r.Locks.Runs.Lock(ctx, names)
	if err != nil {
		return api.Merged{}, err
	}
	defer unlock()
	cut := commit.Request{Run: run, Hint: "repeat the merge"}
	var sides []merge.Side
	for _, f := range forks {
		if err := r.Forks.Check(ctx, f.ID()); err != nil {
			return api.Merged{}, err
		}
		unmerged, err := r.Forks.Unmerged(ctx, f.Lineage, run.Fork, cut.Merges)
		if err == nil {
			err = r.admitFork(ctx, run, f, unmerged, "merge")
		}
		if err != nil {
			return api.Merged{}, err
		}
		cut.Merges = append(cut.Merges, unmerged.Merges...)
		sides = append(sides, merge.Side{Name: f.Name, Changes: unmerged.Changes, Branches: true})
	}
	if err := leaveOut(sides, req.Without); err != nil {
		return api.Merged{}, err
	}
	t := target{Reviewer: r, run: run, gained: func(ctx context.Context) (paths []string, _ error) {
		for _, f := range forks {
			more, err := r.Forks.Gained(ctx, f.Lineage, run.Fork)
			if err != nil {
				return nil, err
			}
			paths = append(paths, more...)
		}
		return paths, nil
	}}
	return t.merge(ctx, sides, merge.Options{Ours: req.Ours, Theirs: req.Theirs, Markers: req.Markers}, cut)
}

// forkLock is held while a fork is merged or removed. No run's id has a space.
func forkLock(f *ledger.Fork) string { return "fork " + f.ID() }

func checkMerge(run *access.Run, forks []*ledger.Fork, req api.MergeRequest) error {
	invalid := &api.Error{Code: api.CodeInvalid}
	switch own := slices.IndexFunc(forks, func(f *ledger.Fork) bool { return f.ID() == run.Fork.ID() }); {
	case len(forks) == 0:
		invalid.Message = "name a fork to merge"
	case own >= 0:
		invalid.Message, invalid.Hint = fmt.Sprintf("cannot merge fork %s into itself", forks[own].Name), "merge under a grant without that fork"
	case req.Markers && !run.InFork():
		invalid.Message, invalid.Hint = "conflict markers are never published", "merge into a fork, settle them there, and merge that fork"
	case slices.ContainsFunc(req.Ours, func(p string) bool { return slices.Contains(req.Theirs, p) }):
		invalid.Message = "a path cannot be settled both ways"
	default:
		return checkPaths(run, slices.DeleteFunc(slices.Concat(req.Ours, req.Theirs, req.Without), func(p string) bool { return p == "" }))
	}
	return invalid
}

// admitFork applies to a fork's changes the rules for applying and discarding a run's.
func (r *Reviewer) admitFork(ctx context.Context, run *access.Run, f *ledger.Fork, u fork.Unmerged, verb string) error {
	refuse := func(cause, hint string) error {
		return &api.Error{Code: api.CodeDenied, Message: fmt.Sprintf("cannot %s fork %s: %s", verb, f.Name, cause), Hint: hint}
	}
	var authors []held.Author
	for _, m := range u.Merges {
		makers, err := r.Ledger.Makers(ctx, f.Workspace, m.Fork)
		if err != nil {
			return err
		}
		for _, maker := range makers {
			authors = append(authors, held.Author{Agent: maker.Agent, User: maker.User, Grant: maker.Chain[0]})
		}
	}
	if cause, hint := whyNoReviewer(run.Claims, authors); cause != "" {
		return refuse(cause, hint)
	}
	var needs []access.Request
	for _, e := range effectsOf(u.Changes) {
		if !run.Sees(e.Slot()) {
			return refuse("the caller's grant does not cover all its changes", "use a grant that reads and writes more (the output area takes a --read of its own)")
		}
		needs = append(needs, access.Request{Action: grant.Write, Path: e.Path})
	}
	return r.Access.Allow(ctx, run, needs)
}

// RemoveFork removes a fork with its content. Unless force is set, it refuses one with changes that have been merged
// neither into what it was made from nor into the workspace.
func (r *Reviewer) RemoveFork(ctx context.Context, run *access.Run, f *ledger.Fork, force bool) error {
	refuse := func(cause, hint string) error {
		return &api.Error{Code: api.CodeConflict, Message: fmt.Sprintf("cannot remove fork %s: %s", f.Name, cause), Hint: hint}
	}
	running, err := r.Ledger.RunningIn(ctx, f.ID())
	if err != nil {
		return err
	}
	if len(running) > 0 {
		return refuse(fmt.Sprintf("run %s is still working in it", running[0].ID), "wait for its end, or revoke its grant")
	}
	ctx, unlock, err := r.Locks.Runs.Lock(ctx, lock.Set{forkLock(f): true})
	if err != nil {
		return err
	}
	defer unlock()
	// Every cut in the fork shares the lock on its directory.
	dir := f.Workspace.Key(ledger.ForksDir + f.ID())
	ctx, unlockKeys, err := r.Locks.Keys.Lock(ctx, lock.Set{lock.Name(f.Workspace, dir): true})
	if err != nil {
		return err
	}
	defer unlockKeys()
	unmerged, err := r.Unmerged(ctx, f)
	if err == nil {
		err = r.admitFork(ctx, run, f, unmerged, "remove")
	}
	if err != nil {
		return err
	}
	if n := len(effectsOf(unmerged.Changes)); n > 0 && !force {
		return refuse(fmt.Sprintf("it has changes that are not merged (%d)", n), "merge it first, or add --force to drop them")
	}
	err = r.Ledger.RemoveFork(ctx, f, time.Now())
	if errors.Is(err, ledger.ErrCondition) {
		return refuse("other forks were made from it", "remove those first")
	}
	if err == nil {
		objects.LogCleanup(r.History.DeleteFork(ctx, f))
	}
	return err
}

// Unmerged returns what a fork has that what it was made from lacks, or nothing if the workspace itself has all of that.
func (r *Reviewer) Unmerged(ctx context.Context, f *ledger.Fork) (fork.Unmerged, error) {
	if len(f.Parent()) > 0 {
		if u, err := r.Forks.Unmerged(ctx, f.Lineage, nil, nil); err != nil || len(u.Changes) == 0 {
			return u, err
		}
	}
	return r.Forks.Unmerged(ctx, f.Lineage, f.Parent(), nil)
}

// Describe returns a fork as clients see it. It counts the changes that run may see.
func (r *Reviewer) Describe(ctx context.Context, run *access.Run, f *ledger.Fork) (api.Fork, error) {
	unmerged, err := r.Unmerged(ctx, f)
	seen, _ := selected(run, effectsOf(unmerged.Changes), nil)
	return api.Fork{Name: f.Name, ID: f.ID(), User: f.Maker.User, Agent: f.Maker.Agent, Created: f.Created, Unmerged: len(seen)}, err
}
