package server_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// told returns what a caller is told of all that has happened so far, as each update's kind and its record's id.
func (w *fixture) told(c *api.Client) (updates []string) {
	w.t.Helper()
	caughtUp := errors.New("caught up")
	err := c.Updates(w.ctx, 0, func(u api.Update) error {
		switch {
		case u.Kind == api.UpdateHeartbeat:
			return caughtUp
		case u.Request != nil:
			updates = append(updates, about(u.Kind, u.Request.ID))
		case u.Run != nil:
			updates = append(updates, about(u.Kind, u.Run.ID))
		case u.Grant != nil:
			updates = append(updates, about(u.Kind, u.Grant.Claims.ID))
		}
		return nil
	})
	if !errors.Is(err, caughtUp) {
		w.t.Fatal(err)
	}
	return updates
}

func about(kind api.UpdateKind, id string) string { return fmt.Sprint(kind, " ", id) }

// following follows a caller's updates from now on. next skips to the next one of a kind.
func (w *fixture) following(c *api.Client) (next func(api.UpdateKind) api.Update, ended <-chan error) {
	ctx, stop := context.WithCancel(w.ctx)
	w.t.Cleanup(stop)
	updates, end := make(chan api.Update, 1000), make(chan error, 1)
	go func() { end <- c.FollowUpdates(ctx, func(u api.Update) error { updates <- u; return nil }) }()
	next = func(kind api.UpdateKind) api.Update {
		w.t.Helper()
		for timeout := time.After(testTimeout); ; {
			select {
			case u := <-updates:
				if u.Kind == kind {
					return u
				}
			case <-timeout:
				w.t.Fatalf("no %s came", kind)
			}
		}
	}
	next(api.UpdateReady)
	return next, end
}

func TestUpdatesTellEachCallerWhatItMaySee(t *testing.T) {
	w := newFixture(t)
	next, _ := w.following(w.Client)
	token := w.mint(w.Remote("alice"), "builder", grant.Scope{Read: []string{"src"}, Write: []string{"team"}, MayAsk: true})
	id := w.claims(token).ID
	run := must(w.start(w.Remote("node-2"), token, "builder"))(t)
	request, outcome := w.pending(run, reading("docs"))
	next(api.UpdateAsked)
	must(w.Client.Approve(w.ctx, request, ""))(t)
	must(outcome())(t)
	must(w.commit(run, "team/a"))(t)
	check(t, run.Finish(w.ctx, receipt.Exit{}))
	check(t, run.Finish(w.ctx, receipt.Exit{}))
	must(w.Client.Revoke(w.ctx, id))(t)

	started, published, ended := about(api.UpdateStarted, run.ID()), about(api.UpdatePublished, run.ID()), about(api.UpdateEnded, run.ID())
	asked, decided, changed := about(api.UpdateAsked, request), about(api.UpdateDecided, request), about(api.UpdateGrant, id)
	everything := []string{changed, started, asked, decided, changed, published, ended, changed}
	for name, updates := range map[string][]string{
		"alice": everything, "auditor": everything, "node-2": {started, published, ended}, "approver": {asked, decided}, "bob": nil,
	} {
		wantList(t, "what "+name+" is told", w.told(w.Remote(name)), updates...)
	}
	w.raw("", "GET", "/v1/updates", nil).want(t, http.StatusUnauthorized, "denied")
	w.raw("bob", "GET", "/v1/updates?after=soon", nil).want(t, http.StatusBadRequest, "whole number")
}

func TestUpdatesResumeAfterARestart(t *testing.T) {
	w := newFixture(t)
	run := w.Run(w.mint(w.Client, "builder", asking))
	next, _ := w.following(w.Client)
	w.Restart()

	// What the policy decides is never put to a person.
	byPolicy := must(run.Ask(w.ctx, askFor(reading("public"))))(t)
	ask := askFor(reading("docs"))
	ask.Wait = grant.Duration(time.Nanosecond)
	must(run.Ask(w.ctx, ask))(t)
	waiting, _ := w.pending(run, reading("docs"))
	want(t, "the first decided", next(api.UpdateDecided).Request.ID, byPolicy.ID)
	want(t, "the first asked", next(api.UpdateAsked).Request.ID, waiting)
	eventually(t, "the notice of the unanswered request", func() bool {
		return slices.Contains(w.told(w.Client), about(api.UpdateDecided, ask.ID))
	})
}

