package console

import (
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/diff"
)

// forkView is the page of one fork.
type forkView struct {
	Work    work
	Changes changes
}

func loadFork(v *visit) (*forkView, error) {
	w, err := workOf(v.form)
	if err != nil {
		return nil, err
	}
	page := &forkView{Work: w}
	return page, v.read(w.Workspace, "", func(r *reader) error {
		all, err := v.forkChanges(r, w.Fork)
		if err != nil {
			return err
		}
		page.Changes = v.listChanges(all)
		if err := v.markConflicts(r, page.Changes.Rows); err != nil {
			return err
		}
		return v.addPatches(r, page.Changes.Rows)
	})
}

func (v *visit) forkChanges(r *reader, fork string) ([]diff.Difference, error) {
	effects, err := r.ForkChanges(v.ctx, api.ForkSelection{Fork: fork})
	all := make([]diff.Difference, len(effects))
	for i, e := range effects {
		e.InFork = true
		all[i] = diff.Made(e)
	}
	return all, err
}

// markConflicts marks the files that the workspace no longer has as the fork found them, nor as it left them.
func (v *visit) markConflicts(r *reader, rows []change) error {
	paths := make([]string, len(rows))
	for i, row := range rows {
		paths[i] = row.Path
	}
	entries, err := r.Stat(v.ctx, paths...)
	version := func(e *api.Entry) string {
		if e == nil {
			return ""
		}
		return e.Version
	}
	for i, row := range rows {
		var now string
		if at := slices.IndexFunc(entries, func(e api.Entry) bool { return e.Path == row.Path }); at >= 0 {
			now = entries[at].Version
		}
		rows[i].Conflict = !row.IsDir() && now != version(row.Before) && now != version(row.After)
	}
	return err
}
