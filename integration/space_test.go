package integration

import (
	"strings"
	"testing"

	"github.com/grantfs/grantfs/integration/rig"
)

func TestRunsRmRemovesWhatASandboxLeft(t *testing.T) {
	r := rig.New(t, rig.Options{})
	const script = "echo kept > outputs/$0; mkdir -p /tmp/a/b /usr/lib; echo x | tee /tmp/a/b/c /tmp/key.pem /usr/lib/d ~/.history"
	grantfsRun(r, script, "--deny", "*.pem").Run().OK()
	grantfsRun(r, "echo x > /tmp/note", "--mode", "read-only").Run().OK()
	runs := sandboxRuns(r)
	du := func() string { return r.Grantfs("ws", "du", "--workspace", rig.Workspace).OK() }
	wantText(t, du(), "\ncaptures ", "\nprivate ", "\nheld ", "\ntotal ")

	r.Grantfs("runs", "rm", runs[0].ID, "0123456789", runs[1].ID).Exits(1, "removed run "+runs[1].ID[:8], "0123456789")
	if left := du(); strings.Contains(left, "captures ") || strings.Contains(left, "private ") || strings.Contains(left, "held ") {
		t.Errorf("there is still:\n%s", left)
	}
	r.Holds("outputs/sh", "kept\n")
	r.Grantfs("ws", "ls", "--workspace", rig.Workspace).Prints("outputs/rootfs/.gitignore\noutputs/sh")
	// The receipts of the removed runs verify, and so do those of the runs that removed them.
	r.Sh(r.TempDir(), "for run in "+runs[0].ID+" "+runs[1].ID+` $(grantfs runs ls | awk '/runs rm/ {print $1}'); do
		grantfs receipt get $run > receipt.json; grantfs receipt verify receipt.json >&2; echo ok; done`).Prints("ok\nok\nok\nok")
}
