package launch

import (
	"os"

	"github.com/containerd/cgroups/v3"
	"github.com/containerd/containerd/v2/contrib/apparmor"
	hostapparmor "github.com/containerd/containerd/v2/pkg/apparmor"
	"github.com/containerd/containerd/v2/pkg/oci"
)

// appArmorProfile is the name under which containerd's default profile is loaded.
const appArmorProfile = "grantfs-default"

// hostOptions confine the container id with what this machine has: AppArmor, and systemd as the owner of cgroups.
func hostOptions(id string) (options []oci.SpecOpts) {
	if hostapparmor.HostSupports() {
		options = append(options, apparmor.WithDefaultProfile(appArmorProfile))
	}
	if _, err := os.Stat("/run/systemd/system"); err == nil && cgroups.Mode() == cgroups.Unified {
		// The shim chooses the systemd driver by this form.
		options = append(options, oci.WithCgroup("system.slice:grantfs:"+id))
	}
	return options
}
