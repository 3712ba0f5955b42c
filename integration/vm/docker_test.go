package vm

import (
	"fmt"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig"
)

// TestDocker uses Docker as its package sets it up: under systemd, with cgroup v2, AppArmor and its own firewall rules.
func TestDocker(t *testing.T) {
	v := stock(t, rig.Debian13)
	v.Sh(`cd "$(mktemp -d)"; mkdir bin tmp; cp /bin/busybox bin; chroot . /bin/busybox --install -s /bin
		tar -c . | docker import - alpine`).OK()
	t.Run("limits", func(t *testing.T) { dockerLimits(t, v.For(t)) })
	for round := range *dockerReboots {
		t.Run(fmt.Sprint("reboot-", round), func(t *testing.T) { dockerReboot(t, v.For(t), fmt.Sprint("s3://demo/reboot", round)) })
	}
}

// docker returns the start of a command that runs a sandbox.
func docker(token string) string { return "docker run " + strings.Join(rig.GrantFlags(token), " ") }

func dockerLimits(t *testing.T, v *rig.VM) {
	const workspace = "s3://demo/limits"
	v.Sh(docker(mint(v, workspace, "--memory 64Mi --pids 20")) + ` --rm alpine sh -ec 'echo note > /tmp/note; ls /sys/class/net > seen
		cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/pids.max /proc/self/attr/current >> seen
		exec dd if=/dev/zero of=/dev/null bs=200M count=1'`).Exits(137)
	ended := runs(t, v)[0]
	if ended.Exit.Stop != receipt.OutOfMemory || ended.Image != "alpine" {
		t.Errorf("got the run %+v with the exit %+v", ended, ended.Exit)
	}
	const cat = "grantfs ws cat --workspace " + workspace + " "
	v.Sh(cat + "seen").Prints("lo\n67108864\n20\ndocker-default (enforce)")
	v.Sh(cat + "outputs/rootfs/" + ended.ID + "/fs/tmp/note").Prints("note")
}

// dockerReboot shuts down with sandboxes that save their work when they get SIGTERM, and with one that ignores it. Docker
// stops them itself, and kills each after its stop timeout, whose default of ten seconds is too short under emulation.
func dockerReboot(t *testing.T, v *rig.VM, workspace string) {
	noTimedCuts(t, v)
	run := docker(mint(v, workspace, ""))
	saving := func(name string) string {
		return fmt.Sprintf(` --stop-timeout 60 alpine sh -ec 'echo %s > /tmp/work; trap "cp /tmp/work %[1]s; exit" TERM
			echo ready; sleep 3600 & wait'`, name)
	}
	for name, args := range map[string]string{
		"detached": saving("detached"),
		"deaf":     ` --stop-timeout 1 alpine sh -ec 'trap "" TERM; echo deaf > deaf; echo ready; exec sleep 3600'`,
	} {
		v.Sh(run + " -d --name " + name + args).OK()
		v.Until("docker logs " + name + " | grep ready")
	}
	// This one gets SIGTERM twice, because the client passes on the signal that ends its session.
	v.Script(run + " --rm" + saving("attached")).Start().Await("ready")

	v.Reboot()

	checkCleanShutdown(t, v, workspace, "detached", "deaf", "attached")
	v.Sh("docker rm detached deaf >&2; docker ps --all --quiet").Prints("")
}
