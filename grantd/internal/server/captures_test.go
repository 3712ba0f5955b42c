package server_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// captured runs under a scope in a workspace, and returns the path of a file that its capture has.
func (w *fixture) captured(ws grant.Workspace, scope grant.Scope) (run, path string) {
	w.t.Helper()
	token := must(w.Client.Mint(w.ctx, api.MintRequest{Workspace: ws, Agent: "builder", Scope: scope}))(w.t).Token
	client := must(w.start(w.Client, token, "builder"))(w.t)
	path = "outputs/rootfs/" + client.ID() + "/fs/tmp/copy"
	cut := &api.Cut{ID: api.NewID(), Capture: true, Changes: []api.Change{{Op: api.OpPut, Path: path, Content: []api.Piece{{Size: 6}}}}}
	result := must(client.Commit(w.ctx, cut, func(_ int, out io.Writer) error { return errOf(io.WriteString(out, "secret")) }))(w.t)
	want(w.t, "the outcome", result.Results[0].Outcome, api.Published)
	check(w.t, client.Finish(w.ctx, receipt.Exit{}))
	return client.ID(), path
}

// shows asks for a file in each way that there is, and fails the test unless all agree.
func (w *fixture) shows(token, path string) bool {
	w.t.Helper()
	run := w.Run(token)
	ways := map[string]bool{"stat": len(must(run.Stat(w.ctx, path))(w.t)) == 1, "list": false, "search": false}
	check(w.t, run.List(w.ctx, api.ListRequest{Dirs: []string{""}, Ahead: api.Everything}, func(l api.Listing) error {
		// Not even the names of its directories may show.
		ways["list"] = ways["list"] || slices.ContainsFunc(l.Entries, func(e api.Entry) bool { return e.Path+"/copy" == path })
		return nil
	}))
	check(w.t, run.Search(w.ctx, api.SearchRequest{Pattern: "secret"}, func(m api.Match) error {
		ways["search"] = ways["search"] || m.Path == path
		return nil
	}))
	ways["get"] = w.raw("builder", "GET", "/v1/workspace/files/"+path, nil, api.GrantHeader, token).StatusCode == http.StatusOK
	for way, shown := range ways {
		if shown != ways["stat"] {
			w.t.Errorf("%s and stat disagree on %s: %v", way, path, ways)
		}
	}
	return ways["stat"]
}

func hiding(patterns ...string) grant.Scope {
	return grant.Scope{Read: []string{"**"}, Deny: patterns, MayAsk: true}
}

func TestCaptureShowsOnlyToWhoCouldReadAllThatItsRunCould(t *testing.T) {
	w := newFixture(t)
	wide, ofWide := w.captured(w.Workspace, everything)
	_, ofCareful := w.captured(w.Workspace, hiding(".env"))
	_, ofNarrow := w.captured(w.Workspace, reading("src"))
	_, ofHeir := w.captured(w.Workspace, reading("outputs/rootfs/"+wide))
	const ofUnknown = "outputs/rootfs/0123456789abcdef0123/fs/tmp/copy"
	w.Put(ofUnknown, "secret")
	all := []string{ofWide, ofCareful, ofNarrow, ofHeir, ofUnknown}

	for name, c := range map[string]struct {
		scope grant.Scope
		shown []string
	}{
		"everything":            {everything, all},
		"a deny pattern":        {hiding(".env"), []string{ofCareful}},
		"one at the root":       {hiding("./.env"), []string{ofCareful}},
		"only the output area":  {reading("outputs"), nil},
		"the inputs as well":    {reading("outputs", "src"), []string{ofNarrow}},
		"a capture by its name": {reading("outputs", "outputs/rootfs/"+wide), []string{ofWide, ofHeir}},
		"the start of its name": {reading("outputs/rootfs/" + wide[:8] + "*"), nil},
	} {
		token := w.mint(w.Client, "builder", c.scope)
		for _, path := range all {
			want(t, "under "+name+", whether "+path+" shows", w.shows(token, path), slices.Contains(c.shown, path))
		}
	}
}

func TestReceiptReplacesALostRunForCaptureChecks(t *testing.T) {
	earlier := newFixture(t)
	run, path := earlier.captured(earlier.Workspace, reading("src"))
	sealed := must(json.Marshal(must(earlier.Client.Receipt(earlier.ctx, run))(t)))(t)
	t.Run("with another ledger", func(t *testing.T) {
		w := newFixture(t)
		w.Put(path, "secret")
		reader := w.mint(w.Client, "builder", reading("outputs", "src"))
		want(t, "with no receipt, whether it shows", w.shows(reader, path), false)
		w.Put(".grantfs/receipts/"+run+"/1.json", string(sealed))
		want(t, "with its receipt, whether it shows", w.shows(reader, path), true)
		want(t, "without its inputs, whether it shows", w.shows(w.mint(w.Client, "builder", reading("outputs")), path), false)
	})
}

func TestCaptureKeepsItsAuthorityInOtherWorkspaces(t *testing.T) {
	w := newFixture(t)
	sub := func(dir string) grant.Workspace {
		return grant.Workspace{Bucket: w.Workspace.Bucket, Prefix: w.Workspace.Key(dir)}
	}
	_, inner := w.captured(sub("app"), everything)
	want(t, "from above", w.shows(w.mint(w.Client, "builder", reading("app")), "app/"+inner), true)
	want(t, "from above, less a file", w.shows(w.mint(w.Client, "builder", hiding("app/.env")), "app/"+inner), false)
	below := must(w.Client.Mint(w.ctx, api.MintRequest{Workspace: sub("app/outputs"), Agent: "builder", Scope: reading("**")}))(t).Token
	want(t, "from below", w.shows(below, inner[len("outputs/"):]), false)
}