func TestUpdatesFollowThePolicy(t *testing.T) {
	var config *grantd.Config
	w := newFixture(t, func(c *grantd.Config) { config = c })
	_, ended := w.following(w.Remote("auditor"))
	policy := must(os.ReadFile(config.Policy))(t)
	check(t, os.WriteFile(config.Policy, regexp.MustCompile(`.*\{name: auditor.*\n`).ReplaceAll(policy, nil), 0o600))
	wantError(t, <-ended, api.CodeDenied, "")
}

func TestReviewFollowsWhatARunHolds(t *testing.T) {
	w := newFixture(t)
	operator := must(w.start(w.Client, w.mint(w.Client, "", everything), ""))(t)
	holding := func(scope grant.Scope, paths ...string) string {
		scope.Write = []string{"src"}
		run := must(w.start(w.Client, w.mint(w.Client, "builder", scope), ""))(t)
		for _, path := range paths {
			must(w.commit(run, path))(t)
		}
		check(t, run.Finish(w.ctx, receipt.Exit{}))
		return run.ID()
	}
	expect := func(run string, review api.Review) {
		t.Helper()
		want(t, "the review", must(w.Client.FindRun(w.ctx, run))(t).Review, review)
		held := must(w.Client.Runs(w.ctx, api.RunFilter{Review: api.ReviewHeld}))(t)
		want(t, "its being listed", slices.ContainsFunc(held, func(r api.Run) bool { return r.ID == run }), review == api.ReviewHeld)
	}
	expect(holding(grant.Scope{}, "src/direct"), "")

	partly := holding(grant.Scope{Mode: grant.Review}, "src/a", "src/b")
	must(operator.Apply(w.ctx, api.HeldRequest{Run: partly, Paths: []string{"src/a"}}))(t)
	expect(partly, api.ReviewHeld)
	must(operator.Discard(w.ctx, api.HeldRequest{Run: partly}))(t)
	expect(partly, api.ReviewApplied)
	want(t, "the review in the receipt", must(w.Client.Receipt(w.ctx, partly))(t).Run.Review, "")
	held, reviewed := about(api.UpdateHeld, partly), about(api.UpdateReviewed, partly)
	wantList(t, "the updates", slices.DeleteFunc(w.told(w.Client), func(u string) bool { return u != held && u != reviewed }),
		held, held, reviewed, reviewed)

	dropped := holding(grant.Scope{Mode: grant.Review}, "src/c")
	must(operator.Discard(w.ctx, api.HeldRequest{Run: dropped}))(t)
	expect(dropped, api.ReviewDiscarded)

	// A file that the run made and deleted again leaves nothing to review.
	files := w.Client.Workspace(w.mint(w.Client, "builder", grant.Scope{Mode: grant.Review, Write: []string{"src"}}))
	must(files.Put(w.ctx, "src/brief", text("x", "")))(t)
	brief := must(w.Client.Runs(w.ctx, api.RunFilter{Limit: 1}))(t)[0].ID
	expect(brief, api.ReviewHeld)
	must(files.Delete(w.ctx, "src/brief", api.AnyVersion))(t)
	expect(brief, "")

	forked := holding(grant.Scope{Fork: "f"}, "src/d")
	expect(forked, api.ReviewHeld)
	merger := must(w.start(w.Client, w.mint(w.Client, "", everything), ""))(t)
	must(merger.Merge(w.ctx, api.MergeRequest{Forks: []string{"f"}}))(t)
	check(t, merger.Finish(w.ctx, receipt.Exit{}))
	later := holding(grant.Scope{Fork: "f"}, "src/e")
	expect(forked, api.ReviewApplied)
	expect(later, api.ReviewHeld)
	must(operator.Undo(w.ctx, api.UndoRequest{Selection: api.Selection{Run: merger.ID()}}))(t)
	expect(forked, api.ReviewHeld)
	check(t, operator.RemoveFork(w.ctx, api.RemoveForkRequest{Fork: "f", Force: true}))
	expect(later, api.ReviewDiscarded)
	want(t, "a fork's cut being told as published", slices.Contains(w.told(w.Client), about(api.UpdatePublished, later)), false)

	wantError(t, errOf(w.Client.Runs(w.ctx, api.RunFilter{Review: "waiting"})), api.CodeInvalid, "held, applied")
}
