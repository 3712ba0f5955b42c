package source_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/broker/source"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig/githost"
)

// tapped is a world whose host a test can watch or stand in for. It has acme/* as a Gitea and plain/* with no API.
type tapped struct {
	*world
	host     http.Handler
	override atomic.Pointer[http.HandlerFunc]
}

func newTapped(t *testing.T) *tapped {
	light := githost.Start(t.TempDir())
	light.Close()
	w := &tapped{host: light.Server.Config.Handler}
	server := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		if override := w.override.Load(); override != nil {
			(*override)(rw, r)
		} else {
			w.host.ServeHTTP(rw, r)
		}
	}))
	t.Cleanup(server.Close)
	host := func(repos string, kind source.Kind) source.Host {
		return source.Host{Repos: []string{repos}, Kind: kind, URL: server.URL, User: githost.User, Secret: githost.Secret}
	}
	w.world = newWorld(t, light.Repos, githost.Password, host("acme/*", source.Gitea), host("plain/*", source.Git))
	return w
}

// tap has f answer for the host until the test ends.
func (w *tapped) tap(t *testing.T, f http.HandlerFunc) {
	w.override.Store(&f)
	t.Cleanup(func() { w.override.Store(nil) })
}

// tapPosts is tap for POST requests alone.
func (w *tapped) tapPosts(t *testing.T, f http.HandlerFunc) {
	w.tap(t, func(rw http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			f(rw, r)
		} else {
			w.host.ServeHTTP(rw, r)
		}
	})
}