func TestOnlyWhoSeesACaptureCanNameIt(t *testing.T) {
	w := newFixture(t)
	wide, path := w.captured(w.Workspace, everything)
	careful, _ := w.captured(w.Workspace, hiding("*.pem", ".git"))
	naming := func(run string) grant.Scope { return reading("outputs/rootfs/" + run) }

	// The policy hides *.pem from alice.
	mint := func(ws grant.Workspace, scope grant.Scope) error {
		return errOf(w.Remote("alice").Mint(w.ctx, api.MintRequest{Workspace: ws, Scope: scope}))
	}
	check(t, mint(w.Workspace, naming(careful)))
	wantError(t, mint(w.Workspace, naming(wide)), api.CodeDenied, "may hold files that alice cannot read")
	inside := grant.Workspace{Bucket: w.Workspace.Bucket, Prefix: w.Workspace.Key("outputs/rootfs/" + wide)}
	wantError(t, mint(inside, grant.Scope{Read: []string{"**"}, Mode: grant.ReadOnly}), api.CodeDenied, "alice cannot read")

	parent := w.mint(w.Client, "builder", hiding("*.pem"))
	must(w.delegate(w.Client, parent, "builder", naming(careful)))(t)
	wantError(t, errOf(w.delegate(w.Client, parent, "builder", naming(wide))), api.CodeDenied, "its parent cannot read")
	child := w.Run(must(w.delegate(w.Client, parent, "builder", hiding()))(t))
	want(t, "a child's request", must(child.Ask(w.ctx, askFor(naming(wide))))(t).State, api.RequestDenied)

	id, outcome := w.pending(w.Run(parent), naming(wide))
	wantError(t, errOf(w.Remote("approver").Approve(w.ctx, id, "")), api.CodeDenied, "")
	want(t, "before the approval, whether it shows", w.shows(parent, path), false)
	must(w.Client.Approve(w.ctx, id, ""))(t)
	must(outcome())(t)
	want(t, "after the approval, whether it shows", w.shows(parent, path), true)
}

func TestResumeDoesNotHandACaptureToANarrowerGrant(t *testing.T) {
	w := newFixture(t)
	wide, _ := w.captured(w.Workspace, everything)
	resume := func(scope grant.Scope) error {
		info := api.RunInfo{Kind: api.KindSandbox, Follows: receipt.Link{Run: wide, As: receipt.Resume}}
		return errOf(w.Client.StartRun(w.ctx, api.StartRequest{ID: api.NewID(), Token: w.mint(w.Client, "builder", scope), Agent: "builder", RunInfo: info}))
	}
	wantError(t, resume(hiding(".env")), api.CodeDenied, "--read outputs/rootfs/"+wide)
	check(t, resume(reading("outputs/rootfs/"+wide)))
}

func TestReplayDoesNotHandModelRepliesToANarrowerGrant(t *testing.T) {
	w := newFixture(t)
	calling := func(scope grant.Scope) grant.Scope {
		scope.Models = []string{"claude-*"}
		return scope
	}
	replay := func(run string, scope grant.Scope) error {
		info := api.RunInfo{Kind: api.KindSandbox, Follows: receipt.Link{Run: run, As: receipt.Replay}}
		return errOf(w.Client.StartRun(w.ctx, api.StartRequest{ID: api.NewID(), Token: w.mint(w.Client, "builder", scope), Agent: "builder", RunInfo: info}))
	}
	silent, _ := w.captured(w.Workspace, everything)
	check(t, replay(silent, hiding(".env")))
	talking, _ := w.captured(w.Workspace, calling(everything))
	wantError(t, replay(talking, calling(hiding(".env"))), api.CodeDenied, "the model replies")
	check(t, replay(talking, calling(reading("**"))))
}

func TestPrivateStateIsForWhoeverMaySeeTheRun(t *testing.T) {
	w := newFixture(t)
	token := w.mint(w.Remote("alice"), "builder", reading("src"))
	run := must(w.start(w.Remote("node-1"), token, "builder"))(t)
	must(w.Client.Revoke(w.ctx, w.claims(token).ID))(t)
	state := api.PrivateState{Container: "app", Size: 5, SHA256: fmt.Sprintf("%x", sha256.Sum256([]byte("login")))}
	wantError(t, run.KeepPrivate(w.ctx, state, strings.NewReader("\x00\x00\x00\x00\x00")), api.CodeInvalid, "SHA-256")
	wantError(t, w.Client.CopyPrivate(w.ctx, io.Discard, run.ID(), "app"), api.CodeNotFound, "no private state")
	check(t, run.KeepPrivate(w.ctx, state, strings.NewReader("login")))

	for _, name := range []string{"alice", "auditor"} {
		var got strings.Builder
		check(t, w.Remote(name).CopyPrivate(w.ctx, &got, run.ID(), "app"))
		want(t, "what "+name+" gets", got.String(), "login")
	}
	wantError(t, w.Remote("bob").CopyPrivate(w.ctx, io.Discard, run.ID(), "app"), api.CodeNotFound, "no run")
	wantError(t, w.Client.CopyPrivate(w.ctx, io.Discard, run.ID(), ".."), api.CodeInvalid, "container")
}
