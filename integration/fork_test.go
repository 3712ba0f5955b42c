package integration

import (
	"slices"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
)

// forked is a workspace of one case's own.
type forked struct {
	*rig.Rig
	dir string
}

func newForked(t *testing.T, r *rig.Rig) forked {
	return forked{r.For(t), strings.NewReplacer("/", "-", " ", "-", ",", "", "'", "").Replace(t.Name()) + "/"}
}

func (f forked) url() string { return rig.Workspace + "/" + f.dir }

// run runs a script in a sandbox that may write everything.
func (f forked) run(script string, flags ...string) rig.Result {
	return f.Grantfs(slices.Concat([]string{"run", "--workspace", f.url(), "--agent", rig.Agent, "--write", "/", "--capture", "off"},
		flags, []string{f.Busybox(), "--", "sh", "-ec", script})...)
}

// sh runs a script on the host, with the workspace's flag in $W.
func (f forked) sh(script string) rig.Result {
	return f.Sh(f.TempDir(), "W='--workspace "+f.url()+"'\n"+script)
}

func TestFork(t *testing.T) {
	r := rig.New(t, rig.Options{})
	const look = `find . -path ./outputs -prune -o -print | sort | xargs stat -c '%N %A'; find . -type f | sort | xargs cat`

	t.Run("keeps what was there", func(t *testing.T) {
		f := newForked(t, r)
		f.Put(f.dir+"outside", "outside\n")
		f.run("mkdir -p d/e empty; echo a > a; echo b > d/b; echo c > d/e/c; ln -s a link; chmod 750 d a").OK()
		before := f.run(look, "--fork", "one").OK()
		f.run("echo later >> a; chmod 700 d; chmod 600 outside; mv d/e moved; rm d/b link; rmdir empty; mkdir -p new/dir link").OK()
		f.sh("echo x | grantfs ws put $W brief/file; grantfs ws rm $W --recursive brief").OK()
		f.sh("echo x | grantfs ws put $W deep/er/file; echo y | grantfs ws put --workspace " + f.url() + "d other").OK()
		f.EmptyCache()
		f.run(look, "--fork", "one").Prints(before)
	})

	t.Run("shares its changes with its own runs only", func(t *testing.T) {
		f := newForked(t, r)
		f.run("mkdir d; echo a > a; echo b > d/b").OK()
		before := f.run(look).OK()
		res := f.run("echo more >> a; mv d e; mkdir d; echo > d/new; grantfs sync; echo again >> a; rm d/new", "--fork", "one")
		wantText(t, res.Exits(0).Stderr, "made fork one", "grantfs fork diff")
		f.sh("grantfs receipt get last | grantfs receipt verify -").OK()
		wantText(t, f.Grantfs("runs", "diff", "last").OK(), " a\n+more\n+again\n", "+++ b/e/b")
		f.EmptyCache()
		f.run("cat a e/b; ls d", "--fork", "one").Prints("a\nmore\nagain\nb")
		f.sh("grantfs ws cat $W --fork one e/b").Prints("b")
		f.run(look).Prints(before)
		f.run(look, "--fork", "two").Prints(before)
		f.sh("grantfs ws ls $W --fork three").Fails(`no fork "three"`)
	})
}

// lines is a script that makes a file of ten numbered lines.
const lines = "seq 10 > text; "

