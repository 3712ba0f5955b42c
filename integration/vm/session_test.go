package vm

import (
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
)

// sessions starts the service's unit, and checks what depends on systemd and cgroup v2: that a child shares its parent's
// limits, and that a frozen session can be paused.
func sessions(_ *testing.T, v *rig.VM) {
	const workspace = "s3://demo/sessions"
	const start = "grantfs run -d --write / --memory 256Mi --workspace " + workspace
	// The second session gets a sandbox that was started ahead.
	v.Sh("systemctl start grantfs-serve; " + start + " --name first alpine; grantfs stop first").OK()
	v.Until(`test "$(grep -c claim.sock /proc/net/unix)" = 2`)
	v.Sh(start + " --name dev alpine").OK()
	child := v.Script(`grantfs exec dev -- grantfs spawn --write / --memory 128Mi -- sh -c 'sleep 3600; echo work > child'`).Start()
	v.Until("pgrep -xf 'sleep 3600'")
	v.Sh(`pid=$(pgrep -xf 'sleep 3600'); cd "/sys/fs/cgroup$(cut -d: -f3- /proc/$pid/cgroup)"
		cat memory.max ../memory.max; systemctl restart grantfs-serve; kill $pid`).Prints("134217728\n268435456")
	child.Wait().OK()
	v.Sh(`grantfs exec dev -- cp child /note; grantfs pause dev; grantfs exec dev -- cat /note
		grantfs stop dev; systemctl stop grantfs-serve`).Prints("work")
	v.Until(`test -z "$(ctr containers ls -q)"`)
}
