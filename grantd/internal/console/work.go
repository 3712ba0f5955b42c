package console

import (
	"html/template"
	"net/url"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/diff"
	"github.com/grantfs/grantfs/grantd/grant"
)

// work names changes that wait for review: those that a run holds, or else those of a workspace's fork.
type work struct {
	Run       string
	Workspace grant.Workspace
	Fork      string
}

// String returns the work as the value of a form's item.
func (w work) String() string {
	if w.Run != "" {
		return url.Values{"run": {w.Run}}.Encode()
	}
	return url.Values{"workspace": {w.Workspace.String()}, "fork": {w.Fork}}.Encode()
}

// Link returns the address of the page on which to review it.
func (w work) Link() template.URL {
	if w.Run != "" {
		return link("runs/" + url.PathEscape(w.Run))
	}
	return link("fork", "workspace", w.Workspace.String(), "fork", w.Fork)
}

func workOf(values url.Values) (w work, err error) {
	if run := values.Get("run"); run != "" {
		return work{Run: run}, nil
	}
	w.Fork = values.Get("fork")
	w.Workspace, err = workspaceOf(values)
	return w, err
}

func workspaceOf(values url.Values) (grant.Workspace, error) {
	w, err := grant.ParseWorkspace(values.Get("workspace"))
	if err != nil {
		return w, api.Errorf(api.CodeInvalid, "%v", err)
	}
	return w, nil
}

// chosenWork returns the work that a decision is about, and the files that it names. It refuses a decision from a page of
// changes that no longer shows what waits.
func (v *visit) chosenWork() (chosen []work, paths []string, _ error) {
	items, err := v.chosen()
	if err != nil {
		return nil, nil, err
	}
	for _, item := range items {
		values, err := url.ParseQuery(item)
		if err != nil {
			return nil, nil, api.Errorf(api.CodeInvalid, "%.100q names no run or fork", item)
		}
		w, err := workOf(values)
		if err != nil {
			return nil, nil, err
		}
		if v.form.Has("seen") {
			if err := v.checkSeen(w); err != nil {
				return nil, nil, err
			}
		}
		chosen = append(chosen, w)
	}
	paths, err = v.paths()
	return chosen, paths, err
}

func (v *visit) checkSeen(w work) error {
	if w.Run != "" {
		run, err := v.client.FindRun(v.ctx, w.Run)
		if err != nil {
			return err
		}
		w.Run, w.Workspace = run.ID, run.Workspace
	}
	return v.read(w.Workspace, w.Run, func(r *reader) (err error) {
		var all []diff.Difference
		if w.Run != "" {
			all, err = diff.List(v.ctx, r.RunClient, w.Run, nil)
		} else {
			all, err = v.forkChanges(r, w.Fork)
		}
		if err == nil && seen(all) != v.form.Get("seen") {
			err = api.WithHint(api.Errorf(api.CodeConflict, "the changes are no longer those that the page showed, so nothing was done"), "look at them again")
		}
		return err
	})
}
