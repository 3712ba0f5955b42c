package integration

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

// repoCheckout makes a checkout in which .env is tracked, and has had two values.
func repoCheckout(r *rig.Rig) string {
	dir := r.TempDir()
	r.Sh(dir, `git init -q -b main; git config user.name Ada; git config user.email ada@example.com
		mkdir src; echo one > src/a.txt; echo hello > README; echo TOPSECRET1 > .env; printf '*.log\nbuild/\n' > .gitignore
		git add -A; git commit -qm first
		echo TOPSECRET2 > .env; git commit -qam 'Rotate the key'
		echo two > src/a.txt; git commit -qam second`).OK()
	return dir
}

// repoRun prepares `grantfs run --repo .` for a script that has git. flags are words with spaces between them.
func repoRun(r *rig.Rig, dir, flags, script string) *rig.Cmd {
	args := append([]string{"grantfs", "run", "--repo", "."}, strings.Fields(flags)...)
	cmd := r.Command(append(args, r.Debian(), "--", "bash", "-euo", "pipefail", "-c", script)...)
	cmd.Dir = dir
	return cmd
}

var repoBranchLine = regexp.MustCompile(`branch +(grantfs/[0-9a-f]{8}), `)

// repoBranch returns the branch that a run ended with.
func repoBranch(r *rig.Rig, res rig.Result) string {
	match := repoBranchLine.FindStringSubmatch(res.Exits(0).Stderr)
	if match == nil {
		r.Check(fmt.Errorf("no branch is named: %v", res))
	}
	return match[1]
}

const (
	repoPlace = "--workspace " + rig.Workspace + " "
	// repoSearch fails if the hidden name or content is in any object, file or file name of a sound repository.
	repoSearch = `git fsck --strict --no-dangling
		{ git cat-file --batch-all-objects --batch; find .; find . -type f -exec cat {} +; } > /tmp/all
		grep -qa 'hello' /tmp/all; if grep -a -e TOPSECRET -e '[.]env' -e Rotate /tmp/all; then exit 1; fi
		`
)

func TestRepoGitWorksUnderDeny(t *testing.T) {
	r := rig.New(t, rig.Options{Builtin: true})
	dir := repoCheckout(r)
	r.Sh(dir, "echo mine >> README; echo note > new.txt; echo TOPSECRET3 > debug.log").OK()
	const untouched = "git status --short --branch; cksum .git/{HEAD,index,config} README; ls . .git/hooks"
	before := r.Sh(dir, "git status >&2;"+untouched).OK()

	res := repoRun(r, dir, "--write / --deny .env", repoSearch+"git status --short; git log --format=%s; git blame -s src/a.txt | cut -d' ' -f3").Run()
	res.Prints("M README\n?? new.txt\nsecond\nfirst\ntwo")
	res.Exits(0, "nothing to commit")
	if strings.Contains(res.Stderr, "history") || strings.Contains(res.Stderr, "held") {
		t.Errorf("the run speaks of hidden history or held files: %v", res)
	}

	branch := repoBranch(r, repoRun(r, dir, "--write / --deny .env", `echo three > src/a.txt; git commit -qam work
		echo left > src/b.txt; head -c 9M /dev/zero > large; touch empty; mkdir build; echo x > build/out;`+repoSearch).Run())
	r.Sh(dir, "git fsck --strict --no-dangling; git log --reverse --format=%an --name-status main.."+branch+" | grep .").
		Prints("Ada\nM\tREADME\nM\tsrc/a.txt\nroot\nA\tempty\nA\tlarge\nA\tsrc/b.txt")
	r.Sh(dir, "git show "+branch+":.env; git cat-file -s "+branch+":large; git rev-parse "+branch+"~2").
		Prints("TOPSECRET2\n9437184\n" + r.Sh(dir, "git rev-parse main").OK())
	for run := range strings.FieldsSeq(r.Sh(dir, "git log --format='%(trailers:key=Grantfs-Run,valueonly)' main.."+branch).OK()) {
		if want := sandboxRuns(r)[0].ID; run != want {
			t.Errorf("a commit names run %s, not %s", run, want)
		}
	}
	r.Sh(dir, untouched).Prints(before)

	r.Sh(dir, "grantfs runs pull last --branch again >&2; git rev-parse again").Prints(r.Sh(dir, "git rev-parse "+branch).OK())
	r.Sh(dir, "grantfs runs pull last --branch main").Exits(1, "the branch main exists", "--branch")
	r.Sh(repoCheckout(r), "grantfs runs pull last").Exits(1, "not minted with --repo")
}

