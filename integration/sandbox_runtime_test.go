package integration

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/containerd/cgroups/v3"
	runtimeoptions "github.com/containerd/containerd/api/types/runtimeoptions/v1"
	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/cio"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/containerd/v2/pkg/oci"

	"github.com/grantfs/grantfs/integration/rig"
)

// The kubelet evicts by this figure, which containerd's CRI service passes on as the size of the writable layer.
func TestContainerdSeesTheSizeOfASandboxsRoot(t *testing.T) {
	r := rig.New(t, rig.Options{})
	sandboxStart(r, r.Mint(), "box", "head -c 4m /dev/zero > /tmp/big; echo ready; read _")
	table := strings.Fields(r.Ctr("snapshots", "usage", "-b", sandboxInspect(r, "box", ".ID")).OK())
	if size, err := strconv.Atoi(table[len(table)-2]); err != nil || size < 4<<20 {
		t.Errorf("containerd reports %q", table)
	}
}

func TestSandboxFollowsAHandlersOptions(t *testing.T) {
	onEachContainerd(t, rig.Options{}, func(t *testing.T, r *rig.Rig) {
		ctx, ref := t.Context(), r.Busybox()
		client := sandboxClient(t, r)
		image, err := client.GetImage(ctx, ref)
		r.Check(err)
		// create sends options as containerd's CRI service does.
		create := func(id, options string) error {
			container, err := client.NewContainer(ctx, id,
				containerd.WithRuntime(rig.Runtime, &runtimeoptions.Options{ConfigBody: []byte(options)}),
				containerd.WithNewSnapshot(id, image),
				containerd.WithNewSpec(oci.WithProcessArgs("/bin/true"),
					oci.WithAnnotations(map[string]string{"io.grantfs.grant": r.Mint(), "io.grantfs.agent": rig.Agent})))
			r.Check(err)
			_, err = container.NewTask(ctx, cio.NullIO)
			return err
		}

		// The cgroup is below the rig's own.
		namespace := os.Getenv(namespaces.NamespaceEnvVar)
		group, hierarchy := "/"+namespace+"/shims", "/sys/fs/cgroup"
		if cgroups.Mode() != cgroups.Unified {
			hierarchy += "/pids"
		}
		r.Check(os.MkdirAll(hierarchy+group, 0o755))
		r.Check(create("tuned", fmt.Sprintf("Root = '/run/tuned'\nShimCgroup = %q", group)))
		r.Command("runc", "--root", "/run/tuned/"+namespace, "state", "tuned").Run().OK()
		if member := r.ReadFile(fmt.Sprintf("/proc/%d/cgroup", r.Shims("tuned")[0])); !strings.Contains(member, group) {
			t.Errorf("the shim's cgroups are:\n%s", member)
		}
		r.Ctr("tasks", "rm", "--force", "tuned").OK()
		r.Eventually("the shim leaves its cgroup", func() bool { return os.Remove(hierarchy+group) == nil })

		if err := create("mistaken", "BinaryNam = 'crun'"); err == nil || !strings.Contains(err.Error(), `no option "BinaryNam"`) {
			t.Errorf("a mistaken option gave the error %v", err)
		}
	})
}