func TestAccess(t *testing.T) {
	w := newTapped(t)
	start := w.seed(t, "acme/app")
	w.seed(t, "acme/app2")

	t.Run("every usual address works", func(t *testing.T) {
		s := w.sandbox(t, "acme/app:read")
		for _, address := range []string{"$HOST/acme/app.git", "$HOST/acme/app", "git@127.0.0.1:acme/app.git", "ssh://git@127.0.0.1/acme/app/"} {
			contains(t, s.sh("git ls-remote "+address), start)
		}
		s.sh("git -c protocol.version=0 clone -q $HOST/acme/app.git old")
		equal(t, "the remote", s.sh("git clone -q $HOST/acme/app.git; git -C app config remote.origin.url"), w.url+"/acme/app.git")
		equal(t, "fetched", s.events(receipt.Fetched)[0].Target, "acme/app")
	})

	t.Run("a fetch with a compressed request", func(t *testing.T) {
		w.seed(t, "acme/wide")
		w.sandbox(t, "acme/wide:write").sh("start; for i in $(seq 30); do commit $i; git tag v$i; done; git push -q --tags $HOST/acme/wide")
		var compressed atomic.Bool
		w.tapPosts(t, func(rw http.ResponseWriter, r *http.Request) {
			compressed.CompareAndSwap(false, r.Header.Get("Content-Encoding") == "gzip")
			w.host.ServeHTTP(rw, r)
		})
		equal(t, "tags", w.sandbox(t, "acme/wide:read").sh("git clone -q $HOST/acme/wide; git -C wide tag | wc -l"), "30")
		equal(t, "compressed", compressed.Load(), true)
	})

	t.Run("read cannot push, and no other repository is in reach", func(t *testing.T) {
		s := w.sandbox(t, "acme/app:read")
		s.fails("git clone -q $HOST/acme/app; cd app; commit x; git push", "--source acme/app:write")
		s.fails("git clone $HOST/acme/app2", "--source acme/app2:read")
		equal(t, "main", w.tip("acme/app", "main"), start)
		equal(t, "the first refusal's hint", s.events(receipt.Refused)[0].Hint, "--source acme/app:write")
	})

	t.Run("only direct mode pushes", func(t *testing.T) {
		for _, mode := range []grant.Mode{grant.Review, grant.ReadOnly} {
			scope := sources(t, "acme/app:write", "acme/unborn:create")
			scope.Mode = mode
			s := w.under(t, w.Mint(scope))
			s.fails("git clone -q $HOST/acme/app; cd app; commit x; git push", "--mode direct")
			s.fails("git -C app push $HOST/acme/unborn main", "--mode direct")
		}
		equal(t, "main", w.tip("acme/app", "main"), start)
		equal(t, "created", w.Has("acme/unborn"), false)
	})

	t.Run("odd requests never reach the host", func(t *testing.T) {
		w.tap(t, func(_ http.ResponseWriter, r *http.Request) { t.Errorf("the host got %s %s", r.Method, r.URL) })
		s := w.sandbox(t, "acme/app:read")
		const refs = "/info/refs?service=git-upload-pack"
		for _, line := range []string{
			"GET acme/App" + refs, "GET ACME/app" + refs, "GET acme/app.git.git" + refs, "GET acme/app.GIT" + refs, "GET acme/app.wiki.git" + refs,
			"GET acme/app/../app2" + refs, "GET acme/app/%2e%2e/app2" + refs, "GET acme%2fapp" + refs, "GET acme/%61pp" + refs,
			"GET acme/app.git/x" + refs, "GET acme/app;x" + refs, "GET acme/app%00" + refs, "GET acme/app%3f" + refs, "GET " + refs[1:],
			"GET acme/app" + refs + "&service=git-receive-pack", "GET acme/app" + refs + "&sudo=admin", "HEAD acme/app" + refs,
			"GET acme/app/info/refs?service=git-receive-pack", "GET acme/app/info/refs?service=git-upload-archive",
			"POST acme/app/git-receive-pack", "POST acme/app/git-receive-pack?service=git-upload-pack", "POST acme/app" + refs,
			"POST acme/app/git-receive-pack/git-upload-pack", "POST acme/app/git-upload-archive", "PUT acme/app/git-upload-pack",
			"GET acme/app.git/info/refs", "GET acme/app.git/HEAD", "GET acme/app.git/objects/info/packs",
			"POST acme/app.git/info/lfs/objects/batch", "GET acme/app/archive/main.zip", "DELETE api/v1/repos/acme/app",
		} {
			method, path, _ := strings.Cut(line, " ")
			if got := s.request(method, path, nil); !strings.HasPrefix(got, "40") {
				t.Errorf("%s: got %s", line, got)
			}
		}
	})

	t.Run("headers pass in neither direction", func(t *testing.T) {
		w.tap(t, func(rw http.ResponseWriter, r *http.Request) {
			user, _, _ := r.BasicAuth()
			equal(t, "the request", fmt.Sprint(user, r.Header["Sudo"], r.Header["Git-Protocol"]), "grantfs[] [version=2]")
			rw.Header().Set("X-Session", "private")
			w.host.ServeHTTP(rw, r)
		})
		got := w.sandbox(t, "acme/app:read").request("GET", "acme/app/info/refs?service=git-upload-pack", nil,
			"Sudo", "admin", "Authorization", "Basic eDp5", "Git-Protocol", "version=2")
		contains(t, got, "ls-refs")
		equal(t, "the host's header shown", strings.Contains(got, "private"), false)
	})

	t.Run("a host that misbehaves", func(t *testing.T) {
		s := w.sandbox(t, "acme/*:write")
		for message, answer := range map[string]http.HandlerFunc{
			"a redirect": func(rw http.ResponseWriter, r *http.Request) {
				equal(t, "the path", r.URL.Path, "/acme/app.git/info/refs")
				http.Redirect(rw, r, "/acme/app2.git/info/refs?"+r.URL.RawQuery, http.StatusMovedPermanently)
			},
			"smart HTTP": func(rw http.ResponseWriter, _ *http.Request) { fmt.Fprintln(rw, start+"\trefs/heads/main") },
			"check the secret git-password": func(rw http.ResponseWriter, r *http.Request) {
				_, password, _ := r.BasicAuth()
				http.Error(rw, "wrong password "+password, http.StatusUnauthorized)
			},
		} {
			w.tap(t, answer)
			s.fails("git ls-remote $HOST/acme/app", message)
		}
		w.override.Store(nil)
		s.fails("git ls-remote $HOST/acme/missing", "has no repository acme/missing")
	})

	t.Run("access ends with the grant", func(t *testing.T) {
		token := w.Mint(sources(t, "acme/app:read"))
		s := w.under(t, token)
		s.sh("git ls-remote $HOST/acme/app")
		w.revoke(t, token)
		s.fails("git ls-remote $HOST/acme/app")
	})

	t.Run("the environment", func(t *testing.T) {
		redirected := func(scope grant.Scope) (addresses []string) {
			for _, v := range w.under(t, w.Mint(scope)).env {
				if _, address, _ := strings.Cut(v, "="+w.url+"/"); address != "" {
					addresses = append(addresses, address)
				}
			}
			return addresses
		}
		scope := sources(t, "acme/app:read")
		equal(t, "with no source", redirected(grant.Scope{}), nil)
		equal(t, "with a source", redirected(scope), []string{"acme/", "plain/"})
		scope.Egress = []string{strings.TrimPrefix(w.url, "http://")}
		equal(t, "with egress to the host", redirected(scope), []string{"acme/app"})

		_, err := w.Run(w.Mint(sources(t, "other/app:read"))).Environment(t.Context(), "http://127.0.0.1:1")
		contains(t, fmt.Sprint(err), "knows no git host for other/app")
	})
}

func (w *world) revoke(t *testing.T, token string) {
	claims, err := grant.Parse(token)
	check(t, err)
	_, err = w.Client.Revoke(t.Context(), claims.ID)
	check(t, err)
}

func (w *world) delegate(t *testing.T, parent string, texts ...string) *sandbox {
	child, err := w.Client.Delegate(t.Context(), api.DelegateRequest{Parent: parent, Delegation: api.Delegation{Agent: "helper", Scope: sources(t, texts...)}})
	check(t, err)
	return w.under(t, child.Token)
}

