package source_test

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/grantfs/grantfs/grantd/internal/broker/source"
	"github.com/grantfs/grantfs/integration/rig/githost"
)

// tokenScope is the body of a request for an installation token. Leaving a field out gives all that the app has.
type tokenScope struct {
	Repositories []string
	Permissions  map[string]string
}

// gitHub stands in for a GitHub Enterprise Server on which app 7 is installed in the organisation octo, as number 42.
type gitHub struct {
	githost.Repos
	key *rsa.PublicKey

	mu     sync.Mutex
	minted []string
	live   map[string]tokenScope
	// unknown counts how many more git requests find the latest token unknown, as they may just after it is made.
	unknown int
}

func (g *gitHub) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /api/v3/repos/{org}/{name}/installation", g.asApp(g.installation))
	mux.HandleFunc("GET /api/v3/orgs/{org}/installation", g.asApp(g.installation))
	mux.HandleFunc("POST /api/v3/app/installations/42/access_tokens", g.asApp(g.mint))
	mux.HandleFunc("DELETE /api/v3/installation/token", func(w http.ResponseWriter, r *http.Request) {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.live, bearer(r))
		w.WriteHeader(http.StatusNoContent)
	})
	mux.HandleFunc("POST /api/v3/orgs/{org}/repos", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		// The organisation allows no public repositories, which are GitHub's default.
		if scope, _ := g.scope(bearer(r)); scope.Permissions["administration"] != "write" || !bytes.Contains(body, []byte(`"private":true`)) {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		g.ServeCreate(w, r, http.StatusUnprocessableEntity)
	})
	mux.HandleFunc("/octo/{name}/", g.git)
	return mux
}

func bearer(r *http.Request) string {
	return strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
}

// asApp demands a JWT that the app has signed, and that lasts no more than ten minutes.
func (g *gitHub) asApp(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var claims jwt.RegisteredClaims
		_, err := jwt.ParseWithClaims(bearer(r), &claims, func(*jwt.Token) (any, error) { return g.key, nil },
			jwt.WithValidMethods([]string{"RS256"}), jwt.WithIssuer("7"), jwt.WithIssuedAt(), jwt.WithExpirationRequired())
		if err != nil || time.Until(claims.ExpiresAt.Time) > 10*time.Minute {
			http.Error(w, "bad credentials: "+bearer(r), http.StatusUnauthorized)
			return
		}
		next(w, r)
	}
}

func (g *gitHub) installation(w http.ResponseWriter, r *http.Request) {
	if name := r.PathValue("name"); r.PathValue("org") != "octo" || name != "" && !g.Has("octo/"+name) {
		http.NotFound(w, r)
		return
	}
	fmt.Fprint(w, `{"id": 42, "app_id": 7}`)
}

func (g *gitHub) mint(w http.ResponseWriter, r *http.Request) {
	var scope tokenScope
	if json.NewDecoder(r.Body).Decode(&scope) != nil || slices.ContainsFunc(scope.Repositories, func(name string) bool { return !g.Has("octo/" + name) }) {
		w.WriteHeader(http.StatusUnprocessableEntity)
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	token := "ghs_" + rand.Text()
	g.live[token], g.minted = scope, append(g.minted, fmt.Sprint(scope.Repositories, scope.Permissions))
	g.unknown = 1
	w.WriteHeader(http.StatusCreated)
	fmt.Fprintf(w, `{"token": %q, "expires_at": %q}`, token, time.Now().Add(time.Hour).Format(time.RFC3339))
}

func (g *gitHub) scope(token string) (tokenScope, bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	scope, ok := g.live[token]
	return scope, ok
}

func (g *gitHub) git(w http.ResponseWriter, r *http.Request) {
	g.mu.Lock()
	g.unknown--
	early := g.unknown >= 0
	g.mu.Unlock()
	if early {
		http.NotFound(w, r)
		return
	}
	user, token, _ := r.BasicAuth()
	scope, live := g.scope(token)
	switch contents := scope.Permissions["contents"]; {
	case user != "x-access-token" || !live:
		w.WriteHeader(http.StatusUnauthorized)
	case scope.Repositories != nil && !slices.Contains(scope.Repositories, strings.TrimSuffix(r.PathValue("name"), ".git")):
		http.NotFound(w, r)
	case scope.Permissions != nil && contents != "write" && (contents != "read" || strings.Contains(r.URL.String(), "git-receive-pack")):
		w.WriteHeader(http.StatusForbidden)
	default:
		g.ServeHTTP(w, r)
	}
}

// scopes returns what tokens have been minted for since the last call. A slow machine may need one twice.
func (g *gitHub) scopes() []string {
	g.mu.Lock()
	defer g.mu.Unlock()
	minted := g.minted
	g.minted = nil
	return slices.Compact(minted)
}

func newKey(t *testing.T) (*rsa.PublicKey, string) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	check(t, err)
	return &key.PublicKey, string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}))
}

func TestGitHubApp(t *testing.T) {
	public, private := newKey(t)
	g := &gitHub{Repos: githost.Repos(t.TempDir()), key: public, live: map[string]tokenScope{}}
	server := httptest.NewServer(g.handler())
	defer server.Close()
	w := newWorld(t, g.Repos, private, source.Host{Repos: []string{"*"}, Kind: source.GitHub, URL: server.URL, App: 7, Secret: githost.Secret})
	w.seed(t, "octo/app")

	s := w.sandbox(t, "octo/app:write")
	head := s.sh("git clone -q $HOST/octo/app; cd app; commit x; git push -q; git rev-parse HEAD")
	equal(t, "main", w.tip("octo/app", "main"), head)
	equal(t, "the tokens", g.scopes(), []string{"[app] map[contents:read]", "[app] map[contents:write]"})

	s = w.sandbox(t, "*:create")
	s.sh("start; git push -q $HOST/octo/fresh main")
	equal(t, "a builder's tokens", g.scopes(), []string{"[] map[administration:write]", "[fresh] map[contents:write]"})
	s.fails("git -C new push -f $HOST/octo/app main", "not created under the grant")
	equal(t, "the tokens for an old repository", g.scopes(), []string{"[app] map[contents:read]"})
	s.fails("git -C new push $HOST/other/fresh main", "not installed in an organisation other")

	eventually(t, "every token to be revoked", func() bool {
		g.mu.Lock()
		defer g.mu.Unlock()
		return len(g.live) == 0
	})

	s = w.sandbox(t, "octo/app:read")
	_, other := newKey(t)
	w.setSecret(t, other)
	out, _ := s.try("git ls-remote $HOST/octo/app")
	contains(t, out, "check the secret git-password")
	equal(t, "the app's JWT shown", strings.Contains(out, "eyJ"), false)
	w.setSecret(t, "not a private key")
	s.fails("git ls-remote $HOST/octo/app", "not a GitHub App's private key")
}
