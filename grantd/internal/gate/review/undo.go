package review

import (
	"context"
	"fmt"
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/gate/commit"
	"github.com/grantfs/grantfs/grantd/internal/gate/lock"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/storage/index"
)

// Undo takes back what the run that req names has published, apart from its capture, as one cut of run. Unless req.Partial
// is set it changes nothing if any path has been changed since, or its earlier version is gone: a repository that lost one
// run's objects and kept a later run's references would be ruined. It can be repeated.
func (r *Reviewer) Undo(ctx context.Context, run *access.Run, req api.UndoRequest) ([]api.Undone, error) {
	if err := checkSelection(run, req.Selection); err != nil {
		return nil, err
	}
	ctx, unlock, err := r.Locks.Runs.Lock(ctx, lock.Set{req.Run: true, run.ID: true})
	if err != nil {
		return nil, err
	}
	defer unlock()
	reversals, err := r.chooseReversals(ctx, run, req.Selection)
	if err != nil {
		return nil, err
	}
	ctx, unlockKeys, err := r.lockAndPlan(ctx, run, reversals)
	if err != nil {
		return nil, err
	}
	defer unlockKeys()
	due := commit.Due(reversals)
	blocked := !req.Partial && slices.ContainsFunc(reversals, func(rev *commit.Reversal) bool {
		return !rev.Implicit() && (rev.Outcome == api.UndoChanged || rev.Outcome == api.UndoGone)
	})
	if blocked {
		for _, rev := range due {
			rev.Outcome = api.UndoWaiting
		}
	}
	var undone []api.Undone
	for _, rev := range reversals {
		if !rev.Implicit() {
			undone = append(undone, api.Undone{Effect: rev.Effect.Effect, Outcome: rev.Outcome})
		}
	}
	if blocked {
		return undone, nil
	}
	if len(due) > 0 {
		cut := undoRequest(run, due)
		if err := r.Commits.Authorize(ctx, cut); err != nil {
			return undone, err
		}
		if _, err := r.Commits.Do(ctx, cut); err != nil {
			return undone, err
		}
	}
	if len(req.Paths) > 0 || len(reversals) == 0 {
		return undone, nil
	}
	return undone, r.Ledger.ForgetMerges(ctx, req.Run)
}

func undoRequest(run *access.Run, reversals []*commit.Reversal) commit.Request {
	return commit.Request{
		Run: run, Mode: commit.ModePublish, ID: api.NewID(), Changes: commit.Reversing(reversals),
		Hint: "repeat the undo to see what has changed, or name the other paths",
	}
}

// chooseReversals checks the caller's authority over each selected effect. Asking for all means all.
func (r *Reviewer) chooseReversals(ctx context.Context, run *access.Run, req api.Selection) ([]*commit.Reversal, error) {
	refuse := func(cause, hint string) error {
		return &api.Error{Code: api.CodeDenied, Message: fmt.Sprintf("cannot undo run %s: %s", req.Run, cause), Hint: hint}
	}
	if run.Claims.Mode != grant.Direct {
		return nil, refuse(fmt.Sprintf("grant %s is not in direct mode", run.Claims.ShortID()), "mint with --mode direct")
	}
	effects, err := r.History.NetEffects(ctx, req.Run)
	if err != nil {
		return nil, err
	}
	effects = slices.DeleteFunc(effects, func(e *ledger.Effect) bool { return e.Capture })
	if len(req.Paths) == 0 && slices.ContainsFunc(effects, func(e *ledger.Effect) bool { return !e.Implicit() && !run.Sees(e.Slot()) }) {
		return nil, refuse("the caller's grant does not cover all its changes", "name the paths, or use a grant that reads and writes more")
	}
	effects, unmatched := selected(run, effects, req.Paths)
	if len(unmatched) > 0 {
		return nil, &api.Error{Code: api.CodeNotFound, Message: fmt.Sprintf("run %s has published no change at %q", req.Run, unmatched[0])}
	}
	var reversals []*commit.Reversal
	var writes []access.Request
	for _, e := range effects {
		if !e.Implicit() || run.Publishes(e.Path) {
			reversals = append(reversals, &commit.Reversal{Effect: e})
			writes = append(writes, access.Request{Action: grant.Write, Path: e.Path})
		}
	}
	return reversals, r.Access.Allow(ctx, run, writes)
}

