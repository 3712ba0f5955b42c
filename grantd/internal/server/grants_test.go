package server_test

import (
	"slices"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

func TestMintingStaysUnderThePolicy(t *testing.T) {
	w := newFixture(t)
	alice := w.Remote("alice")
	claims := w.claims(w.mint(alice, "builder", grant.Scope{Read: []string{"**"}, Write: []string{"team/a"}}))
	if claims.User != "alice" || claims.Agent != "builder" || !slices.Contains(claims.Deny, "**/*.pem") {
		t.Errorf("minted %+v", claims)
	}
	for text, req := range map[string]api.MintRequest{
		"could write src":  {Workspace: w.Workspace, Scope: grant.Scope{Write: []string{"src"}}},
		"could write team": {Workspace: grant.Workspace{Bucket: "test", Prefix: "src"}, Scope: grant.Scope{Write: []string{"team"}, Outputs: "team"}},
		"nothing in":       {Workspace: grant.Workspace{Bucket: "other"}, Scope: reading("**")},
		"the policy":       {Workspace: w.Workspace, Scope: grant.Scope{TTL: grant.Duration(3 * time.Hour)}},
	} {
		wantError(t, errOf(alice.Mint(w.ctx, req)), api.CodeDenied, text)
	}
	fit := api.MintRequest{Workspace: w.Workspace, Scope: everything, Fit: true}
	claims = w.claims(must(alice.Mint(w.ctx, fit))(t).Token)
	wantList(t, "the fitted write prefixes", slices.Sorted(slices.Values(claims.Write)), "outputs", "team")
	want(t, "the audience", claims.Agent, "alice")
	wantError(t, errOf(w.Remote("node-2").Mint(w.ctx, fit)), api.CodeDenied, "does not let node-2 grant anything")
}

func TestDelegation(t *testing.T) {
	w := newFixture(t)
	planner := w.Remote("planner")
	parent := w.mint(w.Remote("alice"), "planner", reading("src"))
	child := must(w.delegate(planner, parent, "builder", reading("src/lib")))(t)
	want(t, "the child's user", w.claims(child).User, "alice")

	run := must(w.start(w.Remote("node-1"), child, "builder"))(t)
	grandchild := must(run.Delegate(w.ctx, api.Delegation{Agent: "reviewer"}))(t).Token
	wantList(t, "the chain", w.claims(grandchild).Chain, w.claims(parent).ID, w.claims(child).ID)

	wantError(t, errOf(w.delegate(planner, parent, "builder", reading("docs"))), api.CodeDenied, "could read docs")
	wantError(t, errOf(run.Delegate(w.ctx, api.Delegation{Agent: "x", Scope: reading("src")})), api.CodeDenied, "could read src")
	wantError(t, errOf(w.delegate(planner, parent, "", grant.Scope{})), api.CodeInvalid, "agent")
	for _, other := range []string{"builder", "node-1"} {
		wantError(t, errOf(w.delegate(w.Remote(other), parent, other, grant.Scope{})), api.CodeDenied, "its audience is planner")
	}
}

func TestCallersSeeOnlyTheirOwn(t *testing.T) {
	w := newFixture(t)
	parent := w.mint(w.Remote("alice"), "planner", reading("src"))
	child := must(w.delegate(w.Client, parent, "builder", grant.Scope{}))(t)
	run := must(w.start(w.Remote("node-1"), child, "builder"))(t)
	for name, sees := range map[string]struct{ grants, runs int }{
		"alice": {2, 1}, "planner": {2, 1}, "builder": {1, 1}, "node-1": {0, 1}, "auditor": {2, 1},
		"bob": {}, "node-2": {}, "approver": {},
	} {
		c := w.Remote(name)
		want(t, name+"'s number of grants", len(must(c.Grants(w.ctx, api.GrantFilter{All: true}))(t)), sees.grants)
		want(t, name+"'s number of runs", len(must(c.Runs(w.ctx, api.RunFilter{}))(t)), sees.runs)
		want(t, name+" finding the parent", errOf(c.FindGrant(w.ctx, w.claims(parent).ID[:8])) == nil, sees.grants == 2)
		want(t, name+" finding the last run", errOf(c.FindRun(w.ctx, "last")) == nil, sees.runs == 1)
		want(t, name+" reading its log", c.Events(w.ctx, run.ID(), func(receipt.Event) error { return nil }) == nil, sees.runs == 1)
	}
	status := must(w.Remote("bob").GrantStatus(w.ctx, child))(t)
	if status.State != api.GrantLive || status.Running != 1 {
		t.Errorf("a holder of the token is told %+v", status)
	}
}

func TestWhoMayRevoke(t *testing.T) {
	w := newFixture(t)
	parent := w.mint(w.Remote("alice"), "planner", reading("src"))
	for name, code := range map[string]api.Code{
		"alice": "", "planner": "", "builder": "", "auditor": api.CodeDenied, "bob": api.CodeNotFound, "node-1": api.CodeNotFound,
	} {
		child := must(w.delegate(w.Client, parent, "builder", grant.Scope{}))(t)
		want(t, name+"'s result", api.CodeOf(errOf(w.Remote(name).Revoke(w.ctx, w.claims(child).ID))), code)
		want(t, "revoked by "+name, must(w.Client.GrantStatus(w.ctx, child))(t).State == api.GrantRevoked, code == "")
	}
	wantError(t, errOf(w.Remote("builder").Revoke(w.ctx, w.claims(parent).ID)), api.CodeNotFound, "no grant")
	want(t, "the number of live grants", len(must(w.Client.Grants(w.ctx, api.GrantFilter{}))(t)), 4)
}

func TestRevocationReachesDescendantsAndSurvivesARestart(t *testing.T) {
	w := newFixture(t)
	root := w.Mint(everything)
	child := must(w.delegate(w.Client, root, "planner", grant.Scope{}))(t)
	sibling := must(w.delegate(w.Client, root, "planner", grant.Scope{}))(t)
	grandchild := must(w.delegate(w.Client, child, "builder", grant.Scope{}))(t)
	run := w.Run(grandchild)
	next, _ := w.watch(run, 0)

	must(w.Client.Revoke(w.ctx, w.claims(child).ID))(t)
	wantError(t, errOf(run.Stat(w.ctx, "a")), api.CodeRevoked, "with its ancestor")
	want(t, "the notice", next().Kind, api.NoticeRevoked)

	w.Restart()
	wantError(t, errOf(run.Stat(w.ctx, "a")), api.CodeRevoked, "revoked by root")
	wantError(t, errOf(run.Delegate(w.ctx, api.Delegation{Agent: "x"})), api.CodeRevoked, "")
	wantError(t, errOf(w.start(w.Client, grandchild, "")), api.CodeRevoked, "")
	wantError(t, errOf(w.Client.Extend(w.ctx, w.claims(child).ID, grant.Duration(time.Minute))), api.CodeRevoked, "")
	must(w.Run(sibling).Stat(w.ctx, "a"))(t)

	// A node that comes back hears of the revocation before anything that would thaw its run.
	err := run.Watch(w.ctx, 1000, func(n api.Notice) error { return &api.Error{Code: api.Code(n.Kind)} })
	want(t, "the first notice", api.CodeOf(err), api.Code(api.NoticeRevoked))
	want(t, "the last cut's outcome", must(w.commit(run, "outputs/late"))(t).Results[0].Outcome, api.Held)
	check(t, run.Report(w.ctx, []receipt.Event{{Seq: 1, Kind: receipt.Staged}}))
	check(t, run.Finish(w.ctx, receipt.Exit{Stop: receipt.Revoked}))
	wantList(t, "the workspace", w.Paths())
}

func TestRevocationBreaksOffACallThatIsUnderWay(t *testing.T) {
	w := newFixture(t)
	w.Put("slow", "bytes")
	token := w.Mint(everything)
	stalled := w.Proxy.Inject(s3proxy.Stall, s3proxy.Is(s3proxy.Get), s3proxy.Key("slow"))
	defer stalled.Remove()
	result := make(chan error)
	go func() { result <- errOf(w.Client.Workspace(token).Open(w.ctx, "slow", 0, 0)) }()
	eventually(t, "the read to reach the store", func() bool { return stalled.Hits() > 0 })
	must(w.Client.Revoke(w.ctx, w.claims(token).ID))(t)
	wantError(t, <-result, api.CodeRevoked, "")
}

func TestExpiryAndExtension(t *testing.T) {
	w := newFixture(t)
	brief := everything
	brief.TTL = grant.Duration(4 * time.Second)
	kept := w.Mint(brief)
	keptRun := w.Run(kept)
	extended := must(w.Client.Extend(w.ctx, w.claims(kept).ID, grant.Duration(time.Hour)))(t).Token
	lapsing := w.Mint(brief)
	lapsingRun := w.Run(lapsing)
	next, _ := w.watch(keptRun, 0)
	want(t, "the watch's token", next().Token, extended)

	eventually(t, "the grant to expire", func() bool { return api.CodeOf(errOf(lapsingRun.Stat(w.ctx, "a"))) == api.CodeExpired })
	wantError(t, errOf(w.start(w.Client, lapsing, "")), api.CodeExpired, "expired at")
	wantError(t, errOf(w.Client.Extend(w.ctx, w.claims(lapsing).ID, grant.Duration(time.Hour))), api.CodeExpired, "")
	want(t, "its state", must(w.Client.GrantStatus(w.ctx, lapsing))(t).State, api.GrantExpired)
	want(t, "the last cut's outcome", must(w.commit(lapsingRun, "late"))(t).Results[0].Outcome, api.Published)
	check(t, lapsingRun.Finish(w.ctx, receipt.Exit{Stop: receipt.Expired}))

	w.Restart()
	must(keptRun.Stat(w.ctx, "a"))(t)
	again := api.StartRequest{ID: api.NewID(), Token: kept, RunInfo: api.RunInfo{Kind: api.KindSandbox}}
	want(t, "the token in force for the old one", must(w.Client.StartRun(w.ctx, again))(t).Token, extended)
}

func TestExtensionStaysWithinThePolicyAndTheParent(t *testing.T) {
	w := newFixture(t)
	parent := w.mint(w.Remote("alice"), "planner", reading("src"))
	child := must(w.delegate(w.Client, parent, "builder", grant.Scope{}))(t)
	extend := func(by, token string, minutes int) error {
		return errOf(w.Remote(by).Extend(w.ctx, w.claims(token).ID, grant.Duration(time.Duration(minutes)*time.Minute)))
	}
	wantError(t, extend("alice", parent, 0), api.CodeInvalid, "give a ttl")
	wantError(t, extend("alice", parent, 180), api.CodeDenied, "the policy")
	wantError(t, extend("planner", parent, 110), api.CodeDenied, "planner cannot extend")
	wantError(t, extend("planner", child, 90), api.CodeDenied, "extend its parent")
	check(t, extend("alice", parent, 110))
	wantError(t, extend("builder", child, 90), api.CodeDenied, "builder cannot extend")
	check(t, extend("planner", child, 90))
	if left := time.Until(must(w.Client.GrantStatus(w.ctx, child))(t).Claims.Expiry()); left < 80*time.Minute || left > 91*time.Minute {
		t.Errorf("the child has %v left", left)
	}
}

func TestRotationKeepsOldTokensWorking(t *testing.T) {
	w := newFixture(t)
	old := w.Mint(everything)
	run := w.Run(old)
	wantError(t, errOf(w.Remote("alice").RotateKeys(w.ctx)), api.CodeDenied, "role admin")
	before := must(w.Client.Keys(w.ctx))(t)
	must(w.Client.RotateKeys(w.ctx))(t)
	w.Restart()

	fresh, keys := w.Mint(everything), must(w.Client.Keys(w.ctx))(t)
	must(grant.Authenticate(old, keys))(t)
	must(grant.Authenticate(fresh, grant.KeySet{Keys: keys.Keys[:1]}))(t)
	if errOf(grant.Authenticate(fresh, before)) == nil {
		t.Error("the old key still signs")
	}
	must(run.Stat(w.ctx, "a"))(t)
	w.Run(old)
}
