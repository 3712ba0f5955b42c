package console

import (
	"html/template"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/diff"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/grantd/report"
)

// maxCaptures is how many files of a capture a page names.
const maxCaptures = 200

// runView is the page of one run.
type runView struct {
	report.View
	Run      api.Run
	Work     work
	Requests []request
	Output   output
	Changes  changes
	// Unread, if set, is why the viewer can read nothing in the run's workspace.
	Unread *api.Error
	// Hidden counts the events that are left out, because the viewer may not read their paths.
	Hidden int
	// Captures are the first of CaptureCount files.
	Captures     []diff.Difference
	CaptureCount int
	CanUndo      bool
}

// CaptureLink returns the address of a captured file's own page.
func (p *runView) CaptureLink(path string) template.URL { return link("runs/"+p.Run.ID, "file", path) }

func loadRun(v *visit) (*runView, error) {
	run, err := v.client.FindRun(v.ctx, v.request.PathValue("run"))
	if err != nil {
		return nil, err
	}
	page := &runView{Run: run, Work: work{Run: run.ID}, CanUndo: api.CanFollow(&run, receipt.Undo) == nil}
	readable, outputFrom := func(string) bool { return false }, new(atomic.Int64)
	err = v.read(run.Workspace, run.ID, func(r *reader) error {
		all, err := diff.List(v.ctx, r.RunClient, run.ID, nil)
		if err != nil {
			return err
		}
		page.Changes = v.listChanges(all)
		captures := slices.DeleteFunc(all, func(d diff.Difference) bool { return !d.Capture || d.IsDir() })
		page.Captures, page.CaptureCount = captures[:min(len(captures), maxCaptures)], len(captures)
		readable, outputFrom = readablePaths(r.rules, run.ID, captures), &r.outputFrom
		return v.addPatches(r, page.Changes.Rows)
	})
	// An auditor may see a run and read none of its files, and a run outlasts its fork and its bucket.
	if code := api.CodeOf(err); code == api.CodeDenied || code == api.CodeNotFound {
		page.Unread, page.Changes = api.Flatten(err), changes{}
	} else if err != nil {
		return nil, err
	}
	if err := page.addReport(v, readable); err != nil {
		return nil, err
	}
	page.Output, err = v.outputOf(run, outputFrom)
	if err != nil || run.State != api.StateRunning {
		return page, err
	}
	page.Requests, err = v.requests(run.ID)
	return page, err
}

// readablePaths returns the test of whether an event of a run may name a path. captures are the files of the run's capture
// that grantd shows to rules: only it knows who may see a capture.
func readablePaths(rules *grant.Rules, run string, captures []diff.Difference) func(string) bool {
	own := slices.ContainsFunc(captures, func(d diff.Difference) bool { return strings.Contains(d.Path, run) })
	rules = rules.WithCaptures(func(of string) bool { return own && of == run })
	return func(path string) bool {
		if inSandbox, outside := strings.CutPrefix(path, "/"); outside {
			return own && rules.CheckCaptured(inSandbox).Allowed
		}
		return rules.Check(grant.Read, path, false).Allowed
	}
}

// addReport adds the sections that the page shares with the run's report, from the events whose paths are readable.
func (p *runView) addReport(v *visit, readable func(string) bool) error {
	var log report.Log
	err := v.client.Events(v.ctx, p.Run.ID, func(e receipt.Event) error {
		if e.Path != "" && !readable(e.Path) {
			p.Hidden++
			return nil
		}
		return log.Add(e)
	})
	if err != nil {
		return err
	}
	run := p.Run
	if p.Hidden > 0 {
		run.Holding = "" // it may name a path
	}
	page := &report.Page{Summary: log.Summary(run)}
	page.Family, err = report.FetchFamily(v.ctx, v.client, page.Summary)
	if err != nil {
		return err
	}
	if run.State != api.StateRunning {
		page.Verified, page.Proof = report.Verify(v.ctx, v.client, run.ID)
	}
	p.View = page.View(time.Now())
	return nil
}
