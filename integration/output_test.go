package integration

import (
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/containerd/containerd/v2/pkg/cio"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/integration/rig"
)

func TestOutputIsKeptWhateverTheClient(t *testing.T) {
	r := rig.New(t, rig.Options{})
	token := r.Mint()
	const script = "echo result; printf aside >&2"
	wantKept := func(client string) {
		if res := r.Grantfs("logs", "-f", "last"); res.Status != 0 || res.Stdout != "result\n" || res.Stderr != "aside" {
			t.Errorf("through %s: %v", client, res)
		}
	}
	grantfsRun(r, script).Run().Prints("result")
	wantKept("grantfs run")

	// A detached container's output goes to a logging program.
	r.Nerdctl(slices.Concat([]string{"run", "-d", "--name", "box", "--net", "none"}, rig.GrantFlags(token), []string{r.Busybox(), "sh", "-c", script})...).OK()
	wantKept("nerdctl -d")
	r.Eventually("nerdctl has the output too", func() bool { return r.Nerdctl("logs", "box").Stdout == "result\n" })

	file := r.TempDir() + "/new/log"
	r.CtrSandbox(token, r.Busybox(), script, "--log-uri", "file://"+file).Run().OK()
	wantKept("a file")
	if text := r.ReadFile(file); text != "result\naside" && text != "asideresult\n" {
		t.Errorf("the file has %q", text)
	}

	r.CtrSandbox(token, r.Busybox(), script, "--null-io").Run().OK()
	wantKept("no client")

	atTerminal := func(line, shown string) {
		terminal := inTerminal(r, line).Start()
		terminal.Await(shown)
		terminal.Wait().OK()
	}
	atTerminal(`grantfs run --workspace s3://demo -it `+r.Busybox()+` printf '\033[2Jdrawn\n'`, "drawn")
	r.Grantfs("logs", "-f", "last").Prints("\x1b[2Jdrawn")
	atTerminal("grantfs logs last", `\x1b[2Jdrawn`)

	r.Sandbox(r.Mint("--capture", "off"), r.Busybox(), script).Run().Prints("result")
	r.Grantfs("logs", "last").Exits(1, "capture off")
}

func TestOutputIsFollowedLiveAndWithoutSecrets(t *testing.T) {
	const inEnv, onDemand = "env-value-0123456789", "demand-value-0123456789"
	r := rig.New(t, rig.Options{})
	r.Sh("/", "printf "+inEnv+" | grantfs secret set first --env FIRST; printf "+onDemand+" | grantfs secret set second").OK()
	box := sandboxStart(r, r.Mint("--secret", "first", "--secret", "second"), "box",
		`echo $FIRST; grantfs secret get second; echo; echo ready; read word; echo $word`, "--rm")
	follower := r.Command("grantfs", "logs", "-f", "last").Start()
	follower.Await("ready")
	r.Grantd.Restart()
	box.Send("after\n")
	box.Wait().Prints(inEnv + "\n" + onDemand + "\nready\nafter")
	follower.Wait().Prints(strings.Repeat("*", len(inEnv)) + "\n" + strings.Repeat("*", len(onDemand)) + "\nready\nafter")
}

func TestOutputKeepsItsEnd(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Sh("/", "grantfs run --workspace s3://demo "+r.Busybox()+" sh -c 'yes | head -c 20000000; echo the answer' | wc -c").Prints("20000011")
	res := r.Grantfs("logs", "last").Exits(0, "of output was not kept")
	if size := len(res.Stdout); !strings.HasSuffix(res.Stdout, "y\nthe answer\n") || size < api.MaxOutput*9/10 || size > api.MaxOutput*11/10 {
		t.Errorf("%d bytes were kept, ending in %q", size, res.Stdout[max(0, size-20):])
	}
}

func TestOutputIsWholeThoughTheClientHasStalled(t *testing.T) {
	r, ctx := rig.New(t, rig.Options{}), t.Context()
	// This is more than the client's FIFO holds, and less than all the pipes on the way do.
	const size = 100_000
	r.Ctr(slices.Concat([]string{"containers", "create"}, rig.GrantFlags(r.Mint()),
		[]string{r.Busybox(), "box", "sh", "-c", "yes | head -c " + strconv.Itoa(size)})...).OK()
	container, err := sandboxClient(t, r).LoadContainer(ctx, "box")
	r.Check(err)
	fifos, err := cio.NewFIFOSetInDir(r.TempDir(), "box", false)
	r.Check(err)
	streams, err := cio.NewDirectIO(ctx, fifos)
	r.Check(err)
	task, err := container.NewTask(ctx, func(string) (cio.IO, error) { return streams, nil })
	r.Check(err)
	r.Check(task.Start(ctx))
	if kept := r.Grantfs("logs", "-f", "last"); len(kept.Stdout) != size {
		t.Errorf("%d bytes were kept: %s", len(kept.Stdout), kept.Stderr)
	}
	if late, err := io.ReadAll(streams.Stdout); len(late) != size {
		t.Errorf("the client got %d bytes: %v", len(late), err)
	}
	exited, err := task.Wait(ctx)
	r.Check(err)
	<-exited
	_, err = task.Delete(ctx)
	r.Check(err)
}
