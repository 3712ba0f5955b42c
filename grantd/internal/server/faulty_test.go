package server_test

import (
	"crypto/ed25519"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/server"
	"github.com/grantfs/grantfs/grantd/receipt"
)

func TestFaultyNodeStaysWithinItsGrant(t *testing.T) {
	w := newFixture(t)
	w.Put("neighbour", "secret")
	w.Workspace.Prefix = "team"
	files := []string{"hidden/plan", "outputs/earlier", "src/key.pem", "src/main.go"}
	for _, path := range files {
		w.Put(path, "secret")
	}
	// All have the same bytes, so the node knows the version of every hidden file.
	version := must(w.Run(w.Mint(everything)).Stat(w.ctx, "hidden/plan"))(t)[0].Version
	token := w.mint(w.Client, "builder", grant.Scope{Read: []string{"src"}, Deny: []string{"*.pem"}, Write: []string{"out"}})
	run := must(w.start(w.Remote("node-1"), token, "builder"))(t)

	var seen []string
	check(t, run.List(w.ctx, api.ListRequest{Dirs: []string{"", "hidden", "outputs"}, Ahead: api.Everything}, func(l api.Listing) error {
		for _, e := range l.Entries {
			if e.Type() != api.TypeDir || e.Path == "hidden" {
				seen = append(seen, e.Path)
			}
		}
		return nil
	}))
	check(t, run.Search(w.ctx, api.SearchRequest{Pattern: "secret"}, func(m api.Match) error { seen = append(seen, m.Path); return nil }))
	wantList(t, "what a listing and a search show", seen, "src/main.go", "src/main.go")

	for _, path := range []string{
		"hidden/plan", "outputs/earlier", "src/key.pem", "../neighbour", "src/../hidden/plan", "src//key.pem", "/hidden/plan",
	} {
		if entries, _ := run.Stat(w.ctx, path); len(entries) > 0 {
			t.Errorf("stat of %s gave %v", path, entries)
		}
		source := api.Source{Path: path, Version: version}
		err := run.Read(w.ctx, []api.Range{{Source: source, Size: 6}}, func(_ int, _ []byte, failure error) error { return failure })
		if err == nil {
			t.Errorf("read %s", path)
		}
		copied := api.Change{Op: api.OpPut, Path: "out/copy", Content: []api.Piece{{Size: 6, From: &source}}}
		for _, change := range []api.Change{copied, {Op: api.OpDelete, Path: path, Base: version}} {
			_, err := run.Commit(w.ctx, &api.Cut{ID: api.NewID(), Changes: []api.Change{change}}, nil)
			if code := api.CodeOf(err); code != api.CodeDenied && code != api.CodeInvalid {
				t.Errorf("%s with %s: %v", change.Op, path, err)
			}
		}
	}
	for _, path := range []string{"src/new.go", "out2/x", "out/x.pem", "out/../src/x", "../x", "out/.grantfs/x", ".grantfs/x", "outputs/rootfs/x"} {
		_, err := w.commit(run, "out/allowed", path)
		if code := api.CodeOf(err); code != api.CodeDenied && code != api.CodeInvalid {
			t.Errorf("writing %s: %v", path, err)
		}
	}
	wantList(t, "the workspace", w.Paths(), files...)
}

func TestNodeActsOnlyForRunsThatItStarted(t *testing.T) {
	w := newFixture(t)
	token := w.mint(w.Client, "builder", everything)
	run := must(w.start(w.Remote("node-1"), token, "builder"))(t)
	for _, route := range server.Routes() {
		method, path, _ := strings.Cut(asDescribed(route), " ")
		if strings.Contains(path, "{run}") {
			w.raw("node-2", method, strings.Replace(path, "{run}", run.ID(), 1), strings.NewReader("{}")).want(t, http.StatusNotFound, "not_found")
		}
	}
	w.raw("node-2", "GET", "/v1/workspace/list", nil, api.RunHeader, run.ID()).want(t, http.StatusNotFound, "has started no run")
	for _, other := range []*api.Client{w.Client, w.Remote("builder")} {
		wantError(t, other.As(run.ID()).Finish(w.ctx, receipt.Exit{}), api.CodeNotFound, "has started no run")
	}

	node := w.Remote("node-2")
	req := api.StartRequest{ID: run.ID(), Token: token, Agent: "builder", RunInfo: api.RunInfo{Kind: api.KindMount}}
	wantError(t, errOf(node.StartRun(w.ctx, req)), api.CodeConflict, "another run has the id")
	req.ID, req.View = api.NewID(), run.ID()
	wantError(t, errOf(node.StartRun(w.ctx, req)), api.CodeNotFound, "no run")
	own := must(w.start(node, token, "builder"))(t)
	wantError(t, errOf(own.Held(w.ctx, api.HeldRequest{Run: run.ID()})), api.CodeNotFound, "no run")
	want(t, "the first run's state", must(w.Client.FindRun(w.ctx, run.ID()))(t).State, api.StateRunning)
}