func TestRepoAgentsAtOnce(t *testing.T) {
	r := rig.New(t, rig.Options{})
	dir := repoCheckout(r)
	// Each waits on its own branch, with an unfinished edit, until all have got that far.
	var agents []*rig.Process
	for i := range 10 {
		script := fmt.Sprintf(`git switch -qc task%[1]d; echo %[1]d > src/a.txt; grantfs sync > /dev/null; echo waiting; read
			git commit -qam 'task %[1]d'; git branch --show-current;`, i)
		agents = append(agents, repoRun(r, dir, repoPlace+"-i --write / --deny .env", script+repoSearch).Start())
	}
	for _, agent := range agents {
		agent.Await("waiting")
	}
	for _, agent := range agents {
		agent.Send("\n")
	}
	for i, agent := range agents {
		res := agent.Wait()
		res.Prints(fmt.Sprintf("waiting\ntask%d", i))
		branch := repoBranch(r, res)
		r.Sh(dir, "git log --format=%s --name-only main.."+branch+"; git show "+branch+":src/a.txt").Prints(fmt.Sprintf("task %d\n\nsrc/a.txt\n%[1]d", i))
	}
	r.Sh(dir, "git fsck --strict --no-dangling; git status --short; git branch --list 'grantfs/*' | wc -l").Prints("10")
}

func TestRepoSendsOnlyWhatChanged(t *testing.T) {
	r := rig.New(t, rig.Options{})
	dir := repoCheckout(r)
	mint := "grantfs grant mint --repo . --agent builder --write / --deny .env " + repoPlace
	early := r.Sh(dir, mint).OK()
	for _, key := range r.Keys("") {
		if strings.HasSuffix(key, ".env") || !strings.HasPrefix(key, "checkouts/") {
			t.Errorf("the bucket has %s", key)
		}
	}
	sent := func(key string) int {
		return r.Proxy.Count(s3proxy.Is(s3proxy.Put), s3proxy.Key(key), s3proxy.Not(s3proxy.Key(".grantfs/")))
	}
	r.Proxy.Forget()
	r.Sh(dir, mint).OK()
	if n := sent("checkouts/"); n > 0 {
		t.Errorf("an unchanged checkout took %d uploads", n)
	}
	// What anyone else writes to the copy does not reach a later fork.
	for _, key := range r.Keys("") {
		if place, ok := strings.CutSuffix(key, "/.gitignore"); ok {
			r.Sh(dir, "for file in .gitignore stray; do echo spoilt | grantfs ws put --workspace "+rig.Workspace+"/"+place+" $file; done").OK()
		}
	}
	r.Sh(dir, "git rm -qr src; echo file > src; git add src; git commit -qm third").OK()
	late := r.Sh(dir, mint).OK()
	if sent("README") > 0 || sent(".pack") != 1 {
		t.Errorf("README was sent %d times, with %d packs", sent("README"), sent(".pack"))
	}
	r.Sandbox(late, r.Debian(), "git fsck; git status --short; cat src").Run().Prints("file")

	// The first grant still has the checkout as it was, under any client, and its work starts from there.
	r.Sandbox(early, r.Debian(), "git fsck; git status --short; git log -1 --format=%s; echo more >> src/a.txt; git commit -qam work").Run().Prints("second")
	r.Sh(dir, "grantfs runs pull last --branch early").Prints("branch  early, 1 commit")
	r.Sh(dir, "git show early:src/a.txt; git log -1 --format=%s early~").Prints("two\nmore\nsecond")

	child := r.Grantfs("grant", "delegate", early, "--agent", rig.Agent, "--write", "/", "--deny", "README").OK()
	r.Sandbox(child, r.Busybox(), "ls -A").Run().Prints(".gitignore\noutputs\nsrc")

	// A fork of the fork has the work of both.
	child = r.Grantfs("grant", "delegate", early, "--agent", rig.Agent, "--write", "/", "--read", ".git", "--fork", "inner").OK()
	r.Sandbox(child, r.Busybox(), "rm README").Run().OK()
	r.Sh(dir, "grantfs runs pull last --branch inner >&2; git diff --name-status early inner; git rev-list --count inner").Prints("D\tREADME\n5")
}

