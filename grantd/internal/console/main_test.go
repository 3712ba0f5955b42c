package console_test

import (
	"crypto/sha256"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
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

const access = `
access:
  - {names: alice, roles: auditor, mint: {read: "s3://test", write: "s3://test/team", deny: "*.pem"}}
  - {names: bob, mint: {read: "s3://test"}}
  - {names: auditor, roles: auditor}
  - {names: approver, roles: approver, mint: {read: "s3://test/docs", write: "s3://test/outputs", may_ask: true}}
`

// policyFor returns a policy in which each name is also that caller's API key.
func policyFor(access string, names ...string) string {
	text := "api_keys:\n"
	for _, name := range names {
		text += fmt.Sprintf("  - {name: %s, sha256: '%x'}\n", name, sha256.Sum256([]byte(name)))
	}
	return text + access
}

type fixture struct {
	*grantdtest.Daemon
	t          *testing.T
	policyFile string
	web        *http.Client
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{t: t}
	f.Daemon = grantdtest.Start(t, grantdtest.WithPolicy(t, policyFor(access, "alice", "bob", "auditor", "approver")), func(c *grantd.Config) { f.policyFile = c.Policy })
	roots, err := api.LoadCA(f.CAFile())
	f.check(err)
	f.web = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}}
	return f
}

func (f *fixture) check(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) setPolicy(text string) { f.check(os.WriteFile(f.policyFile, []byte(text), 0o600)) }

func (f *fixture) eventually(what string, done func() bool) {
	f.t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !done(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.t.Fatalf("waited in vain for %s", what)
		}
	}
}

// write makes a cut in which each file holds "text of" and its path.
func (f *fixture) write(run *api.RunClient, paths ...string) {
	f.t.Helper()
	cut := &api.Cut{ID: api.NewID()}
	for _, path := range paths {
		content := []api.Piece{{Size: int64(len("text of " + path))}}
		cut.Changes = append(cut.Changes, api.Change{Op: api.OpPut, Path: path, Attr: api.Attr{Mode: api.TypeFile | 0o644}, Content: content})
	}
	_, err := run.Commit(f.t.Context(), cut, func(i int, w io.Writer) error {
		_, err := io.WriteString(w, "text of "+paths[i])
		return err
	})
	f.check(err)
}

// finished returns a run that has written paths under a scope that may write everything.
func (f *fixture) finished(scope grant.Scope, paths ...string) string {
	f.t.Helper()
	scope.Write = []string{"/"}
	run := f.Run(f.Mint(scope))
	f.write(run, paths...)
	f.check(run.Finish(f.t.Context(), receipt.Exit{}))
	return run.ID()
}

// browser makes the requests that the console's script would.
type browser struct {
	*fixture
	base, session string
}

// link returns a browser that has not signed in, and the secret of a link for client.
func (f *fixture) link(client *api.Client) (browser, string) {
	f.t.Helper()
	link, err := client.ConsoleLink(f.t.Context())
	f.check(err)
	base, secret, _ := strings.Cut(link.URL, "#link=")
	return browser{fixture: f, base: base}, secret
}

func (f *fixture) signIn(client *api.Client) browser {
	f.t.Helper()
	b, secret := f.link(client)
	var begun struct{ Session string }
	f.check(json.Unmarshal([]byte(b.post("sign-in/link", "link", secret).is(http.StatusOK).body), &begun))
	b.session = begun.Session
	return b
}

func (b browser) get(path string) reply {
	b.t.Helper()
	return b.send(http.MethodGet, path, nil, http.Header{})
}

// post sends a form of names and values in turn.
func (b browser) post(path string, fields ...string) reply {
	b.t.Helper()
	form := url.Values{}
	for i := 0; i < len(fields); i += 2 {
		form.Add(fields[i], fields[i+1])
	}
	return b.send(http.MethodPost, path, form, http.Header{})
}

func (b browser) send(method, path string, form url.Values, header http.Header) reply {
	b.t.Helper()
	req, err := http.NewRequestWithContext(b.t.Context(), method, b.base+path, strings.NewReader(form.Encode()))
	b.check(err)
	req.Header = header
	header.Set("Content-Type", "application/x-www-form-urlencoded")
	header.Set("Authorization", "Bearer "+b.session)
	resp, err := b.web.Do(req)
	b.check(err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	b.check(err)
	return reply{b.t, resp.StatusCode, resp.Header, string(body)}
}

type reply struct {
	t      *testing.T
	status int
	header http.Header
	body   string
}

func (r reply) is(status int) reply {
	r.t.Helper()
	if r.status != status {
		r.t.Fatalf("the status is %d, want %d: %.2000s", r.status, status, r.body)
	}
	return r
}

func (r reply) has(texts ...string) reply {
	r.t.Helper()
	for _, text := range texts {
		if !strings.Contains(r.body, text) {
			r.t.Errorf("want %q in: %.4000s", text, r.body)
		}
	}
	return r
}

func (r reply) lacks(texts ...string) reply {
	r.t.Helper()
	for _, text := range texts {
		if at := strings.Index(r.body, text); at >= 0 {
			r.t.Errorf("want no %q, and found: %.300s", text, r.body[max(at-100, 0):])
		}
	}
	return r
}

// field returns the value of a form's first field of that name.
func (r reply) field(name string) string {
	_, rest, _ := strings.Cut(r.body, `name="`+name+`" value="`)
	value, _, _ := strings.Cut(rest, `"`)
	return value
}
