package integration

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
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

// spaceFor returns how many bytes of the workspace go to a use.
func spaceFor(r *rig.Rig, use api.Use) int64 {
	var uses []api.Usage
	r.Check(json.Unmarshal([]byte(r.Grantfs("ws", "du", "--json", "--workspace", rig.Workspace).OK()), &uses))
	for _, u := range uses {
		if u.Use == use {
			return u.Bytes
		}
	}
	return 0
}

func TestUpdatesOfADatabaseCostTheirOwnSizeInHistory(t *testing.T) {
	r := rig.New(t, rig.Options{Grantd: "lost_after: 8s"})
	const size = 40_000_000
	token := r.Mint("--read", "/", "--write", "/")
	update := func(m *rig.Mount, row int) {
		m.Sh(fmt.Sprintf(`sqlite3 db "UPDATE t SET data = randomblob(4000) WHERE rowid = %d"`, 1+row*499)).OK()
		m.Sync().OK()
	}
	expectOneCopy := func() {
		t.Helper()
		used := spaceFor(r, api.UseHistory)
		t.Logf("history has %d bytes", used)
		if used > size+size/20 {
			t.Errorf("history has %d bytes of a database of %d", used, size)
		}
	}
	r.Mount("--grant", r.Mint("--read", "/", "--mode", "read-only")).Sh("ls").OK()
	m := r.Mount("--grant", token)
	m.Sh(`sqlite3 db "CREATE TABLE t AS SELECT randomblob(4000) AS data FROM generate_series(1, 10000)"`).OK()
	m.Sync().OK()
	for row := range 10 {
		update(m, row)
	}
	expectOneCopy()
	m.Unmount().OK()
	r.Eventually("the versions that nobody opened to go", func() bool { return spaceFor(r, api.UseHistory) == 0 })

	var before string
	for row := range 10 {
		before = r.Get("db")
		m := r.Mount("--grant", token)
		update(m, 10+row)
		m.Unmount().OK()
	}
	expectOneCopy()
	r.Grantfs("runs", "undo", "last").OK()
	if r.Get("db") != before {
		t.Error("the undo did not bring the database back")
	}
}

func TestRetentionLeavesNothingOfManyRunsButReceipts(t *testing.T) {
	r := rig.New(t, rig.Options{Grantd: "history: 7d"})
	const script = "mkdir -p /tmp/cache ~/.agent; for i in $(seq 36); do echo $i > /tmp/cache/$i; done; echo x > ~/.agent/log; echo done"
	for range 16 {
		grantfsRun(r, script).Run().OK()
	}
	if n := len(r.Keys("outputs/rootfs/")); n < 16*36 {
		t.Fatalf("the captures have %d files", n)
	}
	const config = "/etc/grantfs/grantd.yaml"
	r.WriteFile(config, strings.Replace(r.ReadFile(config), "7d", "1s\nretention: 1s", 1))
	r.Grantd.Restart()
	r.Eventually("all but the receipts to go", func() bool {
		return !slices.ContainsFunc(r.Keys(".grantfs/"), func(key string) bool {
			return !strings.HasPrefix(key, ".grantfs/receipts/") && !strings.HasPrefix(key, ".grantfs/index/")
		}) && slices.Equal(r.Keys("outputs/"), []string{"outputs/rootfs/.gitignore"}) && len(sandboxRuns(r)) == 0
	})
}