func TestRepoUnderNarrowGrants(t *testing.T) {
	r := rig.New(t, rig.Options{Builtin: true})
	dir := repoCheckout(r)
	repoRun(r, dir, "--read src --mode read-only", "git status --short; git ls-files; git log --format=%s").Run().Prints("src/a.txt\nsecond\nfirst")

	// With nothing hidden the history is the real one. git trusts the index, and opens no file that has not changed.
	r.Sh(dir, "touch -d yesterday README").OK()
	repoRun(r, dir, "", "git status --short; git rev-parse HEAD").Run().Prints(r.Sh(dir, "git rev-parse HEAD").OK())
	if events := r.Grantfs("runs", "show", "last", "--events").OK(); !regexp.MustCompile(`read +.git/index`).MatchString(events) ||
		regexp.MustCompile(`read +README`).MatchString(events) {
		t.Errorf("git status did this:\n%s", events)
	}

	res := repoRun(r, dir, "--write src --mode review --protect *.lock --user 1000", "echo 3 > src/a.txt; git commit -qam work").Run()
	branch := repoBranch(r, res)
	if strings.Contains(res.Stderr, "apply") {
		t.Errorf("the branch is not the whole review: %v", res)
	}
	r.Sh(dir, "git diff --name-only main "+branch).Prints("src/a.txt")

	// In review mode, a run builds on what the earlier ones under its grant hold.
	token := r.Sh(dir, "grantfs grant mint --repo . --agent builder --write / --mode review").OK()
	r.Sandbox(token, r.Debian(), "echo 1 > b; echo 1 > c; git add b c; git commit -qm one").Run().OK()
	r.Sandbox(token, r.Debian(), "echo 2 > b; git commit -qam two; rm c").Run().OK()
	r.Sh(dir, "grantfs runs pull last --branch both; git diff --name-only main both; git show both:b").Prints("branch  both, 3 commits\nb\n2")

	// A command that fails still has its work pulled, and a fork with a name can be taken up again.
	repoRun(r, dir, "--write src --fork task", "echo 4 > src/a.txt; git commit -qam begun; exit 3").Run().Exits(3, "1 commit")
	r.Sh(dir, "git commit -q --allow-empty -m later").OK()
	branch = repoBranch(r, repoRun(r, dir, "--write src --fork task", "echo 5 > src/a.txt; git commit -qam ended").Run())
	r.Sh(dir, "git log -3 --format=%s "+branch).Prints("ended\nbegun\nsecond")

	branches := r.Sh(dir, "git branch").OK()
	repoRun(r, dir, "--read / --write src", "git rm -q --cached README; git commit -qm remove").Run().
		Exits(75, `changes "README"`, "under no write prefix", "grantfs ws export --run")
	r.Sh(dir, "git branch").Prints(branches)
	r.Sh(r.TempDir(), "grantfs ws export --run last . src; cat a.txt").Prints("two")

	r.Sh(dir, "rm -r .git/grantfs").OK()
	repoRun(r, dir, "--write src --fork task", "true").Run().Exits(125, "fork task exists", "another name")
	repoRun(r, dir, "--write src", "git fsck; git status --short; git log -1 --format=%s").Run().Prints("later")
}

func TestRepoPullsAStoppedRun(t *testing.T) {
	r := rig.New(t, rig.Options{Builtin: true})
	dir := repoCheckout(r)
	agent := repoRun(r, dir, "-i --write /", "echo 1 > b; git add b; git commit -qm one; grantfs sync; echo 2 > c; echo waiting; read").Start()
	agent.Await("waiting")
	r.Grantfs("grant", "revoke", sandboxRuns(r)[0].Grant).OK()
	r.Eventually("the run to end", agent.Ended)
	agent.Wait().Exits(77, "2 commits")
	r.Sh(dir, "git show $(git branch --list 'grantfs/*'):c").Prints("2")
}

func TestRepoRefusesBadUse(t *testing.T) {
	r := rig.New(t, rig.Options{})
	dir := repoCheckout(r)
	run := func(flags string) rig.Result { return r.Sh(dir, "grantfs run "+flags+" "+r.Busybox()+" true") }
	run("--repo .").Exits(125, "no place", "--workspace s3://BUCKET/PREFIX")
	run("--repo src "+repoPlace).Exits(125, "not the top", "--repo "+dir)
	run("--repo "+r.TempDir()).Exits(125, "as a git checkout", "ws import")
	run("--repo ''").Exits(2, "empty")
	run("--repo . --grant "+r.Mint()).Exits(2, "not both")
	run("--repo . --read / --deny .git "+repoPlace).Exits(125, "would hide .git")
	if keys := r.Keys(""); len(keys) > 0 {
		t.Errorf("refused runs left %q", keys)
	}
	run("--repo . --read / --deny .evn "+repoPlace).Exits(0, "--deny .evn matches no file")
	r.Sh(dir, "grantfs runs pull last --branch 'a b'").Exits(1, "cannot be the name of a branch")
}

func TestRepoUnderAPolicyThatDenies(t *testing.T) {
	r := rig.New(t, rig.Options{Grantd: "policy: /etc/grantfs/policy.yaml", Files: map[string]string{
		"/etc/grantfs/policy.yaml": `access: [{names: nobody, mint: {read: "s3://demo/**/.git", write: s3://demo, deny: .env}}]`,
	}})
	dir := repoCheckout(r)
	r.Sh(dir, "chown -R nobody: .").OK()
	bin := r.TempDir()
	r.Sh(bin, `cp "$(command -v grantfs)" .`).OK()
	token := r.Sh(dir, "HOME=/ setpriv --reuid 65534 --regid 65534 --clear-groups "+bin+"/grantfs grant mint --repo . --agent builder --write / "+repoPlace).OK()
	r.Sandbox(token, r.Debian(), repoSearch+"echo new > b").Run().OK()

	// Under sudo, nothing in the user's repository may come to belong to root.
	sudo := r.Script(dir, "grantfs runs pull last --branch one; grantfs run --repo . --write / "+repoPlace+r.Busybox()+" touch c; find . -not -user nobody")
	sudo.Env = []string{"SUDO_UID=65534"}
	sudo.Run().Prints("branch  one, 1 commit")
}
