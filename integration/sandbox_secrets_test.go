package integration

import (
	"strings"
	"syscall"
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
)

func TestSandboxKeepsSecretsOffTheNode(t *testing.T) {
	const inEnv, onDemand = "env-value-0123456789", "demand-value-0123456789"
	r := rig.New(t, rig.Options{})
	set := func(value string, args ...string) {
		cmd := r.Command(append([]string{"grantfs", "secret", "set"}, args...)...)
		cmd.Stdin = strings.NewReader(value)
		cmd.Run().OK()
	}
	set(inEnv, "first", "--env", "FIRST")
	set(onDemand, "second")
	token := r.Mint("--secret", "first", "--secret", "second")
	const leak = `mkdir -p /usr/lib; echo $FIRST > /usr/lib/a; grantfs secret get second > /tmp/b; echo fine | tee /tmp/c > /usr/lib/d
		echo ready; read _`
	// wantClean checks the last run's capture.
	wantClean := func(r *rig.Rig) {
		dir := "outputs/rootfs/" + sandboxRuns(r)[0].ID
		r.Holds(dir+"/fs/tmp/c", "fine\n")
		if _, stored := r.Lookup(dir + "/fs/tmp/b"); stored {
			t.Error("a file with a secret was published")
		}
		if manifest := r.Get(dir + "/manifest.json"); strings.Count(manifest, "holds the value of the secret") != 2 {
			t.Errorf("the manifest is %s", manifest)
		}
	}

	box := sandboxStart(r, token, "box", "[ -e /tmp/c ] && exec cat /tmp/b; "+leak, "-e", "FIRST=mine", "-e", "GRANTFS_MINE=1", "-e", "https_proxy=mine")
	r.Nerdctl("exec", "-e", "FIRST=mine", "box", "sh", "-c", "echo $FIRST $GRANTFS_MINE $https_proxy; cat /usr/lib/a /tmp/b").
		Prints(inEnv + " http://127.0.0.1:61080\n" + inEnv + "\n" + onDemand)
	// Apart from the container's own files, nothing on the node has a value.
	r.Sh("/", `{ timeout 60 grep -rlsF -D skip -e `+inEnv+` -e `+onDemand+` --exclude-dir rootfs --exclude-dir workspace \
		/run/containerd /var/lib || true; } | sed 's|.*overlayfs/grantfs/[^/]*/fs||' | sort`).Prints("/tmp/b\n/usr/lib/a")
	box.Wait().Exits(1)
	wantClean(r)

	// This run never asks for the second secret, which is still in the container's files.
	r.Nerdctl("start", "--attach", "box").Prints(onDemand)
	r.Grantfs("logs", "last").Prints(strings.Repeat("*", len(onDemand)))
	wantClean(r)

	// The recovery gets no help from grantd, which no longer has the values.
	box = sandboxStart(r, token, "crashing", leak, "--rm")
	r.Grantfs("secret", "rm", "first").OK()
	r.Grantfs("secret", "rm", "second").OK()
	r.Check(syscall.Kill(r.Shims(sandboxInspect(r, "crashing", ".ID"))[0], syscall.SIGKILL))
	box.Wait().Fails()
	mountAwaitNoRuns(r)
	wantClean(r)

	r.Sandbox(token, r.Busybox(), "true").Run().Fails("first", "hint:")
}
