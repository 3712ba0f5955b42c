package console

import (
	"html/template"
	"net/url"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

const runsPerPage = 50

// runsView is a page of the runs that a search finds, newest first.
type runsView struct {
	Search        url.Values
	States        []string
	Runs          []api.Run
	Older, Newest template.URL
}

func loadRuns(v *visit) (*runsView, error) {
	page := &runsView{Search: v.form, States: []string{
		string(api.StateRunning), string(api.ReviewHeld), string(api.StateFinished), string(api.StateLost), string(api.StateRefused),
	}}
	filter := api.RunFilter{Text: strings.TrimSpace(v.form.Get("text")), Notable: !v.form.Has("all"), Limit: runsPerPage + 1}
	if state := v.form.Get("state"); state == string(api.ReviewHeld) {
		filter.Review = api.ReviewHeld
	} else {
		filter.State = api.RunState(state)
	}
	var err error
	if typed := v.form.Get("path"); typed != "" {
		filter.Path, err = grant.CleanPath(typed)
	}
	if until := v.form.Get("until"); until != "" && err == nil {
		err, page.Newest = filter.Until.UnmarshalText([]byte(until)), v.linkWith("until", "")
	}
	if err != nil {
		return nil, api.Errorf(api.CodeInvalid, "cannot search: %v", err)
	}
	page.Runs, err = v.client.Runs(v.ctx, filter)
	if len(page.Runs) > runsPerPage {
		page.Runs = page.Runs[:runsPerPage]
		page.Older = v.linkWith("until", page.Runs[runsPerPage-1].Started.Format(time.RFC3339Nano))
	}
	return page, err
}
