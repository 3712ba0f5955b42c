package integration

import (
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
)

const giteaURL = "http://127.0.0.1:3000"

// giteaConfig keeps Gitea offline and quick to start. It lets a push create a repository, which grantd must not.
const giteaConfig = `RUN_USER = %[1]s
WORK_PATH = %[2]s
[server]
HTTP_ADDR = 127.0.0.1
ROOT_URL = ` + giteaURL + `
OFFLINE_MODE = true
STATIC_ROOT_PATH = ` + rig.GiteaDir + `
DISABLE_SSH = true
LFS_START_SERVER = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = MEMORY
PATH = /run/gitea/gitea.db
[security]
INSTALL_LOCK = true
[repository]
ENABLE_PUSH_CREATE_ORG = true
[cron]
ENABLED = false
[cron.update_checker]
ENABLED = false
[actions]
ENABLED = false
[queue]
TYPE = channel
[indexer]
ISSUE_INDEXER_TYPE = db
[log]
LEVEL = Warn
`

// startGitea starts a Gitea whose account grantfs has the token that it returns.
func startGitea(t *testing.T, r *rig.Rig) (token string) {
	const user, id = "nobody", "65534" // Gitea refuses to run as root
	dir := "/var/lib/gitea"
	r.WriteFile(dir+"/app.ini", fmt.Sprintf(giteaConfig, user, dir))
	r.Sh(dir, "mkdir /run/gitea; chown -R "+id+" . /run/gitea").OK()
	gitea := func(args string) *rig.Cmd {
		return r.Script(dir, "HOME=$PWD USER="+user+" TMPDIR=$PWD exec setpriv --reuid "+id+" --regid "+id+" --clear-groups gitea -c $PWD/app.ini "+args)
	}
	server := gitea("web").Start()
	t.Cleanup(func() {
		server.Signal(syscall.SIGKILL)
		server.Wait()
	})
	r.Eventually("Gitea to listen", func() bool {
		if server.Ended() {
			t.Fatalf("Gitea ended:\n%s", server.Output())
		}
		conn, err := net.Dial("tcp", strings.TrimPrefix(giteaURL, "http://"))
		return err == nil && conn.Close() == nil
	})
	words := strings.Fields(gitea("admin user create --username grantfs --password dummy-password --email grantfs@example.test " +
		"--must-change-password=false --access-token --access-token-scopes write:repository,write:organization").Run().OK())
	return words[slices.IndexFunc(words, func(word string) bool { return len(word) == 40 })]
}

