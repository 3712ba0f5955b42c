package rig

import (
	"os"
	"path/filepath"
	"sync"

	"github.com/grantfs/grantfs/integration/ociimage"
)

// distVar names a directory with a release's packages, to install in place of a build of the checkout.
const distVar = "GRANTFS_TEST_DIST"

// building is held while a package is built, which a process does once for each architecture.
var building sync.Mutex

// Install installs the Debian package and starts grantd with its built-in store, as the manual says to.
func (v *VM) Install() {
	v.host.t.Helper()
	deb := filepath.Join(v.Dir, "grantfs.deb")
	v.host.WriteFile(deb, v.host.ReadFile(v.deb()))
	v.Sh("dpkg --install " + quote(deb) + "; systemctl enable --now grantd").OK()
}

// deb returns the path of the package for the guest's architecture.
func (v *VM) deb() string {
	v.host.t.Helper()
	building.Lock()
	defer building.Unlock()
	dir := os.Getenv(distVar)
	if dir == "" {
		dir = filepath.Join(os.TempDir(), "dist-"+v.Arch)
		if os.Mkdir(dir, 0o755) == nil {
			// Without -trimpath, the build shares Go's cache with the tests.
			v.host.Script(Source(), "integration/dist/dist.sh "+quote(dir)+" -ldflags=-s "+v.Arch).untimed().Run().OK()
		}
	}
	found, _ := filepath.Glob(filepath.Join(dir, "grantfs_*_linux_"+v.Arch+".deb")) // the count is checked
	if len(found) != 1 {
		v.host.t.Fatalf("rig: %s has %d packages for %s, want one", dir, len(found), v.Arch)
	}
	return found[0]
}

// Archive writes an image of the guest's own busybox under a full reference. It returns the path of an OCI archive, for
// `ctr images import` or `docker load` in the guest.
func (v *VM) Archive(ref string, image Image) string {
	v.host.t.Helper()
	applets := v.Sh("busybox --list").OK()
	layout := ociimage.NewLayout()
	layout.Name(ref, v.host.addImage(layout, v.Arch, image, v.file("busybox"), applets))
	archive := filepath.Join(v.Dir, image.Name+".tar")
	v.host.Check(layout.Save(archive))
	return archive
}

// Import makes an image of busybox available to the guest's containerd and returns its short name, which is image.Name.
func (v *VM) Import(image Image) string {
	v.host.t.Helper()
	v.Sh("ctr images import " + quote(v.Archive("docker.io/library/"+image.Name+":latest", image))).OK()
	return image.Name
}