func TestForkMerge(t *testing.T) {
	r := rig.New(t, rig.Options{})

	t.Run("by line, with renames and modes, and undone", func(t *testing.T) {
		f := newForked(t, r)
		const look = `find . -type f -o -type l | sort | xargs stat -c '%N %a'; find . -type f | sort | xargs cat | xargs`
		f.run(lines + "mkdir d; seq 11 20 > d/moves; seq 21 30 > d/edited; echo gone > gone; echo tool > tool").OK()
		f.run("sed -i 1s/1/one/ text; mv d/moves moved; chmod +x tool; rm gone; echo same > new; sed -i s/30/end/ d/edited", "--fork", "a").OK()
		f.run("sed -i s/10/ten/ text; sed -i s/15/mid/ d/moves; echo more >> tool; echo same > new; ln -s text link", "--fork", "b").OK()
		f.run("sed -i s/5/five/ text; mv d/edited d/renamed; sed -i s/21/start/ d/renamed").OK()
		before := f.run(look).OK()
		wantText(t, f.sh("grantfs fork diff $W a").OK(), "-1\n+one\n 2\n", "new mode 100755")
		wantText(t, f.sh("grantfs fork ls $W").OK(), "a ", "b ")

		wantText(t, f.sh("grantfs fork merge $W a b; grantfs receipt get last | grantfs receipt verify -").OK(), "combined  text", "deleted   gone")
		merge := lastRun(f.Rig).ID
		const merged = `./d/renamed 644
'./link' -> 'text' 777
./moved 644
./new 644
./text 644
./tool 755
start 22 23 24 25 26 27 28 29 end 11 12 13 14 mid 16 17 18 19 20 same one 2 3 4 five 6 7 8 9 ten tool more`
		f.run(look).Prints(merged)
		f.sh("grantfs fork merge $W a b").Exits(0, "nothing to merge")

		f.Grantfs("runs", "undo", merge).OK()
		f.run(look).Prints(before)
		f.sh("grantfs fork merge $W a b").OK()
		f.run(look).Prints(merged)

		f.run("sed -i s/one/uno/ text", "--fork", "a").OK()
		f.sh("grantfs fork rm $W a").Fails("not merged")
		f.sh("grantfs fork merge $W a; grantfs fork rm $W a b; grantfs ws cat $W text | xargs").Prints("combined  text\nuno 2 3 4 five 6 7 8 9 ten")
		if keys := f.Keys(f.dir + ".grantfs/forks/"); len(keys) > 0 {
			t.Errorf("removed forks have left %v", keys)
		}
	})

	t.Run("conflicts", func(t *testing.T) {
		f := newForked(t, r)
		f.run(lines + `printf '\0' > binary; echo kept > deleted`).OK()
		f.run(`sed -i 's/^4/a/; s/^9/nine/' text; printf '\0a' > binary; rm deleted; echo a > clean; echo a > way`, "--fork", "a").OK()
		f.run(`sed -i '1i zero' text; sed -i s/^4/main/ text; printf '\0m' > binary; echo more >> deleted; mkdir way; touch way/f`).OK()
		res := f.sh("grantfs fork merge $W a").Exits(1, "4 conflicts, so nothing was merged")
		wantText(t, res.Stdout, "text (a): both changed the same lines: 5", "binary (a)", "deleted (a)", "way: one side has a file")
		f.sh("grantfs ws cat $W clean").Fails()
		f.sh("grantfs fork merge $W a --markers").Fails("never published")

		f.sh("grantfs fork merge $W a --fork fix --markers --theirs binary --ours way").OK()
		f.run("sed -n 5,9p text; sed -i '/^[<=>]/d; /^main/d' text", "--fork", "fix").Prints("<<<<<<< ours\nmain\n=======\na\n>>>>>>> a")
		f.sh("grantfs fork merge $W fix").OK()
		f.run("cat text clean deleted | xargs; tail -c 1 binary").Prints("zero 1 2 3 a 5 6 7 8 nine 10 a kept more\na")
		f.sh("grantfs fork merge $W a").Exits(0, "nothing to merge")
	})

	t.Run("authority", func(t *testing.T) {
		f := newForked(t, r)
		f.run("echo a > a; echo key > key.pem").OK()
		f.run("echo other > other", "--fork", "other").OK()
		f.sh(`mint() { grantfs grant mint $W "$@"; }
			refused() { ! "${@:2}" 2> err && grep -q "$1" err || { cat err >&2; exit 1; }; }
			mint --agent lead --write / --fork team > lead
			echo lead | grantfs ws put --grant @lead by-lead
			grantfs grant delegate @lead --agent same --write / > same
			grantfs grant delegate @lead --agent worker --write / --fork part > worker
			echo later | grantfs ws put --grant @same later
			echo part | grantfs ws put --grant @worker part
			test "$(grantfs ws ls --grant @worker | grep -c 'by-lead\|later')" = 1
			refused 'was not made under' grantfs grant delegate @lead --agent spy --read / --fork other
			refused 'was not made under' grantfs grant delegate @worker --agent spy --read / --fork team
			refused 'no fork "other"' grantfs fork diff --grant @same other
			grantfs fork diff --grant @lead part | grep -x +part
			refused 'other forks were made from it' grantfs fork rm $W team --force
			grantfs fork merge --grant @lead part
			grantfs ws cat --grant @same part

			mint --agent worker --write / > direct; refused '"worker" made them' grantfs fork merge --grant @direct team
			mint --agent boss --write / --mode review > review; refused 'not in direct mode' grantfs fork merge --grant @review team
			mint --agent boss --write / --deny part > narrow; refused 'does not cover' grantfs fork merge --grant @narrow team
			mint --agent boss --write / --protect part > narrow; refused 'cannot write' grantfs fork merge --grant @narrow team
			test "$(grantfs fork diff --grant $(mint --agent boss --read / --deny part) team | grep -c part)" = 0
			grantfs fork merge $W team; grantfs ws cat $W part; grantfs fork rm $W part team
			refused 'has been removed' grantfs ws ls --grant @lead`).OK()
	})

	t.Run("git commits arrive as branches", func(t *testing.T) {
		f := newForked(t, r)
		const git = "export HOME=/nonexistent GIT_{AUTHOR,COMMITTER}_{NAME,EMAIL}=t; "
		mount := func(flags ...string) *rig.Mount {
			return f.Mount("--grant", f.Grantfs(slices.Concat([]string{"grant", "mint", "--workspace", f.url(), "--agent", rig.Agent, "--write", "/"}, flags)...).OK())
		}
		main := mount()
		main.Sh(git + lines + "git init -qb main; git add .; git commit -qm first; grantfs sync").OK()
		a, b := mount("--fork", "a"), mount("--fork", "b")
		a.Sh(git + "sed -i 1s/1/one/ text; git commit -qam one; git tag v1; echo 'exit 1' > .git/hooks/pre-commit").OK()
		b.Sh(git + "git switch -qc topic; sed -i s/10/ten/ text; git commit -qam ten; git gc -q").OK()
		a.Unmount().OK()
		b.Unmount().OK()
		wantText(t, f.sh("grantfs fork merge $W a b").OK(), "branch    fork/a/main at", "tag       fork/a/v1 at", "branch    fork/b/topic at")
		main.Sh(git + `grantfs sync; git fsck --strict --no-dangling; test ! -e .git/hooks/pre-commit; git status -sb
			git for-each-ref --format '%(refname:short) %(subject)'; xargs < text`).
			Prints("## main\n M text\nfork/a/main one\nfork/b/topic ten\nmain first\nfork/a/v1 one\none 2 3 4 5 6 7 8 9 ten")
		main.Unmount().OK()
	})
}

