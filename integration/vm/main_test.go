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

var systems = flag.String("systems", "debian12,debian13", "the systems that TestStock boots, of debian12, debian13 and debian13-arm64")

func TestMain(m *testing.M) {
	os.Setenv(rig.PatienceVar, "10m")
	rig.Enter("faults")
	m.Run()
}

// TestStock boots each system once, because that takes most of the time. Its steps do not depend on each other.
func TestStock(t *testing.T) {
	for name := range strings.SplitSeq(*systems, ",") {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v := stock(t, rig.SystemNamed(t, name))
			for _, step := range []struct {
				name string
				run  func(*testing.T, *rig.VM)
			}{
				{"readme", readme},
			} {
				t.Run(step.name, func(t *testing.T) { step.run(t, v.For(t)) })
			}
		})
	}
}

// stock boots a system with the package installed, grantd running, and busybox as the image alpine.
func stock(t *testing.T, system rig.System) *rig.VM {
	v := rig.NewVM(t, system)
	v.Install()
	v.Import(rig.Image{Name: "alpine"})
	return v
}

// runs returns the guest's sandboxes and mounts, newest first.
func runs(t *testing.T, v *rig.VM) []api.Run {
	t.Helper()
	var list []api.Run
	if err := json.Unmarshal([]byte(v.Sh("grantfs runs ls --json").OK()), &list); err != nil {
		t.Fatal(err)
	}
	return slices.DeleteFunc(list, func(run api.Run) bool { return run.Kind != api.KindSandbox && run.Kind != api.KindMount })
}