func TestEveryRouteButTheKeysNeedsACaller(t *testing.T) {
	w := newFixture(t)
	for _, route := range server.Routes() {
		method, path, _ := strings.Cut(asDescribed(route), " ")
		status := http.StatusUnauthorized
		if slices.Contains([]string{"GET /v1/keys", "GET /v1/openapi.yaml"}, route) {
			status = http.StatusOK
		}
		for _, credential := range []string{"", "no-such-key"} {
			w.raw(credential, method, strings.NewReplacer("{", "", "}", "").Replace(path), nil).want(t, status, "")
		}
	}
}

func TestOnlyTheAudiencePresentsAToken(t *testing.T) {
	w := newFixture(t)
	builder, reviewer := w.mint(w.Remote("alice"), "builder", reading("src")), w.mint(w.Client, "reviewer", reading("src"))
	for _, c := range []struct {
		caller, token, agent string
		ok                   bool
	}{
		{"builder", builder, "", true},
		{"builder", builder, "builder", true},
		{"node-1", builder, "builder", true},
		{"node-1", builder, "", false},
		{"node-1", builder, "planner", false},
		{"node-1", reviewer, "reviewer", false},
		{"reviewer", builder, "", false},
		{"reviewer", builder, "builder", false},
		{"alice", builder, "builder", false},
	} {
		_, err := w.start(w.Remote(c.caller), c.token, c.agent)
		if c.ok {
			check(t, err)
		} else {
			wantError(t, err, api.CodeDenied, "the grant is for another agent")
		}
	}
	must(w.start(w.Client, builder, ""))(t)
	wantError(t, errOf(w.start(w.Client, builder, "planner")), api.CodeDenied, "its audience is builder")
}

func TestTokenThatDoesNotVerifyNeverTouchesItsBucket(t *testing.T) {
	w := newFixture(t)
	good := w.Mint(everything)
	forged := must(grant.NewSigner(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))).Sign(w.claims(good)))(t)
	narrow := strings.Split(w.Mint(reading("a")), ".")
	spliced := narrow[0] + "." + strings.Split(good, ".")[1] + "." + narrow[2]
	revoked := w.Mint(everything)
	check(t, w.Client.Release(w.ctx, w.claims(revoked).ID)) // which leaves no marker in the bucket
	for token, code := range map[string]api.Code{
		forged: api.CodeDenied, spliced: api.CodeDenied, "x": api.CodeDenied, strings.Repeat("x", 100_000): api.CodeDenied,
		revoked: api.CodeRevoked,
	} {
		wantError(t, errOf(w.start(w.Client, token, "")), code, "")
		wantError(t, errOf(w.Client.Workspace(token).Open(w.ctx, "a", 0, 0)), code, "")
	}
	want(t, "the number of requests to the store", w.Proxy.Count(), 0)
	want(t, "the number of runs", len(must(w.Client.Runs(w.ctx, api.RunFilter{}))(t)), 0)
}

func TestBadRequestsAreRefusedWithTheReason(t *testing.T) {
	w := newFixture(t)
	post := func(path, body string) reply { return w.raw("alice", "POST", path, strings.NewReader(body)) }
	post("/v1/grants", `{"workspace": "s3://test", "scope": {"deni": ["x"]}}`).want(t, http.StatusBadRequest, "deni")
	post("/v1/grants", `{"workspace": "s3://test"} {"scope": {}}`).want(t, http.StatusBadRequest, "more than one")
	post("/v1/grants", `{"workspace": "s3://test/.grantfs"}`).want(t, http.StatusBadRequest, ".grantfs")
	post("/v1/grants", `{"workspace": "s3://test", "scope": {"read": ["../x"]}}`).want(t, http.StatusBadRequest, "..")
	post("/v1/grants", `{}`).want(t, http.StatusBadRequest, "workspace")
	post("/v1/grants", `{"agent": "`+strings.Repeat("x", 1<<20)).want(t, http.StatusRequestEntityTooLarge, "1.0 MiB")
	post("/v1/runs", `{"id": "../../x", "kind": "api"}`).want(t, http.StatusBadRequest, "20 lower-case hex digits")
	post("/v1/runs", `{"id": "`+api.NewID()+`"}`).want(t, http.StatusBadRequest, "sandbox, mount or api")
	post("/v2/grants", "").want(t, http.StatusNotFound, "openapi.yaml")
	w.raw("alice", "GET", "/v1/runs?limit=-1", nil).want(t, http.StatusBadRequest, "whole number")
	w.raw("alice", "GET", "/v1/grants?all=perhaps", nil).want(t, http.StatusBadRequest, "true or false")
	w.raw("alice", "GET", "/v1/runs/%25", nil).want(t, http.StatusNotFound, "no run")

	// A refusal reaches a client that is still sending, and does not pass for an outage to be retried.
	const size = 64 << 20
	cut := &api.Cut{ID: api.NewID(), Changes: []api.Change{{Op: api.OpPut, Path: "src/big", Content: []api.Piece{{Size: size}}}}}
	_, err := w.Run(w.Mint(reading("src"))).Commit(w.ctx, cut, func(_ int, out io.Writer) error { return errOf(out.Write(make([]byte, size))) })
	wantError(t, err, api.CodeDenied, "src/big")
}
