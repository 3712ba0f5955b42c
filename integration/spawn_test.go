package integration

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/integration/rig"
)

func TestSpawn(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Put("src/a", "one\n")
	r.Put("docs/guide", "read me\n")
	subtests(t, r, map[string]func(*testing.T, *rig.Rig){
		"work": spawnWork, "forks": spawnForks, "images": spawnImages, "limits": spawnLimits, "endings": spawnEndings,
		"revocation": spawnRevocation,
	})
}

func spawnWork(t *testing.T, r *rig.Rig) {
	r.Sandbox(r.Mint("--read", "src", "--read", "docs", "--write", "build"), r.Busybox(), `set +e
		mkdir -p build; echo draft > build/draft; echo mine > /tmp/own; test -e build/review; true
		echo input | grantfs spawn --agent reviewer --read src --write build -e WHO=child -- sh -c '
			cat - src/a build/draft; ls -d docs /tmp/own 2>/dev/null; echo $WHO; echo fine > build/review; exit 3'
		echo status $?; cat build/review
		grantfs spawn --read src -- grantfs spawn --read src/a -- cat src/a </dev/null
		grantfs spawn --write src -- true 2>&1 | grep -c 'could write src'
		grantfs spawn --read src -- nosuch 2>/dev/null; echo status $?`).Run().
		Prints("input\none\ndraft\nchild\nstatus 3\nfine\none\n1\nstatus 125")
	child := strings.Fields(strings.Split(r.Grantfs("runs", "ls", "--agent", "reviewer").OK(), "\n")[1])[0]
	parent := strings.Fields(strings.Split(r.Grantfs("runs", "ls", "--agent", "builder").OK(), "\n")[1])[0]
	wantText(t, verifiedReceipt(r, child), `"parent": "`+parent)
	r.Eventually("the parent's receipt to name the child", func() bool { return strings.Contains(verifiedReceipt(r, parent), `"run": "`+child) })
	r.Grantfs("spawn", "--", "true").Exits(1, "only inside a sandbox")
	r.Sandbox(r.Mint("--write", "build", "--mode", "review"), r.Busybox(), "echo > build/held; grantfs spawn --read build -- true").Run().
		Exits(125, "held for review", "--fork")
}

func spawnForks(_ *testing.T, r *rig.Rig) {
	r.Sandbox(r.Mint("--write", "w"), r.Busybox(), `set -e; mkdir -p w; seq 9 > w/list
		grantfs spawn --agent first --write w --fork top -- sed -i s/1/top/ w/list &
		grantfs spawn --agent second --write w --fork end -- sed -i s/9/end/ w/list; wait
		sed -i s/5/own/ w/list; echo $(cat w/list); grantfs fork ls | grep -c 'first\|second'
		grantfs fork merge top end >&2; echo $(cat w/list); grantfs fork rm top end; echo more >> w/list`).Run().
		Prints("1 2 3 4 own 6 7 8 9\n2\ntop 2 3 4 own 6 7 8 end")
	r.Holds("w/list", "top\n2\n3\n4\nown\n6\n7\n8\nend\nmore\n")
}

func spawnImages(_ *testing.T, r *rig.Rig) {
	other := r.Import(rig.Image{Name: "other", Files: map[string]string{"other": "yes"}})
	script := "grantfs spawn --image " + other + " -- cat /other"
	r.Sandbox(r.Mint(), r.Busybox(), script).Run().Exits(125, "does not name the image", "--image")
	r.Sandbox(r.Mint("--image", other), r.Busybox(), script).Run().Prints("yes")
}

func spawnLimits(t *testing.T, r *rig.Rig) {
	// Each half fits the grant, and the two together do not.
	const sleepers = `n=0; while test $n -lt 60 && (sleep 600 </dev/null >/dev/null 2>&1 &) 2>/dev/null; do n=$((n+1)); done; echo $n`
	startSession(r, "pids", "--read", "src", "--pids", "120")
	inSession(r, "pids", sleepers).Prints("60")
	if out := r.Grantfs("exec", "pids", "--", "grantfs", "spawn", "--read", "src", "--", "sh", "-c", sleepers); strings.TrimSpace(out.Stdout) == "60" {
		t.Error("the child had processes beyond its parent's limit")
	}
	r.Grantfs("stop", "--grace", "1ms", "pids").OK()

	const fill = "head -c 60000000 /dev/zero > /dev/shm/fill"
	r.Sandbox(r.Mint("--memory", "128Mi"), r.Busybox(), "set -e; "+fill+"; grantfs spawn -- true; echo fits >&2; grantfs spawn -- sh -c '"+
		fill+"; head -c 30000000 /dev/zero | tail -c 30000000 >/dev/null'").Run().Exits(137, "fits")

	const write = "head -c 7000000 /dev/zero > /fill"
	r.Sandbox(r.Mint("--disk", "10Mi", "--capture", "off"), r.Busybox(), write+"; grantfs spawn -- sh -c '"+write+"; sleep 600'").Run().Exits(137)
	wantText(t, r.Grantfs("runs", "ls", "--agent", "builder", "--limit", "1").OK(), "out of disk")
}

