package integration

import (
	"syscall"
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

const newCheckout = "git init -q; put a 1; put b 2; commit first; "

func TestSyncGitAfterACommitAndGC(t *testing.T) {
	r := rig.New(t, rig.Options{})
	f := newFolder(r, newCheckout+"imp")
	f.sh("git mv a c; put b 3; commit second; git gc -q; imp").Exits(0, "deleted a\n")
	f.inWorkspace("sound; files; git count-objects").Prints("second\nfirst\n./b:3\n./c:1\n0 objects, 0 kilobytes")
	f.sh("exp; sound").Prints("second\nfirst")

	// An export that comes after the user's next commit does not take it back.
	f.sh("put b 4; commit third; exp").Exits(0, "kept .git: only the folder has changed it", "kept b")
	f.sh("sound; imp").Prints("third\nsecond\nfirst")

	f.inWorkspace("git rm -q c; put d 5; commit fourth; git gc -q").OK()
	f.sh("imp").Exits(0, "kept .git", "imported 0 files")
	f.sh("exp; sound; files").Prints("fourth\nthird\nsecond\nfirst\n./b:4\n./d:5")
	f.sh("put d 6; commit fifth; imp").OK()
	f.inWorkspace("sound").Prints("fifth\nfourth\nthird\nsecond\nfirst")
}

func TestSyncGitRefreshedIndexIsNoChange(t *testing.T) {
	r := rig.New(t, rig.Options{})
	const refresh = "before=$(cksum .git/index); touch -d -1min a b; git status -s; test \"$(cksum .git/index)\" != \"$before\"; "
	f := newFolder(r, newCheckout+"imp")
	f.inWorkspace("put a agent; commit agent").OK()
	f.sh(refresh + "exp; sound").Prints("agent\nfirst")

	f.inWorkspace(refresh).OK()
	f.sh("put b user; commit user; imp").OK()
	f.inWorkspace("sound").Prints("user\nagent\nfirst")

	// Staging is.
	f.inWorkspace("put a again; commit again").OK()
	f.sh("put new 1; git add new; rm new; exp").Exits(1, "conflict in .git")
}

func TestSyncGitStopsWhenBothSidesCommitted(t *testing.T) {
	r := rig.New(t, rig.Options{})
	f := newFolder(r, newCheckout+"imp; put b user; commit user")
	f.inWorkspace("git switch -qc topic; put a agent; commit agent").OK()
	for _, command := range []string{"imp", "exp"} {
		f.sh(command).Exits(1, "conflict in .git: the repository changed in the folder and in the workspace", "git pull")
	}
	f.sh("sound; cat a").Prints("user\nfirst\n1")
	f.inWorkspace("sound; cat b").Prints("agent\nfirst\n2")

	// The hint's way keeps both.
	theirs := newFolder(r, "exp")
	f.sh("git pull -q --rebase " + theirs.dir + " topic; imp --overwrite").OK()
	f.inWorkspace("sound; git branch").Prints("user\nagent\nfirst\n* main")

	// Even an export that overwrites leaves the user's commit to be found.
	lost := f.sh("git commit -q --allow-empty -m lost; git rev-parse HEAD").OK()
	f.inWorkspace("git commit -q --allow-empty -m wins; git gc -q").OK()
	f.sh("exp --overwrite; sound; git log -1 --format=%s " + lost).Prints("wins\nuser\nagent\nfirst\nlost")
}

func TestSyncGitArrivesWholeOrNotAtAll(t *testing.T) {
	r := rig.New(t, rig.Options{})
	f := newFolder(r, newCheckout+"imp")
	object := f.inWorkspace(`git switch -qc topic; head -c 2000000 /dev/urandom > big; git add big; git commit -qm big
		git rev-parse HEAD:big | cut -c3-; git rm -q big; git commit -qm agent`).OK()
	const before, after = "first", "agent\nbig\nfirst"

	refuse := r.Proxy.Inject(s3proxy.Archived, s3proxy.Is(s3proxy.Get), s3proxy.Key(object))
	f.sh("exp").Exits(1, "left out .git: a repository is copied whole or not at all")
	f.sh("sound").Prints(before)
	newFolder(r, "! exp; test -e a; ! git --git-dir .git rev-parse")
	refuse.Remove()

	f.sh("exp --exclude topic").Exits(1, "left out .git: a repository is copied whole")
	f.sh("grantfs ws export . --grant "+r.Mint("--read", "**", "--read", ".git", "--deny", "*.pack")).Exits(1, "only a part of this repository")
	f.sh("sound").Prints(before)

	export, resume := f.stalledExport(object)
	export.Signal(syscall.SIGKILL)
	export.Wait()
	resume()
	f.sh("sound").Prints(before)

	f.sh("touch .git/index.lock; exp").Exits(1, "left out .git: git is at work on it")
	f.sh("rm .git/index.lock; sound").Prints(before)
	f.sh("exp; sound; find . -name '.grantfs*'").Prints(after)

	f.sh("put a user; commit user; imp --exclude objects").Exits(75, "left out .git: a repository is copied whole")
	f.inWorkspace("sound").Prints(after + "\n M a")
}

func TestSyncGitSparesACommitDuringAnExport(t *testing.T) {
	r := rig.New(t, rig.Options{})
	f := newFolder(r, newCheckout+"imp")
	f.inWorkspace("git commit -q --allow-empty -m agent").OK()
	r.Put("slow", "1\n")
	export, resume := f.stalledExport("slow")
	f.sh("git switch -qc mine; git commit -q --allow-empty -m user").OK()
	resume()
	export.Wait().Exits(1, "left out .git: it changed in the folder during the export")
	f.sh("sound; git log --format=%s main").Prints("user\nfirst\n?? slow\nfirst")

	// An editor's `git status` does not get in the way.
	f.sh("exp --overwrite").OK()
	f.inWorkspace("put b agent; git commit -qm again b").OK()
	r.Put("slow", "2\n")
	export, resume = f.stalledExport("slow")
	f.sh("touch -d -1min a; git status").OK()
	resume()
	export.Wait().OK()
	f.sh("sound").Prints("again\nagent\nfirst\n?? slow")
}

func TestSyncGitExportDeletesNoRepositoryOrHook(t *testing.T) {
	r := rig.New(t, rig.Options{})
	f := newFolder(r, "git init -q; put .git/hooks/pre-push 'exit 1'; put a 1; commit first; git worktree add -q "+r.TempDir()+"; imp")
	f.inWorkspace("rm .git/hooks/pre-push; git config user.name agent; git worktree prune; put a 2; commit agent").OK()
	f.sh("exp").Exits(1, "left out .git/hooks/pre-push: the workspace has deleted it, but", "left out .git/config")
	f.sh("sound; cat .git/hooks/pre-push; git worktree list | wc -l").Prints("agent\nfirst\nexit 1\n2")

	// What was left out does not count as the workspace's change to the repository.
	f.sh("put a 3; commit user; imp").OK()
	f.inWorkspace("sound; rm -rf .git; git init -q; commit anew").Prints("user\nagent\nfirst")
	f.sh("exp").Exits(1, "conflict in .git: the repository in the workspace has lost objects")
	f.sh("exp --force --exclude .git").OK()
	f.inWorkspace("rm -rf .git").OK()
	f.sh("exp").Exits(0, "left out .git: the workspace no longer has this repository")
	f.sh("sound").Prints("user\nagent\nfirst")
}

func TestSyncGitIgnoredFilesStayAtHome(t *testing.T) {
	r := rig.New(t, rig.Options{})
	f := newFolder(r, `git init -q; printf '.env\nbuild/\n*.log\n' > .gitignore; put kept.log 1; git add -f kept.log; put app/a 1; commit first
		put .env secret; put app/.env secret; put build/out 1; put build/x.log 1; put private 1; echo private > .git/info/exclude
		git init -q nested; put nested/.gitignore key; put nested/key 1; put nested/own.log 1
		git config core.fsmonitor "touch $PWD/ran"`)
	f.sh("imp").Exits(0, "left out .env: git ignores it; allow with --include-ignored\n", "left out app/.env", "left out build:", "left out nested/key")
	f.inWorkspace("files | cut -d: -f1 | uniq").Prints("./.gitignore\n./app/a\n./kept.log\n./nested/.gitignore\n./nested/own.log")
	f.sh("cd app; imp part").Exits(0, "left out part/.env")
	f.sh("cd build; imp named").Exits(0, "imported 2 files")
	f.sh("test ! -e ran; git status -s > /dev/null; rm ran").OK()

	// Once it is there on request, an import without the request neither deletes nor updates it.
	f.sh("imp --include-ignored; put .env newer; imp").OK()
	r.Holds(".env", "secret\n")
	f.sh("echo junk > .git/index; imp").Exits(1, "cannot tell what git ignores", "--include-ignored")
}

func TestSyncGitWorkspaceCannotAskForAnIgnoredFile(t *testing.T) {
	r := rig.New(t, rig.Options{})
	f := newFolder(r, "git init -q; printf '.env\nmine\n' > .gitignore; commit first; put .env secret; put mine 1; imp")
	f.sh("echo .env > .gitignore; imp").OK()
	r.Holds("mine", "1\n")

	f.inWorkspace("touch .env; git add -f .env; rm .env").OK()
	f.sh("exp; imp --exclude .env; imp").Exits(1, "conflict in .env: git ignored it until an export")
	f.sh("git rm -qf --cached .env; imp").Exits(0, "left out .env")
	f.inWorkspace("rm .gitignore").OK()
	f.sh("exp; imp").Exits(1, "conflict in .env")
	f.inWorkspace("test ! -e .env").OK()
	f.sh("imp --overwrite").OK()
	r.Holds(".env", "secret\n")
}

func TestSyncGitLinkedWorkTreesAndSubmodules(t *testing.T) {
	r := rig.New(t, rig.Options{})
	f := newFolder(r, `mkdir lib main; (cd lib; `+newCheckout+`); cd main; `+newCheckout+`git submodule -q add ../lib; put .gitignore .env; commit lib
		git worktree add -q ../linked -b topic; cd ../linked; git submodule -q update --init; put a 2; commit topic; put b staged; git add b; put .env 1`)
	for prefix, want := range map[string]string{
		"main": "lib\nfirst\nmain\nfirst", "linked": "topic\nlib\nfirst\nM  b\ntopic\nfirst",
	} {
		f.sh("cd "+prefix+"; imp "+prefix+"; imp "+prefix).Exits(0, "imported 0 files")
		f.inWorkspace("cd " + prefix + "; test ! -e .env; sound; git branch --show-current; cd lib; sound").Prints(want)
	}
	f.sh("cd main/lib; imp alone").OK()
	f.inWorkspace("cd alone; sound").Prints("first")

	// Nothing is written outside the folder, so the commit comes by way of a new one.
	f.sh("cd linked; commit staged; imp linked; exp linked").OK()
	f.inWorkspace("cd linked; put a agent; commit agent").OK()
	f.sh("cd linked; exp linked").Exits(1, "left out linked/.git: the repository is kept outside this folder")
	f.sh("cd linked; test -f .git; sound").Prints("staged\ntopic\nlib\nfirst\n M a")
	f.sh("mkdir new; cd new; exp linked; sound").Prints("agent\nstaged\ntopic\nlib\nfirst")

	f.sh("cd main; imp main").OK()
	f.inWorkspace("cd main/lib; put a agent; commit inner; cd ..; commit outer").OK()
	f.sh("cd main; exp main; sound; cd lib; sound").Prints("outer\nlib\nfirst\ninner\nfirst")
}

func TestSyncGitImportsNoRepositoryThatIsNotTheFolders(t *testing.T) {
	r := rig.New(t, rig.Options{})
	other := newFolder(r, newCheckout+"true")
	f := newFolder(r, "put a 1; put .git 'gitdir: "+other.dir+"/.git'")
	f.sh("imp").Exits(75, "left out .git: it points to")
	wantKeys(t, r, "a")

	newFolder(r, "git clone -q --shared "+other.dir+" .").sh("imp shared").Exits(75, "left out shared/.git: it borrows objects")
	wantKeys(t, r, "a", "shared/a", "shared/b")
}
