package integration

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/integration/rig"
)

// TestOrdinaryTools runs programs whose habits a grant must allow for.
func TestOrdinaryTools(t *testing.T) {
	r := rig.New(t, rig.Options{})
	run := func(r *rig.Rig, scope, script string) rig.Result {
		args := append([]string{"run", "--workspace", rig.Workspace, "--capture", "off"}, strings.Fields(scope)...)
		return r.Grantfs(append(args, r.Debian(), "--", "bash", "-ec", script)...)
	}
	t.Run("a scratch path takes names that are denied", func(t *testing.T) {
		r := r.For(t)
		r.Put(".venv/stored.pem", "secret")
		run(r, "--write / --deny *.pem --deny .git --scratch .venv", `python3 -m venv .venv; test -s .venv/lib/*/site-packages/pip/_vendor/certifi/cacert.pem
			test ! -e .venv/stored.pem; echo mine > .venv/stored.pem; touch .venv/.git; git init -q .venv/cache; grantfs sync >&2
			git -C .venv/cache status --short; cat .venv/stored.pem; rm -r .venv/stored.pem .venv/cache; ! touch other.pem`).Prints("mine")
		r.Holds(".venv/stored.pem", "secret")
		wantKeys(t, r, ".venv/stored.pem")
		r.Delete(".venv/stored.pem")
	})
	t.Run("holes in a scratch path cost nothing", func(t *testing.T) {
		run(r.For(t), "--write / --scratch tmp --disk 16Mi", `mkdir tmp; truncate -s 50G tmp/map
			echo end | dd of=tmp/map bs=1G seek=49 conv=notrunc status=none; echo ok > tmp/other
			mv tmp/map map || head -c 17M /dev/zero > tmp/full || dd if=tmp/map bs=4 skip=$((49 << 28)) count=1 status=none >&2`).
			Exits(0, "cannot move 'tmp/map' to 'map': Disk quota exceeded", "error writing 'standard output': Disk quota exceeded", "end\n")
	})
	t.Run("a grant for one file allows an editor's temporary files", func(t *testing.T) {
		r := r.For(t)
		r.Put("docs/new.md.orig", "stored")
		run(r, "--read docs --write docs/new.md --write src", `cd docs; echo one > new.md.tmp.1; mv new.md.tmp.1 new.md; sed -i s/one/two/ new.md
			cp new.md /tmp/copy; echo three >> /tmp/copy; rsync /tmp/copy new.md; mv new.md new.md~; cp new.md~ new.md
			for refused in other.md new.md.orig new.mdx ../src.bak; do if echo x > $refused; then exit 1; fi; done
			if rm new.md.orig || mkdir new.md.d; then exit 1; fi`).Exits(0, "docs/new.md~ (a temporary file")
		r.Grantfs("run", "--workspace", rig.Workspace, "--write", "docs/new.md", r.Busybox(), "sed", "-i", "s/three/four/", "docs/new.md").OK()
		r.Holds("docs/new.md", "two\nfour\n")
		r.Holds("docs/new.md.orig", "stored")
		if keys := r.Keys("docs/"); len(keys) != 2 {
			t.Errorf("the bucket has %q", keys)
		}
	})
	t.Run("owners last", func(t *testing.T) {
		r := r.For(t)
		const as999 = "setpriv --reuid 999 --regid 999 --clear-groups "
		run(r, "--write /", "mkdir -p data/empty; touch mine; chown -R 999:999 data; "+as999+"git init -q data/repo").OK()
		show := "stat -c %u:%g mine data data/empty data/repo/.git/HEAD"
		run(r, "--write /", as999+"git -C data/repo status --short; "+show+"; chown 7 data/repo/.git/HEAD").Prints("0:0\n999:999\n999:999\n999:999")
		run(r, "--write / --user 1000:1000", show+"; touch data/more").Prints("1000:1000\n999:999\n999:999\n7:999")
	})
	t.Run("extended attributes last", func(t *testing.T) {
		r := r.For(t)
		const python = `python3 -c "import os; `
		run(r, "--write /", `mkdir -p /tmp/from/dir; touch /tmp/from/dir/f; cd /tmp/from
			`+python+`os.setxattr('dir', 'user.d', b''); os.setxattr('dir/f', 'user.é', bytes([0, 255]))"; rsync -aX . /workspace/to`).OK()
		read := python + `print(os.listxattr('to/dir'), os.getxattr('to/dir/f', 'user.é'))"`
		run(r, "--write /", read+"; "+python+`os.removexattr('to/dir/f', 'user.é')"`).Prints(`['user.d'] b'\x00\xff'`)
		r.Grantfs("runs", "undo", "last").OK()
		r.Sh("/", "echo new | grantfs ws put --workspace "+rig.Workspace+" to/dir/f").OK()
		run(r, "--write /", read).Prints(`['user.d'] b'\x00\xff'`)
		run(r, "--write /", python+`os.setxattr('to/dir/f', 'user.large', bytes(700))"`).Fails("No space left")
	})
	t.Run("a user and a directory", func(t *testing.T) {
		r := r.For(t)
		r.Grantfs("run", "--workspace", rig.Workspace, "-u", "agent", "-w", "docs", r.Busybox(), "sh", "-c", "id; pwd; echo $HOME").
			Prints("uid=1000(agent) gid=1000(agent) groups=1000(agent)\n/workspace/docs\n/home/agent")
		r.Grantfs("run", "--workspace", rig.Workspace, "-w", "/", r.Busybox(), "pwd").Prints("/")
		r.Grantfs("run", "--workspace", rig.Workspace, "-u", "nobody", r.Busybox(), "true").Exits(125, `cannot run as "nobody"`)
	})
	t.Run("a variable is passed or named", func(t *testing.T) {
		r := r.For(t)
		r.Grantfs("run", "--workspace", rig.Workspace, "-e", "ANTHROPIC_MODEL=m", "-e", "OPENAI_API_KEY=k", r.Busybox(),
			"sh", "-c", `echo "[$ANTHROPIC_MODEL$OPENAI_API_KEY]" >&2`).Exits(0, "[m]", "$OPENAI_API_KEY")
	})
}

