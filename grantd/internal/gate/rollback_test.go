package gate_test

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
	"github.com/grantfs/grantfs/integration/rig/s3server"
)

// sendUntilDone sends a cut as a node does.
func (b *bench) sendUntilDone(run *access.Run, p *parcel) (results []api.Result) {
	check(api.Retry(b.ctx, func() (err error) {
		results, err = b.send(run, p)
		return err
	}))
	return results
}

// shown returns each file's mode and content, and each directory, as a run is shown them.
func (b *bench) shown(run *access.Run, asOf *int64) map[string]string {
	var entries []api.Entry
	check(b.View.List(b.ctx, run, api.ListRequest{Dirs: []string{""}, Ahead: api.Everything, AsOf: asOf}, func(l api.Listing) error {
		entries = append(entries, l.Entries...)
		return nil
	}))
	files := map[string]string{}
	for _, e := range entries {
		files[e.Path] = "dir"
		if e.Type() != api.TypeDir {
			files[e.Path] = fmt.Sprintf("%o %s", e.Perm(), b.read(run, e)[0])
		}
	}
	return files
}

// wideCut has run publish some files, and returns a cut that changes them in every way.
func (b *bench) wideCut(run *access.Run) *parcel {
	first := b.commit(run, api.Published, writeOf("db/data", "", "data 1"), writeOf("db/journal", "", "journal 1"),
		writeOf("old/f", "", "moved"), writeOf("trade", "", "trade"), writeOf("script", "", "script"), mkdirOf("hollow", true))
	version := func(i int) string { return first[i].Version }
	return parcelOf(
		mkdirOf("new", false), putOf("new/f", "", stored("old/f", version(2), 0, 5)), mkdirOf("trade", false), writeOf("trade/f", "", "below"),
		mkdirOf("empty", true), writeOf("db/data", version(0), "data 2"),
		putOf("script", version(4), stored("script", version(4), 0, 6)).with(func(c *api.Change) { c.Attr.Mode |= 0o111 }),
		deleteOf("db/journal", version(1)), deleteOf("old/f", version(2)), deleteOf("trade", version(3)), rmdirOf("old"), rmdirOf("hollow"),
	)
}

var afterWideCut = map[string]string{
	"db": "dir", "db/data": "640 data 2", "new": "dir", "new/f": "640 moved", "trade": "dir", "trade/f": "640 below",
	"empty": "dir", "script": "751 script",
}

// changing selects the requests that change the workspace.
func changing(r s3proxy.Request) bool {
	return inWorkspace(r) && (s3proxy.Is(s3proxy.Put)(r) || s3proxy.Is(s3proxy.Copy)(r) || s3proxy.Is(s3proxy.Delete)(r))
}

// wideCutRequests is how many of those a wide cut makes before its last phase. Only one store deletes with a condition.
func wideCutRequests() int {
	if s3server.Chosen() == s3server.Versitygw {
		return 6
	}
	return 5
}

func (b *bench) expectFiles(what string, got, want map[string]string) {
	b.t.Helper()
	if !maps.Equal(got, want) {
		b.t.Errorf("%s in %s: got %q, want %q", what, b.ws, got, want)
	}
}

func TestOtherRunsSeeNothingOfACutUntilItHasEnded(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	run, reader := b.start(everything), b.start(everything)
	narrow := b.start(grant.Scope{Read: []string{"**"}, Deny: []string{"journal", "old"}})
	outer := b.ws
	b.ws.Prefix = outer.Key("db")
	nested := b.start(everything)
	b.ws = outer
	p := b.wideCut(run)
	seq := must(b.ledger.LastNotice(b.ctx))
	before := map[*access.Run]map[string]string{
		reader: b.shown(reader, nil), narrow: b.shown(narrow, nil), nested: {"data": "640 data 1", "journal": "640 journal 1"},
	}
	paths := slices.Sorted(maps.Keys(afterWideCut))
	paths = append(paths, "db/journal", "old", "old/f", "hollow")
	stat := func() string { return fmt.Sprint(must(b.View.Stat(b.ctx, reader, api.StatRequest{Paths: paths}))) }
	statBefore := stat()
	var looking sync.Mutex
	look := b.S3.Proxy.Inject(s3proxy.Before(func() {
		looking.Lock()
		defer looking.Unlock()
		for r, want := range before {
			b.expectFiles("during the cut", b.shown(r, nil), want)
		}
		expectEqual(t, "stat", stat(), statBefore)
		if e, head, _ := b.View.Peek(b.ctx, reader, "db/data"); e != nil && string(head) != "data 1" {
			t.Errorf("a peek gave %q", head)
		}
	}), changing)
	must(b.send(run, p))
	look.Remove()
	if look.Hits() < wideCutRequests() {
		t.Errorf("looked only %d times", look.Hits())
	}
	b.expectFiles("after the cut", b.shown(reader, nil), afterWideCut)
	b.expectFiles("as of a notice before it", b.shown(reader, &seq), before[reader])
	b.expectFiles("for its own run", b.shown(run, &seq), afterWideCut)
}

