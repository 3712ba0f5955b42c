package integration

import (
	"strings"
	"syscall"
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

// syncPrelude gives scripts a git identity and short names. `imp` and `exp` work on the current directory.
const syncPrelude = `export GIT_AUTHOR_NAME=u GIT_AUTHOR_EMAIL=u@example.com GIT_COMMITTER_NAME=u GIT_COMMITTER_EMAIL=u@example.com
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_COUNT=2 GIT_CONFIG_KEY_0=protocol.file.allow GIT_CONFIG_VALUE_0=always
export GIT_CONFIG_KEY_1=init.defaultBranch GIT_CONFIG_VALUE_1=main
imp() { grantfs ws import --workspace s3://demo . "$@"; }
exp() { grantfs ws export --workspace s3://demo . "$@"; }
put() { mkdir -p "$(dirname "$1")"; echo "$2" > "$1"; }
commit() { git add -A; git commit -qm "$1"; }
files() { find . -name .git -prune -o -name outputs -prune -o ! -type d -print | sort | xargs -r grep -H ''; }
sound() { git fsck --full --strict --no-dangling --no-progress 2>&1; git log --format=%s; git status --short; }
`

// preludeFile keeps the prelude out of the messages of a failure. Each rig has its own /run.
const preludeFile = "/run/sync.sh"

// folder is a local directory that is imported to and exported from the rig's workspace.
type folder struct {
	*rig.Rig
	dir string
}

func newFolder(r *rig.Rig, script string) folder {
	r.WriteFile(preludeFile, syncPrelude)
	f := folder{r, r.TempDir()}
	f.sh(script).OK()
	return f
}

func (f folder) sh(script string) rig.Result { return f.Sh(f.dir, ". "+preludeFile+"; "+script) }

// inWorkspace runs a script in a mount, as an agent would, and publishes what it does.
func (f folder) inWorkspace(script string) rig.Result {
	m := f.Mount("--grant", f.Mint("--write", "/"))
	result := f.Sh(m.Dir, ". "+preludeFile+"; "+script)
	f.Grantfs("unmount", m.Dir).OK()
	return result
}

func TestSyncCarriesDeletionsAndRenamesBothWays(t *testing.T) {
	r := rig.New(t, rig.Options{})
	f := newFolder(r, "put a 1; put old/b 2; put only/c 3; put file 4; put dir/d 5; put stays 6; imp")
	f.sh("rm a only/c file; mv old new; put file/e 7; rm -r dir; put dir 8; imp").Exits(0, "deleted a\n", "deleted old/b\n")
	const imported = "./dir:8\n./file/e:7\n./new/b:2\n./stays:6"
	f.inWorkspace("test -d only; test ! -e old; files").Prints(imported)

	f.inWorkspace("mv new newer; rmdir only; rm dir; put dir/f 9; rm -r file; ln -s stays file").OK()
	f.sh("put new/mine 10; exp").Exits(0, "deleted new/b\n")
	f.sh("test ! -e only; files").Prints("./dir/f:9\n./file:6\n./new/mine:10\n./newer/b:2\n./stays:6")
	f.sh("exp; imp").Exits(0, "exported 0 files", "imported 1 file")
	r.Holds("new/mine", "10\n")
}

func TestSyncKeepsWhatOnlyTheDestinationChanged(t *testing.T) {
	r := rig.New(t, rig.Options{})
	f := newFolder(r, "put edited 1; put deleted 2; put theirs 3; put touched 4; put disguised 5; imp")
	f.inWorkspace("put theirs agent; put touched agent").OK()
	f.sh("put edited user; rm deleted; touch touched; touch -r disguised ../time; put disguised 6; touch -r ../time disguised").OK()
	f.sh("exp").Exits(0, "kept edited: only the folder has changed it", "kept deleted", "kept disguised", "exported 2 files")
	f.sh("files").Prints("./disguised:6\n./edited:user\n./theirs:agent\n./touched:agent")

	f.inWorkspace("put theirs again").OK()
	f.sh("imp").Exits(0, "kept theirs: only the workspace has changed it", "imported 2 files")
	f.inWorkspace("files").Prints("./disguised:6\n./edited:user\n./theirs:again\n./touched:agent")
	f.sh("imp --force").Exits(1, "conflict in theirs: unchanged in the folder, changed in the workspace")
	f.sh("imp --force --overwrite").OK()
	r.Holds("theirs", "agent\n")
}

func TestSyncStopsWhereBothSidesChanged(t *testing.T) {
	r := rig.New(t, rig.Options{})
	f := newFolder(r, `for f in both gone alike other spared $'odd\e[2J'; do put "$f" 1; done; imp`)
	f.inWorkspace(`put both A; rm gone; put alike 2; put other A; put new A; put $'odd\e[2J' A`).OK()
	f.sh(`put both U; put gone U; put alike 2; put spared U; put new U; put $'odd\e[2J' U`).OK()
	before := f.sh("files").OK()
	const conflicts = `conflict in both: changed in the folder, changed in the workspace
conflict in gone: changed in the folder, deleted in the workspace
conflict in new: the folder and the workspace each have their own
conflict in odd\x1b[2J: changed in the folder, changed in the workspace
grantfs: nothing was copied`
	f.sh("exp").Exits(1, conflicts, "--overwrite")
	f.sh("imp").Exits(1, conflicts, "--overwrite")
	f.sh("files").Prints(before)
	r.Holds("spared", "1\n")
	wantText(t, f.sh("exp --json").Exits(1).Stdout, `"conflicts"`, `"path": "gone"`)

	// Each side wins some, and what was in no conflict is not touched.
	f.sh("exp --overwrite --exclude new --exclude 'odd*'; rm odd*; imp --overwrite").OK()
	const settled = "./alike:2\n./both:A\n./new:U\n./other:A\n./spared:U"
	f.sh("files").Prints(settled)
	f.inWorkspace("files").Prints(settled)
}

func TestSyncFirstTransferLosesNothing(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put("same", "1\n")
	r.Put("differs", "A\n")
	r.Put("theirs", "A\n")
	f := newFolder(r, "put same 1; put differs U; put mine U")
	for _, command := range []string{"imp", "exp"} {
		if stderr := f.sh(command).Exits(1, "conflict in differs").Stderr; strings.Count(stderr, "conflict in") != 1 {
			t.Errorf("%s printed %s", command, stderr)
		}
	}
	f.sh("imp --overwrite; exp; files").Prints("./differs:U\n./mine:U\n./same:1\n./theirs:A")

	// So it is for a file that a power cut has left empty.
	f.sh("touch -d -1hour same; imp; touch -r same ../time; : > same; touch -r ../time same; imp").Exits(1, "conflict in same")
	f.sh("exp --overwrite; cat same").Prints("1")

	// And when the baseline is damaged. One from a later version is not guessed at.
	const baseline = rig.StateDir + "/transfers/*/baseline"
	f.sh("truncate -s 40 "+baseline+"; rm mine; imp").Exits(0, "was damaged")
	r.Holds("mine", "U\n")
	f.sh("sed -i '1s/1/2/' "+baseline+"; imp").Exits(1, "it has format 2", "hint:")
}

func TestSyncWipesNeitherSideUnasked(t *testing.T) {
	r := rig.New(t, rig.Options{})
	const all = "./.hidden:0\n./src/a:1\n./src/b:2"
	f := newFolder(r, "put .hidden 0; put src/a 1; put src/b 2; imp")
	f.sh("rm -r *; imp").Exits(1, "conflict in src/a", "the folder has lost the files", "the other way brings them back")
	f.sh("exp; files").Prints(all)

	f.inWorkspace("rm -r src").OK()
	f.sh("exp").Exits(1, "conflict in src/b", "the workspace has lost the files")
	f.sh("imp").OK()
	f.inWorkspace("files").Prints(all)

	f.sh(`dir=$PWD; cd /; rm -r "$dir"; mkdir "$dir"; cd "$dir"; put src/a 1; imp`).Exits(0, "first transfer")
	f.inWorkspace("files").Prints(all)

	// Renaming all there is empties nothing, and emptying can be asked for.
	f.sh("exp; mv src lib; imp").OK()
	wantKeys(t, r, ".hidden", "lib/a", "lib/b")
	f.sh("rm -r lib; imp --overwrite").OK()
	wantKeys(t, r, ".hidden")
}

func TestSyncTakesNothingUnseenForDeleted(t *testing.T) {
	r := rig.New(t, rig.Options{})
	const all = "./docs/b:2\n./src/a:1\n./src/key.pem:3"
	f := newFolder(r, "put src/a 1; put docs/b 2; put src/key.pem 3; imp")
	narrow := r.Mint("--write", "src", "--deny", "*.pem")
	f.sh("grantfs ws export --grant " + narrow + " .; exp --exclude docs; imp --exclude docs; files").Prints(all)
	f.sh("put src/gone 4; imp").OK()
	r.Sandbox(narrow, r.Busybox(), "rm src/gone").Run().OK()
	f.sh("grantfs ws export --run " + sandboxRuns(r)[0].ID + " . --exclude outputs; files").Prints(all)
	f.sh("rm docs/b; mkfifo docs/b; imp").Exits(0, "left out docs/b")
	f.sh("rm docs/b src/key.pem; grantfs ws import --grant "+narrow+" .").Exits(75, "left out docs/b", "left out src/key.pem")
	f.inWorkspace("files").Prints(all)

	// The deletions are still remembered for a grant that can carry them.
	f.sh("imp").Exits(0, "deleted docs/b", "deleted src/key.pem")
}

func TestSyncOfHeldChanges(t *testing.T) {
	r := rig.New(t, rig.Options{})
	f := newFolder(r, "put a 1; put b 2; put d 4; imp")
	importHeld := "grantfs ws import --grant " + r.Mint("--write", "/", "--mode", "review") + " ."
	f.sh("put a held; " + importHeld + "; grantfs runs discard last > /dev/null; exp; cat a").Prints("held")
	f.sh(importHeld + "; grantfs runs apply last; put a later; imp").OK()
	r.Holds("a", "later\n")

	// A review grant sees what it holds, and that is neither a conflict nor the workspace's state.
	again := "grantfs ws import --grant " + r.Mint("--write", "/", "--mode", "review") + " ."
	f.sh("put a one; " + again + "; put a two; " + again + "; exp; cat a; put a later; imp").Prints("two")

	// What was saved from a run does not go when the run's changes are discarded.
	r.Sandbox(r.Mint("--write", "/", "--mode", "review", "--capture", "off"), r.Busybox(), "echo agent | tee b > c; rm d").Run().OK()
	f.sh("grantfs ws export --run last .; grantfs runs discard last > /dev/null; exp; files").Prints("./a:later\n./b:agent\n./c:agent")
}

func TestSyncRemembersEachForkApart(t *testing.T) {
	r := rig.New(t, rig.Options{})
	f := newFolder(r, "put a 1; put b 2; put c 3; imp; imp --fork try; put a fork; rm b; imp --fork try")
	r.Holds("b", "2\n")
	f.sh("exp; files").Prints("./a:fork\n./c:3")
	f.sh("grantfs ws rm --workspace s3://demo --fork try c; exp --fork try; files").Prints("./a:fork")

	// The fork is older than this import, and must not take it back.
	r.Sandbox(r.Mint("--fork", "try", "--read", "a", "--capture", "off"), r.Busybox(), "date > outputs/date").Run().OK()
	run := sandboxRuns(r)[0].ID
	f.sh("put a newer; put d 4; imp; grantfs ws export --run "+run+" .").Exits(1, "conflict in a")
	f.sh("files").Prints("./a:newer\n./d:4")
}

func TestSyncSeesARewriteThatKeepsSizeAndTime(t *testing.T) {
	r := rig.New(t, rig.Options{})
	f := newFolder(r, "put a 1; imp")
	sameTime := func() { f.sh("touch -d 2020-01-01 " + rig.BucketDir + "/note").OK() }
	r.Put("note", "1\n")
	sameTime()
	f.sh("exp; chmod u+x note; chmod u-x note").OK() // the folder's copy now has to be checked too
	r.Put("note", "2\n")
	sameTime()
	f.sh("exp; files").Prints("./a:1\n./note:2")
}

// stalledExport starts an export, and returns once it waits for the object at key.
func (f folder) stalledExport(key string) (export *rig.Process, resume func()) {
	reached, resumed := make(chan struct{}), make(chan struct{})
	wait := s3proxy.Before(func() {
		close(reached)
		<-resumed
	})
	rule := f.Proxy.Inject(wait, s3proxy.Is(s3proxy.Get), s3proxy.Key(key), s3proxy.Once())
	export = f.Command("grantfs", "ws", "export", "--workspace", rig.Workspace, f.dir).Start()
	f.Eventually("the export waits for "+key, func() bool { return rule.Hits() > 0 })
	<-reached
	return export, func() { close(resumed) }
}

func TestSyncSparesAnEditDuringAnExport(t *testing.T) {
	r := rig.New(t, rig.Options{})
	f := newFolder(r, "put edited 1; put doomed 2; put stays 3; imp")
	r.Put("edited", "agent\n")
	r.Delete("doomed")
	export, resume := f.stalledExport("edited")
	f.sh("put edited user; put doomed user; imp").Exits(1, "another import or export")
	resume()
	export.Wait().Exits(1, "left out doomed: it changed in the folder", "left out edited: it changed in the folder")
	f.sh("files").Prints("./doomed:user\n./edited:user\n./stays:3")
	f.sh("exp").Exits(1, "conflict in doomed", "conflict in edited")
}

func TestSyncGoesOnAfterAnImportWasKilled(t *testing.T) {
	r := rig.New(t, rig.Options{})
	f := newFolder(r, "put a 1; put b 2; put c 3; imp; put a two; rm b; put slow 4")
	stall := r.Proxy.Inject(s3proxy.Stall, s3proxy.Is(s3proxy.Put), s3proxy.Key("slow"))
	killed := r.Command("grantfs", "ws", "import", "--workspace", rig.Workspace, f.dir).Start()
	r.Eventually("the cut is under way", func() bool { return stall.Hits() > 0 })
	killed.Signal(syscall.SIGKILL)
	killed.Wait()
	stall.Remove()
	const all = "./a:two\n./c:3\n./slow:4"
	f.sh("exp; files").Prints(all)
	r.Eventually("an import succeeds", func() bool { return f.sh("imp").Status == 0 })
	f.inWorkspace("files").Prints(all)
}
