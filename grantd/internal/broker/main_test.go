package broker_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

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

// value is spelt differently in JSON, in HTML and in a URL.
const value = `dummy/VALUE+<"42">`

var platform = api.Owner{Kind: api.OwnerPlatform}

func user(name string) api.Owner  { return api.Owner{Kind: api.OwnerUser, Name: name} }
func agent(name string) api.Owner { return api.Owner{Kind: api.OwnerAgent, Name: name} }

// world is a grantd in which each caller's API key is its name.
type world struct {
	*grantdtest.Daemon
	t   testing.TB
	ctx context.Context
}

func newWorld(t testing.TB) *world {
	policy := `
access:
  - {names: [alice, bob], mint: {read: "s3://test", write: "s3://test/outputs", secrets: [db, mine], egress: "127.0.0.1:9"}}
  - {names: alice, secrets_of: planner}
  - {names: auditor, roles: auditor}
api_keys:
`
	for _, name := range []string{"alice", "bob", "planner", "auditor"} {
		policy += fmt.Sprintf("  - {name: %s, sha256: '%x'}\n", name, sha256.Sum256([]byte(name)))
	}
	w := &world{t: t, ctx: t.Context()}
	w.Daemon = grantdtest.Start(t, grantdtest.WithPolicy(t, policy))
	return w
}

// in returns the same world, reporting to a subtest.
func (w world) in(t testing.TB) *world {
	w.t = t
	return &w
}

func (w *world) check(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) wantError(err error, code api.Code, text string) {
	w.t.Helper()
	if api.CodeOf(err) != code || !strings.Contains(err.Error(), text) || strings.Contains(err.Error(), "VALUE") {
		w.t.Errorf("got %v (%s), want %s with %q and no value", err, api.CodeOf(err), code, text)
	}
}

func errOf[T any](_ T, err error) error { return err }

func (w *world) trySet(by *api.Client, owner api.Owner, name, value string, use api.SecretUse) error {
	return errOf(by.SetSecret(w.ctx, api.SetSecretRequest{SecretRef: api.SecretRef{Owner: owner, Name: name}, SecretUse: use, Value: []byte(value)}))
}

func (w *world) set(owner api.Owner, name, value string, use api.SecretUse) {
	w.t.Helper()
	w.check(w.trySet(w.Client, owner, name, value, use))
}

func naming(secrets ...string) grant.Scope { return grant.Scope{Secrets: secrets} }

func (w *world) mint(by *api.Client, agent string, scope grant.Scope) string {
	w.t.Helper()
	minted, err := by.Mint(w.ctx, api.MintRequest{Workspace: w.Workspace, Agent: agent, Scope: scope})
	w.check(err)
	return minted.Token
}

// upstream starts a server, and gives the platform the secret "up", which is injected under /api there.
func (w *world) upstream(handle http.HandlerFunc) *httptest.Server {
	server := httptest.NewServer(handle)
	w.t.Cleanup(server.Close)
	w.set(platform, "up", value, api.SecretUse{As: api.Injected, Upstream: server.URL + "/api"})
	return server
}

// send makes a request as a gateway would, with a header in each pair of the last arguments.
func (w *world) send(run *api.RunClient, method, path string, body io.Reader, headers ...string) *http.Response {
	w.t.Helper()
	req, err := http.NewRequestWithContext(w.ctx, method, "http://gateway"+path, body)
	w.check(err)
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	resp, err := run.Broker().RoundTrip(req)
	w.check(err)
	w.t.Cleanup(func() { _ = resp.Body.Close() })
	return resp
}

// want reads a reply to its end, and looks for text, and for the value, in all of it.
func (w *world) want(resp *http.Response, status int, text string) {
	w.t.Helper()
	var all strings.Builder
	w.check(resp.Header.Write(&all))
	w.check(errOf(io.Copy(&all, resp.Body)))
	w.check(resp.Trailer.Write(&all))
	if resp.StatusCode != status || !strings.Contains(all.String(), text) || strings.Contains(strings.ToUpper(all.String()), "VALUE") {
		w.t.Errorf("%s: got %d %s, want %d with %q and no value", resp.Request.URL.Path, resp.StatusCode, &all, status, text)
	}
}

// wantUses compares how often each thing in a run's log about secrets happened.
func (w *world) wantUses(run *api.RunClient, want map[string]int64) {
	w.t.Helper()
	w.check(run.Finish(w.ctx, receipt.Exit{}))
	got := map[string]int64{}
	w.check(w.Client.Events(w.ctx, run.ID(), func(e receipt.Event) error {
		if e.Action == grant.UseSecret {
			got[fmt.Sprintf("%s %s: %s", e.Kind, e.Target, e.Reason)] += 1 + e.Repeats
		}
		return nil
	}))
	if fmt.Sprint(got) != fmt.Sprint(want) {
		w.t.Errorf("the log has %v, want %v", got, want)
	}
}
