package server_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

var asking = grant.Scope{Read: []string{"src"}, MayAsk: true}

func askFor(scope grant.Scope) api.AskRequest {
	return api.AskRequest{ID: api.NewID(), Scope: scope, Reason: "to see"}
}

// pending files a request that waits for a person. outcome waits for its end.
func (w *fixture) pending(run *api.RunClient, scope grant.Scope) (id string, outcome func() (api.ScopeRequest, error)) {
	w.t.Helper()
	ask := askFor(scope)
	outcome = sync.OnceValues(func() (q api.ScopeRequest, err error) {
		err = api.Retry(w.ctx, func() error { q, err = run.Ask(w.ctx, ask); return err })
		return q, err
	})
	go func() { _, _ = outcome() }() // the test reads the result
	eventually(w.t, "the request to be filed", func() bool {
		return slices.ContainsFunc(must(w.Client.Requests(w.ctx, false))(w.t), func(q api.ScopeRequest) bool { return q.ID == ask.ID })
	})
	return ask.ID, outcome
}

func TestApprovalWidensTheRunningGrant(t *testing.T) {
	w := newFixture(t)
	w.Put("docs/a", "text")
	token := w.mint(w.Remote("alice"), "builder", asking)
	run := must(w.start(w.Remote("node-1"), token, "builder"))(t)
	id, outcome := w.pending(run, reading("docs"))
	want(t, "the entries before", len(must(run.Stat(w.ctx, "docs/a"))(t)), 0)
	want(t, "the requests that a stranger sees", len(must(w.Remote("bob").Requests(w.ctx, true))(t)), 0)
	for name, refusal := range map[string]*api.Error{
		"builder": {Code: api.CodeDenied, Message: "its own request"},
		"node-1":  {Code: api.CodeDenied, Message: "its own request"},
		"auditor": {Code: api.CodeDenied, Message: "cannot decide"},
		"bob":     {Code: api.CodeNotFound, Message: "no request"},
	} {
		wantError(t, errOf(w.Remote(name).Approve(w.ctx, id, "")), refusal.Code, refusal.Message)
	}

	w.Restart()
	must(w.Remote("approver").Approve(w.ctx, id[:8], "go on"))(t)
	if q := must(outcome())(t); q.State != api.RequestApproved || q.DecidedBy != "approver" || q.Answer != "go on" {
		t.Errorf("the asker is told %+v", q)
	}
	next, _ := w.watch(run, 0)
	wider := next().Token
	want(t, "the run's token", must(run.Token(w.ctx))(t), wider)
	want(t, "the entries after", len(must(run.Stat(w.ctx, "docs/a"))(t)), 1)
	wantError(t, errOf(w.Client.Deny(w.ctx, id, "")), api.CodeConflict, "already approved")

	must(w.Client.Revoke(w.ctx, w.claims(token).ID))(t)
	wantError(t, errOf(w.start(w.Client, wider, "")), api.CodeRevoked, "")
}

func TestAskForAHost(t *testing.T) {
	w := newFixture(t)
	run := w.Run(w.mint(w.Client, "builder", asking))
	id, outcome := w.pending(run, grant.Scope{Egress: []string{"PyPI.org."}})
	wantError(t, errOf(w.Remote("approver").Approve(w.ctx, id, "")), api.CodeDenied, "could connect to pypi.org:80")
	must(w.Client.Approve(w.ctx, id, ""))(t)
	want(t, "the request's state", must(outcome())(t).State, api.RequestApproved)
	if got := w.claims(must(run.Token(w.ctx))(t)).Egress; !slices.Equal(got, []string{"pypi.org"}) {
		t.Errorf("the run's hosts are %q", got)
	}
	wantError(t, errOf(run.Ask(w.ctx, askFor(grant.Scope{Network: grant.OpenNetwork}))), api.CodeInvalid, "mint a new one")
}

