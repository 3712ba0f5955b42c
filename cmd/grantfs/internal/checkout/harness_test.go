package checkout_test

import (
	"context"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/checkout"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/checkout/pull"
	"github.com/grantfs/grantfs/cmd/grantfs/internal/checkout/scope"
	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

func TestMain(m *testing.M) {
	for name, value := range map[string]string{
		"GIT_CONFIG_GLOBAL": os.DevNull, "GIT_CONFIG_NOSYSTEM": "1", "XDG_CONFIG_HOME": os.DevNull, "LC_ALL": "C",
		"GIT_AUTHOR_NAME": "a", "GIT_COMMITTER_NAME": "a", "GIT_AUTHOR_EMAIL": "a@example.com", "GIT_COMMITTER_EMAIL": "a@example.com",
	} {
		_ = os.Setenv(name, value) // fails only for a malformed name
	}
	m.Run()
}

// prelude defines put FILE TEXT, and save MESSAGE, which commits everything.
const prelude = `git() { command git -c init.defaultBranch=main -c protocol.file.allow=always "$@"; }
put() { mkdir -p "$(dirname "$1")"; echo "$2" > "$1"; }
save() { git add -A; git commit -qm "$1"; }
`

// project has hidden files from its first commit on, a commit that changes nothing else, and one that names one.
const project = `git init -q
	put src/a.txt one; put README hello; put keys/server.pem TOPSECRET1; put .gitignore '*.log'; save first
	put keys/server.pem TOPSECRET2; save 'Rotate the key'
	put src/a.txt two; put src/client.pem TOPSECRET3; save 'Use src/client.pem, and not server.pem.'
	`

const runID = "0123456789abcdef0123"

var hidingKeys = grant.Scope{Write: []string{"/"}, Deny: []string{"*.pem"}}

// place is a directory in which a test runs scripts.
type place struct {
	t   *testing.T
	dir string
}

func newPlace(t *testing.T, script string) place {
	t.Helper()
	p := place{t, t.TempDir()}
	p.sh(script)
	return p
}

func (p place) in(name string) place { return place{p.t, filepath.Join(p.dir, name)} }

func (p place) check(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

func (p place) sh(script string) string {
	p.t.Helper()
	sh := exec.CommandContext(p.t.Context(), "bash", "-ec", prelude+script)
	sh.Dir = p.dir
	out, err := sh.CombinedOutput()
	if err != nil {
		p.t.Fatalf("%s\n%v: %s", script, err, out)
	}
	return strings.TrimRight(string(out), "\n")
}

func (p place) prints(script string, lines ...string) {
	p.t.Helper()
	if got, want := p.sh(script), strings.Join(lines, "\n"); got != want {
		p.t.Errorf("%s printed\n%s\nwant\n%s", script, got, want)
	}
}

// lacks fails if any of texts is in a file or a file's name, or in any object of the repository.
func (p place) lacks(texts ...string) {
	p.t.Helper()
	all := p.sh(`git fsck --strict --no-dangling >&2; git cat-file --batch-all-objects --batch; find .; find . -type f -exec cat {} +`)
	for _, text := range texts {
		if strings.Contains(all, text) {
			p.t.Errorf("the copy has %q", text)
		}
	}
}

// sandbox is a local directory that stands in for a fork of a checkout's copy.
type sandbox struct {
	place
	checkout *checkout.Checkout
	copy     *checkout.Copy
	claims   *grant.Claims
	before   map[string]api.Entry
}

func (p place) open(s grant.Scope) *sandbox {
	p.t.Helper()
	s, view, err := scope.WithGit(s)
	p.check(err)
	box := &sandbox{place: place{p.t, p.t.TempDir()}}
	box.claims, _, err = s.Root(grant.Workspace{Bucket: "test"}, "user", "agent", time.Now())
	p.check(err)
	rules, err := box.claims.Rules()
	p.check(err)
	box.checkout, err = checkout.Open(p.t.Context(), p.dir)
	p.check(err)
	box.copy, err = box.checkout.Prepare(p.t.Context(), checkout.View{Key: view, Shows: func(path string) bool {
		return rules.Check(grant.Read, path, false).Allowed
	}})
	p.check(err)
	box.fill(p.dir, box.copy.Files)
	box.in(".git").fill(box.copy.GitDir, box.copy.GitFiles)
	box.before = box.list()
	return box
}

func (p place) fill(from string, files checkout.Files) {
	p.t.Helper()
	p.check(os.MkdirAll(p.dir, 0o755))
	cp := exec.CommandContext(p.t.Context(), "sh", "-c", `tar -c --format=posix --no-recursion --null -T - | tar -x -C "$0"`, p.dir)
	cp.Dir, cp.Stdin = from, strings.NewReader(strings.Join(slices.Sorted(maps.Keys(files)), "\x00"))
	if out, err := cp.CombinedOutput(); err != nil {
		p.t.Fatalf("%v: %s", err, out)
	}
}

func (s *sandbox) list() map[string]api.Entry {
	entries := map[string]api.Entry{}
	s.check(fs.WalkDir(os.DirFS(s.dir), ".", func(name string, d fs.DirEntry, err error) error {
		if err != nil || d.IsDir() {
			return err
		}
		info, err := d.Info()
		if err != nil {
			return err
		}
		e := api.Entry{Path: name, Size: info.Size(), Attr: api.Attr{Mode: api.TypeFile | uint32(info.Mode().Perm()), Mtime: info.ModTime().UnixNano()}}
		if d.Type() == fs.ModeSymlink {
			e.Mode = api.TypeSymlink
			e.Target, err = os.Readlink(filepath.Join(s.dir, name))
		}
		entries[name] = e
		return err
	}))
	return entries
}

func (s *sandbox) read(_ context.Context, files []api.Entry, each func(api.Entry, io.Reader) error) error {
	for _, e := range files {
		content, err := os.ReadFile(filepath.Join(s.dir, e.Path))
		if err == nil {
			err = each(e, strings.NewReader(string(content)))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// pull runs a script in the sandbox, and pulls all that has changed there to the branch "result".
func (s *sandbox) pull(script string) (pull.Result, error) {
	s.t.Helper()
	s.sh(script)
	fork, after := pull.Fork{Read: s.read}, s.list()
	for name, e := range after {
		if e != s.before[name] {
			fork.Written = append(fork.Written, e)
		}
	}
	for name := range s.before {
		if _, kept := after[name]; !kept {
			fork.Deleted = append(fork.Deleted, name)
		}
	}
	return pull.Pull(s.t.Context(), pull.Request{
		Checkout: s.checkout, Base: s.copy.Base, Fork: fork, Claims: s.claims, Branch: "result",
		Run: api.Run{ID: runID, Agent: "agent", Ended: time.Unix(2e9, 0)},
	})
}

func (s *sandbox) mustPull(script string) pull.Result {
	s.t.Helper()
	result, err := s.pull(script)
	s.check(err)
	return result
}
