package integration

import (
	"fmt"
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
)

// fillShim makes links in the directory fill until one is refused, and prints why. Their long targets make few enough.
const fillShim = `mkdir -p fill; long=$(printf %03900d 0)
	for round in $(seq 1000); do ln -s $(seq 100 | sed "s,^,$long/$round.,") fill 2>/tmp/why || break; done
	head -n 1 /tmp/why | grep -o "Cannot allocate memory"`

func TestShimMemory(t *testing.T) {
	r := rig.New(t, rig.Options{Node: "publish_every: 1h"})
	r.Put("src/unlisted/a", "one\n")
	subtests(t, r, map[string]func(*testing.T, *rig.Rig){"files": shimMemoryForFiles, "children": shimMemoryForChildren})
}

func shimMemoryForFiles(t *testing.T, r *rig.Rig) {
	startSession(r, "full", "--write", "/", "--memory", "64Mi")
	inSession(r, "full", "echo before > note; "+fillShim).Prints("Cannot allocate memory")
	if peak := r.PeakMemory(r.Shims("-address")[0]) >> 20; peak > 128 {
		t.Errorf("the shim took %d MiB, with its program", peak)
	}
	wantText(t, inSession(r, "full", "echo after >> note; grantfs whoami").OK(), "more files", "--memory")
	inSession(r, "full", "grantfs spawn -- true").Exits(125, "has no room for another", "--memory")

	inSession(r, "full", "rm -r fill").OK()
	r.Eventually("room for a file", func() bool { return inSession(r, "full", "cp src/unlisted/a copy").Status == 0 })
	r.Grantfs("stop", "full").OK()
	r.Holds("note", "before\nafter\n")
	r.Holds("copy", "one\n")
}

func shimMemoryForChildren(t *testing.T, r *rig.Rig) {
	startSession(r, "parent", "--write", "/", "--memory", "64Mi")
	r.Grantfs("exec", "parent", "--", "sh", "-c", `mkfifo /go; grantfs spawn --write / -- sh -c "$0" <>/go >/log 2>&1 &
		until test -s /log; do sleep 0.1; done; cat /log`, fillShim+"; read _; rm -r fill").Prints("Cannot allocate memory")
	made := 0
	r.Eventually("the parent to be refused", func() bool {
		made += 50
		return inSession(r, "parent", fmt.Sprintf(`mkdir -p own; ln -s $(seq 50 | sed "s,^,$(printf %%03900d 0)/%d.,") own`, made)).Status != 0
	})
	if made > 3000 { // were the two counted apart, it would have room for twice that
		t.Errorf("the parent made %d links beside a child that had filled the limit", made)
	}
	inSession(r, "parent", "echo > /go; while pidof grantfs | grep -q ' '; do sleep 0.1; done").OK()
	r.Eventually("the parent to have room", func() bool { return inSession(r, "parent", "rm -rf own; touch own").Status == 0 })
	r.Grantfs("stop", "parent").OK()
}
