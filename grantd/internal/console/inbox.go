package console

import (
	"slices"

	"github.com/grantfs/grantfs/grantd/api"
)

const (
	// maxWaiting is how many of the newest runs that wait for review the inbox has.
	maxWaiting  = 1000
	workPerPage = 100
)

// inboxView is all that waits for the viewer.
type inboxView struct {
	Requests []request
	Waiting  []waiting
	Paging   paging
	// Limit is set if older runs may be left out.
	Limit int
}

// waiting is work, with the runs that made it, oldest first.
type waiting struct {
	Work work
	Runs []api.Run
}

func loadInbox(v *visit) (page inboxView, err error) {
	page.Requests, err = v.requests("")
	if err != nil {
		return page, err
	}
	runs, err := v.client.Runs(v.ctx, api.RunFilter{Review: api.ReviewHeld, Limit: maxWaiting})
	if len(runs) == maxWaiting {
		page.Limit = maxWaiting
	}
	page.Waiting, page.Paging = pageOf(v, groupWork(runs), workPerPage)
	return page, err
}

// groupWork gathers the runs of each fork. runs are newest first, and the result oldest first.
func groupWork(runs []api.Run) (all []waiting) {
	at := map[work]int{}
	add := func(w work, run api.Run) {
		if _, listed := at[w]; !listed {
			at[w], all = len(all), append(all, waiting{Work: w})
		}
		all[at[w]].Runs = append(all[at[w]].Runs, run)
	}
	for _, run := range slices.Backward(runs) {
		if run.Fork != "" {
			add(work{Workspace: run.Workspace, Fork: run.Fork}, run)
		}
		// A run that is holding has changes that did not reach its fork.
		if run.Fork == "" || run.Holding != "" {
			add(work{Run: run.ID}, run)
		}
	}
	return all
}

// navView is the bar above every view.
type navView struct {
	Viewer  string
	Waiting int
}

func loadNav(v *visit) (navView, error) {
	requests, err := v.client.Requests(v.ctx, false)
	if err != nil {
		return navView{}, err
	}
	runs, err := v.client.Runs(v.ctx, api.RunFilter{Review: api.ReviewHeld, Limit: maxWaiting})
	return navView{v.viewer.Name, len(requests) + len(groupWork(runs))}, err
}
