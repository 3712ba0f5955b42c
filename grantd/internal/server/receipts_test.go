package server_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/conf"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

// stored waits for grantd to put an edition of a run's receipt in the bucket by itself, and verifies it.
func (w *fixture) stored(run string, edition int) *receipt.Receipt {
	w.t.Helper()
	var text string
	eventually(w.t, "the receipt", func() (ok bool) {
		text, ok = w.Get(fmt.Sprintf(".grantfs/receipts/%s/%d.json", run, edition))
		return ok
	})
	r := must(receipt.Parse([]byte(text)))(w.t)
	check(w.t, r.Verify(must(w.Client.Keys(w.ctx))(w.t)))
	return r
}

// verified gets a run's receipt from grantd, and verifies it.
func (w *fixture) verified(run string) *receipt.Receipt {
	w.t.Helper()
	r := must(w.Client.Receipt(w.ctx, run))(w.t)
	check(w.t, r.Verify(must(w.Client.Keys(w.ctx))(w.t)))
	return r
}

func logOf(r *receipt.Receipt) (lines []string) {
	for _, e := range r.Events {
		lines = append(lines, fmt.Sprint(e.Kind, " ", e.Subject(), strings.Repeat("+", int(e.Repeats))))
	}
	return lines
}

func TestAReceiptHasEveryEventAndGrant(t *testing.T) {
	w := newFixture(t)
	node := w.Remote("node-1")
	root := w.mint(w.Client, "planner", grant.Scope{Read: []string{"src", "public"}, MayAsk: true})
	planner := must(w.start(node, root, "planner"))(t)
	token := must(planner.Delegate(w.ctx, api.Delegation{Agent: "builder", Scope: grant.Scope{Read: []string{"src"}, MayAsk: true}}))(t).Token
	builder := must(w.start(node, token, "builder"))(t)
	for range 4 {
		wantError(t, errOf(w.commit(builder, "src/a")), api.CodeDenied, "")
	}
	must(builder.Ask(w.ctx, api.AskRequest{ID: api.NewID(), Scope: reading("public"), Reason: "for the schema"}))(t)
	must(w.commit(builder, "outputs/a"))(t)
	check(t, builder.Report(w.ctx, []receipt.Event{{Seq: 1, Time: time.Now(), Kind: receipt.Read, Path: "public/schema", Version: "v"}}))
	wantError(t, builder.Report(w.ctx, []receipt.Event{{Seq: 2, Kind: receipt.Published, Path: "x"}}), api.CodeInvalid, "cannot report")
	wantError(t, builder.Report(w.ctx, []receipt.Event{{Seq: 3, Kind: receipt.Staged, Path: "x"}}), api.CodeConflict, "a gap")
	wantError(t, errOf(w.Client.Receipt(w.ctx, builder.ID())), api.CodeConflict, "still running")
	check(t, builder.Finish(w.ctx, receipt.Exit{Workload: 1}))

	r := w.stored(builder.ID(), 1)
	wantList(t, "the log", logOf(r), "refused src/a", "amended read public", "published outputs/a", "read public/schema", "refused src/a++")
	want(t, "the parent", r.Run.Parent, planner.ID())
	want(t, "the widening's reason", r.Grants[1].Revisions[1].Reason, "for the schema")
	want(t, "the length of the digest", len(r.Events[2].SHA256), 64)

	retry := must(w.start(node, token, "builder"))(t)
	want(t, "what the retry follows", must(w.Client.FindRun(w.ctx, retry.ID()))(t).Follows, receipt.Link{Run: builder.ID(), As: receipt.Retry})
	wantList(t, "the later runs", w.verified(builder.ID()).Later, receipt.Link{Run: retry.ID(), As: receipt.Retry})

	must(w.Client.RotateKeys(w.ctx))(t)
	check(t, r.Verify(must(w.Client.Keys(w.ctx))(t)))
	must(w.Client.Revoke(w.ctx, w.claims(root).ID))(t)
	check(t, planner.Finish(w.ctx, receipt.Exit{Stop: receipt.Revoked}))
	r = w.verified(planner.ID())
	wantList(t, "the children", r.Later, receipt.Link{Run: builder.ID(), As: receipt.Child}, receipt.Link{Run: retry.ID(), As: receipt.Child})
	want(t, "the revoked grant", r.Revoked.Grant, w.claims(root).ID)

	keys := must(w.Client.Keys(w.ctx))(t)
	check(t, must(w.Remote("planner").Receipt(w.ctx, builder.ID()))(t).Verify(keys))
	partial := must(w.Remote("builder").Receipt(w.ctx, builder.ID()))(t)
	if err := partial.Verify(keys); !errors.Is(err, receipt.ErrWithheld) || partial.Grants[0].Revisions != nil {
		t.Errorf("the builder sees its parent's grant: %v", err)
	}
	wantError(t, errOf(w.Remote("bob").Receipt(w.ctx, builder.ID())), api.CodeNotFound, "")
}

