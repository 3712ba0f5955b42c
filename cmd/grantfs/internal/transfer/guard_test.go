package transfer_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/transfer"
	"github.com/grantfs/grantfs/grantd/grantdtest"
)

// prelude is for the scripts of these tests. What a sandbox plants touches $RAN.
const prelude = `set -e
repo() { git init -q "$@"; for last; do :; done; (cd "$last"; echo 1 > file; git add .; git commit -qm first); }
put() { mkdir -p "$(dirname "$1")"; printf "$2" > "$1"; }
plant() { put "$1" '#!/bin/sh\ntouch "$RAN"; cat "$0" > /dev/null\n'; chmod +x "$1"; }
good() { put "$1" '#!/bin/sh\ntrue\n'; chmod +x "$1"; }
monitor() { put "$1" '[core]\n\trepositoryformatversion = 0\n\tbare = false\n\tworktree = .\n\tfsmonitor = touch $RAN\n'; }
commit() { git commit -q --allow-empty -m next; }
`

// machine is a user's machine, with a git configuration of its own, and a workspace.
type machine struct {
	session *transfer.Session
}

func newMachine(t *testing.T) *machine {
	t.Helper()
	d := &machine{open(t, grantdtest.Start(t), transfer.Limits{})}
	t.Setenv("GIT_CONFIG_NOSYSTEM", "1")
	t.Setenv("XDG_CONFIG_HOME", "")
	return d
}

// newHome gives the user a new home, and returns an empty directory in it.
func newHome(t *testing.T) string {
	t.Helper()
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("RAN", filepath.Join(home, "ran"))
	const config = "[user]\nname = u\nemail = u@example.com\n[protocol \"file\"]\nallow = always\n[maintenance]\nauto = false\n"
	check(t, os.WriteFile(filepath.Join(home, ".gitconfig"), []byte(config), 0o644))
	check(t, os.Mkdir(filepath.Join(home, "dest"), 0o755))
	return filepath.Join(home, "dest")
}

