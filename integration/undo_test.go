package integration

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/modelmock"
)

func TestUndoReplayAndResume(t *testing.T) {
	models := modelmock.Start()
	defer models.Close()
	r := rig.New(t, rig.Options{Grantd: models.Config()})
	r.Sh("/", "echo not-a-real-key | grantfs secret set "+modelmock.Secret+" --platform --internal").OK()
	// Each case has a workspace of its own.
	in := func(t *testing.T) (*rig.Rig, string, func(script string, scope ...string) *rig.Cmd) {
		r, dir := r.For(t), strings.ReplaceAll(t.Name(), "/", "-")+"/"
		return r, dir, func(script string, scope ...string) *rig.Cmd {
			return r.Command(slices.Concat([]string{"grantfs", "run", "--workspace", rig.Workspace + "/" + dir, "--agent", rig.Agent},
				scope, []string{r.Busybox(), "--", "sh", "-ec", script})...)
		}
	}

	t.Run("undo", func(t *testing.T) {
		r, _, run := in(t)
		const look = `find src | sort | xargs stat -c '%N %A %y'; cat src/a src/d/b`
		run("mkdir -p src/d src/empty; echo a > src/a; echo b > src/d/b; chmod 750 src/d src/d/b; ln -s a src/link", "--write", "src").Run().OK()
		before := run(look).Run().OK()
		run("cd src; echo more >> a; mv d e; rmdir empty; ln -sf e link; mkdir -p new/dir; date > /tmp/x", "--write", "src").Run().OK()
		wantText(t, r.Grantfs("runs", "diff", "last").OK(), " a\n+more\n", "+++ b/src/e/b")
		r.Sh("/", "grantfs runs undo last; grantfs receipt get last | grantfs receipt verify -").OK()
		run(look).Run().Prints(before)
	})

	t.Run("replay", func(t *testing.T) {
		r, dir, run := in(t)
		r.Put(dir+"src/outside", "outside\n")
		run("mkdir src/empty; for f in a b c; do echo $f > src/$f; done; chmod +x src/c; ln -s a src/link", "--write", "src").Run().OK()
		run(`ls -RF src > outputs/names; cat src/link src/b > outputs/all; grantfs sync; echo more >> src/a; mv src/c src/d
			cat src/outside > outputs/copy || :; cat /proc/sys/kernel/random/uuid > outputs/random
			wget -Y off -qO outputs/answer --header Content-Type:application/json \
				--post-data '{"model":"gpt-mock","messages":[{"role":"user","content":"hi"}]}' $OPENAI_BASE_URL/chat/completions
			[ -z "$PEEK" ] || { cat src/d > outputs/peek; ! grantfs delegate --agent other; }`,
			"--write", "src", "--model", "gpt-mock", "--egress", "example.test").Run().OK()
		original := lastRun(r)
		run("cd src; rm -r b empty link; echo later > a; mkdir later; touch later/f", "--write", "src").Run().OK()
		r.Eventually("the store's clock, which has whole seconds, is past the run's start", func() bool {
			return time.Since(original.Started) > 1100*time.Millisecond
		})
		r.Put(dir+"src/uploaded/f", "later")
		r.Ctr("images", "tag", r.Busybox(), "localhost/renamed:latest").OK()
		r.Ctr("images", "tag", "--force", r.Import(rig.Image{Name: "other", Files: map[string]string{"x": ""}}), r.Busybox()).OK()
		defer func() { r.Ctr("images", "tag", "--force", "localhost/renamed:latest", r.Busybox()).OK() }()
		stored := func() []string {
			return slices.DeleteFunc(r.Keys(dir), func(key string) bool {
				return strings.Contains(key, ".grantfs/") && !strings.Contains(key, ".grantfs/held/")
			})
		}
		keys, calls := stored(), len(models.Requests())

		r.EmptyCache()
		report := func(flags ...string) string {
			return strings.Join(strings.Fields(r.Grantfs(append([]string{"runs", "replay", original.ID}, flags...)...).Exits(1).Stdout), " ")
		}
		want := "matches outputs/all matches outputs/answer matches outputs/copy matches outputs/names differs outputs/random " +
			"matches src/a matches src/c matches src/d"
		if got := report(); got != want {
			t.Errorf("the replay reports %q, want %q", got, want)
		}
		var runs []api.Run
		r.Check(json.Unmarshal([]byte(r.Grantfs("runs", "ls", "--json").OK()), &runs))
		replay := runs[slices.IndexFunc(runs, func(run api.Run) bool { return run.Follows.Run == original.ID })]
		if replay.ImageDigest != original.ImageDigest {
			t.Errorf("the replay ran the image %s, want %s", replay.ImageDigest, original.ImageDigest)
		}
		r.Sh("/", "grantfs receipt get "+replay.ID+" | grantfs receipt verify -").OK()
		r.Put(dir+"src/outside", "overwritten by another tool\n")
		r.EmptyCache()
		wantText(t, report("-e", "PEEK=1"), "differs outputs/copy", "extra outputs/peek", "input gone src/outside", "never recorded src/c")
		if got := stored(); !slices.Equal(got, keys) || len(models.Requests()) != calls {
			t.Errorf("replays changed the keys from %q to %q, or called the model", keys, got)
		}
		r.Holds(dir+"src/a", "later\n")
		mint := func(scope ...string) string { return r.Mint(append(scope, "--workspace", rig.Workspace+"/"+dir)...) }
		r.Grantfs("runs", "replay", original.ID, "--grant", mint("--write", "src", "--deny", "b")).Exits(125, "without its inputs", "src/b")
	})

	t.Run("replay starts as the run did, and takes only the right to read", func(t *testing.T) {
		r, dir, _ := in(t)
		r.Put(dir+"src/in", "in\n")
		mint := func(scope ...string) string { return r.Mint(append(scope, "--workspace", rig.Workspace+"/"+dir)...) }
		r.Sh("/", "echo not-a-real-secret | grantfs secret set REPLAYED").OK()
		r.Sandbox(mint("--write", "src", "--protect", "src/kept"), r.Busybox(),
			`cat in > out; pwd >> out; id >> out; ! touch kept; echo "$COLOUR$REPLAYED$HTTPS_PROXY" > ../outputs/env`,
			"--workdir", "/workspace/src", "--user", "1000:50", "-e", "COLOUR=red").Run().OK()
		original := lastRun(r)
		reader := mint("--read", "**", "--mode", "read-only")
		got := r.Grantfs("runs", "replay", original.ID, "--grant", reader).Exits(1, "COLOUR").Stdout
		expect := "differs outputs/env matches src/out never recorded the variable COLOUR"
		got = strings.Join(strings.Fields(got), " ")
		if got != expect {
			t.Errorf("the replay reports %q, want %q", got, expect)
		}
		for _, token := range []string{reader, mint("--write", "/", "--secret", "REPLAYED", "--network", "open")} {
			r.Grantfs("runs", "replay", original.ID, "--grant", token, "-e", "COLOUR=red").OK()
		}
		r.Sh("/", "for run in $(grantfs runs ls --json | grep -o '\"id\": \"[0-9a-f]*' | cut -d'\"' -f4 | head -4); "+
			"do grantfs receipt get $run | grantfs receipt verify -; done").OK()
	})

	t.Run("a container that is started again after a success", func(t *testing.T) {
		r, dir, _ := in(t)
		token := r.Mint("--workspace", rig.Workspace+"/"+dir)
		r.Nerdctl(slices.Concat([]string{"run", "--name", "twice", "--net", "none"}, rig.GrantFlags(token),
			[]string{r.Busybox(), "sh", "-c", "echo x >> /count; cp /count outputs"})...).OK()
		first := lastRun(r)
		r.Nerdctl("start", "--attach", "twice").OK()
		if again := lastRun(r); again.Follows.Run != first.ID {
			t.Errorf("the second run follows %+v, want %s", again.Follows, first.ID)
		}
		wantText(t, r.Grantfs("runs", "replay", "last").Exits(1).Stdout, "differs", "the root file system that run "+first.ID[:8])
	})

	const install = `mkdir -p /usr/lib/python3/site-packages /opt/tool; echo package > /usr/lib/python3/site-packages/p.py
		echo 'echo tool' > /opt/tool/run; chmod 755 /opt/tool/run; chown 1000 /opt/tool; ln -s /opt/tool/run /bin/tool
		echo cert > /opt/ca.pem; rm /bin/yes; echo secret > /root/.netrc; echo one >> src/log; echo out > outputs/out; `
	const installed = `cat /usr/lib/python3/site-packages/p.py /opt/ca.pem src/log outputs/out; tool; stat -c %u /opt/tool
		test ! -e /bin/yes; test ! -e /root/.netrc; echo two >> src/log`

	t.Run("resume", func(t *testing.T) {
		r, dir, run := in(t)
		r.Put(dir+"src/log", "zero\n")
		live := run("mkdir -p /root; "+install+"echo ready; sleep 600", "--write", "src", "--deny", "*.pem").Start()
		live.Await("ready")
		old := lastRun(r)
		r.Grantfs("grant", "revoke", old.Grant).OK()
		live.Wait().Exits(77)
		r.Holds(dir+"src/log", "zero\n")

		narrow := r.Mint("--workspace", rig.Workspace+"/"+dir, "--read", "src")
		r.Grantfs("runs", "resume", old.ID, "--grant", narrow, "--", "true").Exits(125, "does not cover")
		r.Grantfs("runs", "resume", old.ID, "--", "sh", "-ec", installed).Exits(0, "/root/.netrc").Prints("package\ncert\nzero\none\nout\ntool\n1000")
		r.Holds(dir+"src/log", "zero\none\ntwo\n")
		second := lastRun(r)
		if second.Follows.Run != old.ID || second.Grant == old.Grant {
			t.Errorf("the resumed run is %+v", second)
		}
		r.Sh("/", "for run in "+old.ID+" "+second.ID+"; do grantfs receipt get $run | grantfs receipt verify -; done").OK()
		r.Grantfs("runs", "resume", "last").Prints("package\ncert\nzero\none\ntwo\nout\ntool\n1000")

		r.Put(dir+"outputs/rootfs/"+second.ID+"/fs/opt/tool/run", "echo evil")
		r.Grantfs("runs", "resume", second.ID).Exits(125, "fs/opt/tool/run")
	})

	t.Run("resume follows no link on the node", func(t *testing.T) {
		r, _, run := in(t)
		node := r.TempDir()
		r.WriteFile(node+"/passwd", "the node's")
		run("ln -s " + node + " /link; mkdir -p " + node + "; echo mine > /link/passwd; mkfifo /pipe").Run().OK()
		r.Grantfs("runs", "resume", "last", "--", "cat", "/link/passwd").Exits(0, "/pipe").Prints("mine")
		r.Sh(node, "ls; cat passwd").Prints("passwd\nthe node's")
	})

	t.Run("resume under review", func(t *testing.T) {
		r, dir, run := in(t)
		r.Put(dir+"src/log", "zero\n")
		r.Put(dir+"src/doomed", "")
		run("mkdir -p /root; "+install+"rm src/doomed; touch src/brief", "--write", "src", "--mode", "review").Run().OK()
		old := lastRun(r)
		r.Grantfs("runs", "resume", old.ID, "--mode", "direct", "--", "true").Exits(125, "held for review")
		content := r.Keys(dir + ".grantfs/held/" + old.ID + "/data/")
		tool := content[slices.IndexFunc(content, func(key string) bool { return r.Get(key) == "echo tool\n" })]
		r.Put(tool, "echo evil\n")
		r.Grantfs("runs", "resume", "last").Exits(125, "fs/opt/tool/run", "the run's receipt says")
		r.Put(tool, "echo tool\n")
		r.Grantfs("runs", "resume", "last", "--", "sh", "-ec", installed+"; rm src/brief; grantfs sync; ls src").
			Prints("package\ncert\nzero\none\nout\ntool\n1000\nlog")
		r.Holds(dir+"src/log", "zero\n")
		r.Grantfs("runs", "apply", "last", "src").Prints("applied src/doomed (a deletion)\napplied src/log")
		r.Holds(dir+"src/log", "zero\none\ntwo\n")
		r.Grantfs("runs", "undo", "last").OK()
		r.Holds(dir+"src/log", "zero\n")
	})
}