func TestALostRunIsSealedAndThenSealedAgain(t *testing.T) {
	w := newFixture(t, func(c *grantd.Config) { c.LostAfter = conf.Duration(time.Second) })
	run := w.Run(w.Mint(everything))
	want(t, "the state", w.stored(run.ID(), 1).Run.State, api.StateLost)

	check(t, run.Finish(w.ctx, receipt.Exit{Unpublished: true}))
	want(t, "the state", w.stored(run.ID(), 2).Run.State, api.StateFinished)

	must(w.commit(run, "late"))(t)
	wantList(t, "the log after a late recovery", logOf(w.stored(run.ID(), 3)), "published late")
	want(t, "the newest edition", w.verified(run.ID()).Edition, 3)
}

func TestSealingOutlastsTheStoreAndGrantd(t *testing.T) {
	w := newFixture(t)
	run := w.Run(w.Mint(everything))
	must(w.commit(run, "a"))(t)
	away := w.Proxy.Inject(s3proxy.Status(http.StatusForbidden, "AccessDenied"), s3proxy.Key("/receipts/"))
	check(t, run.Finish(w.ctx, receipt.Exit{}))
	eventually(t, "an attempt", func() bool { return away.Hits() > 0 })
	w.Stop()
	away.Remove()
	w.Restart()
	wantList(t, "the log", logOf(w.stored(run.ID(), 1)), "published a")
}

func TestAReceiptThatNoWorkspaceTakesWaitsToBeAskedFor(t *testing.T) {
	const monitor = "127.0.0.1:9464"
	w := newFixture(t, func(c *grantd.Config) { c.LostAfter, c.Monitor = conf.Duration(time.Second), monitor })
	barred := w.Proxy.Inject(s3proxy.Status(http.StatusForbidden, "AccessDenied"))
	run := w.Run(w.Mint(everything))
	check(t, run.Finish(w.ctx, receipt.Exit{}))
	eventually(t, "no receipt to be due", func() bool {
		reply := must(http.DefaultClient.Do(must(http.NewRequestWithContext(w.ctx, http.MethodGet, "http://"+monitor+"/metrics", nil))(t)))(t)
		defer reply.Body.Close()
		return strings.Contains(string(must(io.ReadAll(reply.Body))(t)), "grantd_receipts_due 0")
	})
	barred.Remove()
	w.stored(run.ID(), must(w.Client.Receipt(w.ctx, run.ID()))(t).Edition)
}

func TestAnImplicitRunIsSealedWhenItsGrantEnds(t *testing.T) {
	w := newFixture(t, func(c *grantd.Config) { c.LostAfter = conf.Duration(time.Second) })
	token := w.Mint(everything)
	must(w.Client.Workspace(token).Put(w.ctx, "a", text("a", "")))(t)
	must(w.Client.Revoke(w.ctx, w.claims(token).ID))(t)
	wantList(t, "the log", logOf(w.stored(must(w.Client.FindRun(w.ctx, "last"))(t).ID, 1)), "published a")
}

