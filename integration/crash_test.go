package integration

import (
	"context"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

var (
	crashRounds = flag.Int("crash.rounds", 25, "how many rounds TestCrashAtRandom runs")
	crashSeed   = flag.Uint64("crash.seed", 1, "the seed of TestCrashAtRandom")
)

// crashScript writes files in each of the usual ways, and acknowledges each step once close has succeeded, which dd
// checks. Its first argument is the number of lines in the large file.
const crashScript = `
put() { seq "$2" "$3" | dd of="$1" bs=65536 2>/dev/null; }
for i in 1 2 3 4 5 6; do
	put new$i $i $((i * 3000)); echo "ack new$i"
	put .tmp $i 20000; mv .tmp renamed; echo "ack renamed$i"
	put inplace $i 20000
done
put large 1 $large; echo "ack large"
rm doomed; echo "ack doomed"
rm morph; mkdir morph; put morph/file 1 9; echo "ack morph/file"
echo "ack all"
`

const (
	crashSteps = 6
	// crashLarge lines are a little more than one part of a multipart upload.
	crashLarge = 1_200_000
)

func crashSeq(from, to int) string {
	var text []byte
	for i := from; i <= to; i++ {
		text = append(strconv.AppendInt(text, int64(i), 10), '\n')
	}
	return string(text)
}

// crashRound is one run, in a workspace of its own, during which something is killed.
type crashRound struct {
	*rig.Rig
	t       *testing.T
	prefix  string
	sandbox bool
	ctr     bool
	review  bool
	// revoke has the grant revoked in the middle of a cut.
	revoke bool
	large  int

	mount    *rig.Mount
	workload *rig.Process
	// client is what reports the run's status.
	client *rig.Process
}

var crashCount int

func newCrashRig(t *testing.T, rounds int) *rig.Rig {
	r := rig.New(t, rig.Options{Node: "publish_every: 40ms", Timeout: 5*time.Minute + time.Duration(rounds)*20*time.Second})
	r.Busybox()
	return r
}

func newCrashRound(t *testing.T, r *rig.Rig, sandbox bool) *crashRound {
	crashCount++
	c := &crashRound{Rig: r.For(t), t: t, prefix: fmt.Sprintf("round%d/", crashCount), sandbox: sandbox, large: 1000}
	for _, name := range []string{"renamed", "inplace", "doomed", "morph"} {
		c.Put(c.prefix+name, crashSeq(0, 20000))
	}
	return c
}

func (c *crashRound) start() {
	token := c.Mint("--workspace", rig.Workspace+"/"+c.prefix, "--write", "/", "--mode", map[bool]string{true: "review", false: "direct"}[c.review])
	if c.revoke {
		c.revokeDuringCut(token)
	}
	script := fmt.Sprintf("large=%d", c.large) + crashScript
	if c.revoke {
		// A rename is a new object and a deletion in one cut, however the timed cuts fall, so that cut cannot finish.
		c.Put(c.prefix+"before", "moved")
		script = "mv before after; " + script
	}
	if !c.sandbox {
		c.mount = c.Mount("--grant", token)
		c.workload = c.Script(c.mount.Dir, script).Start()
		return
	}
	launch := c.Sandbox
	if c.ctr {
		launch = c.CtrSandbox
	}
	c.workload = launch(token, c.Busybox(), `echo note > /tmp/note; echo "ack note"; `+script).Start()
	c.client = c.workload
}

// revokeDuringCut revokes a grant while its cut writes new objects, and gives grantd time to notice.
func (c *crashRound) revokeDuringCut(token string) {
	claims, err := grant.Parse(token)
	c.Check(err)
	client, err := api.New(rig.GrantdSocket)
	c.Check(err)
	const notice = 2 * time.Second
	c.Proxy.Inject(s3proxy.Before(func() {
		if _, err := client.Revoke(context.Background(), claims.ID); err != nil {
			c.t.Error(err)
		}
		time.Sleep(notice)
	}), s3proxy.Not(s3proxy.Is(s3proxy.List, s3proxy.Head, s3proxy.Get)), s3proxy.Key(c.prefix+"after"), s3proxy.Nth(1))
}

// owner returns the id of the shim or the mount's process, or 0 if that has gone.
func (c *crashRound) owner() int {
	pids := c.Shims("-address")
	if !c.sandbox {
		pids = c.PIDs("grantfs", "mount")
	}
	return append(pids, 0)[0]
}

func (c *crashRound) killOwner() {
	if pid := c.owner(); pid != 0 {
		_ = syscall.Kill(pid, syscall.SIGKILL) // it may have just ended
	}
}

// await polls until done, and meanwhile plays the init system: it restarts daemons, and nothing else.
func (c *crashRound) await(what string, done func() bool) {
	c.t.Helper()
	c.Eventually(what, func() bool {
		c.Store.Start()
		c.Grantd.Start()
		c.Containerd.Start()
		return done()
	})
}

func (c *crashRound) acked(step string) bool {
	return strings.Contains(c.workload.Output(), "ack "+step+"\n")
}

// unmount starts the end of a mount's run.
func (c *crashRound) unmount() {
	if c.client == nil {
		c.await("the workload to end", c.workload.Ended)
		c.client = c.Command("grantfs", "unmount", c.mount.Dir).Start()
	}
}

// finish waits for the run to end unaided, and checks the promises.
func (c *crashRound) finish() {
	c.unmount()
	c.await("the client to end", c.client.Ended)
	client, err := api.New(rig.GrantdSocket)
	c.Check(err)
	var run api.Run
	c.await("grantd", func() bool {
		run, err = client.FindRun(context.Background(), "last")
		return err == nil
	})
	if c.client.Wait().Status == 0 && !c.review {
		if missing := c.missing(run); len(missing) > 0 {
			c.t.Fatalf("the client saw status 0 while the bucket lacked %q", missing)
		}
	}

	c.await("the run to be finished", func() bool {
		left, _ := os.ReadDir(rig.StateDir + "/runs")
		return len(left) == 0
	})
	c.await("grantd", func() bool {
		run, err = client.FindRun(context.Background(), run.ID)
		return err == nil
	})
	if run.State != api.StateFinished {
		c.t.Errorf("the run is %s", run.State)
	}
	c.checkWhole()
	if missing := c.missing(run); len(missing) > 0 {
		if !run.Exit.Unpublished && !c.review {
			c.t.Errorf("the exit %+v does not tell that %q are not published", run.Exit, missing)
		}
		apply := c.Command("grantfs", "runs", "apply", run.ID).Start()
		c.await("apply to end", apply.Ended)
		if apply.Wait().Status != 0 && c.review { // grantd was killed in the middle of it
			c.Grantfs("runs", "apply", run.ID)
		}
		if missing := c.missing(run); len(missing) > 0 {
			c.t.Fatalf("neither published nor held: %q", missing)
		}
	}
	c.checkClean()
}

// version returns which whole version of a file that the workload rewrites is in the bucket, or -1.
func (c *crashRound) version(name string) int {
	text, _ := c.Lookup(c.prefix + name)
	if i, err := strconv.Atoi(text[:min(1, len(text))]); err == nil && text == crashSeq(i, 20000) {
		return i
	}
	return -1
}

// files returns the content of each file that is written once.
func (c *crashRound) files() map[string]string {
	files := map[string]string{"large": crashSeq(1, c.large), "morph/file": crashSeq(1, 9)}
	for i := 1; i <= crashSteps; i++ {
		files["new"+strconv.Itoa(i)] = crashSeq(i, i*3000)
	}
	return files
}

// checkWhole requires that no file was published half written.
func (c *crashRound) checkWhole() {
	for name, want := range c.files() {
		if got, ok := c.Lookup(c.prefix + name); ok && got != want {
			c.t.Errorf("%s was published with %d bytes of %d", name, len(got), len(want))
		}
	}
	for _, name := range []string{"renamed", "inplace"} {
		if c.version(name) < 0 {
			c.t.Errorf("%s is no longer one whole version", name)
		}
	}
}

// missing returns the acknowledged steps that the bucket does not show.
func (c *crashRound) missing(run api.Run) (steps []string) {
	check := func(step string, shown func() bool) {
		if c.acked(step) && !shown() {
			steps = append(steps, step)
		}
	}
	holds := func(key, want string) func() bool {
		return func() bool {
			got, _ := c.Lookup(c.prefix + key)
			return got == want
		}
	}
	for name, want := range c.files() {
		check(name, holds(name, want))
	}
	renamed := c.version("renamed")
	for i := 1; i <= crashSteps; i++ {
		check("renamed"+strconv.Itoa(i), func() bool { return renamed >= i })
	}
	check("doomed", holds("doomed", ""))
	check("all", func() bool { return c.version("inplace") == crashSteps })
	check("note", holds("outputs/rootfs/"+run.ID+"/fs/tmp/note", "note\n"))
	return steps
}

func (c *crashRound) checkClean() {
	// A client that lost containerd could not remove its container.
	for id := range strings.FieldsSeq(c.Ctr("containers", "ls", "--quiet").OK()) {
		c.Ctr("tasks", "rm", "--force", id)
		c.Ctr("containers", "rm", id).OK()
	}
	var left []string
	defer func() {
		if len(left) > 0 {
			c.t.Errorf("left behind: %q", left)
		}
	}()
	c.await("nothing to be left", func() bool {
		keptSnapshots, _ := filepath.Glob("/var/lib/containerd/*/grantfs*/*")
		left = append(c.Leftovers(), keptSnapshots...)
		return len(left) == 0
	})
}

// crashPoints finds the names in the source, so that a new point is tested from the day on which it is added.
func crashPoints(r *rig.Rig) (points []string) {
	call := regexp.MustCompile(`fault\.Point\("([\w-]+)"\)|"(commit-[\w-]+)"\}`)
	r.Check(filepath.WalkDir(rig.Source(), func(path string, d fs.DirEntry, err error) error {
		if err != nil || d.Name() == ".git" {
			return fs.SkipDir
		}
		if strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go") {
			for _, found := range call.FindAllStringSubmatch(r.ReadFile(path), -1) {
				points = append(points, found[1]+found[2])
			}
		}
		return nil
	}))
	slices.Sort(points)
	return slices.Compact(points)
}

