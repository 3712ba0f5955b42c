package checkout_test

import (
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/grant"
)

// story prints the subject and the changes of each commit on the branch "result", oldest first.
const story = "git fsck --strict --no-dangling; git log --reverse --topo-order --no-renames --format=%s --name-status HEAD..result | grep ."

const uncommitted = "Add what run 01234567 left uncommitted"

func TestPull(t *testing.T) {
	for name, c := range map[string]struct {
		home, script string
		want         []string
	}{
		"commits and the rest": {
			script: `put src/a.txt three; git commit -qam edit; git rm -qr src; git commit -qm remove; put b 1; chmod +x README; ln -s b link`,
			want:   []string{"edit", "M\tsrc/a.txt", "remove", "D\tsrc/a.txt", uncommitted, "M\tREADME", "A\tb", "A\tlink"},
		},
		"packed": {
			script: `put b 1; save work; git gc -q`,
			want:   []string{"work", "A\tb"},
		},
		"a merge": {
			script: `git switch -qc side; put b 1; save side; git switch -q main; put c 1; save main; git merge -qm merge side`,
			want:   []string{"main", "A\tc", "side", "A\tb", "merge"},
		},
		"an amend": {
			script: `put b 1; git add b; git commit -q --amend -m amended`,
			want:   []string{"amended", "A\tb"},
		},
		"an orphan": {
			script: `git checkout -q --orphan new; put b 1; save orphan`,
			want:   []string{"orphan", "A\tb"},
		},
		"a revert": {
			script: `git revert -n HEAD; git commit -qm revert`,
			want:   []string{"revert", "M\tsrc/a.txt"},
		},
		"a file becomes a directory and back": {
			script: `rm README; put README/x 1; save dir; rm -r README; put README other`,
			want:   []string{"dir", "D\tREADME", "A\tREADME/x", uncommitted, "A\tREADME", "D\tREADME/x"},
		},
		"committed and then deleted": {
			script: `put b 1; save work; rm b`,
			want:   []string{"work", "A\tb", uncommitted, "D\tb"},
		},
		"ignored files": {
			home:   `put .git/info/exclude mine`,
			script: `put x.log 1; put mine 1; put deps/.gitignore '*'; put deps/x 1; put ':(top)b' 1; echo README >> .gitignore; git rm -q --cached README; git commit -qm untrack`,
			want:   []string{"untrack", "D\tREADME", uncommitted, "M\t.gitignore", "A\t:(top)b"},
		},
		"odd names": {
			script: `put $'a\nM 644 inline "b\\' 1; save one; put $'é\t' 2`,
			want:   []string{"one", "A\t" + `"a\nM 644 inline \"b\\"`, uncommitted, "A\t" + `"\303\251\t"`},
		},
		"the user's edits stay theirs": {
			home:   `put README mine; put notes mine; put src/a.txt mine; rm .gitignore`,
			script: `git stash -qu; git stash pop -q; echo more >> src/a.txt`,
			want:   []string{uncommitted, "M\tsrc/a.txt"},
		},
		"no .git": {
			script: `rm -rf .git; put b 1; git init -q inner; put inner/c 1`,
			want:   []string{uncommitted, "A\tb", "A\tinner/c"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			home := newPlace(t, project+c.home)
			base, box := home.sh("git rev-parse HEAD"), home.open(hidingKeys)
			box.mustPull(c.script)
			home.prints(story, c.want...)
			home.prints("git merge-base HEAD result; git show result:keys/server.pem result:src/client.pem", base, "TOPSECRET2", "TOPSECRET3")
			home.prints("git log --format='%(trailers:key=Grantfs-Run,separator=+)' HEAD..result | uniq", "Grantfs-Run: "+runID)
		})
	}
}

func TestPullKeepsAuthorsAndTrailers(t *testing.T) {
	t.Parallel()
	home := newPlace(t, project)
	home.open(hidingKeys).mustPull(`git commit -q --allow-empty --author 'B <b@example.com>' --date '1700000000 +0200' -m Subject -m 'Fixes: 1
grantfs-run: other'`)
	home.prints("git log -1 --date=raw --format='%an %ae %ad%n%B' result",
		"B b@example.com 1700000000 +0200", "Subject", "", "Fixes: 1", "Grantfs-Run: "+runID)
}

func TestPullWithNoWorkMakesNoBranch(t *testing.T) {
	t.Parallel()
	home := newPlace(t, project+"put README dirty")
	if result := home.open(hidingKeys).mustPull("git status; git branch idle; touch src/a.txt x.log"); len(result.Branches) > 0 {
		t.Errorf("it made %v", result.Branches)
	}
	home.prints("git branch", "* main")
}

func TestPullTakesOtherBranches(t *testing.T) {
	t.Parallel()
	home := newPlace(t, project)
	home.open(hidingKeys).mustPull(`git switch -qc 'fix/$x'; put b 1; save fix; git switch -q main`)
	home.prints("git branch; git diff --name-only HEAD result-fix-x", "* main", "  result-fix-x", "b")
}

