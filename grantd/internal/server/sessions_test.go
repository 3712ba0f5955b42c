package server_test

import (
	"io"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
)

// startSession does what a shim does for a launch.
func (w *fixture) startSession(c *api.Client, l api.Launch) (*api.RunClient, *api.SessionRun) {
	id := api.NewID()
	info := api.RunInfo{Kind: api.KindSandbox, Session: l.ID, Image: l.Image, ImageDigest: "sha256:1"}
	started := must(c.StartRun(w.ctx, api.StartRequest{ID: id, Token: l.Token, Agent: l.Claims.Agent, RunInfo: info}))(w.t)
	return c.As(id), started.Session
}

func (w *fixture) pause(run *api.RunClient, files string) {
	check(w.t, run.KeepArchive(w.ctx, api.Archive{ID: api.NewID(), Size: int64(len(files))}, strings.NewReader(files)))
	check(w.t, run.Finish(w.ctx, receipt.Exit{Stop: receipt.Paused}))
}

func (w *fixture) sessionsOf(c *api.Client) *api.SessionClient {
	return c.Sessions(must(c.Credential(w.ctx, time.Hour))(w.t).Credential)
}

func (w *fixture) newSession(name string) api.NewSession {
	return api.NewSession{SessionSpec: api.SessionSpec{Name: name, Image: "alpine"}, Workspace: w.Workspace, Env: []string{"A=b"}}
}

// useSessions takes a session through every state.
func (w *fixture) useSessions(c *api.Client) {
	t, sessions := w.t, w.sessionsOf(c)
	run, _ := w.startSession(c, must(sessions.Create(w.ctx, w.newSession("dev")))(t))
	must(sessions.SetTimeout(w.ctx, "dev", time.Minute))(t)
	w.pause(run, "files")
	failed := must(sessions.Resume(w.ctx, "dev", api.ResumeRequest{}))(t)
	check(t, sessions.Abandon(w.ctx, "dev", failed.Sandbox))
	want(t, "after a failed resume", must(sessions.Find(w.ctx, "dev"))(t).State, api.SessionPaused)

	resumed := must(sessions.Resume(w.ctx, "dev", api.ResumeRequest{}))(t)
	want(t, "the image", resumed.Image+" "+resumed.Digest, "docker.io/library/alpine:latest sha256:1")
	want(t, "a second resume's token", must(sessions.Resume(w.ctx, "dev", api.ResumeRequest{}))(t).Token, "")
	next, told := w.startSession(c, resumed)
	wantList(t, "the variables", told.Env, "A=b")
	want(t, "the timeout", told.Timeout, time.Minute)
	archive := must(next.OpenArchive(w.ctx))(t)
	defer archive.Close()
	want(t, "the archive", string(must(io.ReadAll(archive))(t)), "files")
	want(t, "the link", must(c.FindRun(w.ctx, "dev"))(t).Follows, receipt.Link{Run: run.ID(), As: receipt.Resume})
	want(t, "the sessions", len(must(sessions.List(w.ctx, false))(t)), 1)
	check(t, sessions.End(w.ctx, "dev"))
	want(t, "the sessions left", len(must(sessions.List(w.ctx, false))(t)), 0)
}

func TestSessionsNeedACredentialEvenOnTheSocket(t *testing.T) {
	w := newFixture(t)
	grantToken := w.mint(w.Client, "", everything)
	for _, credential := range []string{"", "wrong", grantToken} {
		wantError(t, errOf(w.Client.Sessions(credential).List(w.ctx, false)), api.CodeUnknownCaller, "cannot tell who is calling")
	}
	brief := must(w.Client.Credential(w.ctx, time.Second))(t).Credential
	eventually(t, "the credential to expire", func() bool {
		return api.CodeOf(errOf(w.Client.Sessions(brief).List(w.ctx, false))) == api.CodeUnknownCaller
	})
	wantError(t, errOf(w.Client.Credential(w.ctx, 25*time.Hour)), api.CodeInvalid, "24 hours")
}

