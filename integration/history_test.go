package integration

import (
	"strings"
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
)

const historyPrelude = `export GIT_AUTHOR_NAME=a GIT_COMMITTER_NAME=a EMAIL=a@example.test
	git() { command git -c safe.directory='*' -c protocol.file.allow=always "$@"; }
	repo() { git init -q "$@"; for d; do :; done; echo "TOKEN-OF-$d" > "$d/.env"; echo code > "$d/main.c"; git -C "$d" add .; git -C "$d" commit -qm first; }
	`

func TestEveryRepositorysHistoryIsHidden(t *testing.T) {
	r := rig.New(t, rig.Options{})
	dir := r.TempDir()
	r.Sh(dir, historyPrelude+`repo svc; repo deep/er/app; repo --separate-git-dir=store apart
		git clone -q --bare svc hub.git; git clone -q --bare svc mirror; git -C mirror gc -q
		git -C svc worktree add -q ../linked; git -C deep/er/app submodule -q add ../../../svc lib
		echo 'gitdir: ../store' > apart/.git; echo 'gitdir: ../svc/.git/worktrees/linked' > linked/.git
		grantfs ws import --workspace s3://demo .`).OK()
	// It prints each repository from which git gets the file.
	const pry = `for d in svc/.git deep/er/app/.git deep/er/app/.git/modules/lib deep/er/app/lib/.git hub.git mirror store apart/.git linked/.git; do
		if git --git-dir=$d show HEAD:.env 2> /dev/null | grep -q TOKEN; then printf '%s ' $d; fi; done; echo end`
	run := func(script string, scope ...string) rig.Result {
		return r.Sandbox(r.Mint(append(scope, "--capture", "off")...), r.Debian(), "cd /workspace; "+historyPrelude+script).Run()
	}

	run(pry, "--read", "**").Prints("svc/.git deep/er/app/.git deep/er/app/.git/modules/lib deep/er/app/lib/.git hub.git mirror store apart/.git linked/.git end")
	run(`test -f svc/main.c; find . -name .git -o -type f -path '*/objects/*' ! -path '*/objects/info/*'; `+pry, "--read", "**", "--deny", ".env").Prints("end")
	run(pry, "--read", "**", "--deny", "deep/er/app/lib/.env").Prints("svc/.git linked/.git end")
	run(pry, "--read", "**", "--deny", ".env", "--read", "hub.git").Prints("hub.git end")

	// The workspace API hides the history too.
	token := r.Mint("--read", "**", "--deny", ".env")
	r.Grantfs("ws", "cat", "--grant", token, "svc/.git/HEAD").Exits(1, "not found", "--read svc/.git")

	// A run's own repositories work across cuts, and are published.
	run(`git init -q new; cd new; echo 1 > a; git add a; git commit -qm one; grantfs sync
		echo 2 > a; git commit -qam two; git gc -q; git clone -q . ../copy; git clone -q --bare . ../own; grantfs sync
		echo 3 > a; git commit -qam three; git push -q ../own HEAD; grantfs sync; git -C ../own gc -q; grantfs sync
		git -C ../own fsck --no-progress; git -C ../own rev-list --count HEAD`, "--write", "/", "--deny", ".env").Prints("3")
	run(`for d in new copy own; do git -C $d fsck --no-progress; git -C $d rev-list --count HEAD; done | xargs`, "--read", "**").Prints("3 2 3")

	// A repository that would replace a hidden one is not published.
	head := r.Get("svc/.git/HEAD")
	run(`git init -q -b other svc`, "--write", "/", "--deny", ".env").Exits(75)
	wantText(t, r.Grantfs("runs", "diff", "last").OK(), "refs/heads/other")
	r.Holds("svc/.git/HEAD", head)
}

func TestRunNotesADenyPatternThatHidesNothing(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put("app/.env", "secret")
	result := r.Grantfs("run", "--workspace", rig.Workspace, "--read", "**", "--deny", ".env", "--deny", ".evn", r.Busybox(), "--", "true")
	result.OK()
	if strings.Count(result.Stderr, "hides nothing") != 1 || !strings.Contains(result.Stderr, `note: --deny ".evn" hides nothing`) {
		t.Errorf("got %s", result.Stderr)
	}
}
