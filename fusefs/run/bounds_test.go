package run

import (
	"os/exec"
	"testing"
	"time"

	"github.com/grantfs/grantfs/fusefs"
	"github.com/grantfs/grantfs/grantd/grantdtest"
)

func TestPruningMakesTheKernelForgetUnusedNames(t *testing.T) {
	if !fusefs.RunningRelease().AtLeast(6, 18) {
		t.Skip("this kernel cannot prune") //nolint:forbidigo // the mount then works without it
	}
	r := start(t, sandboxOptions(t, grantdtest.Start(t)))
	must(t, exec.Command("timeout", "60", "sh", "-ec", `cd "$1"; mkdir -p a/b; touch a/b/c a/d`, "-", r.Mountpoint).Run())
	if ids := r.tree.Referenced(); len(ids) != 5 {
		t.Fatalf("the kernel has the nodes %v", ids)
	}
	for tries := 0; len(r.tree.Referenced()) > 1; tries++ { // the last close may still be on its way
		if tries == 10_000 {
			t.Fatalf("the kernel still has the nodes %v", r.tree.Referenced())
		}
		r.mount.Prune(r.tree.Referenced())
		r.mount.AwaitWriteBack(t.Context())
		time.Sleep(time.Millisecond)
	}
}