func TestDirectoryOfAHiddenCutShowsOthersFiles(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	hidden, own := b.start(everything), b.start(everything)
	seq := must(b.ledger.LastNotice(b.ctx))
	b.commit(hidden, api.Published, mkdirOf("out", false), writeOf("out/a", "", "a"), writeOf("out/b", "", "b"))
	b.commit(own, api.Published, writeOf("out/c", "", "c"))
	b.expectFiles("the view", b.shown(own, &seq), map[string]string{"out": "dir", "out/c": "640 c"})
}

func TestRevocationRollsACutBackFromAnyPoint(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	b.probed()
	for n := 1; n <= wideCutRequests(); n++ {
		b.ws.Prefix = fmt.Sprint("revoked", n)
		run := b.start(everything)
		p := b.wideCut(run)
		before, plain := b.shown(run, nil), b.plain()
		b.S3.Proxy.Inject(s3proxy.Before(func() {
			check(b.ledger.Revoke(b.ctx, run.Claims.ID, "admin", time.Now()))
		}), changing, s3proxy.Nth(n))
		b.expectOutcomes(b.sendUntilDone(run, p), slices.Repeat([]api.Outcome{api.Held}, len(p.Changes))...)
		b.S3.Proxy.Heal()
		b.expectPlain(plain)
		reviewer := b.start(everything)
		b.expectFiles("after the rollback", b.shown(reviewer, nil), before)
		if effects := must(b.Review.Published(b.ctx, reviewer, api.Selection{Run: run.ID, Paths: []string{"new"}})); len(effects) > 0 {
			t.Errorf("the run is said to have published %+v", effects)
		}
		if events := b.events(run, receipt.Discarded); len(events) == 0 || events[0].Reason != receipt.RolledBack {
			t.Errorf("the log has %+v", events)
		}
		must(b.Review.Apply(b.ctx, reviewer, api.HeldRequest{Run: run.ID}))
		b.expectFiles("after the apply", b.shown(reviewer, nil), afterWideCut)
	}
}

// breakOff sends a cut whose sender goes away before its last byte.
func (b *bench) breakOff(run *access.Run, p *parcel) {
	body := io.MultiReader(strings.NewReader(p.body[:len(p.body)-1]), iotest.ErrReader(errors.New("the node has gone")))
	_, err := b.Commits.Commit(b.ctx, run, &p.Cut, body)
	b.expectCode(err, api.CodeUnavailable)
}

func TestCutThatIsBrokenOffIsRolledBackAndCanComeAgain(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	for name, cause := range map[string]func(run *access.Run){
		"ended": func(run *access.Run) {
			b.finish(run)
			check(b.Commits.RollBackAbandoned(b.ctx))
		},
		"rival": func(*access.Run) {
			rival := b.start(everything)
			taken := b.commit(rival, api.Published, writeOf("new/f", "", "theirs"))
			b.commit(rival, api.Published, deleteOf("new/f", taken[0].Version))
		},
	} {
		b.ws.Prefix = name
		run := b.start(everything)
		p := b.wideCut(run)
		before, plain := b.shown(run, nil), b.plain()
		b.breakOff(run, p)
		check(b.Commits.RollBackAbandoned(b.ctx))
		if maps.Equal(b.plain(), plain) {
			t.Fatal("the cut of a running run has left no trace")
		}
		b.restart()
		b.expectFiles("meanwhile", b.shown(b.start(everything), nil), before)
		cause(run)
		b.expectPlain(plain)
		b.expectOutcomes(b.sendUntilDone(run, p), slices.Repeat([]api.Outcome{api.Published}, len(p.Changes))...)
		b.expectFiles("in the end", b.shown(b.start(everything), nil), afterWideCut)
	}
}

