package integration

import (
	"errors"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/hanwen/go-fuse/v2/posixtest"
	"golang.org/x/sys/unix"

	"github.com/grantfs/grantfs/integration/rig"
)

func TestPosixConformance(t *testing.T) {
	r := rig.New(t, rig.Options{})
	m := r.Mount("--grant", r.Mint("--write", "/"))
	for _, name := range slices.Sorted(maps.Keys(posixtest.All)) {
		// FcntlFlockLocksFile wants a process's own fcntl locks to conflict, which POSIX forbids: it fails on ext4 too.
		if name == "FcntlFlockLocksFile" {
			continue
		}
		t.Run(name, func(t *testing.T) {
			r.For(t).Check(os.Mkdir(m.Path(name), 0o755))
			posixtest.All[name](t, m.Path(name))
		})
	}
	if err := unix.Setxattr(m.Dir, "trusted.a", []byte("b"), 0); !errors.Is(err, unix.ENOTSUP) {
		t.Errorf("setxattr: %v, want ENOTSUP", err)
	}
}