func TestWatchersLearnOfOtherRuns(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put("log", "one\n")
	r.Put("config", "old\n")
	reader, writer := r.Mount("--grant", mintFull(r)), r.Mount("--grant", mintFull(r))
	tail := r.Script(reader.Dir, "exec tail --sleep-interval 0.05 -f log").Start()
	tail.Await("one\n")
	watch, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	r.Check(err)
	defer unix.Close(watch)
	_, err = unix.InotifyAddWatch(watch, reader.Path("config"), unix.IN_DELETE_SELF)
	r.Check(err)

	for _, line := range []string{"two", "three"} {
		writer.Sh("echo " + line + " | tee -a log > config; grantfs sync").OK()
		tail.Await(line + "\n")
	}
	r.Eventually("the watcher has an event", func() bool {
		n, _ := unix.Read(watch, make([]byte, 4096))
		return n > 0
	})
	tail.Signal(unix.SIGTERM)
	tail.Wait()

	// A version that is longer and begins differently is not mixed with the open one.
	open, err := os.Open(reader.Path("log"))
	r.Check(err)
	defer open.Close()
	writer.Sh("echo another text altogether > log; grantfs sync").OK()
	reader.Sync().OK()
	text := make([]byte, 100)
	if n, _ := open.Read(text); string(text[:n]) != "one\ntwo\nthree\n" {
		t.Errorf("the open file has %q", text[:n])
	}
}

func TestRegistryLogin(t *testing.T) {
	r := rig.New(t, rig.Options{})
	image := r.Registry(rig.Image{Name: "private", Login: "user:password"})
	host, _, _ := strings.Cut(image, "/")
	run := r.Command("grantfs", "run", "--workspace", rig.Workspace, image, "echo", "ran")
	config := r.TempDir()
	run.Env = []string{"DOCKER_CONFIG=" + config}
	run.Run().Exits(125, "docker login")
	login := r.Command("nerdctl", "--insecure-registry", "login", "-u", "user", "-p", "password", host)
	login.Env = run.Env
	login.Run().OK()
	run.Run().Prints("ran")
}

func TestARawDiffIsAPatchForGit(t *testing.T) {
	r := rig.New(t, rig.Options{})
	checkout := r.TempDir()
	r.Sh(checkout, `printf 'a\0' | tee changed.bin > deleted.bin; grantfs ws import --workspace `+rig.Workspace+` .`).OK()
	run := func(script string) {
		r.Grantfs("run", "--workspace", rig.Workspace, "--write", "/", "--mode", "review", r.Debian(), "sh", "-ec", script).OK()
	}
	const apply = "grantfs runs diff last --raw | git apply; "
	run(`printf 'b\0' | tee changed.bin > 'new one.bin'; rm deleted.bin; git init -q; git add .; echo note > /tmp/note`)
	r.Sh(checkout, apply+`ls -A; tr '\0' '\n' < changed.bin; cmp changed.bin 'new one.bin'`).Prints("changed.bin\nnew one.bin\nb")

	run("echo text > first; truncate -s 65M huge")
	r.Sh(checkout, apply).Fails("cannot make a patch for huge")
	r.Sh(checkout, "ls -A").Prints("changed.bin\nnew one.bin")
}