func TestResentCutCanBeUndone(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	p := b.wideCut(b.start(everything))
	run := b.start(everything)
	plain := b.plain()
	b.breakOff(run, p)
	b.sendUntilDone(run, p)
	b.undo(run, false)
	b.expectPlain(plain)
}

func TestCutThatAPowerCutHasDamagedIsRolledBack(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	run := b.start(everything)
	p := b.wideCut(run)
	plain := b.plain()
	b.breakOff(run, p)
	for i := range p.Changes {
		p.Changes[i].Hold, p.Changes[i].Incomplete = "incomplete", p.Changes[i].Path == "db/data"
	}
	b.sendUntilDone(run, p)
	b.expectPlain(plain)
	reviewer := b.start(everything)
	_, err := b.Review.Apply(b.ctx, reviewer, api.HeldRequest{Run: run.ID, Force: true})
	b.expectCode(err, api.CodeConflict)
	b.expectPlain(plain)
	for _, c := range must(b.Review.Held(b.ctx, reviewer, api.HeldRequest{Run: run.ID})) {
		expectEqual(t, c.Path+" is incomplete", c.Incomplete, c.Path == "db/data")
	}
}

func TestRunsOwnLargeFileIsKeptOnlyDuringTheCut(t *testing.T) {
	t.Parallel()
	b := newBenchOn(t, s3server.Versitygw)
	run, first, second := b.start(everything), noise(1, 9*mib), noise(2, mib)
	base := b.commit(run, api.Published, writeOf("db", "", second))[0].Version
	base = b.commit(run, api.Published, writeOf("wal", "", "wal"), writeOf("db", base, first))[1].Version
	expectEqual(t, "copies in history", len(b.reserved("history")), 0)

	doomed := b.put("doomed", "old")
	b.S3.Proxy.Inject(s3proxy.Before(func() { b.put("doomed", "theirs") }), s3proxy.Is(s3proxy.Delete), inWorkspace, s3proxy.First(1))
	b.expectOutcomes(b.sendUntilDone(run, parcelOf(writeOf("db", base, second), deleteOf("doomed", doomed))), api.Held, api.Held)
	b.expectPlain(map[string]string{"db": first, "wal": "wal", "doomed": "theirs"})
	// The bytes may be back under another ETag, and that is no conflict.
	must(b.Review.Apply(b.ctx, b.start(everything), api.HeldRequest{Run: run.ID, Paths: []string{"db"}}))
}

func TestApplyThatLosesARaceChangesNothing(t *testing.T) {
	t.Parallel()
	b := newConditionalBench(t)
	run, base := b.start(reviewed), b.put("raced", "base")
	b.commit(run, api.Held, writeOf("new", "", "new"), writeOf("raced", base, "mine"))
	b.S3.Proxy.Inject(s3proxy.Before(func() { b.put("raced", "theirs") }), changing, s3proxy.Key("raced"), s3proxy.First(1))
	_, err := b.Review.Apply(b.ctx, b.start(everything), api.HeldRequest{Run: run.ID})
	b.expectCode(err, api.CodeConflict)
	b.expectPlain(map[string]string{"raced": "theirs"})
}

func TestResumePublishesNothingThatDependsOnAHeldFile(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	for _, synced := range []bool{false, true} {
		b.ws.Prefix = fmt.Sprint("synced-", synced)
		old := b.start(everything)
		check(b.ledger.Revoke(b.ctx, old.Claims.ID, "admin", time.Now()))
		b.commit(old, api.Held, writeOf("journal", "", "journal"), writeOf("db", "", "1").with(func(c *api.Change) { c.Synced = synced }))
		b.commit(old, api.Held, writeOf("db", "", "half").heldFor("open"))
		check(b.Review.Resume(b.ctx, b.start(everything), old))
		b.expectPlain(map[bool]map[string]string{false: {"journal": "journal"}}[synced])
	}
}
