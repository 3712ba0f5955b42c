package console

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/grantd/report"
)

// maxConflicts is how many conflicts of a merge one form settles.
const maxConflicts = 200

// unsettled is a merge that conflicts have stopped.
type unsettled struct {
	// Repeat is the form that asks for the same merge again.
	Repeat    url.Values
	Conflicts []api.Conflict
	Total     int
}

// mergeWork applies each chosen run's changes, and merges the chosen forks of each workspace together.
func mergeWork(v *visit, out *outcomes) error {
	chosen, paths, err := v.chosenWork()
	var workspaces []grant.Workspace
	forks := map[grant.Workspace][]string{}
	for _, w := range chosen {
		if w.Run != "" {
			v.decideHeld(out, w.Run, paths, "apply", "Applied", (*api.RunClient).Apply)
			continue
		}
		if forks[w.Workspace] == nil {
			workspaces = append(workspaces, w.Workspace)
		}
		forks[w.Workspace] = append(forks[w.Workspace], w.Fork)
	}
	for _, w := range workspaces {
		if err := v.mergeForks(out, w, api.MergeRequest{Forks: forks[w], Without: paths}); err != nil {
			out.failed(v.explain(err))
		}
	}
	return err
}

// discardWork discards each chosen run's changes, and removes each chosen fork.
func discardWork(v *visit, out *outcomes) error {
	chosen, paths, err := v.chosenWork()
	for _, w := range chosen {
		if w.Run != "" {
			v.decideHeld(out, w.Run, paths, "discard", "Discarded", (*api.RunClient).Discard)
			continue
		}
		if len(paths) > 0 {
			return api.WithHint(api.Errorf(api.CodeInvalid, "a fork can only be discarded whole"), "merge it without those files")
		}
		err := v.write(w.Workspace, api.RunInfo{Command: []string{"remove", w.Fork}}, func(j *job) error {
			return j.RemoveFork(v.ctx, api.RemoveForkRequest{Fork: w.Fork, Force: true})
		})
		if err != nil {
			out.failed(v.explain(err))
		} else {
			out.done("", "Removed fork %s.", w.Fork)
		}
	}
	return err
}

// heldCall is Apply or Discard.
type heldCall func(*api.RunClient, context.Context, api.HeldRequest) ([]api.HeldChange, error)

func (v *visit) decideHeld(out *outcomes, ref string, paths []string, verb, done string, call heldCall) {
	run, err := v.client.FindRun(v.ctx, ref)
	if err == nil {
		err = v.write(run.Workspace, api.RunInfo{View: run.ID, Command: []string{verb, run.ID}}, func(j *job) error {
			changes, err := call(j.RunClient, v.ctx, api.HeldRequest{Run: run.ID, Paths: paths, Force: v.form.Has("force")})
			if err == nil && len(changes) == 0 {
				err = api.Errorf(api.CodeConflict, "run %s holds no changes", report.ShortID(run.ID))
			}
			if err == nil {
				out.done(run.ID, "%s %s of %s.", done, report.Count(len(changes), "change"), run.Agent)
			}
			return err
		})
	}
	if err != nil {
		failure := v.explain(err)
		failure.Hint = strings.Replace(failure.Hint, "use --force to apply over a newer version", `tick "Replace newer versions" on the run's page`, 1)
		out.failed(failure)
	}
}

func (v *visit) mergeForks(out *outcomes, w grant.Workspace, req api.MergeRequest) (err error) {
	req.Ours, req.Theirs, err = v.settlements()
	if err != nil {
		return err
	}
	return v.write(w, api.RunInfo{Command: append([]string{"merge"}, req.Forks...)}, func(j *job) error {
		merged, err := j.Merge(v.ctx, req)
		switch {
		case err != nil:
			return err
		case merged.Done:
			out.done(j.ID(), "Merged %s: %s.", report.Sample(req.Forks), report.Count(len(merged.Changes), "change"))
			return nil
		}
		repeat := url.Values{}
		for name, values := range v.form {
			if slices.Contains([]string{"seen", "selected", "path"}, name) || strings.HasPrefix(name, settlePrefix) {
				repeat[name] = values
			}
		}
		for _, fork := range req.Forks {
			repeat.Add("item", work{Workspace: w, Fork: fork}.String())
		}
		n := len(merged.Conflicts)
		out.Unsettled = append(out.Unsettled, unsettled{repeat, merged.Conflicts[:min(n, maxConflicts)], n})
		return api.Errorf(api.CodeConflict, "cannot merge %s: %s, so nothing was merged", report.Sample(req.Forks), report.Count(n, "conflict"))
	})
}

// settlePrefix and an escaped path name the field that says whose version of that file a merge is to take.
const settlePrefix = "settle:"

func (v *visit) settlements() (ours, theirs []string, _ error) {
	for name, values := range v.form {
		escaped, ok := strings.CutPrefix(name, settlePrefix)
		if !ok {
			continue
		}
		path, err := unescapePaths([]string{escaped})
		switch side := values[len(values)-1]; {
		case err != nil:
			return nil, nil, err
		case side == "ours":
			ours = append(ours, path...)
		case side == "theirs":
			theirs = append(theirs, path...)
		default:
			return nil, nil, api.Errorf(api.CodeInvalid, "a conflict is settled as ours or theirs, not %.40q", side)
		}
	}
	return ours, theirs, nil
}

func undo(v *visit, out *outcomes) error {
	paths, err := v.paths()
	if err != nil {
		return err
	}
	run, err := v.client.FindRun(v.ctx, v.form.Get("run"))
	if err != nil {
		return err
	}
	info := api.RunInfo{Follows: receipt.Link{Run: run.ID, As: receipt.Undo}, Command: []string{"undo", run.ID}}
	return v.write(run.Workspace, info, func(j *job) error {
		undone, err := j.Undo(v.ctx, api.UndoRequest{Selection: api.Selection{Run: run.ID, Paths: paths}})
		if err != nil {
			return err
		}
		var left []string
		changed := 0
		for _, u := range undone {
			switch u.Outcome {
			case api.UndoChanged:
				left = append(left, u.Path+" (changed since)")
			case api.UndoGone:
				left = append(left, u.Path+" (not in history)")
			case api.UndoRestored, api.UndoRemoved:
				changed++
			}
		}
		switch {
		case len(left) > 0:
			return &api.Error{
				Code: api.CodeConflict, Message: fmt.Sprintf("cannot undo %s, so nothing was undone", report.Sample(left)),
				Hint: "undo later runs first, or select the other files",
			}
		case changed == 0:
			return api.Errorf(api.CodeConflict, "run %s has nothing left to undo there", report.ShortID(run.ID))
		}
		out.done(j.ID(), "Undid %s of %s.", report.Count(changed, "change"), run.Agent)
		return nil
	})
}
