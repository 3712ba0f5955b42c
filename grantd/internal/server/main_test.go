package server_test

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/grantdtest"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig/isolate"
)

func TestMain(m *testing.M) {
	isolate.Enter()
	m.Run()
}

const testTimeout = 30 * time.Second

// Each of these callers has an API key that is its name.
var callers = []string{"alice", "bob", "planner", "builder", "reviewer", "node-1", "node-2", "auditor", "approver"}

const policy = `
access:
  - names: [alice, bob]
    mint: {read: "s3://test", write: ["s3://test/team", "s3://test/outputs"], deny: "*.pem", ttl: 2h, may_ask: true}
  - names: node-*
    roles: node
    vouches_for: [planner, builder]
  - names: auditor
    roles: auditor
  - names: [approver, builder, node-1]
    roles: approver
    mint: {read: ["s3://test/src", "s3://test/docs"], write: "s3://test/outputs", may_ask: true}
requests:
  - users: "*"
    agents: builder
    approve: {read: ["s3://test/src", "s3://test/public"], write: "s3://test/outputs", may_ask: true}
  - users: bob
    agents: "*"
    refuse: mint a new grant instead
`

// fixture is a grantd under that policy.
type fixture struct {
	*grantdtest.Daemon
	t   *testing.T
	ctx context.Context
}

func newFixture(t *testing.T, options ...func(*grantd.Config)) *fixture {
	t.Parallel()
	var keys strings.Builder
	for _, name := range callers {
		fmt.Fprintf(&keys, "  - {name: %s, sha256: '%x'}\n", name, sha256.Sum256([]byte(name)))
	}
	options = append(options, grantdtest.WithPolicy(t, "api_keys:\n"+keys.String()+policy))
	return &fixture{Daemon: grantdtest.Start(t, options...), t: t, ctx: t.Context()}
}

// must returns a function that, given the test, returns v or fails with err.
func must[T any](v T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return v
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func errOf[T any](_ T, err error) error { return err }

func wantError(t *testing.T, err error, code api.Code, text string) {
	t.Helper()
	if api.CodeOf(err) != code || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v (%s), want %s with %q", err, api.CodeOf(err), code, text)
	}
}

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

func wantList[T comparable](t *testing.T, what string, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(testTimeout); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting for %s", what)
		}
	}
}

func reading(patterns ...string) grant.Scope { return grant.Scope{Read: patterns} }

var everything = grant.Scope{Read: []string{"**"}, Write: []string{"/"}}

func (w *fixture) mint(by *api.Client, agent string, scope grant.Scope) string {
	w.t.Helper()
	return must(by.Mint(w.ctx, api.MintRequest{Workspace: w.Workspace, Agent: agent, Scope: scope}))(w.t).Token
}

func (w *fixture) delegate(by *api.Client, parent, agent string, scope grant.Scope) (string, error) {
	minted, err := by.Delegate(w.ctx, api.DelegateRequest{Parent: parent, Delegation: api.Delegation{Agent: agent, Scope: scope}})
	return minted.Token, err
}

func (w *fixture) claims(token string) *grant.Claims {
	w.t.Helper()
	return must(grant.Parse(token))(w.t)
}

// start starts a run for an agent that the caller vouches for or, if that is empty, as the caller itself.
func (w *fixture) start(by *api.Client, token, agent string) (*api.RunClient, error) {
	req := api.StartRequest{ID: api.NewID(), Token: token, Agent: agent, RunInfo: api.RunInfo{Kind: api.KindSandbox}}
	return by.As(req.ID), errOf(by.StartRun(w.ctx, req))
}

// commit creates files, each of which holds its own path.
func (w *fixture) commit(run *api.RunClient, paths ...string) (*api.CutResult, error) {
	cut := &api.Cut{ID: api.NewID()}
	for _, path := range paths {
		cut.Changes = append(cut.Changes, api.Change{Op: api.OpPut, Path: path, Content: []api.Piece{{Size: int64(len(path))}}})
	}
	return run.Commit(w.ctx, cut, func(i int, out io.Writer) error { return errOf(io.WriteString(out, paths[i])) })
}

func (w *fixture) events(run string) (events []receipt.Event) {
	w.t.Helper()
	check(w.t, w.Client.Events(w.ctx, run, func(e receipt.Event) error { events = append(events, e); return nil }))
	return events
}

// watch follows a run's notices after seq. next returns the next that is not a heartbeat.
func (w *fixture) watch(run *api.RunClient, seq int64) (next func() api.Notice, stop func()) {
	ctx, stop := context.WithCancel(w.ctx)
	notices := make(chan api.Notice, 1000)
	go func() {
		defer close(notices)
		_ = run.Watch(ctx, seq, func(n api.Notice) error { // its end shows as the channel's
			if n.Kind != api.NoticeHeartbeat {
				notices <- n
			}
			return nil
		})
	}()
	return func() api.Notice {
		w.t.Helper()
		select {
		case n := <-notices:
			return n
		case <-time.After(testTimeout):
			w.t.Fatal("no notice came")
			panic("unreachable")
		}
	}, stop
}

type reply struct {
	*http.Response
	body string
}

// raw makes a request as curl would, with a header in each pair of the last arguments.
func (w *fixture) raw(credential, method, path string, body io.Reader, headers ...string) reply {
	w.t.Helper()
	req := must(http.NewRequestWithContext(w.ctx, method, w.URL+path, body))(w.t)
	if credential != "" {
		req.Header.Set("Authorization", "Bearer "+credential)
	}
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: must(api.LoadCA(w.CAFile()))(w.t)}}
	defer transport.CloseIdleConnections()
	resp := must(transport.RoundTrip(req))(w.t)
	defer resp.Body.Close()
	return reply{resp, string(must(io.ReadAll(resp.Body))(w.t))}
}

func (r reply) want(t *testing.T, status int, text string) reply {
	t.Helper()
	if r.StatusCode != status || !strings.Contains(r.body, text) {
		t.Errorf("%s %s: got %d %s, want %d with %q", r.Request.Method, r.Request.URL.Path, r.StatusCode, r.body, status, text)
	}
	return r
}