func TestForkWithEarlierRunsAndCaptures(t *testing.T) {
	f := newForked(t, rig.New(t, rig.Options{}))
	f.run("echo base > in").OK()
	f.run("echo fork > in", "--fork", "f").OK()
	f.run("cat in > out; echo kept > /tmp/note", "--fork", "f", "--capture", "on").OK()
	original := lastRun(f.Rig).ID
	f.run("echo later > in; rm out", "--fork", "f").OK()
	f.run("echo main > in").OK()
	wantText(t, f.Grantfs("runs", "replay", original).OK(), "matches  out")
	f.Grantfs("runs", "resume", original, "--", "cat", "/tmp/note", "in").Prints("kept\nlater")

	m := f.Mount("--workspace", f.url(), "--fork", "f")
	m.Sh("cat in outputs/rootfs/.gitignore").Prints("later\n*")
	m.Unmount().OK()
	f.run("mkdir logs; echo debug > logs/debug", "--fork", "f").OK()
	f.sh("grantfs fork merge $W f --theirs in --without log").Fails(`cannot merge without "log"`)
	f.sh("grantfs fork merge $W f --theirs in --without logs").Prints("taken  in")
	if keys := f.Keys(f.dir + "outputs/"); len(keys) > 0 {
		t.Errorf("the merge has published %v", keys)
	}
	f.sh("grantfs fork rm $W f").OK()
	f.Grantfs("runs", "resume", original, "--", "true").Fails()
	f.sh("grantfs fork ls $W --json").Prints("[]")
}

func TestRunsInOneFork(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put("shared", "base\n")
	one, two := r.Mount("--grant", r.Mint("--write", "/", "--fork", "f")), r.Mount("--grant", r.Mint("--write", "/", "--fork", "f"))
	plain := r.Mount("--grant", r.Mint("--read", "/"))
	two.Sh("ls").OK()
	one.Sh("mkdir d; echo one > d/file; grantfs sync").Exits(0, "in fork f")
	r.Eventually("the other mount is told", func() bool { return two.Sh("cat d/file").Status == 0 })
	plain.Sh("grantfs sync; test ! -e d").OK()
	r.Sh("/", "grantfs fork rm --force --workspace "+rig.Workspace+" f").Fails("still working in it")

	two.Sh("echo two >> shared").OK()
	one.Sh("echo one >> shared; grantfs sync").OK()
	two.Sh("echo other > also").OK()
	two.Unmount().Exits(75, "conflict")
	one.Sh("grantfs sync; cat shared; test ! -e also").Prints("base\none")
	held := strings.Fields(r.Sh("/", "grantfs runs ls | grep 'exit 75'").OK())[0]
	r.Grantfs("runs", "apply", held).Fails("same lines")
	r.Grantfs("runs", "apply", held, "--force").OK()
	one.Sh("grantfs sync; cat shared also").Prints("base\ntwo\nother")
	r.Grantfs("runs", "undo", held).OK()
	one.Sh("grantfs sync; cat shared; test ! -e also").Prints("base\none")
	one.Unmount().OK()
	plain.Unmount().OK()
	r.Holds("shared", "base\n")
}

