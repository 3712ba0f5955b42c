package source_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/grantdtest"
	"github.com/grantfs/grantfs/grantd/internal/broker/source"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig/githost"
	"github.com/grantfs/grantfs/integration/rig/isolate"
)

func TestMain(m *testing.M) {
	isolate.Enter()
	m.Run()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited a minute for %s", what)
		}
	}
}

// world is a grantd and the repositories of its hosts. Scripts find the first host at $HOST.
type world struct {
	*grantdtest.Daemon
	githost.Repos
	url string
}

func newWorld(t *testing.T, repos githost.Repos, secret string, hosts ...source.Host) *world {
	w := &world{grantdtest.Start(t, func(c *grantd.Config) { c.Source = hosts }), repos, hosts[0].URL}
	w.setSecret(t, secret)
	return w
}

func (w *world) setSecret(t *testing.T, value string) {
	_, err := w.Client.SetSecret(t.Context(), api.SetSecretRequest{
		SecretRef: api.SecretRef{Owner: api.Owner{Kind: api.OwnerPlatform}, Name: githost.Secret},
		SecretUse: api.SecretUse{As: api.Internal}, Value: []byte(value),
	})
	check(t, err)
}

// seed makes a repository with one commit, and returns its id.
func (w *world) seed(t *testing.T, repo string) string {
	check(t, w.Create(repo, map[string]string{"README": repo}))
	return w.tip(repo, "main")
}

// tip returns the id of a ref on the host, or "" if there is none.
func (w *world) tip(repo, ref string) string {
	id, _ := w.Git(repo, "rev-parse", "--quiet", "--verify", ref)
	return id
}

func sources(t *testing.T, texts ...string) grant.Scope {
	scope := grant.Scope{Sources: make([]grant.Source, len(texts))}
	for i, text := range texts {
		check(t, scope.Sources[i].UnmarshalText([]byte(text)))
	}
	return scope
}

// sandbox is a run with a gateway, and a directory in which git has the run's environment.
type sandbox struct {
	*world
	t            *testing.T
	run          *api.RunClient
	gateway, dir string
	env          []string
}

func (w *world) sandbox(t *testing.T, texts ...string) *sandbox {
	return w.under(t, w.Mint(sources(t, texts...)))
}

func (w *world) under(t *testing.T, token string) *sandbox {
	s := &sandbox{world: w, t: t, run: w.Run(token), dir: t.TempDir()}
	proxy := &httputil.ReverseProxy{Rewrite: func(*httputil.ProxyRequest) {}, Transport: s.run.Broker(), FlushInterval: -1}
	gateway := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).EnableFullDuplex()
		defer r.Body.Close()
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(gateway.Close)
	s.gateway, s.env = gateway.URL, []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + s.dir, "HOST=" + w.url, "GIT_CONFIG_NOSYSTEM=1", "GIT_TERMINAL_PROMPT=0",
		"GIT_AUTHOR_NAME=a", "GIT_COMMITTER_NAME=a", "EMAIL=a@example.test",
	}
	variables, err := s.run.Environment(t.Context(), gateway.URL)
	check(t, err)
	for _, v := range variables {
		s.env = append(s.env, v.Name+"="+v.Value)
	}
	return s
}

// helpers are for scripts: start makes a repository and enters it, and commit adds a commit.
const helpers = `start() { git init -q -b main "$@" new; cd new; commit "$PWD"; }; commit() { echo "$1" >> log; git add .; git commit -qm "$1"; }; `

func (s *sandbox) try(script string) (string, error) {
	s.t.Helper()
	cmd := exec.CommandContext(s.t.Context(), "sh", "-ec", helpers+script)
	cmd.Dir, cmd.Env = s.dir, s.env
	out, err := cmd.CombinedOutput()
	if strings.Contains(string(out), githost.Password) || strings.Contains(string(out), "ghs_") {
		s.t.Errorf("%s showed a credential: %s", script, out)
	}
	return strings.TrimSpace(string(out)), err
}

func (s *sandbox) sh(script string) string {
	s.t.Helper()
	out, err := s.try(script)
	if err != nil {
		s.t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return out
}

func (s *sandbox) fails(script string, messages ...string) {
	s.t.Helper()
	out, err := s.try(script)
	if err == nil || slices.ContainsFunc(messages, func(m string) bool { return !strings.Contains(out, m) }) {
		s.t.Errorf("%s: got %v, want a failure with %q\n%s", script, err, messages, out)
	}
}

// request makes a request for a path below the base URL, with a header in each pair of the last arguments. It returns
// the status and the body, or why there are none.
func (s *sandbox) request(method, path string, body io.Reader, headers ...string) string {
	req, err := http.NewRequestWithContext(s.t.Context(), method, s.gateway+"/source/"+path, body)
	if err != nil {
		return err.Error()
	}
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	resp, err := http.DefaultTransport.RoundTrip(req)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return fmt.Sprint(resp.StatusCode, " ", resp.Header, " ", string(text), " ", err)
}

func (s *sandbox) events(kind receipt.Kind) (found []receipt.Event) {
	check(s.t, s.Client.Events(s.t.Context(), s.run.ID(), func(e receipt.Event) error {
		if e.Kind == kind {
			found = append(found, e)
		}
		return nil
	}))
	return found
}

// lastPush returns the detail of the latest event of a kind.
func (s *sandbox) lastPush(kind receipt.Kind) receipt.Push {
	s.t.Helper()
	events := s.events(kind)
	if len(events) == 0 {
		s.t.Fatalf("the log has no event %s", kind)
	}
	return *events[len(events)-1].Push
}

func equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if fmt.Sprintf("%+v", got) != fmt.Sprintf("%+v", want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

func contains(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("got %q, want it to contain %q", got, want)
	}
}
