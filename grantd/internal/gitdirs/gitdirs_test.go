package gitdirs_test

import (
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/grantdtest"
	"github.com/grantfs/grantfs/integration/rig/isolate"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

func TestMain(m *testing.M) {
	isolate.Enter()
	m.Run()
}

const policy = `
access:
  - {names: alice, mint: {read: "s3://test", deny: "s3://test/wt/secret"}}
  - {names: bob, mint: {read: ["s3://test", "s3://test/main/.git"], deny: "s3://test/wt/secret"}}
requests:
  - {users: "*", agents: "*", approve: {read: "s3://test", write: "s3://test/outputs", may_ask: true}}
`

// prelude defines repo, which makes a repository that has committed a file named secret. Every test has one called vendor,
// which is related to no other.
const prelude = `export GIT_CONFIG_GLOBAL=/dev/null GIT_AUTHOR_NAME=a GIT_COMMITTER_NAME=a EMAIL=a@example.test
	git() { command git -c protocol.file.allow=always "$@"; }
	repo() { d=$1; shift; git init -q --template= "$@" "$d"; echo "$d" >"$d/secret"; git -C "$d" add .; git -C "$d" commit -qm first; }
	repo vendor
	`

// checkout is a directory that real git has filled, and a grantd whose workspace has a copy of it.
type checkout struct {
	*grantdtest.Daemon
	t     *testing.T
	files map[string]string
}

func newCheckout(t *testing.T, script string) *checkout {
	t.Parallel()
	keys := fmt.Sprintf("api_keys: [{name: alice, sha256: '%x'}, {name: bob, sha256: '%x'}]", sha256.Sum256([]byte("alice")), sha256.Sum256([]byte("bob")))
	c := &checkout{Daemon: grantdtest.Start(t, grantdtest.WithPolicy(t, keys+policy)), t: t, files: map[string]string{}}
	sh := exec.Command("sh", "-ec", prelude+script)
	sh.Dir = t.TempDir()
	if out, err := sh.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	root := os.DirFS(sh.Dir)
	c.check(fs.WalkDir(root, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(root, path)
		c.files[path] = string(content)
		c.Put(path, string(content))
		return err
	}))
	return c
}

func (c *checkout) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *checkout) claims(token string) *grant.Claims {
	c.t.Helper()
	claims, err := grant.Parse(token)
	c.check(err)
	return claims
}

// expectHistory copies out what the claims can read, and checks from which git directories git then gets a committed
// secret, or failing that the names and hashes in the index.
func (c *checkout) expectHistory(what string, claims *grant.Claims, want ...string) {
	c.t.Helper()
	rules, err := claims.Rules()
	c.check(err)
	root := c.t.TempDir()
	var gitDirs, got []string
	for key, content := range c.files {
		path, inside := strings.CutPrefix(key, claims.Workspace.Key(""))
		if !inside || !rules.Check(grant.Read, path, false).Allowed {
			continue
		}
		file := filepath.Join(root, key)
		c.check(os.MkdirAll(filepath.Dir(file), 0o700))
		c.check(os.WriteFile(file, []byte(content), 0o600))
		if dir, ok := strings.CutSuffix(key, "/config"); ok {
			gitDirs = append(gitDirs, dir)
			c.check(os.MkdirAll(filepath.Join(root, dir, "objects"), 0o700))
		}
	}
	for _, dir := range gitDirs {
		git := exec.Command("sh", "-c", `git cat-file blob HEAD:secret || git ls-files --stage`)
		git.Dir, git.Env = root, append(os.Environ(), "GIT_DIR="+dir)
		if out, _ := git.Output(); len(out) > 0 { // git fails where it can read nothing
			got = append(got, dir)
		}
	}
	slices.Sort(got)
	if !slices.Equal(got, want) {
		c.t.Errorf("%s shows the history in %q, want %q; it denies %q and hides %q", what, got, want, claims.Deny, claims.History)
	}
}

func denying(pattern string, more ...string) grant.Scope {
	return grant.Scope{Read: append([]string{"**"}, more...), Deny: []string{pattern}}
}

const worktree = `repo main; git -C main worktree add -q ../wt; `

