package checkout_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/cmd/grantfs/internal/checkout"
	"github.com/grantfs/grantfs/grantd/grant"
)

func TestCopyHasNothingHidden(t *testing.T) {
	t.Parallel()
	home := newPlace(t, project+`git tag -am 'TOPSECRET release' v1
		git switch -qc side HEAD~1; put other.pem TOPSECRET4; put b side; save 'Add other.pem'
		git switch -q main; git merge -qm Merge side
		git switch -qc private; put plan TOPSECRET5; save plan; git switch -q main
		put stashed TOPSECRET6; git stash -qu
		git remote add origin https://me:TOPSECRET7@example.com/x; put .git/hooks/pre-commit TOPSECRET8
		put new.pem TOPSECRET9; git add new.pem; put debug.log TOPSECRET0`)
	box := home.open(hidingKeys)
	box.lacks("TOPSECRET", ".pem", "keys", "Rotate")
	box.prints("git status --short --branch; git log --topo-order --format=%s; git tag; git blame -s src/a.txt | cut -d' ' -f2-",
		"## main", "Merge", "Add [hidden]", "Use [hidden], and not [hidden].", "first", "v1", "1) two")
}

func TestHistoryIsRealUntilItsFirstHiddenPath(t *testing.T) {
	t.Parallel()
	home := newPlace(t, `git init -q; put a 1; save one
		git cat-file commit HEAD | sed '/^committer/a gpgsig x' | git hash-object -t commit -w --stdin | xargs git update-ref HEAD
		put a 2; save two`)
	clean := home.sh("git rev-parse HEAD")
	home.open(hidingKeys).prints("git rev-parse HEAD", clean)

	home.sh("put a 3; put k.pem TOPSECRET; save three; git rm -q k.pem; put a 4; save four")
	box := home.open(hidingKeys)
	box.prints("git rev-parse HEAD~2", clean)
	box.lacks("TOPSECRET", ".pem")
}

func TestCopyShowsUncommittedEdits(t *testing.T) {
	t.Parallel()
	home := newPlace(t, project+`put 'odd "näme"
here' x; put dir/f x; put file x; put forced.log x; git add -f forced.log; save more
		put src/a.txt 222; rm README; put new untracked; ln -s src link; put out.log ignored
		rm -r dir file; ln -s src dir; put file/f x; git init -q nested; mkfifo fifo`)
	const status = "git status --short -uall | grep -v nested"
	box := home.open(hidingKeys)
	box.prints(status, home.sh(status))
	box.prints("ls *.log; git add -A; git write-tree", "forced.log", box.copy.Snapshot)
	if !slices.Equal(box.copy.Nested, []string{"nested"}) {
		t.Errorf("the nested repositories are %q", box.copy.Nested)
	}
}

func TestEveryKindOfCheckout(t *testing.T) {
	for name, script := range map[string]string{
		"linked work tree": `git -C origin worktree add -q ../it`,
		"bare repository":  `git clone -q --bare origin bare; git -C bare worktree add -q ../it`,
		"shallow clone":    `git clone -q --depth 1 file://$PWD/origin it`,
		"shared objects":   `git clone -q --shared origin it`,
		"detached":         `git clone -q origin it; git -C it switch -q --detach`,
		"sparse": `git -C origin mv README keys; git -C origin commit -qm move; git clone -q -c advice.sparseIndexExpanded=false origin it
			git -C it sparse-checkout set --sparse-index src`,
		"split index": `git clone -q -c core.splitIndex=true -c core.untrackedCache=true -c index.version=4 origin it`,
		"submodule":   `git init -q top; git -C top submodule -q add ../origin it; ln -s top/it it`,
		"SHA-256":     `mkdir it; cd it; export GIT_DEFAULT_HASH=sha256;` + project,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			home := newPlace(t, "mkdir origin; (cd origin;"+project+")\n"+script).in("it")
			box := home.open(hidingKeys)
			box.lacks("TOPSECRET", ".pem")
			box.prints("git status --short")
			box.mustPull("put src/a.txt three; git commit -qam work; put src/b new; put src/c.log x")
			home.prints("git fsck --strict --no-dangling; git diff --name-status HEAD result; git rev-list --count HEAD..result",
				"M\tsrc/a.txt", "A\tsrc/b", "2")
		})
	}
}

