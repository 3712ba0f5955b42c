package console_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

var review = grant.Scope{Mode: grant.Review}

func TestAViewerSeesWhatThePresentPolicyAllows(t *testing.T) {
	f := newFixture(t)
	run := "views/runs/" + f.finished(grant.Scope{}, "team/plan", "team/key.pem", "other/notes")
	f.finished(grant.Scope{Fork: "f"}, "team/forked", "team/forked.pem")
	const files, fork = "views/files?workspace=s3://test&path=", "views/fork?workspace=s3://test&fork=f"
	f.signIn(f.Client).get(run).has("text of team/key.pem", "receipt verified")

	alice := f.signIn(f.Remote("alice"))
	alice.get(run).has("text of team/plan", "text of other/notes", "leaves out 1 event").lacks("key.pem")
	alice.get(run + "?file=team/key.pem").lacks("text of")
	alice.get(fork).has("text of team/forked").lacks("forked.pem")
	alice.get(files+"team").has("plan", "<b>tester</b>").lacks("key.pem")
	alice.get(files + "team/key.pem").is(http.StatusNotFound)

	f.signIn(f.Remote("auditor")).get(run).is(http.StatusOK).has("You cannot read them", "receipt verified").lacks("team/", "other/")

	bob := f.signIn(f.Remote("bob"))
	bob.get(run).is(http.StatusNotFound)
	bob.get("views/runs").lacks("tester")
	bob.get("views/grants").lacks("tester")
	bob.get("views/inbox").lacks("fork f")
	bob.get(files + "team").has("a run that you may not see").lacks("tester")

	f.setPolicy(policyFor(strings.Replace(access, `deny: "*.pem"`, `deny: ["*.pem", notes]`, 1), "alice"))
	f.eventually("bob's session to end with his key", func() bool { return bob.get("views/nav").status == http.StatusUnauthorized })
	alice.get(run).has("text of team/plan").lacks("other/notes")
}

func TestADecisionTakesTheViewersAuthorityAndName(t *testing.T) {
	f := newFixture(t)
	run := f.finished(review, "team/a", "other/b")
	item := "run=" + run
	f.signIn(f.Remote("auditor")).post("do/discard", "item", item).has("does not let auditor grant anything")
	f.signIn(f.Remote("bob")).post("do/merge", "item", item).has("no run")

	alice := f.signIn(f.Remote("alice"))
	alice.post("do/merge", "item", item).has("other/b").lacks("Applied")
	alice.post("do/merge", "item", item, "selected", "").has("nothing is selected")
	alice.post("do/merge", "item", item, "selected", "", "path", "").has("not an escaped path")
	alice.post("do/merge", "item", item, "selected", "", "path", "team%2Fa").has("Applied 1 change")
	if paths := f.Paths(); !slices.Equal(paths, []string{"team/a"}) {
		t.Errorf("the workspace has %q", paths)
	}
	var by []string
	f.check(f.Client.Events(t.Context(), run, func(e receipt.Event) error {
		if e.Kind == receipt.Applied {
			by = append(by, strings.Fields(e.Reason)[1])
		}
		return nil
	}))
	if !slices.Equal(by, []string{"alice"}) {
		t.Errorf("the log says that it was applied by %q", by)
	}
}

func TestAnApproverGivesOnlyWhatItCouldMint(t *testing.T) {
	f := newFixture(t)
	run, ids := f.Run(f.Mint(grant.Scope{MayAsk: true})), map[string]string{"docs": api.NewID(), "src": api.NewID()}
	states := make(chan string, len(ids))
	for dir, id := range ids {
		go func() {
			q, err := run.Ask(t.Context(), api.AskRequest{ID: id, Scope: grant.Scope{Read: []string{dir}}})
			states <- fmt.Sprint(dir, " ", q.State, " ", q.DecidedBy, " ", err)
		}()
	}
	b := f.signIn(f.Remote("approver"))
	f.eventually("both requests", func() bool { return strings.Count(b.get("views/inbox").body, "data-row") == 2 })
	b.get("views/inbox").has("--read docs", "you may not see the grant")
	f.signIn(f.Remote("alice")).post("do/approve", "item", ids["docs"]).has("alice cannot decide")
	b.post("do/approve", "item", ids["src"], "item", ids["docs"]).has("does not let approver grant that", "Approved --read docs")
	b.post("do/deny", "only", ids["src"], "item", ids["docs"]).has("Denied --read src").lacks("docs")
	got := []string{<-states, <-states}
	slices.Sort(got)
	if !slices.Equal(got, []string{"docs approved approver <nil>", "src denied approver <nil>"}) {
		t.Errorf("the agent was told %q", got)
	}
}