func TestApplyMerges(t *testing.T) {
	f := newForked(t, rig.New(t, rig.Options{}))
	f.run(lines + "seq 11 20 > old").OK()
	f.run("sed -i 1s/1/one/ text; mv old new", "--mode", "review").OK()
	first := lastRun(f.Rig).ID
	f.run("sed -i s/10/ten/ text; sed -i s/15/mid/ old; mkdir empty", "--mode", "review").OK()
	second := lastRun(f.Rig).ID
	f.Grantfs("runs", "apply", first).OK()
	for _, shown := range []string{f.Grantfs("runs", "diff", second).OK(), f.Grantfs("runs", "report", second).OK()} {
		if !strings.Contains(shown, "ten") || strings.Contains(shown, "-one") {
			t.Errorf("the second run's change is not shown against its own base:\n%s", shown)
		}
	}
	f.Grantfs("runs", "apply", second).OK()
	f.run("cat text new | xargs; ls -F").Prints("one 2 3 4 5 6 7 8 9 ten 11 12 13 14 mid 16 17 18 19 20\nempty/\nnew\noutputs/\ntext")
}

func TestEqualBytesAndCachesAreNoConflict(t *testing.T) {
	r := rig.New(t, rig.Options{Node: "publish_every: 1h"})
	const git = "export HOME=/nonexistent GIT_{AUTHOR,COMMITTER}_{NAME,EMAIL}=t; "
	mount := func() *rig.Mount { return r.Mount("--grant", r.Mint("--write", "/")) }
	m := mount()
	m.Sh(git + "echo a > a; echo b > b; git init -qb main; git add .; git commit -qm first").OK()
	m.Unmount().OK()
	// Each pair of scripts runs at once, and ends in order.
	both := func(first, second string) rig.Result {
		one, two := mount(), mount()
		one.Sh(git + first).OK()
		two.Sh(git + second).OK()
		one.Unmount().OK()
		return two.Unmount()
	}
	const refresh = "touch -d @$RANDOM b; git status > /dev/null; "
	const same = "head -c 9000000 /dev/zero > equal; echo x >> a; mkdir -p __pycache__; echo $$ > __pycache__/m.pyc; "
	both(refresh+same+"echo 1 > one", refresh+same+"echo 2 > two").OK()
	r.Holds("two", "2\n")
	r.Holds("a", "a\nx\n")

	both("git add one", refresh+"echo 3 > three").OK()
	both(refresh, "git add two").OK()
	r.Holds("three", "3\n")
	m = mount()
	m.Sh(git + "git diff --cached --name-only").Prints("one\ntwo")
	m.Unmount().OK()

	both("git add three", "git add equal").Exits(75, "conflict")
	both("echo 1 > unequal", "echo 2 > unequal").Exits(75, "conflict")
}

func TestRunsUnderOneReviewGrantShareWhatTheyHold(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put("old", "base\n")
	token := r.Mint("--write", "/", "--mode", "review", "--capture", "off")
	put := func(path, text string) string {
		r.Sh("/", "echo "+text+" | grantfs ws put --grant "+token+" "+path).OK()
		return lastRun(r).ID
	}
	byAPI, unwanted := put("new", "api"), put("unwanted", "api")
	r.Sandbox(token, r.Busybox(), "cat new; echo sandbox >> new; echo sandbox >> old; rm unwanted").Run().Prints("api")
	bySandbox := lastRun(r).ID
	r.Sh("/", "for f in new old; do grantfs ws cat --grant "+token+" $f; done").Prints("api\nsandbox\nbase\nsandbox")
	r.Grantfs("ws", "cat", "--grant", token, "unwanted").Fails()
	r.Sandbox(r.Mint("--write", "/", "--mode", "review"), r.Busybox(), "ls; cat old").Run().Prints("old\noutputs\nbase")

	r.Grantfs("runs", "apply", bySandbox).Fails("apply that run first")
	r.Grantfs("runs", "apply", byAPI).OK()
	r.Grantfs("runs", "apply", unwanted).OK()
	wantText(t, r.Grantfs("runs", "diff", bySandbox).OK(), " api\n+sandbox\n")
	r.Grantfs("runs", "apply", bySandbox).OK()
	r.Holds("new", "api\nsandbox\n")
	r.Holds("old", "base\nsandbox\n")
	if _, there := r.Lookup("unwanted"); there {
		t.Error("the file that the sandbox deleted is still there")
	}
}
