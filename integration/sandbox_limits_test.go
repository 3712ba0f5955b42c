package integration

import (
	"strings"
	"syscall"
	"testing"

	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig"
)

func TestSandboxDisk(t *testing.T) {
	r := rig.New(t, rig.Options{})
	token := r.Mint("--disk", "8Mi")
	for name, fill := range map[string]string{
		"named":    "head -c 5m /dev/zero > /tmp/big",
		"unlinked": "exec 3> /tmp/big; rm /tmp/big; head -c 5m /dev/zero >&3",
	} {
		t.Run(name, func(t *testing.T) {
			r := r.For(t)
			r.Sandbox(token, r.Busybox(), "head -c 5m /dev/zero > outputs/"+name+"; "+fill+"; sleep 60").Run().Exits(137)
			if run := sandboxRuns(r)[0]; run.Exit.Stop != receipt.OutOfDisk || len(r.Get("outputs/"+name)) != 5<<20 {
				t.Errorf("the run ended with %+v, or did not publish", run.Exit)
			}
		})
	}
	// The root file system and the workspace share one quota.
	r.Sandbox(token, r.Busybox(), `head -c 5m /dev/zero > /tmp/big
		until [ $(($(stat -f -c '%a * %S' .))) -lt 4000000 ]; do sleep 0.05; done
		dd if=/dev/zero of=outputs/refused bs=1M count=5`).Run().Exits(1, "quota")
}

func TestSandboxInstallsPackagesAsRoot(t *testing.T) {
	r := rig.New(t, rig.Options{})
	r.Sandbox(r.Mint(), r.Debian(), `cd /tmp; mkdir -p deb/DEBIAN deb/usr/bin repo
		printf 'Package: hi\nVersion: 1\nArchitecture: all\nMaintainer: test\nDescription: test\n' > deb/DEBIAN/control
		printf '#!/bin/sh\nuseradd -r hi; chown hi /usr/bin/hi\n' > deb/DEBIAN/postinst
		printf '#!/bin/sh\necho from apt\n' > deb/usr/bin/hi; chmod 755 deb/usr/bin/hi deb/DEBIAN/postinst
		dpkg-deb -b deb repo/hi.deb >&2
		(cat deb/DEBIAN/control; echo Filename: hi.deb; stat -c 'Size: %s' repo/hi.deb
			echo SHA256: $(sha256sum < repo/hi.deb | cut -c-64)) > repo/Packages
		rm -rf /etc/apt/sources.list.d/*; echo 'deb [trusted=yes] copy:/tmp/repo ./' > /etc/apt/sources.list
		apt-get -q update >&2; apt-get -qy install hi >&2; hi

		mkdir hi-1.dist-info; echo 'print("from pip")' > hi.py; touch hi-1.dist-info/RECORD
		printf 'Metadata-Version: 2.1\nName: hi\nVersion: 1\n' > hi-1.dist-info/METADATA
		printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\n' > hi-1.dist-info/WHEEL
		python3 -m zipfile -c repo/hi-1-py3-none-any.whl hi.py hi-1.dist-info; cd /
		python3 $(echo /usr/share/python-wheels/pip-*.whl)/pip install --break-system-packages --no-index -f /tmp/repo hi >&2
		python3 -m hi`).Run().Prints("from apt\nfrom pip")
	manifest := r.Get("outputs/rootfs/" + sandboxRuns(r)[0].ID + "/manifest.json")
	for _, path := range []string{`"usr/bin/hi"`, `dist-packages/hi.py"`} {
		if !strings.Contains(manifest, path) {
			t.Errorf("%s was not captured", path)
		}
	}
}

func TestSandboxHostPaths(t *testing.T) {
	r := rig.New(t, rig.Options{})
	shared, token := r.TempDir(), r.Mint()
	r.WriteFile(shared+"/below/file", "from the node")
	r.SetNode("host_paths: [" + shared + "]")
	r.Sandbox(token, r.Busybox(), "cat /data/below/file", "-v", shared+":/data:ro").Run().Prints("from the node")
	r.Sandbox(token, r.Busybox(), "true", "-v", shared+"/below:/data").Run().Fails("host_paths")

	// These are the annotations and the layout of a kubelet's pod.
	volume := r.TempDir() + "/pods/u1/volumes/kubernetes.io~empty-dir/work"
	r.WriteFile(volume+"/file", "from the pod")
	r.Sandbox(token, r.Busybox(), "cat /work/file", "-v", volume+":/work", "--annotation", "io.kubernetes.cri.sandbox-uid=u1").
		Run().Prints("from the pod")
}

func TestNextRunTakesOverFromAKilledRecovery(t *testing.T) {
	r := rig.New(t, rig.Options{})
	token := r.Mint()
	box := sandboxStart(r, token, "box", "echo kept > /tmp/note; echo ready; read _", "--rm")
	id, reached := sandboxRuns(r)[0].ID, r.Arm("recover-opened")
	r.Check(syscall.Kill(r.Shims()[0], syscall.SIGKILL))
	box.Wait().Fails()
	r.Eventually("the recovery to die", func() bool { return reached() && len(r.PIDs("grantfs", "recover")) == 0 })
	r.Sandbox(token, r.Busybox(), "true").Run().OK()
	sandboxNoTrace(r)
	r.Holds("outputs/rootfs/"+id+"/fs/tmp/note", "kept\n")
}
