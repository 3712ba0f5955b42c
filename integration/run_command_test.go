package integration

import (
	"strings"
	"syscall"
	"testing"

	oci "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig"
)

// grantfsRun prepares `grantfs run` on the rig's workspace, for a script.
func grantfsRun(r *rig.Rig, script string, flags ...string) *rig.Cmd {
	args := append([]string{"grantfs", "run", "--workspace", rig.Workspace}, flags...)
	return r.Command(append(args, r.Busybox(), "--", "sh", "-c", script)...)
}

func TestRunPullsRunsAndSumsUp(t *testing.T) {
	onEachContainerd(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
		r.Put("src/a.txt", "TODO\n")
		image := r.Registry(rig.Image{Name: "remote", Config: oci.ImageConfig{User: "agent", Env: []string{"A=image", "B=image"}}})
		job := r.Command("grantfs", "run", "--workspace", rig.Workspace, "-e", "B=two words", "-e", "C", image, "--", "sh", "-c",
			`cp src/a.txt outputs/; date > /tmp/note; touch src/new; echo "$(id -u) $A,$B,$C,$D"; grep Seccomp: /proc/self/status; exit 3`)
		job.Env = []string{"C=passed", "D=kept back"}
		res := job.Run().Exits(3, "pulling "+image, "published", "outputs/a.txt", "captured", "denied", "--write src")
		if res.Stdout != "1000 image,two words,passed,\nSeccomp:\t2\n" {
			t.Errorf("got %v", res)
		}
		r.Holds("outputs/a.txt", "TODO\n")
		if run := sandboxRuns(r)[0]; run.Image != image || run.Exit.Workload != 3 {
			t.Errorf("recorded %+v", run)
		}

		res = r.Grantfs("run", "--grant", r.Mint("--read", "src"), image, "ls", "-R", "src")
		res.Prints("src:\na.txt")
		if strings.Contains(res.Stderr, "pulling") {
			t.Errorf("pulled again: %v", res)
		}
		sandboxNoTrace(r)
		if snapshots := r.Ctr("snapshots", "ls").OK(); strings.Contains(snapshots, "Active") {
			t.Errorf("a snapshot is left:\n%s", snapshots)
		}
	})
}

func TestRunPassesStreamsAndSignals(t *testing.T) {
	r := rig.New(t, rig.Options{})
	large := strings.Repeat("0123456789abcde\n", 1<<17)
	for _, input := range []string{"", large} {
		piped := grantfsRun(r, "cat", "-i")
		piped.Stdin = strings.NewReader(input)
		if res := piped.Run(); res.Status != 0 || res.Stdout != input {
			t.Errorf("%d bytes came back as %d, with the status %d", len(input), len(res.Stdout), res.Status)
		}
	}
	r.Sh("/", "grantfs run --workspace s3://demo "+r.Busybox()+" yes | head -1 || echo $?").Prints("y\n137")

	box := grantfsRun(r, "trap 'exit 9' TERM; echo ready; while :; do sleep 0.02; done").Start()
	box.Await("ready")
	box.Signal(syscall.SIGTERM)
	box.Wait().Exits(9)

	box = grantfsRun(r, "echo ready; sleep 600; true").Start()
	box.Await("ready")
	box.Signal(syscall.SIGTERM)
	box.Wait().Exits(137)

	box = grantfsRun(r, "trap '' INT; echo kept > outputs/kept; echo ready; exec sleep 600").Start()
	box.Await("ready")
	r.Eventually("repeated interrupts kill the sandbox", func() bool {
		box.Signal(syscall.SIGINT)
		return box.Ended()
	})
	if !strings.Contains(box.Output(), "interrupt once more") {
		t.Errorf("got no warning: %s", box.Output())
	}
	r.Holds("outputs/kept", "kept\n")

	terminal := inTerminal(r, `(until [ -e resize ]; do sleep 0.01; done; stty -F /dev/tty cols 120) &
		before=$(stty -g); grantfs run --workspace s3://demo -it `+r.Busybox()+
		` sh -c 'stty size; until stty size | grep 120; do sleep 0.01; done; trap "exit 6" INT; echo armed; read _'
		echo "status $?"; [ "$(stty -g)" = "$before" ]`)
	terminal.Dir = r.TempDir()
	session := terminal.Start()
	session.Await("30 100")
	r.WriteFile(terminal.Dir+"/resize", "")
	session.Await("armed")
	session.Send("\x03")
	session.Await("status 6")
	session.Wait().OK()
	sandboxNoTrace(r)
}

func TestRunOutlastsContainerdAndReportsADeadShim(t *testing.T) {
	r := rig.New(t, rig.Options{})
	box := grantfsRun(r, "echo ready; tee outputs/word", "-i").Start()
	box.Await("ready")
	r.Containerd.Restart()
	box.Send("after\n")
	box.Await("after")
	r.Containerd.Stop()
	r.Containerd.Start()
	box.Wait().OK()
	r.Holds("outputs/word", "after\n")

	r.Arm("shim-exited")
	grantfsRun(r, "echo kept > outputs/kept").Run().Exits(receipt.StatusUnpublished, "recovery")
	sandboxRecovers(r, "outputs/kept")
	sandboxNoTrace(r)
}

func TestRunExplainsWhyItDidNotStart(t *testing.T) {
	r := rig.New(t, rig.Options{})
	image, token := r.Busybox(), r.Mint()
	run := func(args ...string) rig.Result { return r.Grantfs(append([]string{"run"}, args...)...) }
	run("--grant", token, "--read", "src", image).Exits(2, "grant delegate")
	run("--workspace", rig.Workspace, image, "--deny", "*.pem", "--", "true").Exits(2, "--deny comes after IMAGE")
	run("--grant", token, "-e", "UNSET_HERE", image).Exits(2, "UNSET_HERE")
	run("--grant", token, "-it", image).Exits(2, "needs a terminal")
	run("--grant", token, "--agent", "reviewer", image).Exits(125, "reviewer", "\n  hint: ")
	run("--grant", token, image, "absent").Exits(125, `cannot start the command: "absent"`)
	run("--grant", token, "Not An Image").Exits(125, "not the name of an image")
	run("--grant", token, r.Registry(rig.Image{Name: "there"})+"-not").Exits(125, "cannot pull")
	sandboxNoTrace(r)
	r.Containerd.Stop()
	run("--grant", token, image).Exits(125, "cannot reach containerd", "CONTAINERD_ADDRESS")
}
