package spawn

import (
	"os"
	"strconv"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
)

func TestDescendantsAreCountedAcrossGenerations(t *testing.T) {
	root := t.TempDir()
	// populate gives a directory the one file that is read under cgroup v2.
	populate := func(cgroup string) {
		if err := os.MkdirAll(root+cgroup, 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(root+cgroup+"/cgroup.procs", nil, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	parents := []string{"/sandbox"}
	populate(parents[0])
	for i := range MaxDescendants {
		child, err := makeCgroup(root, parents[i/3], strconv.Itoa(i))
		if err != nil {
			t.Fatalf("child %d: %v", i, err)
		}
		populate(child)
		parents = append(parents, child)
	}
	for _, parent := range []string{parents[0], parents[MaxDescendants]} {
		if _, err := makeCgroup(root, parent, "more"); api.CodeOf(err) != api.CodeBusy {
			t.Errorf("one more below %s: got %v", parent, err)
		}
	}
	if n := countBelow(root + parents[0]); n != MaxDescendants {
		t.Errorf("refused children left cgroups: there are %d", n)
	}
	populate("/other")
	if _, err := makeCgroup(root, "/other", "first"); err != nil {
		t.Errorf("another sandbox's first child: %v", err)
	}
}
