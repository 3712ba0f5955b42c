package integration

import (
	"strings"
	"syscall"
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

func TestSessionsLoseNothing(t *testing.T) {
	r := rig.New(t, rig.Options{})
	subtests(t, r, map[string]func(*testing.T, *rig.Rig){
		"review": pauseInReview, "conflict": pauseWithAConflict, "secrets": pauseWithSecrets, "store": pauseWithoutTheStore,
		"gvisor": pauseUnderGVisor, "crash": sessionCrash, "terminal": sessionTerminal,
	})
}

func pauseInReview(t *testing.T, r *rig.Rig) {
	startSession(r, "dev", "--write", "review", "--mode", "review")
	inSession(r, "dev", "mkdir -p review; echo one > review/f").OK()
	r.Grantfs("pause", "dev").OK()
	inSession(r, "dev", "echo two >> review/f; cat review/f").Prints("one\ntwo")
	r.Grantfs("stop", "dev").OK()
	wantEqual(t, "files published without review", len(r.Keys("review/")), 0)
	r.Grantfs("runs", "apply", "dev").OK()
	r.Holds("review/f", "one\ntwo\n")
}

func pauseWithAConflict(_ *testing.T, r *rig.Rig) {
	startSession(r, "dev", "--write", "shared")
	inSession(r, "dev", "mkdir -p shared; echo mine > shared/f").OK()
	r.Put("shared/f", "theirs\n")
	r.Grantfs("pause", "dev").Exits(1, "cannot pause", "held")
	inSession(r, "dev", "cat shared/f").Prints("mine")
	r.Grantfs("stop", "dev").Exits(75, "held")
}

func pauseWithSecrets(t *testing.T, r *rig.Rig) {
	const value = "dummy-value-of-a-secret"
	r.Sh("/", "printf "+value+" | grantfs secret set key --env KEY").OK()
	startSession(r, "dev", "--secret", "key", "--read", "src")
	inSession(r, "dev", "echo $KEY > /copy; echo plain > /plain").OK()
	r.Grantfs("pause", "dev").OK()
	wantText(t, r.Grantfs("runs", "show", "dev").OK(), "/copy", "holds the value of the secret key")
	inSession(r, "dev", "test ! -e /copy; cat /plain; echo $KEY").Prints("plain\n" + value)
	r.Grantfs("stop", "dev").OK()
}

func pauseWithoutTheStore(_ *testing.T, r *rig.Rig) {
	startSession(r, "dev")
	inSession(r, "dev", "echo kept > /note; (sleep 600 &)").OK()
	refused := r.Proxy.Inject(s3proxy.Status(403, "AccessDenied"), s3proxy.Key(".grantfs/sessions/"))
	r.Grantfs("pause", "dev").Exits(1, "cannot pause")
	refused.Remove()
	inSession(r, "dev", "pidof sleep | wc -w").Prints("1")
	r.Grantfs("pause", "dev").OK()

	refused = r.Proxy.Inject(s3proxy.Status(403, "AccessDenied"), s3proxy.Key(".grantfs/sessions/"))
	inSession(r, "dev", "true").Exits(125, "cannot restore")
	refused.Remove()
	inSession(r, "dev", "cat /note").Prints("kept")
	r.Grantfs("stop", "dev").OK()
}

func pauseUnderGVisor(_ *testing.T, r *rig.Rig) {
	startSession(r, "dev", "--isolation", "gvisor", "--write", "g", "--scratch", "cache")
	inSession(r, "dev", onGVisor+"; mkdir -p g/cache; echo root > /note; echo scratch > g/cache/f").OK()
	r.Grantfs("pause", "dev").OK()
	inSession(r, "dev", `cat /note g/cache/f; grantfs spawn --write g -- sh -ec "`+onGVisor+`; echo child > g/child"; cat g/child`).Prints("root\nscratch\nchild")
	r.Grantfs("stop", "dev").OK()
}

func sessionCrash(t *testing.T, r *rig.Rig) {
	id := startSession(r, "dev", "--write", "crash")
	inSession(r, "dev", "mkdir -p crash; echo closed > crash/f; echo note > /tmp/note").OK()
	r.Check(syscall.Kill(r.Shims("-address")[0], syscall.SIGKILL))
	awaitSession(r, "dev", "")
	r.Holds("crash/f", "closed\n")
	wantText(t, r.Grantfs("runs", "show", id).OK(), "crashed", "tmp/note")
	r.Serve() // it removes the container
}

func sessionTerminal(t *testing.T, r *rig.Rig) {
	startSession(r, "dev")
	shell := inTerminal(r, "grantfs exec -it dev -- sh").Start()
	shell.Await("workspace #")
	shell.Send("stty size; echo sleep''ing; sleep 600\n")
	shell.Await("sleeping")
	r.Eventually("the command", func() bool { return len(r.PIDs("sleep", "600")) == 1 })
	shell.Send("\x03")
	r.Eventually("Ctrl-C to end it", func() bool { return len(r.PIDs("sleep", "600")) == 0 })
	shell.Send("exit 6\n")
	if out := shell.Wait(); out.Status != 6 || !strings.Contains(out.Stdout, "30 100") {
		t.Errorf("got status %d and %q", out.Status, out.Stdout)
	}
	r.Grantfs("stop", "dev").OK()
}