func TestRunsAreFiltered(t *testing.T) {
	w := newFixture(t)
	alice, names := w.Remote("alice"), map[string]string{}
	start := func(name, token string, info api.RunInfo, paths ...string) *api.RunClient {
		info.Kind = api.KindMount
		req := api.StartRequest{ID: api.NewID(), Token: token, RunInfo: info}
		names[req.ID] = name
		if _, err := w.Client.StartRun(w.ctx, req); err == nil {
			must(w.commit(w.Client.As(req.ID), paths...))(t)
		}
		return w.Client.As(req.ID)
	}
	scope := grant.Scope{Write: []string{"team"}}
	root, other := w.mint(alice, "planner", scope), w.Mint(everything)
	child := must(w.delegate(w.Client, root, "builder", scope))(t)
	check(t, start("a", root, api.RunInfo{Node: "n1", Container: "c1"}, "team/src/x").Finish(w.ctx, receipt.Exit{}))
	middle := time.Now()
	pod := start("b", child, api.RunInfo{Node: "n2", Pod: "p", Container: "c2"}, "team/src2", "team/src.go")
	check(t, pod.Report(w.ctx, []receipt.Event{{Seq: 1, Kind: receipt.Exec, Target: "c3"}}))
	start("c", other, api.RunInfo{Node: "n1"}, "team/src/y")
	must(w.Client.Revoke(w.ctx, w.claims(child).ID))(t)
	start("revoked", child, api.RunInfo{Node: "n2"})
	start("forged", child+"x", api.RunInfo{Node: "n1", Command: slices.Repeat([]string{"long"}, 5000)})
	privileged := api.StartRequest{ID: api.NewID(), Token: root, RunInfo: api.RunInfo{Container: "c4"}}
	names[privileged.ID] = "privileged"
	check(t, w.Remote("node-1").RefuseStart(w.ctx, privileged, io.EOF))

	list := func(by *api.Client, f api.RunFilter) string {
		var got []string
		for _, run := range must(by.Runs(w.ctx, f))(t) {
			got = append(got, names[run.ID])
		}
		return strings.Join(got, " ")
	}
	for filter, runs := range map[api.RunFilter]string{
		{}: "c b a", {Limit: 1}: "c",
		{Path: "team/src"}: "c a", {Path: "team/src/x"}: "a", {Path: "team/s"}: "", {Path: "team", Node: "n1"}: "c a",
		{Agent: "builder"}: "b", {User: "alice"}: "b a",
		{Grant: w.claims(root).ShortID()}: "b a", {Grant: w.claims(child).ID}: "b",
		{Pod: "p"}: "b", {Container: "c1"}: "a", {Container: "c3"}: "b",
		{State: api.StateRunning}: "c b", {Since: middle}: "c b", {Until: middle}: "a",
		{State: api.StateRefused}:                  "privileged forged revoked",
		{State: api.StateRefused, User: "alice"}:   "privileged revoked",
		{State: api.StateRefused, Container: "c4"}: "privileged",
	} {
		want(t, fmt.Sprintf("the list for %+v", filter), list(w.Client, filter), runs)
	}
	want(t, "alice's list", list(alice, api.RunFilter{Path: "team"}), "b a")
	want(t, "alice's refused starts", list(alice, api.RunFilter{State: api.StateRefused}), "privileged revoked")
	want(t, "bob's refused starts", list(w.Remote("bob"), api.RunFilter{State: api.StateRefused}), "")
	wantError(t, errOf(w.Client.Runs(w.ctx, api.RunFilter{State: "gone"})), api.CodeInvalid, "running, finished")
	wantError(t, errOf(w.Client.Runs(w.ctx, api.RunFilter{Since: time.Now().AddDate(900, 0, 0)})), api.CodeInvalid, "since")
}