func spawnEndings(t *testing.T, r *rig.Rig) {
	const child = `grantfs spawn --agent left --write build -- sh -c 'mkdir -p build; echo $0 > build/$0; echo ready; sleep 600'`
	r.Sandbox(r.Mint("--write", "build"), r.Busybox(), child+" orphan > /log & until grep -q ready /log; do sleep 0.05; done").Run().OK()
	r.Holds("build/orphan", "orphan\n")
	wantEqual(t, "processes after the parent's end", len(r.PIDs("sleep", "600")), 0)

	startSession(r, "parent", "--write", "build")
	inSession(r, "parent", child+" killed > /log & until grep -q ready /log; do sleep 0.05; done; kill -9 $!").OK()
	awaitKey(r, "build/killed")
	r.Grantfs("stop", "parent").OK()

	token := r.Mint("--write", "build")
	parent := r.Sandbox(token, r.Busybox(), child+" revoked").Start()
	parent.Await("ready")
	r.Grantfs("grant", "revoke", token).OK()
	parent.Wait().Exits(77)
	// The child hears of the revocation itself, unless its parent's end comes first.
	if ended := r.Grantfs("runs", "ls", "--agent", "left", "--limit", "1").OK(); !regexp.MustCompile("exit (75|77|137)").MatchString(ended) {
		t.Errorf("the child has not been ended:\n%s", ended)
	}
	wantEqual(t, "processes after the revocation", len(r.PIDs("sleep", "600")), 0)
}

// family is a session, a child and a grandchild, each of which runs `sleep`.
type family struct {
	*rig.Rig
	// runs are those of the three, in that order.
	runs []api.Run
}

// startFamily makes the sleeps last 700, 701 and 702 seconds, to tell them apart.
func startFamily(r *rig.Rig) family {
	startSession(r, "elder", "--read", "src")
	inSession(r, "elder", `exec >/dev/null 2>&1; sleep 700 &
		grantfs spawn --read src -- sh -c 'sleep 701 & grantfs spawn --read src -- sleep 702; wait' &`).OK()
	f := family{Rig: r}
	r.Eventually("three generations", func() bool { return f.lives(0) && f.lives(1) && f.lives(2) })
	f.runs = sandboxRuns(r)[:3]
	slices.Reverse(f.runs)
	return f
}

func (f family) lives(generation int) bool {
	return len(f.PIDs("sleep", fmt.Sprint(700+generation))) > 0
}

func (f family) revoke(generation int) { f.Grantfs("grant", "revoke", f.runs[generation].Grant).OK() }

func spawnRevocation(t *testing.T, r *rig.Rig) {
	f := startFamily(r)
	f.revoke(1)
	r.Eventually("the child and the grandchild to end", func() bool { return !f.lives(1) && !f.lives(2) })
	inSession(r, "elder", "cat src/a").Prints("one")
	r.Grantfs("stop", "--grace", "1ms", "elder").OK()
	awaitNoSandbox(r)

	// Each shim hears of a revocation itself, so no generation waits for the one above.
	f = startFamily(r)
	var stopped []int
	for _, run := range f.runs[:2] {
		stopped = append(stopped, r.Shims(run.Container)...)
	}
	wantEqual(t, "the shims above the grandchild", len(stopped), 2)
	signal := func(sig syscall.Signal) {
		for _, shim := range stopped {
			r.Check(syscall.Kill(shim, sig))
		}
	}
	signal(syscall.SIGSTOP)
	defer signal(syscall.SIGCONT)
	f.revoke(0)
	r.Eventually("the grandchild to end", func() bool { return !f.lives(2) })
}

// BenchmarkSpawnRevocation times `grantfs grant revoke` on the root grant, until no generation has a process.
func BenchmarkSpawnRevocation(b *testing.B) {
	r, m := rig.New(b, rig.Options{Timeout: time.Hour}), medians{}
	r.Proxy.SetDelay(20 * time.Millisecond)
	for b.Loop() {
		f := startFamily(r)
		m.time("revocation", func() {
			f.revoke(0)
			for f.lives(0) || f.lives(1) || f.lives(2) {
				time.Sleep(time.Millisecond)
			}
		})
		awaitNoSandbox(r)
	}
	b.ReportMetric(slices.Max(m["revocation"]).Seconds()*1000, "worst-ms")
	m.report(b)
}
