package isolate_test

import (
	"context"
	"net"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/grantfs/grantfs/integration/rig/isolate"
)

func TestMain(m *testing.M) {
	isolate.Enter()
	if os.Getenv(stuckVar) != "" {
		exitWhileStuck()
	}
	m.Run()
}

const stuckVar = "ISOLATE_TEST_STUCK"

type silentRoot struct {
	fs.Inode
	asked chan struct{}
}

func (r *silentRoot) Lookup(context.Context, string, *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	close(r.asked)
	select {}
}

// exitWhileStuck ends the process while it waits for a reply from its own FUSE server.
func exitWhileStuck() {
	root, dir := &silentRoot{asked: make(chan struct{})}, os.TempDir()
	if _, err := fs.Mount(dir, root, &fs.Options{MountOptions: fuse.MountOptions{DirectMountStrict: true}}); err != nil {
		panic(err)
	}
	go func() {
		<-root.asked
		os.Exit(7)
	}()
	_, _ = os.Stat(dir + "/file")
	select {}
}

func TestAProgramStuckOnItsOwnMountEnds(t *testing.T) {
	cmd := exec.Command("/proc/self/exe")
	cmd.Env = []string{stuckVar + "=1", "TMPDIR=" + t.TempDir()}
	if out, err := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != 7 {
		t.Fatalf("got %v, want status 7\n%s", err, out)
	}
}

func TestOnlyLoopbackIsUp(t *testing.T) {
	links, err := net.Interfaces()
	if err != nil {
		t.Fatal(err)
	}
	var up []string
	for _, link := range links {
		if link.Flags&net.FlagUp != 0 {
			up = append(up, link.Name)
		}
	}
	if len(up) != 1 || up[0] != "lo" {
		t.Fatalf("interfaces that are up: %v, want only lo", up)
	}
}

func TestParentIsTheNamespacesInit(t *testing.T) {
	if parent := os.Getppid(); parent != 1 {
		t.Fatalf("parent is process %d, want 1", parent)
	}
}
