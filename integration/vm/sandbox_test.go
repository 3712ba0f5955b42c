package vm

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig"
)

// limits checks that a grant's memory, CPU and process limits reach the cgroup and are enforced, with either client.
func limits(t *testing.T, v *rig.VM) {
	const workspace = "s3://demo/limits"
	token := mint(v, workspace, "--memory 64Mi --cpus 1 --pids 20")
	for name, client := range map[string]string{
		"grantfs": "grantfs run --grant " + token + " alpine --",
		"nerdctl": nerdctl(token) + " --rm --memory 1g alpine",
	} {
		sandbox := v.Script(client + ` sh -c 'echo work > ` + name + `; sleep 3600
			(for i in $(seq 30); do sleep 600 & done) || killall sleep
			exec dd if=/dev/zero of=/dev/null bs=200M count=1 iflag=fullblock'`).Start()
		v.Until("pgrep -xf 'sleep 3600'")
		v.Sh(`pid=$(pgrep -xf 'sleep 3600'); cd "/sys/fs/cgroup$(cut -d: -f3- /proc/$pid/cgroup)"
			cat memory.max cpu.max pids.max; kill $pid`).Prints("67108864\n100000 100000\n20")
		sandbox.Wait().Exits(137, "can't fork")
		if exit := runs(t, v)[0].Exit; exit.Stop != receipt.OutOfMemory {
			t.Errorf("under %s, the run ended with %+v", name, exit)
		}
		v.Sh("grantfs ws cat --workspace " + workspace + " " + name).Prints("work")
	}
}

// revocation checks that revoking a grant ends a running and a paused sandbox, and that their changes are held.
func revocation(t *testing.T, v *rig.VM) {
	const workspace = "s3://demo/revocation"
	noTimedCuts(t, v)
	token := mint(v, workspace, "")
	running := v.Script("grantfs run --grant " + token + " alpine -- sh -c 'echo work > running; echo ready; exec sleep 3600'").Start()
	running.Await("ready")
	v.Sh(nerdctl(token) + ` -d --name paused alpine sh -c 'echo work > paused; echo ready; exec sleep 3600'`).OK()
	v.Until("nerdctl logs paused | grep ready")
	v.Sh("nerdctl pause paused; grantfs grant revoke " + token).OK()

	running.Wait().Exits(receipt.StatusStopped, "revoked")
	v.Sh("nerdctl wait paused; nerdctl rm paused >&2").Prints("77")
	ended := runs(t, v)
	for i, path := range []string{"paused", "running"} {
		v.Sh("grantfs ws cat --workspace " + workspace + " " + path).Fails("not found")
		v.Sh("grantfs ws cat --run " + ended[i].ID + " " + path).Prints("work")
	}
}

// sharedMapping runs a program that exits with dirty pages in a shared mapping. Linux 6.1 writes them back after the process has gone.
func sharedMapping(t *testing.T, v *rig.VM) {
	const workspace = "s3://demo/mmap"
	program := filepath.Join(t.TempDir(), "fill")
	if out, err := exec.Command("gcc", "-static", "-o", program, "testdata/fill.c").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	text, err := os.ReadFile(program)
	if err != nil {
		t.Fatal(err)
	}
	image := v.Import(rig.Image{Name: "fill", Files: map[string]string{"bin/fill": string(text)}})
	v.Sh(`head -c 16M /dev/zero | tr '\0' x > filled`).OK()
	token := mint(v, workspace, "")
	for try := range *mappings {
		v.Sh(fmt.Sprintf("grantfs run --grant %s %s -- fill %d; grantfs ws cat --grant %[1]s %[3]d | cmp - filled", token, image, try)).OK()
	}
}