func TestCreate(t *testing.T) {
	w := newTapped(t)
	old := w.seed(t, "acme/old")
	const notMine = "not created under the grant"

	t.Run("the first push starts a repository, which stays the grant's", func(t *testing.T) {
		token := w.Mint(sources(t, "acme/*:create"))
		s := w.under(t, token)
		s.sh("start; git push --dry-run $HOST/acme/fresh main")
		equal(t, "created by a dry run", w.Has("acme/fresh"), false)
		s.sh("cd new; git push $HOST/acme/fresh main")
		equal(t, "created", s.events(receipt.Created)[0].Target, "acme/fresh")
		w.Restart()
		head := w.under(t, token).sh("git clone -q $HOST/acme/fresh; cd fresh; commit second; git push -q; git rev-parse HEAD")
		equal(t, "main", w.tip("acme/fresh", "main"), head)
		w.delegate(t, token, "acme/fresh:write").sh("start; git push $HOST/acme/fresh main:child")
		w.sandbox(t, "acme/*:create").fails("git clone $HOST/acme/fresh", notMine)
	})

	t.Run("what a child creates is its parent's too", func(t *testing.T) {
		token := w.Mint(sources(t, "acme/*:create"))
		w.delegate(t, token, "acme/childs:create").sh("start; git push $HOST/acme/childs main")
		w.under(t, token).sh("git clone $HOST/acme/childs")
		w.delegate(t, token, "acme/*:create").fails("git clone $HOST/acme/childs", notMine)
	})

	t.Run("it gives nothing on an old repository, nor does a child", func(t *testing.T) {
		token := w.Mint(sources(t, "acme/*:create"))
		for _, s := range []*sandbox{w.under(t, token), w.delegate(t, token, "acme/old:write")} {
			s.fails("git clone $HOST/acme/old", notMine)
			s.fails("start; git push -f $HOST/acme/old main", notMine)
			contains(t, s.post("acme/old", deletion(old, "refs/heads/main")), notMine)
		}
		s := w.sandbox(t, "acme/*:create", "acme/old:read")
		s.fails("git clone -q $HOST/acme/old; cd old; commit x; git push", "--source acme/old:write")
		equal(t, "main", w.tip("acme/old", "main"), old)
	})

	t.Run("a name that is taken at the last moment is not gained", func(t *testing.T) {
		var once sync.Once
		w.tapPosts(t, func(rw http.ResponseWriter, r *http.Request) {
			once.Do(func() { w.seed(t, "acme/raced") })
			w.host.ServeHTTP(rw, r)
		})
		s := w.sandbox(t, "acme/*:create")
		s.fails("start; git push $HOST/acme/raced main:mine", "already exists")
		s.fails("git clone $HOST/acme/raced", notMine)
		equal(t, "mine", w.tip("acme/raced", "mine"), "")
	})

	t.Run("write creates nothing, even where a push would", func(t *testing.T) {
		w.tap(t, func(rw http.ResponseWriter, r *http.Request) {
			if strings.Contains(r.URL.String(), "git-receive-pack") {
				w.seed(t, "acme/absent")
			}
			w.host.ServeHTTP(rw, r)
		})
		s := w.sandbox(t, "acme/*:write")
		s.fails("start; git push $HOST/acme/absent main", "--source acme/absent:create")
		contains(t, s.post("acme/absent", deletion(old, "refs/heads/main")), "--source acme/absent:create")
		equal(t, "created", w.Has("acme/absent"), false)
	})

	t.Run("a host with no API", func(t *testing.T) {
		w.sandbox(t, "plain/*:create").fails("start; git push $HOST/plain/fresh main", "create it on the host")
	})
}

func TestConfig(t *testing.T) {
	good := source.Host{Repos: []string{"acme/*"}, Kind: source.Git, URL: "https://git.example.test/", User: "bot", Secret: "token"}
	for message, spoil := range map[string]func(*source.Host){
		"url must be":         func(h *source.Host) { h.URL = "https://bot:hunter2@git.example.test" },
		"kind must be":        func(h *source.Host) { h.Kind = "" },
		"needs app":           func(h *source.Host) { h.Kind = source.GitHub },
		"needs user":          func(h *source.Host) { h.User = "" },
		"repos must say":      func(h *source.Host) { h.Repos = nil },
		"leave the .git off":  func(h *source.Host) { h.Repos = []string{"other/app.git"} },
		"a repository's name": func(h *source.Host) { h.Repos = []string{"other/*/app"} },
		"not hold its value":  func(h *source.Host) { h.Secret = "hunter2 hunter2" },
		"overlaps":            func(h *source.Host) { h.Repos = []string{"*"} },
	} {
		bad := good
		spoil(&bad)
		_, err := source.New(nil, []source.Host{good, bad})
		if text := fmt.Sprint(err); !strings.Contains(text, message) || !strings.Contains(text, "entry 2") || strings.Contains(text, "hunter2") {
			t.Errorf("got %v, want %q", err, message)
		}
	}
}