func TestShallowCloneCanBeDeepened(t *testing.T) {
	t.Parallel()
	home := newPlace(t, "mkdir origin; (cd origin;"+project+"); git clone -q --depth 1 file://$PWD/origin it").in("it")
	all := grant.Scope{Write: []string{"/"}}
	early := home.open(all)
	early.prints("git fsck; git log --format=%H", home.sh("git rev-parse HEAD"))
	home.open(hidingKeys)
	home.sh("git fetch -q --unshallow")
	home.open(hidingKeys).prints("git rev-list --count HEAD", "2")
	early.mustPull("put b 1")
	home.prints("git rev-list --count result", "4")
}

func TestSubmodulesFilesAreCopied(t *testing.T) {
	t.Parallel()
	home := newPlace(t, "mkdir origin; (cd origin;"+project+`); git init -q it; cd it
		git submodule -q add ../origin lib; git submodule -q add ../origin unused; save first; git submodule -q deinit unused
		put lib/x.log ignored`).in("it")
	box := home.open(hidingKeys)
	box.lacks("TOPSECRET", ".pem")
	box.prints("git status --short; find lib unused | sort", "lib", "lib/.gitignore", "lib/README", "lib/src", "lib/src/a.txt", "unused")
	result := box.mustPull("put lib/README changed; put own 1")
	home.prints("git diff --name-only HEAD result", "own")
	if len(result.Left) != 1 || !slices.Equal(result.Left[0].Names, []string{"lib/README"}) {
		t.Errorf("the pull says that it left %q", result.Left)
	}
}

func TestLaterCopiesAddLittleAndKeepNothingStale(t *testing.T) {
	t.Parallel()
	home := newPlace(t, project+`for i in {1..110}; do
		printf 'commit refs/heads/main\ncommitter a <a@b> %d +0000\ndata 1\nx\n' $i; [ $i != 1 ] || echo 'from main^0'
		printf 'M 644 inline count\ndata <<.\n%d\n.\n' $i; done | git fast-import --quiet; git reset -q --hard`)
	const packs = "ls .git/objects/pack/*.pack"
	first := home.open(hidingKeys)
	home.sh("put oops MISTAKE; save oops")
	home.open(hidingKeys).prints("git fsck; git show HEAD:oops; "+packs+" | wc -l", "MISTAKE", "3")

	home.sh("git reset -q --hard HEAD~2; put b 1; save other; git reflog expire --expire=now --all; git gc -q --prune=now")
	box := home.open(hidingKeys)
	box.lacks("MISTAKE", "TOPSECRET")
	box.prints("git status --short; "+packs+" | grep -cF '"+first.sh(packs)+"'", "1")
}

func TestPreparingLeavesTheCheckoutAlone(t *testing.T) {
	t.Parallel()
	home := newPlace(t, project+`put src/a.txt dirty; put staged 1; git add staged; touch README
		for hook in post-index-change reference-transaction; do put .git/hooks/$hook "touch $PWD/hook-ran"; chmod +x .git/hooks/$hook; done`)
	const state = `find . -type f -not -path './.git/grantfs/*' -not -path './.git/objects/pack/*' -not -name result | sort | xargs cksum`
	before := home.sh(state)
	home.open(hidingKeys).mustPull("put b 1; save work")
	home.prints(state, before)
}

func TestUnusableCheckoutsAreRefused(t *testing.T) {
	t.Parallel()
	if _, err := checkout.Open(t.Context(), t.TempDir()); err == nil || !strings.Contains(err.Error(), "grantfs ws import") {
		t.Errorf("a plain directory gives %v", err)
	}
	empty := newPlace(t, "git init -q")
	c, err := checkout.Open(t.Context(), empty.dir)
	empty.check(err)
	if _, err := c.Prepare(t.Context(), checkout.View{}); err == nil || !strings.Contains(err.Error(), "has no commit") {
		t.Errorf("a repository with no commit gives %v", err)
	}
}

func TestLockExcludesUntilItIsReleased(t *testing.T) {
	t.Parallel()
	home := newPlace(t, "git init -q")
	c, err := checkout.Open(t.Context(), home.dir)
	home.check(err)
	unlock, err := c.Lock(t.Context())
	home.check(err)
	brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := c.Lock(brief); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("a second lock gives %v", err)
	}
	unlock()
	unlock, err = c.Lock(t.Context())
	home.check(err)
	unlock()
}
