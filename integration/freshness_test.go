package integration

import (
	"fmt"
	"io"
	"net/http/httptest"
	"os"
	"sync/atomic"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/integration/rig"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

// showDir is a script that prints what the kernel may have cached: a listing, a missing name, a deleted one and a file's bytes.
const showDir = `cd dir; ls | xargs; cat created changed deleted 2>/dev/null | xargs || true`

func freshnessMount(r *rig.Rig) *rig.Mount {
	r.Put("dir/changed", "old\n")
	r.Put("dir/deleted", "doomed\n")
	m := r.Mount("--grant", mintFull(r))
	m.Sh(showDir).Prints("changed deleted\nold doomed")
	return m
}

const freshnessAfter = "changed created\nborn new"

func freshnessChangeOutside(r *rig.Rig) {
	r.Put("dir/changed", "new\n")
	r.Put("dir/created", "born\n")
	r.Delete("dir/deleted")
}

// No listing expires within this test, so only a notice can show a cut. The tests of fusefs/run show that the node takes
// no time over it.
func TestFreshnessOfAnotherRunsPublish(t *testing.T) {
	r := rig.New(t, rig.Options{})
	notices := logNotices(t, r, "refresh_every: 1h")
	reader := freshnessMount(r)
	run := lastRun(r).ID
	writer := r.Mount("--grant", mintFull(r))
	// publish returns when the reader has acted on the cut by itself. Its very next read must then show that cut.
	publish := func(script string) {
		writer.Sh(script).OK()
		changed := notices.expect(t, r, api.NoticeChanged, func() { writer.Sync().OK() }, run)
		notices.awaitListing(r, run, changed[0].Seq)
	}

	publish("cd dir; echo new > changed; echo born > created; rm deleted")
	reader.Sh(showDir).Prints(freshnessAfter)
	for round := range 10 {
		publish(fmt.Sprint("echo ", round, " > dir/changed"))
		reader.Sh("cat dir/changed").Prints(fmt.Sprint(round))
	}
	reader.Unmount().OK()
	writer.Unmount().OK()
}

func TestFreshnessAfterSync(t *testing.T) {
	r := rig.New(t, rig.Options{Node: "refresh_every: 1h"})
	m := freshnessMount(r)
	freshnessChangeOutside(r)
	m.Sync().OK()
	m.Sh(showDir).Prints(freshnessAfter)
}

func TestFreshnessAfterASyncWithoutGrantd(t *testing.T) {
	r := rig.New(t, rig.Options{Node: "refresh_every: 3s"})
	m := freshnessMount(r)
	r.Grantd.Stop()
	freshnessChangeOutside(r)
	r.Command("timeout", "60", "grantfs", "sync", m.Dir).Run().OK() // a call to grantd is retried for twice as long
	r.Grantd.Start()
	m.Sh(showDir).Prints(freshnessAfter)
}

func TestFreshnessAfterTheInterval(t *testing.T) {
	r := rig.New(t, rig.Options{Node: "refresh_every: 300ms"})
	m := freshnessMount(r)
	freshnessChangeOutside(r)
	r.Eventually("the mount to see the changes", func() bool { return m.Sh(showDir).OK() == freshnessAfter })
}

func TestFreshnessWhileListingAhead(t *testing.T) {
	r := rig.New(t, rig.Options{})
	for _, dir := range []string{"a", "b", "c"} {
		r.Put(dir+"/old", "")
	}
	var taken, looked, sent atomic.Bool
	rule := r.Proxy.Inject(func(e s3proxy.Exchange) {
		if e.Request.URL.Query().Get("prefix") != "c/" || taken.Swap(true) {
			e.Forward()
			return
		}
		defer sent.Store(true)
		reply := httptest.NewRecorder()
		e.Store.ServeHTTP(reply, e.Request)
		looked.Store(true)
		<-e.Removed
		_, _ = reply.Body.WriteTo(e.Writer) // grantd may have left
	}, s3proxy.Is(s3proxy.List))
	m := r.Mount("--grant", r.Mint("--read", "**", "--write", "a"))
	m.Sh("ls -f > /dev/null").OK()
	r.Eventually("c to be listed ahead", looked.Load)
	r.Put("c/new", "")
	m.Sync().OK()
	rule.Remove()
	r.Eventually("the old listing to be sent", sent.Load)
	m.Sh("ls c | xargs").Prints("new old")
}

func TestOpenFileKeepsItsVersion(t *testing.T) {
	r := rig.New(t, rig.Options{})
	old := randomBytes(1, 10<<20)
	r.Put("replaced", old)
	r.Put("deleted", old)
	reader, writer := r.Mount("--grant", mintFull(r)), r.Mount("--grant", mintFull(r))
	var files []*os.File
	for _, name := range []string{"replaced", "deleted"} {
		file, err := os.Open(reader.Path(name))
		r.Check(err)
		defer file.Close()
		files = append(files, file)
	}

	writer.Sh("echo new > replaced; rm deleted").OK()
	writer.Unmount().OK()
	reader.Sync().OK()
	reader.Sh("cat replaced; test ! -e deleted").Prints("new")
	for _, file := range files {
		if got, err := io.ReadAll(file); err != nil || string(got) != old {
			t.Errorf("%s, opened before the change, gives %d bytes and %v, want the old version", file.Name(), len(got), err)
		}
	}
}

func TestOverwritingAFileThatAppearedUnreadIsHeld(t *testing.T) {
	r := rig.New(t, rig.Options{})
	for name, c := range map[string]struct {
		script, want string
		status       int
	}{
		"truncate":           {"echo mine > f", "theirs\n", 75},
		"rename over":        {"echo mine > g; mv g f", "theirs\n", 75},
		"remove and rewrite": {"rm f; echo mine > f", "theirs\n", 75},
		"in a new directory": {"echo mine > new/f", "theirs\n", 75},
		"read first":         {"cat f; echo mine > f", "mine\n", 0},
		"append":             {"echo mine >> f", "theirs\nmine\n", 0},
		"chmod":              {"chmod 600 f; rm new/f", "theirs\n", 0},
	} {
		t.Run(name, func(t *testing.T) {
			r, prefix := r.For(t), t.Name()+"/"
			m := r.Mount("--grant", mintFull(r, "--workspace", rig.Workspace+"/"+prefix))
			m.Sh("test ! -e f").OK()
			r.Put(prefix+"f", "theirs\n")
			r.Put(prefix+"new/f", "theirs\n")
			m.Sync().OK()
			m.Sh(c.script).OK()
			m.Unmount().Exits(c.status)
			r.Holds(prefix+"f", c.want)
		})
	}
}