// crashAt runs a round in which a process is to die at a point, and reports whether one did.
func crashAt(t *testing.T, r *rig.Rig, point string) bool {
	family, _, _ := strings.Cut(point, "-")
	// A mount's round is quicker, and serves where the container plays no part.
	c := newCrashRound(t, r, !slices.Contains([]string{"commit", "held", "publish"}, family))
	c.ctr = family != "shim"
	c.review = family == "held" || point == "commit-stowed" || point == "commit-held"
	c.revoke = point == rollbackPoint
	if point == "commit-upload-started" || point == "commit-parts-stored" {
		c.large = crashLarge
	}
	reached := c.Arm(point)
	if family == "recover" {
		c.Arm("run-exited")
	}
	c.start()
	if family == "recover" { // a recovery that dies is not restarted automatically
		c.await("the recovery to die", reached)
		c.Grantfs("recover").OK()
	}
	c.finish()
	return reached()
}

const rollbackPoint = "commit-rolled-back"

func TestCrashAtNamedPoints(t *testing.T) {
	r := newCrashRig(t, 0)
	for _, point := range crashPoints(r) {
		passed := t.Run(point, func(t *testing.T) {
			reached := crashAt(t, r, point)
			// On a busy machine grantd may notice the revocation only once the cut has ended.
			for try := 0; !reached && point == rollbackPoint && try < 8; try++ {
				reached = crashAt(t, r, point)
			}
			if !reached {
				t.Error("the round never came to that point")
			}
		})
		if !passed {
			return
		}
	}
}

