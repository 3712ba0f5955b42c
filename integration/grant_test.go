package integration

import (
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
)

func TestGrantDelegatedAcrossAKeyRotation(t *testing.T) {
	r := rig.New(t, rig.Options{})
	for _, key := range []string{"src/a.go", "src/notes.md", "src/cafe\u0301/b.go", "docs/a.md", "outputs/child/old"} {
		r.Put(key, "old")
	}
	parent := r.Mint("--read", "src", "--read", "docs", "--deny", "caf\u00e9")
	running := r.Mount("--grant", parent)

	r.Grantfs("keys", "rotate").OK()
	child := r.Grantfs("grant", "delegate", parent, "--agent", rig.Agent, "--read", "src/**/*.go", "--write", "outputs/child").OK()

	// The child has what it named, less what its parent is denied and what its parent cannot read back.
	r.Sandbox(child, r.Busybox(), "find . -type f; echo child > outputs/child/new").Run().Prints("./src/a.go")
	r.Sandbox(child, r.Busybox(), "echo x > src/a.go").Run().Fails("Permission denied")
	r.Holds("outputs/child/new", "child\n")

	running.Sh("cat docs/a.md && echo parent > outputs/parent").Prints("old")
	running.Unmount().OK()
	r.Holds("outputs/parent", "parent\n")
}
