package vm

import (
	"os"
	"testing"

	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig"
)

// TestIsolation runs a sandbox under AppArmor and one under gVisor, each in a systemd scope.
func TestIsolation(t *testing.T) {
	const workspace = "s3://demo/isolation"
	v := stock(t, rig.Debian13)
	t.Run("runc", func(t *testing.T) {
		v := v.For(t)
		box := v.Script("grantfs run --grant " + mint(v, workspace, "") + ` alpine -- sh -ec '
			cat /proc/self/attr/current; grantfs whoami >&2; echo work > runc; grantfs sync >&2; sleep 3600 || :'`).Start()
		v.Until("pgrep -xf 'sleep 3600'")
		v.Sh(`pid=$(pgrep -xf 'sleep 3600'); systemctl is-active "$(ps -o unit= $pid | grep '^grantfs-.*scope$')"; kill $pid`).Prints("active")
		box.Wait().Prints("grantfs-default (enforce)")
	})
	t.Run("gvisor", func(t *testing.T) {
		v := v.For(t)
		program, err := os.ReadFile(rig.RunscDir + "/runsc")
		if err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(v.Dir+"/runsc", program, 0o755); err != nil {
			t.Fatal(err)
		}
		v.Sh("install " + v.Dir + "/runsc /usr/bin").OK()
		token := mint(v, workspace, "--isolation gvisor --memory 128Mi --cpus 1")
		box := v.Script("grantfs run --grant " + token + ` alpine -- sh -ec '
			dmesg | grep -q gVisor; echo work > gvisor; echo ready; until [ -e go ]; do sleep 1; done
			exec dd if=/dev/zero of=/dev/null bs=400M count=1 iflag=fullblock'`).Start()
		box.Await("ready")
		v.Sh("cd /sys/fs/cgroup/system.slice/grantfs-*.scope; cat memory.max cpu.max").Prints("134217728\n100000 100000")
		v.Sh("echo | grantfs ws put --workspace " + workspace + " go").OK()
		box.Wait().Exits(137)
		if exit := runs(t, v)[0].Exit; exit.Stop != receipt.OutOfMemory {
			t.Errorf("the run ended with %+v", exit)
		}
		v.Sh("grantfs ws cat --workspace " + workspace + " gvisor").Prints("work")
	})
}