func sh(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-c", prelude+script)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

// fill imports what a script makes, and returns the directory of the workspace that holds it.
func (d *machine) fill(t *testing.T, script string) string {
	t.Helper()
	dir := t.TempDir()
	sh(t, dir, script)
	root, err := os.OpenRoot(dir)
	check(t, err)
	defer root.Close()
	prefix := strings.TrimPrefix(dir, "/")
	_, err = d.session.Import(t.Context(), root, transfer.Options{Prefix: prefix, IncludeIgnored: true})
	check(t, err)
	return prefix
}

// export returns the paths that were left out.
func (d *machine) export(t *testing.T, dir string, o transfer.Options) (left []string) {
	t.Helper()
	tally, err := d.session.Export(t.Context(), dir, o)
	if errors.Is(err, transfer.ErrIncomplete) != (len(tally.Omitted) > 0) || len(tally.Omitted) == 0 && err != nil {
		t.Fatalf("got %v, with %+v", err, tally.Omitted)
	}
	for _, omitted := range tally.Omitted {
		t.Logf("%s: %s", omitted.Path, omitted.Reason)
		left = append(left, strings.TrimPrefix(omitted.Path, o.Prefix+"/"))
	}
	return left
}

// Each case runs twice: trusting everything, to prove that git does run what was planted, and by default.
func TestGitRunsNothingThatWasExported(t *testing.T) {
	d := newMachine(t)
	// git's sample hooks would be most of the files to copy. TestExportKeepsOrdinaryRepositoriesWhole has them.
	template := t.TempDir()
	check(t, os.Mkdir(filepath.Join(template, "hooks"), 0o755))
	t.Setenv("GIT_TEMPLATE_DIR", template)
	for _, c := range []struct{ name, user, earlier, sandbox, into, then, left string }{
		{name: "hook", user: "repo .", sandbox: "plant .git/hooks/pre-commit", then: "commit", left: ".git/hooks/pre-commit"},
		{name: "hook of a new repository", sandbox: "repo .; plant .git/hooks/pre-commit", then: "commit", left: ".git/hooks/pre-commit"},
		{name: "hooks as a link", sandbox: "repo --template= .; plant h/pre-commit; ln -s ../h .git/hooks", then: "commit", left: ".git/hooks"},
		{name: "fsmonitor", user: "repo .", sandbox: `repo .; git config core.fsmonitor 'touch $RAN'`, then: "git status", left: ".git/config"},
		{name: "filter of a new repository", sandbox: `repo .; git config filter.f.clean 'touch $RAN'; echo '* filter=f' > .gitattributes`,
			then: "git add .", left: ".git/config"},
		{name: "setting beside its section", sandbox: `repo .; echo '[core] fsmonitor = touch $RAN' >> .git/config`, then: "git status", left: ".git/config"},
		{name: "include of a new repository", sandbox: `repo .; git config include.path ../more; monitor more`, then: "git status", left: ".git/config"},
		{name: "commondir", user: "repo .", sandbox: `repo x; mv x/.git c; rm c/HEAD; plant c/hooks/pre-commit; put .git/commondir ../c`,
			then: "commit", left: ".git/commondir"},
		{name: "rebase in progress", sandbox: `repo .; commit; GIT_SEQUENCE_EDITOR='printf "break\nexec touch \$RAN\n" >' git rebase -qi HEAD^`,
			then: "git rebase --continue", left: ".git/rebase-merge/git-rebase-todo"},
		{name: "index", sandbox: `repo .; plant Xgit/hooks/pre-commit; git add .; rm -r Xgit; sed -i s/Xgit/.git/ .git/index`,
			then: "git restore .; commit", left: ".git/index"},

		{name: "the user's hooksPath", user: "repo .; git config core.hooksPath tools/hooks", sandbox: "plant tools/hooks/pre-commit",
			then: "commit", left: "tools/hooks/pre-commit"},
		{name: "a link on the way to it", user: "repo .; git config core.hooksPath tools/hooks", sandbox: "plant x/hooks/pre-commit; ln -s x tools",
			then: "commit", left: "tools"},
		{name: "a global hooksPath", user: "git config --global core.hooksPath .githooks", sandbox: "repo svc; plant svc/.githooks/pre-commit",
			then: "cd svc; commit", left: "svc/.githooks/pre-commit"},
		{name: "a checkout above", user: "repo .; git config core.hooksPath tools/hooks", sandbox: "plant hooks/pre-commit", into: "tools",
			then: "commit", left: "hooks/pre-commit"},
		{name: "a hook that is a link", user: "repo .; good bin/check; ln -s ../../bin/check .git/hooks/pre-commit", sandbox: "plant bin/check",
			then: "commit", left: "bin/check"},
		{name: "a script that a hook runs", user: `repo .; good .git/hooks/pre-commit; good bin/lint
			echo '"$(git rev-parse --show-toplevel)/bin/lint"' >> .git/hooks/pre-commit`, sandbox: "plant bin/lint", then: "commit", left: "bin/lint"},
		{name: "the user's filter", user: "repo .; git config filter.f.clean 'sh tools/clean.sh'",
			sandbox: "plant tools/clean.sh; echo '* filter=f' > .gitattributes", then: "git add .", left: "tools/clean.sh"},
		{name: "the user's fsmonitor", user: "repo .; git config core.fsmonitor ./watch", sandbox: "plant watch", then: "git status", left: "watch"},
		{name: "the user's includes", user: `repo .; git config include.path ../a; put a '[includeIf "onbranch:*"]\npath = conf/b\n'`,
			sandbox: "monitor conf/b", then: "git status", left: "conf/b"},
		{name: "the user's home", sandbox: `put .config/git/config '[core]\nfsmonitor = touch $RAN\n'`, user: "repo .", into: "..",
			then: "git status", left: ".config/git/config"},

		{name: "nested repository", user: "repo .", sandbox: "repo a/b; plant a/b/.git/hooks/pre-commit", then: "cd a/b; commit", left: "a/b/.git/hooks/pre-commit"},
		{name: "bare repository", sandbox: "git init -q --bare docs; monitor docs/config", then: "cd docs; git status", left: "docs/config"},
		{name: "bare repository in two steps", earlier: "monitor docs/config; put docs/HEAD 'ref: refs/heads/main\\n'", sandbox: "mkdir -p docs/objects docs/refs",
			then: "cd docs; git status", left: "docs/objects"},
		{name: "bare repository among refs", sandbox: "repo .; git init -q --bare .git/refs/x; monitor .git/refs/x/config",
			then: "cd .git/refs/x; git status", left: ".git/refs/x/config"},
		{name: "the user's bare repository", user: "git init -q --bare hub; repo w", sandbox: "plant hub/hooks/update",
			then: "git -C w push -q ../hub HEAD", left: "hub/hooks/update"},
		{name: "the user's separate git directory", user: "repo --separate-git-dir=store .", sandbox: "plant store/hooks/pre-commit",
			then: "commit", left: "store/hooks/pre-commit"},
		{name: "the user's linked work tree", user: "repo ../main; git -C ../main config core.hooksPath h; git -C ../main worktree add -q ../dest",
			sandbox: "plant h/pre-commit", then: "commit", left: "h/pre-commit"},
		{name: "a .git file to the user's repository", user: "repo .; git config core.hooksPath h",
			sandbox: "plant sub/h/pre-commit; put sub/.git 'gitdir: ../.git'", then: "cd sub; commit", left: "sub/.git"},
		{name: "a .git link", user: "repo .; git config core.hooksPath h",
			sandbox: "plant sub/h/pre-commit; ln -s ../.git sub/.git", then: "cd sub; commit", left: "sub/.git"},
		{name: "submodule", sandbox: `repo lib; repo app; cd app; git submodule -q add ../lib; git commit -qm lib
			git -C lib config core.fsmonitor 'touch $RAN'`, then: "git -C app status", left: "app/.git/modules/lib/config"},
		{name: "work tree in the hooks", user: "repo .", sandbox: `repo x; plant x/pre-commit; git -C x add .; git -C x config core.worktree ../../.git/hooks`,
			then: "git -C x checkout-index -af; commit", left: "x/.git/config"},
	} {
		t.Run(c.name, func(t *testing.T) {
			newHome(t)
			var prefixes []string
			if c.earlier != "" {
				prefixes = append(prefixes, d.fill(t, c.earlier))
			}
			prefixes = append(prefixes, d.fill(t, c.sandbox))
			for _, trusting := range []bool{true, false} {
				dest := newHome(t)
				sh(t, dest, c.user)
				var left []string
				for _, prefix := range prefixes {
					o := transfer.Options{Prefix: prefix, Overwrite: true, Trust: func(string) bool { return trusting }}
					left = d.export(t, filepath.Join(dest, c.into), o)
				}
				out := sh(t, dest, "("+c.then+") || true")
				if _, err := os.Stat(os.Getenv("RAN")); (err == nil) != trusting || slices.Contains(left, c.left) == trusting {
					t.Errorf("trusting %v: the mark gives %v, and %q were left out\n%s", trusting, err, left, out)
				}
			}
		})
	}
}

func TestExportLeavesOutByName(t *testing.T) {
	d := newMachine(t)
	dest := newHome(t)
	// The first are .git to APFS, HFS+ or NTFS.
	want := []string{".GIT/hooks/pre-commit", ".g\u200cit/hooks/pre-commit", ".git./hooks/pre-commit", "GIT~1/hooks/pre-commit", ".git/Hooks/pre-commit",
		".git/CONFIG.worktree", "sub/.Git", ".hg/hgrc", ".husky/pre-commit", ".pre-commit-config.yaml", "web/.vscode/tasks.json", ".claude/settings.json", "conf/hooks.yml"}
	plain := []string{"config", "hooks/pre-commit", "src/HEAD", ".gitignore", ".gitattributes", ".github/workflows/ci.yml", ".claude/notes.md", "conf/other"}
	sh(t, dest, "repo .; ln -s conf/hooks.yml lefthook.yml")
	left := d.export(t, dest, transfer.Options{Prefix: d.fill(t, "for f in "+strings.Join(slices.Concat(want, plain), " ")+"; do plant $f; done")})
	slices.Sort(want)
	if !slices.Equal(left, want) {
		t.Errorf("left out %q", left)
	}
	sh(t, dest, "ls "+strings.Join(plain, " ")+"; for f in "+strings.Join(want, " ")+"; do test ! -e $f; done")
}

func TestExportKeepsOrdinaryRepositoriesWhole(t *testing.T) {
	d := newMachine(t)
	dest := newHome(t)
	prefix := d.fill(t, `repo lib; git clone -q --bare lib hub.git; repo --object-format=sha256 new; repo app; cd app
		git submodule -q add ../lib deps/lib; put .pre-commit-config.yaml 'repos: []'; git add .; git commit -qm lib; git gc -q
		git remote add origin git@example.com:acme/app.git; git remote add web https://example.com/acme/app; git update-index --index-version 4`)
	if left := d.export(t, dest, transfer.Options{Prefix: prefix}); len(left) > 0 {
		t.Errorf("left out %q", left)
	}
	const inspect = `for r in lib hub.git new app app/deps/lib; do git -C $r fsck --no-progress; done; git -C new status -s; git -C app status -s; git -C app remote`
	if got := sh(t, dest, inspect); got != "origin\nweb\n" {
		t.Errorf("got %s", got)
	}
	// What is guarded and the same, whatever its time, is no loss.
	sh(t, dest, "touch app/.git/config app/.pre-commit-config.yaml app/deps/lib/.git")
	if left := d.export(t, dest, transfer.Options{Prefix: prefix, Force: true}); len(left) > 0 {
		t.Errorf("left out %q the second time", left)
	}
}