func TestCrashAtRandom(t *testing.T) {
	r := newCrashRig(t, *crashRounds)
	victims := []string{"shim", "mount", "grantd", "containerd", "store"}
	for round := range *crashRounds {
		victim := victims[round%len(victims)]
		passed := t.Run(fmt.Sprintf("%d/%s", round, victim), func(t *testing.T) {
			random := rand.New(rand.NewPCG(*crashSeed, uint64(round)))
			c := newCrashRound(t, r, victim == "shim" || victim == "containerd" || victim != "mount" && random.IntN(2) == 0)
			c.ctr = random.IntN(2) == 0
			if random.IntN(8) == 0 {
				c.large = crashLarge
			}
			c.awaitMoment(random)
			switch victim {
			case "grantd":
				c.Grantd.Kill()
			case "containerd":
				c.Containerd.Kill()
			case "store":
				c.Store.Kill()
			default:
				c.killOwner()
			}
			c.Proxy.Heal()
			time.Sleep(time.Duration(random.IntN(50)) * time.Millisecond) // the length of the outage
			c.finish()
		})
		if !passed {
			return
		}
	}
}

// awaitMoment starts the run, and returns during its writes, during one of its requests to the store, or as it ends.
func (c *crashRound) awaitMoment(random *rand.Rand) {
	step := "all"
	var arrived atomic.Bool
	switch random.IntN(3) {
	case 0:
		step = "new" + strconv.Itoa(1+random.IntN(crashSteps))
	case 1:
		step = "never"
		c.Proxy.Inject(s3proxy.Before(func() {
			arrived.Store(true)
			time.Sleep(20 * time.Millisecond)
		}),
			s3proxy.Key(c.prefix), s3proxy.Not(s3proxy.Is(s3proxy.List)), s3proxy.Nth(1+random.IntN(30)))
	}
	c.start()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		if c.workload.Ended() {
			c.unmount()
		}
		if started := c.workload.Output() != ""; started && arrived.Load() || c.acked(step) || c.client != nil && c.client.Ended() {
			break
		}
	}
	if step == "all" {
		c.unmount()
	}
	time.Sleep(time.Duration(random.IntN(20_000)) * time.Microsecond)
}