func TestACaptureIsNamedOnlyToThoseWhoSeeIt(t *testing.T) {
	f := newFixture(t)
	run := f.Run(f.Mint(grant.Scope{Read: []string{"/"}}))
	file := "outputs/rootfs/" + run.ID() + "/fs/tmp/captured-name"
	cut := &api.Cut{ID: api.NewID(), Capture: true, Changes: []api.Change{{Op: api.OpPut, Path: file, Attr: api.Attr{Mode: api.TypeFile | 0o644}}}}
	_, err := run.Commit(t.Context(), cut, nil)
	f.check(err)
	f.check(run.Report(t.Context(), []receipt.Event{{Seq: 1, Kind: receipt.Skipped, Path: "/tmp/skipped-name"}}))
	f.signIn(f.Client).get("views/runs/"+run.ID()).has("captured-name", "skipped-name")
	f.signIn(f.Remote("alice")).get("views/runs/"+run.ID()).is(http.StatusOK).lacks("captured-name", "skipped-name")
}

func TestADecisionIsAboutWhatWasShown(t *testing.T) {
	f := newFixture(t)
	b := f.signIn(f.Client)
	for _, fork := range []string{"", "f"} {
		scope := grant.Scope{Write: []string{"/"}, Mode: grant.Review}
		if fork != "" {
			scope.Mode, scope.Fork = grant.Direct, fork
		}
		run := f.Run(f.Mint(scope))
		view, item := "views/runs/"+run.ID(), "run="+run.ID()
		if fork != "" {
			item = "workspace=s3://test&fork=f"
			view = "views/fork?" + item
		}
		f.write(run, "shown"+fork)
		seen := b.get(view).field("seen")
		f.write(run, "later"+fork)
		b.post("do/merge", "item", item, "seen", seen).has("no longer those that the page showed")
		if _, merged := f.Get("shown" + fork); merged {
			t.Errorf("a refused decision about %s took effect", item)
		}
		b.post("do/merge", "item", item, "seen", b.get(view).field("seen")).has("2 changes")
	}
}

func TestLookingAgainStartsNoRun(t *testing.T) {
	f := newFixture(t)
	view, b := "views/runs/"+f.finished(review, "a"), f.signIn(f.Client)
	readers := func() []api.Run {
		runs, err := f.Client.Runs(t.Context(), api.RunFilter{Text: "console"})
		f.check(err)
		return runs
	}
	for range 3 {
		b.get(view).has("text of a")
	}
	if n := len(readers()); n != 1 {
		t.Fatalf("three looks made %d runs", n)
	}
	b.get("views/runs").lacks("grantfs console")
	b.get("views/runs?all=on").has("grantfs console")
	b.get("views/grants").lacks(readers()[0].Grant)

	_, err := f.Client.Revoke(t.Context(), readers()[0].Grant)
	f.check(err)
	b.get(view).has("text of a")
	f.Restart()
	if runs := readers(); len(runs) != 2 || slices.ContainsFunc(runs, func(r api.Run) bool { return r.State != api.StateFinished }) {
		t.Errorf("after a shutdown the console's runs are %+v", runs)
	}
}

func TestLongListsComeInPages(t *testing.T) {
	f := newFixture(t)
	var paths []string
	for i := range 60 {
		paths = append(paths, fmt.Sprintf("file-%02d", i))
	}
	view, b := "views/runs/"+f.finished(review, paths...), f.signIn(f.Client)
	b.get(view).has("1 to 50 of 60", "text of file-49", "from=50").lacks("text of file-50")
	b.get(view+"?from=999").has("51 to 60 of 60", "text of file-59").lacks("text of file-49")
	b.get(view + "?filter=e-07").has("text of file-07").lacks("text of file-08")

	token := f.Mint(grant.Scope{})
	for range 50 {
		f.Run(token)
	}
	_, rest, _ := strings.Cut(b.get("views/runs").lacks(view[len("views"):]).body, `href="#/runs?until=`)
	until, _, _ := strings.Cut(rest, `"`)
	b.get("views/runs?until=" + until).has(view[len("views"):]).lacks("Older")
}

func TestSearchTakesWordsAsText(t *testing.T) {
	f := newFixture(t)
	b := f.signIn(f.Client)
	for _, command := range [][]string{{"echo", "100%", `"a&b"`}, {"echo", "1000", "a_b"}} {
		_, err := f.Client.StartRun(t.Context(), api.StartRequest{
			ID: api.NewID(), Token: f.Mint(grant.Scope{}), RunInfo: api.RunInfo{Kind: api.KindMount, Command: command},
		})
		f.check(err)
	}
	for query, want := range map[string]int{"ECHO+tester": 2, "100%25": 1, "a_b": 1, "%22a%26b%22": 1, "echo+none": 0, "%27%5C": 0} {
		if got := strings.Count(b.get("views/runs?text="+query).is(http.StatusOK).body, "data-row"); got != want {
			t.Errorf("%s finds %d runs, want %d", query, got, want)
		}
	}
	for _, query := range []string{"text=a+b+c+d+e+f+g+h+i", "text=%00", "state=odd", "until=soon", "path=../a"} {
		b.get("views/runs?" + query).is(http.StatusBadRequest)
	}
}
