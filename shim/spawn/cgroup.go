package spawn

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"

	"github.com/containerd/cgroups/v3"

	"github.com/grantfs/grantfs/grantd/api"
)

const (
	// MaxDescendants is how many sandboxes can run below one that nobody spawned.
	MaxDescendants = 32
	// OwnCgroup is where a parent's processes go under cgroup v2, which keeps processes out of a cgroup that limits its
	// children.
	OwnCgroup = "own"
	// childPrefix starts the name of each child's cgroup.
	childPrefix = "spawned-"
	// maxMoves bounds the rounds of moving a parent whose processes keep forking.
	maxMoves = 100
)

// makeCgroup makes the cgroup of a child in one hierarchy, and returns its path. runc makes it in the others.
func makeCgroup(root, parent, id string) (string, error) {
	if cgroups.Mode() == cgroups.Unified {
		if err := delegate(root + parent); err != nil {
			return "", fmt.Errorf("cannot divide the sandbox's cgroup: %w", err)
		}
	}
	child := path.Join(parent, childPrefix+id)
	// Making it before counting keeps shims that spawn at once within the limit.
	if err := os.Mkdir(root+child, 0o755); err != nil {
		return "", err
	}
	top, _, _ := strings.Cut(child, "/"+childPrefix)
	if countBelow(root+top) > MaxDescendants {
		removeCgroup(root + child)
		return "", api.WithHint(api.Errorf(api.CodeBusy, "%d spawned sandboxes are running under the same root, which is the limit", MaxDescendants),
			"wait for one to end")
	}
	return child, nil
}

func countBelow(dir string) (n int) {
	entries, _ := os.ReadDir(dir) // a child may end meanwhile
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), childPrefix) {
			n += 1 + countBelow(path.Join(dir, e.Name()))
		}
	}
	return n
}

func removeCgroup(dir string) {
	_ = os.Remove(dir) // runc has, if the child ran
}

// delegate moves a cgroup's processes to OwnCgroup, and lets its children have limits.
func delegate(dir string) error {
	own := path.Join(dir, OwnCgroup)
	if err := os.Mkdir(own, 0o755); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	err := error(syscall.EBUSY)
	for round := 0; errors.Is(err, syscall.EBUSY) && round < maxMoves; round++ {
		var pids []byte
		pids, err = os.ReadFile(path.Join(dir, "cgroup.procs"))
		if err != nil {
			return err
		}
		for pid := range strings.FieldsSeq(string(pids)) {
			_ = os.WriteFile(path.Join(own, "cgroup.procs"), []byte(pid), 0) // it may have ended
		}
		err = os.WriteFile(path.Join(dir, "cgroup.subtree_control"), []byte("+memory +pids +cpu"), 0)
	}
	return err
}