func TestAnAccessTokenIsForOneSession(t *testing.T) {
	w := newFixture(t)
	sessions := w.sessionsOf(w.Client)
	one, other := must(sessions.Create(w.ctx, w.newSession("one")))(t), must(sessions.Create(w.ctx, w.newSession("other")))(t)
	limited := w.Client.Sessions(one.AccessToken)
	must(limited.Find(w.ctx, one.ID))(t)
	wantError(t, errOf(limited.Find(w.ctx, other.ID)), api.CodeNotFound, "has no sandbox")
	wantError(t, errOf(limited.Create(w.ctx, w.newSession(""))), api.CodeDenied, "alone")
	want(t, "a token renewed by itself", must(limited.Resume(w.ctx, one.ID, api.ResumeRequest{}))(t).AccessToken, "")

	other.Token, other.Claims = one.Token, one.Claims
	info := api.RunInfo{Kind: api.KindSandbox, Session: other.ID}
	wantError(t, errOf(w.Client.StartRun(w.ctx, api.StartRequest{ID: api.NewID(), Token: one.Token, RunInfo: info})), api.CodeConflict, "under this grant")
}

func TestBadSessionsAreRefused(t *testing.T) {
	w := newFixture(t)
	sessions := w.sessionsOf(w.Client)
	must(sessions.Create(w.ctx, w.newSession("dev")))(t)
	for text, change := range map[string]func(*api.NewSession){
		"already has":              func(s *api.NewSession) { s.Name = "dev" },
		"cannot be the name":       func(s *api.NewSession) { s.Name = "my box" },
		"looks like an id":         func(s *api.NewSession) { s.Name = "0123abcd" },
		"not the name of an image": func(s *api.NewSession) { s.Image = "Alpine Linux" },
		"NAME=VALUE":               func(s *api.NewSession) { s.Env = []string{"A"} },
		"sandbox's own token":      func(s *api.NewSession) { s.Workspace, s.Token, s.Env = grant.Workspace{}, "text", []string{"T=text"} },
		"give one of":              func(s *api.NewSession) { s.Token = "x" },
		"not a port":               func(s *api.NewSession) { s.Scope.Expose = []string{"80,443"} },
		"KiB in all":               func(s *api.NewSession) { s.Command = []string{strings.Repeat("x", 200_000)} },
	} {
		req := w.newSession("")
		change(&req)
		if _, err := sessions.Create(w.ctx, req); err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("got %v, want an error with %q", err, text)
		}
	}
}

func TestOnlyAGrantWithNoChosenTimeIsRenewed(t *testing.T) {
	w := newFixture(t)
	sessions := w.sessionsOf(w.Client)
	open, bounded := w.newSession("open"), w.newSession("bounded")
	open.Timeout, bounded.Timeout, bounded.Scope.TTL = grant.Duration(5*time.Hour), grant.Duration(5*time.Hour), grant.Duration(time.Hour)
	hours := func(l api.Launch) int { return int(time.Until(l.Claims.Expiry()).Round(time.Hour).Hours()) }
	want(t, "hours with --ttl", hours(must(sessions.Create(w.ctx, bounded))(t)), 1)
	first := must(sessions.Create(w.ctx, open))(t)
	want(t, "hours without", hours(first), 5)

	run, _ := w.startSession(w.Client, first)
	w.pause(run, "files")
	resumed := must(sessions.Resume(w.ctx, "open", api.ResumeRequest{Timeout: grant.Duration(9 * time.Hour)}))(t)
	want(t, "hours after a resume", hours(resumed), 9)
	want(t, "the grant", resumed.Claims.ID, first.Claims.ID)
	run, _ = w.startSession(w.Client, resumed)
	w.pause(run, "files")
	must(w.Client.Revoke(w.ctx, first.Claims.ID))(t)
	wantError(t, errOf(sessions.Resume(w.ctx, "open", api.ResumeRequest{})), api.CodeRevoked, "revoked")
}

func TestACreatePastTheLimitLeavesNoGrant(t *testing.T) {
	w := newFixture(t)
	sessions := w.sessionsOf(w.Client)
	var last api.Launch
	for range 500 {
		last = must(sessions.Create(w.ctx, w.newSession("")))(t)
	}
	wantError(t, errOf(sessions.Create(w.ctx, w.newSession(""))), api.CodeBusy, "500")
	want(t, "the newest grant", must(w.Client.Grants(w.ctx, api.GrantFilter{All: true, Limit: 1}))(t)[0].Claims.ID, last.Claims.ID)
}
