// Package githost is a light git host on loopback: git's own http-backend behind a password, with Gitea's call for
// creating a repository.
package githost

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// The account that may use a Server, and the name of the internal secret in which Config expects its password.
const (
	User     = "grantfs"
	Password = "dummy-git-host-password"
	Secret   = "git-password"
)

// Repos is a directory of bare repositories, which it serves to anyone.
type Repos string

// Path returns the directory of a repository such as acme/planner.
func (r Repos) Path(repo string) string { return filepath.Join(string(r), repo+".git") }

// Has reports whether a repository exists.
func (r Repos) Has(repo string) bool {
	_, err := os.Stat(r.Path(repo))
	return err == nil
}

// Git runs git in a repository, and returns its output without surrounding space.
func (r Repos) Git(repo string, args ...string) (string, error) { return r.git(repo, "", args...) }

func (r Repos) git(repo, input string, args ...string) (string, error) {
	cmd := exec.Command("git", append([]string{"--git-dir", r.Path(repo)}, args...)...)
	cmd.Env, cmd.Stdin = append(os.Environ(), "GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_NOSYSTEM=1"), strings.NewReader(input)
	out, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("git %s in %s: %w: %s", args[0], repo, err, out)
	}
	return strings.TrimSpace(string(out)), err
}

// Create makes a repository whose branch main has one commit with the files, or, if there are none, an empty one.
func (r Repos) Create(repo string, files map[string]string) error {
	if err := os.MkdirAll(r.Path(repo), 0o755); err != nil {
		return err
	}
	if _, err := r.Git(repo, "init", "--bare", "--initial-branch=main"); err != nil || len(files) == 0 {
		return err
	}
	var commit strings.Builder
	commit.WriteString("commit refs/heads/main\ncommitter Test <test@example.test> 1700000000 +0000\ndata 5\nStart\n")
	for path, content := range files {
		fmt.Fprintf(&commit, "M 644 inline %s\ndata %d\n%s\n", path, len(content), content)
	}
	_, err := r.git(repo, commit.String(), "fast-import", "--quiet")
	return err
}

// ServeHTTP speaks git's HTTP protocols, the dumb one too.
func (r Repos) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	git, err := exec.LookPath("git")
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	req.TransferEncoding = nil // package cgi refuses chunks, though git needs no length
	(&cgi.Handler{
		Path: git, Args: []string{"http-backend"}, Stderr: io.Discard,
		Env: []string{"GIT_PROJECT_ROOT=" + string(r), "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=" + User},
	}).ServeHTTP(w, req)
}

// ServeCreate answers POST …/orgs/{org}/repos, with the status taken if the name already exists.
func (r Repos) ServeCreate(w http.ResponseWriter, req *http.Request, taken int) {
	var body struct{ Name string }
	err := json.NewDecoder(req.Body).Decode(&body)
	repo := req.PathValue("org") + "/" + body.Name
	switch {
	case err != nil || !filepath.IsLocal(repo):
		w.WriteHeader(http.StatusBadRequest)
	case r.Has(repo):
		w.WriteHeader(taken)
		fmt.Fprint(w, `{"message": "name already exists on this account"}`)
	case r.Create(repo, nil) != nil:
		w.WriteHeader(http.StatusInternalServerError)
	default:
		w.WriteHeader(http.StatusCreated)
	}
}

// Server is a running host. A repository's address is URL/ORG/NAME.git.
type Server struct {
	*httptest.Server
	Repos
}

// Start serves the repositories in dir. The server must be closed.
func Start(dir string) *Server {
	repos, mux := Repos(dir), http.NewServeMux()
	mux.Handle("/", repos)
	mux.HandleFunc("POST /api/v1/orgs/{org}/repos", func(w http.ResponseWriter, req *http.Request) {
		repos.ServeCreate(w, req, http.StatusConflict)
	})
	return &Server{httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if user, password, _ := req.BasicAuth(); user != User || password != Password {
			w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		mux.ServeHTTP(w, req)
	})), repos}
}

// Config returns the part of grantd's configuration file that names the server as the host of acme/*.
func (s *Server) Config() string {
	return fmt.Sprintf("source:\n  - {repos: acme/*, kind: gitea, url: %q, user: %s, secret: %s}\n", s.URL, User, Secret)
}