// lockAndPlan plans the reversals under the locks that their cut needs. A later chmod keeps a file's version, so no
// condition would catch one that came between the plan and the cut.
func (r *Reviewer) lockAndPlan(ctx context.Context, run *access.Run, reversals []*commit.Reversal) (context.Context, func(), error) {
	// The locks depend on the plan. The first guess is that nothing has changed since the run.
	for _, rev := range reversals {
		if rev.After != nil {
			rev.Now = &index.Record{Version: rev.After.Version}
		}
	}
	names, err := commit.Locks(undoRequest(run, reversals))
	for err == nil {
		held, unlock, lockErr := r.Commits.LockKeys(ctx, run, names)
		if lockErr != nil {
			return nil, nil, lockErr
		}
		var needed lock.Set
		needed, err = r.plan(held, run, reversals)
		if err == nil && names.Covers(needed) {
			return held, unlock, nil
		}
		unlock()
		names = names.Union(needed)
	}
	return nil, nil, err
}

// plan sets each reversal's outcome by what the workspace and history have now, and returns the locks for those that are due.
func (r *Reviewer) plan(ctx context.Context, run *access.Run, reversals []*commit.Reversal) (lock.Set, error) {
	ws := run.Claims.Workspace
	slots := make([]ledger.Slot, len(reversals))
	for i, rev := range reversals {
		slots[i] = rev.Slot()
	}
	now, err := r.View.Current(ctx, run, slots)
	if err != nil {
		return nil, err
	}
	for _, rev := range reversals {
		rev.Now = now[rev.Slot()]
	}
	if err := r.Commits.FindRestored(ctx, ws, reversals); err != nil {
		return nil, err
	}
	for _, rev := range reversals {
		rev.Outcome = outcomeOf(rev)
	}
	if err := r.Commits.FindSources(ctx, ws, reversals); err != nil {
		return nil, err
	}
	if err := r.markObstructed(ctx, run, commit.Due(reversals)); err != nil {
		return nil, err
	}
	return commit.Locks(undoRequest(run, commit.Due(reversals)))
}

func outcomeOf(r *commit.Reversal) api.UndoOutcome {
	// A directory in which only entries came or went can have its mode put back. One that the run made stays as it is once
	// another run has used it.
	sameDir := r.IsDir() && r.Now != nil && (r.Now.Mode == 0 || r.Before != nil && r.After != nil && r.Now.SameButTimes(r.After.Attr))
	switch {
	case r.IsNow(r.Before, r.BeforeSHA256):
		return api.UndoAlready
	case !r.IsNow(r.After, r.SHA256) && !sameDir:
		return api.UndoChanged
	case r.Before == nil:
		return api.UndoRemoved
	}
	return api.UndoRestored
}

// markObstructed counts as changed what cannot come back because a later file stands where it needs a directory, or the
// reverse.
func (r *Reviewer) markObstructed(ctx context.Context, run *access.Run, due []*commit.Reversal) error {
	if !slices.ContainsFunc(due, func(rev *commit.Reversal) bool { return rev.Now == nil }) {
		return nil
	}
	req := undoRequest(run, due)
	for i, change := range req.Changes {
		req.Changes[i].Empty = change.Op == api.OpMkdir && due[i].Now == nil // so that it counts as a creation
	}
	obstructed, err := r.Commits.Obstructed(ctx, req)
	for i := range obstructed {
		if obstructed[i] {
			due[i].Outcome = api.UndoChanged
		}
	}
	return err
}
