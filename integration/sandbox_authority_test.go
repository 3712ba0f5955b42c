package integration

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

func sandboxAwaitState(r *rig.Rig, name, want string) {
	r.Eventually(name+" is "+want, func() bool { return sandboxInspect(r, name, ".State.Status") == want })
}

func awaitDeath(r *rig.Rig, pid string) {
	r.Eventually("process "+pid+" to end", func() bool {
		_, err := os.Stat("/proc/" + pid)
		return err != nil
	})
}

// The notice must come within a second. The tests of fusefs/run show that the node takes no time over it.
func TestSandboxRevocationReachesDescendants(t *testing.T) {
	r := rig.New(t, rig.Options{})
	notices := logNotices(t, r, "")
	r.Put("slow", "never arrives")
	delegate := func(parent string) string {
		return r.Grantfs("grant", "delegate", parent, "--agent", rig.Agent, "--read", "slow").OK()
	}
	root := r.Mint("--read", "**")
	child := delegate(root)
	stall := r.Proxy.Inject(s3proxy.Stall, s3proxy.Is(s3proxy.Get), s3proxy.Key("slow"))
	boxes := map[string]*rig.Process{
		"busy":    sandboxStart(r, root, "busy", "echo staged > outputs/staged; echo ready; while :; do sleep 1; done"),
		"paused":  sandboxStart(r, child, "paused", "echo ready; read _"),
		"blocked": sandboxStart(r, delegate(child), "blocked", "echo ready; exec cat slow"),
	}
	var runs []string
	for _, run := range sandboxRuns(r) {
		runs = append(runs, run.ID)
	}
	if len(runs) != len(boxes) {
		t.Fatalf("the runs are %q", runs)
	}
	bystander := sandboxStart(r, r.Mint(), "bystander", "echo ready; read _; true")
	r.Nerdctl("pause", "paused").OK()
	r.Eventually("a read is blocked", func() bool { return stall.Hits() > 0 })
	var pids []string
	for name := range boxes {
		pids = append(pids, sandboxInspect(r, name, ".State.Pid"))
	}

	notices.expect(t, r, api.NoticeRevoked, func() { r.Grantfs("grant", "revoke", root).OK() }, runs...)
	for _, pid := range pids {
		awaitDeath(r, pid)
	}
	for _, box := range boxes {
		box.Wait().Exits(receipt.StatusStopped)
	}
	if _, published := r.Lookup("outputs/staged"); published {
		t.Error("a revoked run published")
	}
	for _, run := range sandboxRuns(r) {
		if run.Container == sandboxInspect(r, "busy", ".ID") {
			if diff := r.Grantfs("runs", "diff", run.ID).Stdout; !strings.Contains(diff, "+staged") {
				t.Errorf("the staged file was not held:\n%s", diff)
			}
		}
	}
	r.Nerdctl("start", "busy").Fails("revoked")
	bystander.Wait().OK()
}

func TestSandboxFreezesWithoutGrantd(t *testing.T) {
	r := rig.New(t, rig.Options{Node: quickFreeze})
	r.Put("cold/file", "arrived\n")
	token := r.Mint("--read", "**")
	// One process ticks while the other waits in a FUSE call, where the kernel cannot freeze it.
	box := sandboxStart(r, token, "box", `ls cold >&2; (while :; do echo tick; sleep 0.01; done) &
		echo ready; read _; cat cold/file > outputs/copy`)
	doomed := sandboxStart(r, token, "doomed", "echo ready; read _")
	r.Grantd.Kill()
	box.Send("\n")
	sandboxAwaitState(r, "box", "paused")
	sandboxAwaitState(r, "doomed", "paused")

	r.Nerdctl("unpause", "box").OK()
	ticks := box.Output()
	r.Ctr("tasks", "exec", "--exec-id", "e", sandboxInspect(r, "box", ".ID"), "true").Fails("cannot reach grantd")
	r.Ctr("tasks", "kill", "--signal", "KILL", sandboxInspect(r, "doomed", ".ID")).OK()
	if state := sandboxInspect(r, "box", ".State.Status"); state != "paused" || box.Output() != ticks {
		t.Errorf("a client thawed a sandbox that is cut off: it is %s", state)
	}

	r.Grantd.Start()
	box.Wait().OK()
	r.Holds("outputs/copy", "arrived\n")
	doomed.Wait().Exits(137)
}

func TestSandboxFollowsItsGrantsClock(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Busybox()
	extended := r.Mint("--ttl", shortTTL, "--write", "/")
	long := sandboxStart(r, extended, "long", "echo run >> runs; echo ready; read _; true")
	r.Grantfs("grant", "extend", extended, "--ttl", "1h").OK()

	// This grant is the younger, so when it runs out the other token has too.
	token := r.Mint("--ttl", shortTTL)
	short := sandboxStart(r, token, "short", "echo in time > outputs/early; echo ready; read _")
	r.Nerdctl("pause", "short").OK()
	short.Wait().Exits(receipt.StatusStopped)
	claims, err := grant.Parse(token)
	r.Check(err)
	if early := time.Until(claims.Expiry()); early > 0 {
		t.Errorf("the sandbox was stopped %v early", early)
	}
	r.Holds("outputs/early", "in time\n")
	r.Nerdctl("start", "short").Fails("hint:")

	long.Wait().OK()
	r.Nerdctl("start", "long").OK()
	r.Eventually("the container runs again", func() bool {
		r.Nerdctl("exec", "long", "grantfs", "sync") // this fails if the container has already ended and published
		return r.Get("runs") == "run\nrun\n"
	})
}