func TestSourceOnGitea(t *testing.T) {
	r := rig.New(t, rig.Options{Grantd: "source: {repos: acme/*, kind: gitea, url: '" + giteaURL + "', user: grantfs, secret: gitea-token}"})
	token := startGitea(t, r)
	set := r.Command("grantfs", "secret", "set", "gitea-token", "--platform", "--internal")
	set.Stdin = strings.NewReader(token)
	set.Run().OK()
	gitea := func(method, path, body string) rig.Result {
		return r.Command("curl", "-sS", "--fail-with-body", "--noproxy", "*", "-X", method, "-H", "Authorization: token "+token,
			"--json", body, giteaURL+"/api/v1/"+path).Run()
	}
	tip := func(repo string) string {
		out := r.Command("git", "-c", "http.proxy=", "-c", "http.extraHeader=Authorization: token "+token, "ls-remote", giteaURL+"/"+repo, "main").Run()
		return out.OK()[:40]
	}
	gitea("POST", "orgs", `{"username": "acme"}`).OK()
	for _, name := range []string{"planner", "before"} {
		gitea("POST", "orgs/acme/repos", `{"name": "`+name+`", "private": true, "auto_init": true, "default_branch": "main"}`).OK()
	}
	gitea("PATCH", "repos/acme/before", `{"name": "after"}`).OK()
	gitea("POST", "repos/acme/planner/branch_protections", `{"rule_name": "release"}`).OK()

	// The shell function refused requires that a command fails with a given message.
	run := func(r *rig.Rig, script string, sources ...string) rig.Result {
		flags := []string{"--capture", "off"}
		for _, source := range sources {
			flags = append(flags, "--source", source)
		}
		return r.Sandbox(r.Mint(flags...), r.Debian(), `cd /tmp; H=`+giteaURL+`
			export GIT_AUTHOR_NAME=a GIT_COMMITTER_NAME=a EMAIL=a@example.test
			refused() { want=$1; shift; if "$@" >/tmp/out 2>&1 || ! grep -qF -- "$want" /tmp/out; then echo "$*:" >&2; cat /tmp/out >&2; exit 1; fi; }
			`+script).Run()
	}

	t.Run("write", func(t *testing.T) {
		r := r.For(t)
		res := run(r, `git clone -q $H/acme/planner.git; cd planner
			head -c 5000000 /dev/urandom > big; git add big; git commit -qm big; git push -q; git fetch -q
			refused 'hook declined' git push origin main:release
			refused 'push options' git push -o repo.private=false origin main:other
			refused '--source acme/after:read' git clone $H/acme/after.git
			refused 'redirect' git clone $H/acme/before.git
			refused '--source acme/absent:create' git push $H/acme/absent.git main
			git rev-parse HEAD; env`, "acme/planner:write", "acme/before:write", "acme/absent:write")
		head := res.OK()[:40]
		if got := tip("acme/planner"); got != head {
			t.Errorf("main is at %s, want %s", got, head)
		}
		gitea("GET", "repos/acme/absent", "").Fails("404")

		signed := r.Grantfs("receipt", "get", "last").OK()
		file := r.TempDir() + "/receipt"
		r.WriteFile(file, signed)
		r.Grantfs("receipt", "verify", file).OK()
		shown := r.Grantfs("runs", "show", "last", "--json").OK()
		for _, want := range []string{head, "refs/heads/release", "hook declined"} {
			if !strings.Contains(shown, want) {
				t.Errorf("the run's record lacks %q:\n%s", want, shown)
			}
		}
		if strings.Contains(res.Stdout+res.Stderr+signed+shown+r.Grantd.Log()+r.Containerd.Log(), token) {
			t.Error("Gitea's token has leaked")
		}
	})

	t.Run("a clone is not published with the capture", func(t *testing.T) {
		r := r.For(t)
		r.Sandbox(r.Mint("--source", "acme/planner:read"), r.Debian(),
			"git clone -q --template= "+giteaURL+"/acme/planner.git /tmp/planner; echo kept > /tmp/note").Run().OK()
		published := strings.Join(r.Keys("outputs/"), "\n")
		if !strings.Contains(published, "fs/tmp/note") || strings.Contains(published, "planner") {
			t.Errorf("the capture published:\n%s", published)
		}
	})

	t.Run("read and create", func(t *testing.T) {
		r := r.For(t)
		before := tip("acme/planner")
		head := run(r, `git clone -q git@127.0.0.1:acme/planner.git; cd planner; git commit -q --allow-empty -m more
			refused '--source acme/planner:write' git push
			refused 'not created under the grant' git push $H/acme/PLANNER.git main
			refused 'not created under the grant' git clone $H/acme/after.git
			refused 'redirect' git push $H/acme/before.git main
			git push -q $H/acme/fresh.git main; git ls-remote $H/acme/fresh.git main`, "acme/planner:read", "acme/*:create").OK()[:40]
		var fresh struct{ Private bool }
		r.Check(json.Unmarshal([]byte(gitea("GET", "repos/acme/fresh", "").OK()), &fresh))
		if tip("acme/fresh") != head || !fresh.Private || tip("acme/planner") != before {
			t.Errorf("want a private acme/fresh at %s, and acme/planner as it was", head)
		}
	})
}
