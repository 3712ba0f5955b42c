package isolate_test

import (
	"net"
	"os"
	"testing"

	"github.com/grantfs/grantfs/integration/rig/isolate"
)

func TestMain(m *testing.M) {
	isolate.Enter()
	m.Run()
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
