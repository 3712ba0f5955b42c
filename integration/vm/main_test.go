// Package vm tests the Debian package on stock machines, in QEMU.
package vm

import (
	"encoding/json"
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/integration/rig"
)

var (
	powerRounds   = flag.Int("power-cuts", 1, "how many times TestStock cuts each system's power")
	dockerReboots = flag.Int("docker-reboots", 1, "how many times TestDocker reboots under running sandboxes")
	mappings      = flag.Int("mappings", 3, "how many sandboxes TestStock has exit with a shared mapping, in each system")
)

var systems = []rig.System{rig.Debian12, rig.Debian13}

func TestMain(m *testing.M) {
	os.Setenv(rig.PatienceVar, "10m")
	rig.Enter("faults")
	m.Run()
}

// step is a test of a machine that has the package. Steps do not depend on each other.
type step struct {
	name string
	run  func(*testing.T, *rig.VM)
}

var steps = []step{
	{"readme", readme},
	{"limits", limits},
	{"revocation", revocation},
	{"sessions", sessions},
	{"mmap", sharedMapping},
	{"reboot", reboot},
	{"power-cut", powerCuts},
}

// TestStock runs every step on each system.
func TestStock(t *testing.T) {
	for _, system := range systems {
		t.Run(system.Name, func(t *testing.T) {
			t.Parallel()
			runSteps(t, system, steps)
		})
	}
}

// TestARM64 runs the steps that need neither a compiled program nor a second boot.
func TestARM64(t *testing.T) { runSteps(t, rig.ARM64, steps[:3]) }

// runSteps runs all the steps in one machine, because booting takes most of the time.
func runSteps(t *testing.T, system rig.System, steps []step) {
	v := stock(t, system)
	for _, step := range steps {
		t.Run(step.name, func(t *testing.T) { step.run(t, v.For(t)) })
	}
}

// stock boots a system with the package installed, grantd running, and busybox as the image alpine.
func stock(t *testing.T, system rig.System) *rig.VM {
	v := rig.NewVM(t, system)
	v.Install()
	v.Import(rig.Image{Name: "alpine"})
	return v
}

// decode runs a script that prints JSON.
func decode[T any](t *testing.T, v *rig.VM, script string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(v.Sh(script).OK()), &value); err != nil {
		t.Fatalf("%s: %v", script, err)
	}
	return value
}

// runs returns the guest's sandboxes and mounts, newest first.
func runs(t *testing.T, v *rig.VM) []api.Run {
	t.Helper()
	return slices.DeleteFunc(decode[[]api.Run](t, v, "grantfs runs ls --json"), func(run api.Run) bool {
		return run.Kind != api.KindSandbox && run.Kind != api.KindMount
	})
}

// mint returns a token for rig.Agent that writes all of a workspace.
func mint(v *rig.VM, workspace, scope string) string {
	return v.Sh("grantfs grant mint --agent " + rig.Agent + " --write / --workspace " + workspace + " " + scope).OK()
}

// nerdctl returns the start of a command that runs a sandbox. On these machines nerdctl has systemd make the cgroup.
func nerdctl(token string) string {
	return "nerdctl run --net none " + strings.Join(rig.GrantFlags(token), " ")
}

// noTimedCuts keeps changes on the node until their run or the test ends.
func noTimedCuts(t *testing.T, v *rig.VM) {
	v.Sh("mkdir -p /etc/grantfs; echo 'publish_every: 1h' > /etc/grantfs/node.yaml; sync").OK()
	t.Cleanup(func() { v.Sh("rm /etc/grantfs/node.yaml").OK() })
}