func TestPullAgainNeverMovesABranch(t *testing.T) {
	t.Parallel()
	home := newPlace(t, project)
	box := home.open(hidingKeys)
	first := box.mustPull("put b 1; save work; put c 1").Branches[0]
	if again := box.mustPull("").Branches[0]; again != first || first.Commits != 2 {
		t.Errorf("the first pull gave %v, and the second %v", first, again)
	}
	if _, err := box.pull("put d 1"); err == nil || !strings.Contains(err.Error(), "--branch") {
		t.Errorf("a pull of other work gives %v", err)
	}
	home.prints("git rev-parse result", first.Commit)
}

func TestCommitAllMayTakeTheUsersEdits(t *testing.T) {
	t.Parallel()
	home := newPlace(t, project+"put README mine")
	home.open(grant.Scope{Read: []string{"/"}, Write: []string{"src"}}).mustPull("put src/a.txt three; git commit -qam work")
	home.prints(story, "work", "M\tREADME", "M\tsrc/a.txt")
}

func TestPullRefuses(t *testing.T) {
	// plant commits an entry with no file behind it, as a sandbox can where it may not write.
	const plant = `blob=$(echo planted | git hash-object -w --stdin)
		plant() { git update-index --add --replace --cacheinfo "$1,$2,$3"; git commit -q --no-verify -m plant; }
		graft() { git update-ref HEAD $(git commit-tree -m graft -p HEAD $( (git ls-tree HEAD:; printf "$1") | git mktree --missing)); }
		`
	const secret = "$(echo TOPSECRET2 | git hash-object --stdin)"
	narrow := grant.Scope{Read: []string{"/"}, Write: []string{"src"}, Deny: []string{"*.pem"}, Protect: []string{"src/fixed"}}
	for name, c := range map[string]struct {
		scope        grant.Scope
		script, want string
	}{
		"an unwritable file":    {narrow, "plant 100644 $blob README", `changes "README"`},
		"an unwritable removal": {narrow, "git rm -q --cached README; git commit -qm remove", "under no write prefix"},
		"a change, undone":      {narrow, "plant 100644 $blob new; git rm -q --cached new; git commit -qm undo", `changes "new"`},
		"another branch":        {narrow, "git switch -qc side; plant 100644 $blob new; git switch -qf main", `changes "new"`},
		"a protected file":      {narrow, "plant 100644 $blob src/fixed", "protect pattern"},
		"a hidden file":         {hidingKeys, "plant 100644 $blob keys/server.pem", "did not see"},
		"a new denied file":     {hidingKeys, "plant 100644 $blob new.pem", "deny pattern"},
		"a hidden directory":    {hidingKeys, "put keys file; save displace", `changes "keys/server.pem"`},
		"an unread output":      {grant.Scope{Read: []string{"src"}, Outputs: "keys"}, "put keys/server.pem mine", "did not see"},
		"a hidden file's id":    {hidingKeys, `graft "100644 blob ` + secret + `\tcopy\n"`, "did not have"},
		"a forged object": {
			hidingKeys, `id=` + secret + `; install -D .git/objects/${blob::2}/${blob:2} .git/objects/${id::2}/${id:2}; graft "100644 blob $id\tcopy\n"`, "did not have",
		},
		"a path in .git": {hidingKeys, `graft "040000 tree $(printf "100644 blob $blob\tconfig\n" | git mktree)\t.git\n"`, "'.git"},
		"a lost object":  {hidingKeys, "plant 100644 $blob b; rm -f .git/objects/${blob::2}/${blob:2}", "damaged"},
		"a broken HEAD":  {hidingKeys, "echo --all > .git/HEAD", "damaged"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			home := newPlace(t, project)
			const state = "git branch; git count-objects -v"
			before := home.sh(state)
			if _, err := home.open(c.scope).pull(plant + c.script); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("the pull gives %v, want %q", err, c.want)
			}
			home.prints(state, before)
		})
	}
}

func TestPullNamesWhatToolsWouldRun(t *testing.T) {
	t.Parallel()
	home := newPlace(t, project+"git config core.hooksPath tools/hooks")
	result := home.open(hidingKeys).mustPull("put tools/hooks/post-checkout date; put tools/build date; save work; put .envrc date")
	if got := strings.Join(result.Autorun, " "); got != ".envrc tools/hooks/post-checkout" {
		t.Errorf("it names %q", got)
	}
}

func TestPullStartsWhereTheRunDid(t *testing.T) {
	t.Parallel()
	home := newPlace(t, project)
	box := home.open(hidingKeys)
	home.sh("put later 1; save later")
	home.open(hidingKeys)
	box.mustPull("put b 1; save work")
	home.prints("git rev-parse result~", home.sh("git rev-parse HEAD~"))
}

func TestPullHeedsNoSettingOfTheSandbox(t *testing.T) {
	t.Parallel()
	home := newPlace(t, project)
	ran := "touch " + home.dir + "/ran"
	home.sh("git config filter.mine.clean '" + ran + "'")
	home.open(hidingKeys).mustPull(`put b 1; save work; put .gitattributes '* filter=mine'; put c 1
		put .git/objects/info/alternates /nowhere; put .git/info/grafts nonsense
		for key in core.fsmonitor filter.mine.clean uploadpack.packObjectsHook; do git config -f .git/config $key '` + ran + `'; done
		put .git/hooks/reference-transaction '` + ran + `'; chmod +x .git/hooks/*`)
	home.prints("ls; git show result:c", "README", "keys", "src", "1")
}