func TestLinkedHistoryIsHidden(t *testing.T) {
	vendor := []string{"vendor/.git"}
	for name, layout := range map[string]struct {
		script string
		denies []string
		// shown is the history that stays. It is empty where grantd cannot be sure which repository to hide.
		shown []string
	}{
		"absolute link": {worktree, []string{"wt/secret", "./wt", "w?/secret", "wt/**/secret", "{wt,other}/s*"}, vendor},
		"relative link": {worktree + `echo 'gitdir: ../main/.git/worktrees/wt' >wt/.git`, []string{"wt/secret"}, vendor},
		"link from Windows": {
			worktree + `printf 'gitdir: C:/src/main/.git/worktrees/wt\r\n' >wt/.git; echo C:/src/wt/.git >main/.git/worktrees/wt/gitdir`,
			[]string{"wt/secret"}, vendor,
		},
		"inside a denied directory": {`repo 'm[a]in'; git -C 'm[a]in' worktree add -q ../trees/a/wt`, []string{"./trees", "trees/*"}, vendor},
		"another Unicode form":      {"repo main; git -C main worktree add -q ../e\u0301", []string{"\u00e9/secret"}, vendor},
		"submodule of a work tree": {
			worktree + `git -C wt submodule -q add ../vendor lib; rm wt/.git`, []string{"wt/lib/secret"}, vendor,
		},
		"work tree of a bare repository": {
			`repo old; git clone -q --template= --bare old hub; rm -r old; git -C hub worktree add -q ../wt`, []string{"wt/secret"}, vendor,
		},
		"relative separate git directory": {`repo wt --separate-git-dir=store; echo 'gitdir: ../store' >wt/.git`, []string{"wt/secret"}, vendor},
		"separate git directory":          {`repo wt --separate-git-dir=store`, []string{"wt/secret"}, nil},
		"separate .git":                   {`mkdir main; repo wt --separate-git-dir=main/.git`, []string{"wt/secret"}, nil},
		"main checkout renamed":           {worktree + `mv main renamed`, []string{"wt/secret"}, nil},
		"another repository in its place": {
			worktree + `mv main renamed; repo main; git -C main worktree add -q ../other/wt`, []string{"wt/secret"}, nil,
		},
		"shared objects": {`repo main; git clone -q --template= --shared main wt`, []string{"wt/secret", "./wt"}, nil},
		"no link":        {worktree + `repo plain`, []string{"plain/secret", "./plain"}, []string{"main/.git", "vendor/.git"}},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCheckout(t, layout.script)
			for _, deny := range layout.denies {
				c.expectHistory("--deny "+deny, c.claims(c.Mint(denying(deny))), layout.shown...)
			}
		})
	}
}

func TestOnlyTheMinterCanShowLinkedHistory(t *testing.T) {
	c := newCheckout(t, worktree)
	c.expectHistory("naming it", c.claims(c.Mint(denying("wt/secret", "main/.git"))), "main/.git", "vendor/.git")

	delegate := func(parent string, scope grant.Scope) (api.Minted, error) {
		return c.Client.Delegate(t.Context(), api.DelegateRequest{Parent: parent, Delegation: api.Delegation{Agent: "child", Scope: scope}})
	}
	child, err := delegate(c.Mint(grant.Scope{Read: []string{"**"}}), denying("wt/secret"))
	c.check(err)
	c.expectHistory("a child", c.claims(child.Token), "vendor/.git")
	if notes := strings.Join(child.Notes, "\n"); !strings.Contains(notes, "main/.git holds the history") {
		t.Errorf("the notes are %q", notes)
	}
	if _, err := delegate(child.Token, grant.Scope{Read: []string{"main/.git"}}); api.CodeOf(err) != api.CodeDenied {
		t.Errorf("a grandchild that names it: %v", err)
	}

	narrow := c.Mint(grant.Scope{Read: []string{"wt", "vendor"}, Deny: []string{"wt/secret"}, MayAsk: true})
	if hidden := c.claims(narrow).History; slices.Contains(hidden, "main") {
		t.Errorf("a grant that cannot see main names it: %q", hidden)
	}
	run := c.Run(narrow)
	for _, ask := range []struct {
		path string
		want api.RequestState
	}{{"main/.git", api.RequestDenied}, {"main", api.RequestApproved}} {
		q, err := run.Ask(t.Context(), api.AskRequest{ID: api.NewID(), Scope: grant.Scope{Read: []string{ask.path}}})
		if err != nil || q.State != ask.want {
			t.Errorf("asking for %s: %+v, %v", ask.path, q, err)
		}
	}
	widened, err := run.Grant(t.Context())
	c.check(err)
	c.expectHistory("a widened grant", widened.Claims, "vendor/.git")
}

func TestOnlyThePolicyCanShowWhatItHides(t *testing.T) {
	c := newCheckout(t, worktree)
	mint := func(user, prefix string, read ...string) *grant.Claims {
		workspace := grant.Workspace{Bucket: c.Workspace.Bucket, Prefix: prefix}
		minted, err := c.Remote(user).Mint(t.Context(), api.MintRequest{Workspace: workspace, Scope: grant.Scope{Read: read}})
		c.check(err)
		return c.claims(minted.Token)
	}
	c.expectHistory("naming it", mint("alice", "", "**", "main/.git"), "vendor/.git")
	c.expectHistory("a workspace without the work tree", mint("alice", "main", "**"))
	c.expectHistory("a policy that names it", mint("bob", "main", "**"), "main/.git")
}

func TestAnIncompleteSearchHidesAllHistory(t *testing.T) {
	c := newCheckout(t, worktree)
	endless := func(e s3proxy.Exchange) {
		_, _ = io.WriteString(e.Writer, "<ListBucketResult><IsTruncated>true</IsTruncated><NextContinuationToken>x</NextContinuationToken></ListBucketResult>")
	}
	for name, fault := range map[string]s3proxy.Fault{"a refusal": s3proxy.Status(http.StatusForbidden, "AccessDenied"), "too many pages": endless} {
		rule := c.Proxy.Inject(fault, s3proxy.Is(s3proxy.List))
		c.expectHistory(name, c.claims(c.Mint(denying("./wt"))))
		rule.Remove()
	}
}

func TestGrantsWithoutRootedDeniesCostNoRequest(t *testing.T) {
	c := newCheckout(t, "")
	c.Proxy.Forget()
	c.Mint(grant.Scope{Read: []string{"**"}})
	c.Mint(denying(".env"))
	if requests := c.Proxy.Requests(s3proxy.Not(s3proxy.Key(grant.Reserved))); len(requests) > 0 {
		t.Errorf("minting made the requests %v", requests)
	}
}
