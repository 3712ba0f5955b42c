package shim

import (
	"os"
	"path/filepath"
	"testing"
)

func TestAnOOMKillIsKnownAfterItsCgroupHasGone(t *testing.T) {
	dir := t.TempDir()
	for name, kills := range map[string]string{"none": "0", "anew": "0", "three": "3"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("oom 9\noom_kill "+kills+"\noom_group_kill 0\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	original, err := os.Stat(filepath.Join(dir, "none"))
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		own          string
		before       int64
		byShim, want bool
	}{{"three", 3, true, true}, {"none", 2, false, false}, {"anew", 2, false, true}, {"gone", 2, false, true}, {"gone", 3, false, false}, {"gone", 2, true, false}} {
		if got := (oomCounter{filepath.Join(dir, c.own), original, filepath.Join(dir, "three"), c.before}).killed(c.byShim); got != c.want {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}
