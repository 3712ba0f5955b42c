package vm

import (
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
	token := v.Sh("grantfs grant mint --workspace s3://demo/docker --write / --memory 64Mi --pids 20 --agent " + rig.Agent).OK()
	run, cat := "docker run "+strings.Join(rig.GrantFlags(token), " "), "grantfs ws cat --workspace s3://demo/docker "

	v.Sh(run + ` --rm alpine sh -ec 'echo note > /tmp/note; ls /sys/class/net > seen
		cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/pids.max /proc/self/attr/current >> seen
		exec dd if=/dev/zero of=/dev/null bs=200M count=1'`).Exits(137)
	ended := runs(t, v)[0]
	if ended.Exit.Stop != receipt.OutOfMemory || ended.Image != "alpine" {
		t.Errorf("got the run %+v with the exit %+v", ended, ended.Exit)
	}
	v.Sh(cat + "seen").Prints("lo\n67108864\n20\ndocker-default (enforce)")
	v.Sh(cat + "outputs/rootfs/" + ended.ID + "/fs/tmp/note").Prints("note")
}