func TestApprovalStaysWithinTheApproverAndTheParent(t *testing.T) {
	w := newFixture(t)
	parent := w.mint(w.Remote("alice"), "planner", asking)
	id, outcome := w.pending(w.Run(parent), reading("finance"))
	wantError(t, errOf(w.Remote("approver").Approve(w.ctx, id, "")), api.CodeDenied, "could read finance")
	must(w.Remote("alice").Deny(w.ctx, id, "no need"))(t)
	want(t, "the state", must(outcome())(t).State, api.RequestDenied)

	child := w.Run(must(w.delegate(w.Client, parent, "builder", asking))(t))
	if q := must(child.Ask(w.ctx, askFor(reading("public"))))(t); q.State != api.RequestDenied || q.DecidedBy != "policy" {
		t.Errorf("a child that asks for more than its parent has is told %+v", q)
	}

	own, _ := w.pending(w.Run(w.mint(w.Client, "", asking)), reading("docs"))
	wantError(t, errOf(w.Client.Approve(w.ctx, own, "")), api.CodeDenied, "its own request")
}

func TestPolicyDecidesRequests(t *testing.T) {
	w := newFixture(t)
	run := w.Run(w.mint(w.Remote("bob"), "builder", asking))
	// No approval may undo another that is made at the same time.
	var wg sync.WaitGroup
	for i := range 8 {
		wg.Go(func() {
			if q, err := run.Ask(w.ctx, askFor(reading(fmt.Sprint("public/", i)))); err != nil || q.State != api.RequestApproved {
				t.Errorf("got %+v, %v", q, err)
			}
		})
	}
	wg.Wait()
	want(t, "the number of allow patterns", len(w.claims(must(run.Token(w.ctx))(t)).Allow), 9)
	want(t, "the answer", must(run.Ask(w.ctx, askFor(reading("docs"))))(t).Answer, "mint a new grant instead")
	want(t, "time, under a rule with no ttl", must(run.Ask(w.ctx, askFor(grant.Scope{TTL: 2 * grant.DefaultTTL})))(t).State, api.RequestDenied)
}

func TestTheOwnerAnswersASandboxInItsOwnName(t *testing.T) {
	w := newFixture(t)
	token := w.mint(w.Client, "", asking)
	id, _ := w.pending(must(w.start(w.Client, token, ""))(t), reading("docs"))
	must(w.Client.Approve(w.ctx, id, ""))(t)
}

func TestRequestsThatAreRefusedOrExpire(t *testing.T) {
	w := newFixture(t)
	token := w.Mint(asking)
	run := w.Run(token)
	wantError(t, errOf(w.Run(w.Mint(reading("src"))).Ask(w.ctx, askFor(reading("docs")))), api.CodeDenied, "--may-ask")
	wantError(t, errOf(run.Ask(w.ctx, askFor(grant.Scope{}))), api.CodeInvalid, "asks for nothing")
	wantError(t, errOf(run.Ask(w.ctx, askFor(reading("../x")))), api.CodeInvalid, "..")
	wantError(t, errOf(run.Ask(w.ctx, api.AskRequest{ID: api.NewID(), Scope: reading("docs"), Reason: strings.Repeat("a", 5000)})), api.CodeInvalid, "at most 4096")
	had := must(w.Run(w.Mint(asking)).Ask(w.ctx, api.AskRequest{ID: api.NewID(), Scope: reading("src/a")}))(t)
	want(t, "the answer to a request for nothing new", had.Answer, "the grant already allows that")

	brief := askFor(reading("docs"))
	brief.Wait = grant.Duration(50 * time.Millisecond)
	want(t, "the state after silence", must(run.Ask(w.ctx, brief))(t).State, api.RequestUnanswered)
	wantError(t, errOf(w.Client.Approve(w.ctx, brief.ID, "")), api.CodeConflict, "already unanswered")
	wantError(t, errOf(w.Run(token).Ask(w.ctx, brief)), api.CodeConflict, "another request has the id")
	want(t, "the token", must(run.Token(w.ctx))(t), token)

	for range 16 {
		w.pending(run, reading("docs"))
	}
	wantError(t, errOf(run.Ask(w.ctx, askFor(reading("docs")))), api.CodeInvalid, "16 pending")
	must(w.Client.Revoke(w.ctx, w.claims(token).ID))(t)
	want(t, "the requests pending after a revocation", len(must(w.Client.Requests(w.ctx, false))(t)), 0)
}
