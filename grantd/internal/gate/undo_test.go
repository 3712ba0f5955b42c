package gate_test

import (
	"context"
	"io"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

// undo undoes run in a new one, and returns that with the outcomes by path.
func (b *bench) undo(run *access.Run, partial bool) (*access.Run, map[string]api.UndoOutcome) {
	undoer, outcomes := b.start(everything), map[string]api.UndoOutcome{}
	for _, u := range must(b.Review.Undo(b.ctx, undoer, api.UndoRequest{Selection: api.Selection{Run: run.ID}, Partial: partial})) {
		outcomes[u.Path] = u.Outcome
	}
	return undoer, outcomes
}

// snapshot returns all that a mount would show, apart from versions.
func (b *bench) snapshot() map[string]api.Entry {
	run := b.start(everything)
	run.Started = time.Time{} // the time of a directory that has no record
	entries := b.tree(run, api.Everything)
	for path, e := range entries {
		e.Version = ""
		entries[path] = e
	}
	return entries
}

func expectEqual[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

func withMode(mode uint32) func(*api.Change) {
	return func(c *api.Change) { c.Attr = api.Attr{Mode: mode, Mtime: 99} }
}

func TestUndoRestoresEveryKindOfChangeAndCanBeUndone(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	large := noise(1, 9*mib)
	v := b.commit(b.start(everything), api.Published,
		writeOf("d/edited", "", "one"), writeOf("d/deleted", "", "two").with(func(c *api.Change) { c.ContentType = "text/x-two" }),
		writeOf("chmod", "", "three"), linkOf("link", "d"), writeOf("swap", "", "file"), writeOf("large", "", large),
		mkdirOf("d", false), mkdirOf("empty", true))
	before, plain := b.snapshot(), b.plain()

	run := b.start(everything)
	first := b.commit(run, api.Published,
		writeOf("new/deep/f", "", "new"), writeOf("swap/f", "", "dir"), writeOf("brief", "", "x"), writeOf("d/edited", v[0].Version, "ONE"),
		writeOf("link", v[3].Version, "file"), putOf("chmod", v[2].Version, stored("chmod", v[2].Version, 0, 5)).with(withMode(0o700)),
		deleteOf("d/deleted", v[1].Version), deleteOf("swap", v[4].Version), deleteOf("large", v[5].Version), rmdirOf("empty"),
		mkdirOf("d", false).with(withMode(api.TypeDir|0o750)), mkdirOf("new", false), mkdirOf("swap", false), mkdirOf("made", true))
	b.commit(run, api.Published, writeOf("d/edited", first[3].Version, "ONE!"), deleteOf("brief", first[2].Version))
	after := b.snapshot()

	undoer, _ := b.undo(run, false)
	expectEqual(t, "after the undo", b.snapshot(), before)
	b.expectPlain(plain)
	expectEqual(t, "the content type", b.object("d/deleted").ContentType, "text/x-two")
	for _, e := range b.events(undoer, receipt.Published) {
		expectEqual(t, "the digest of "+e.Path, e.SHA256, digest(plain[e.Path]))
	}
	_, again := b.undo(run, false)
	expectEqual(t, "a second undo", slices.Compact(slices.Collect(maps.Values(again))), []api.UndoOutcome{api.UndoAlready})
	b.undo(undoer, false)
	expectEqual(t, "after undoing the undo", b.snapshot(), after)
}

func TestUndoLeavesLaterChangesAndNamesWhatIsGone(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	old := map[string]string{}
	for _, path := range []string{"plain", "rewritten", "chmod", "removed", "between"} {
		old[path] = b.put(path, "old")
	}
	run, other := b.start(everything), b.start(everything)
	expired := b.put("expired", "old")
	b.commit(run, api.Published, writeOf("expired", expired, "new"))
	check(b.History.Expire(b.ctx, time.Now().Add(30*24*time.Hour)))
	v := b.commit(run, api.Published, writeOf("plain", old["plain"], "new"), writeOf("rewritten", old["rewritten"], "new"),
		writeOf("chmod", old["chmod"], "new"), writeOf("between", old["between"], "new"), deleteOf("removed", old["removed"]))[0].Version
	b.put("rewritten", "theirs")
	b.put("removed", "theirs")
	theirs := b.commit(other, api.Published, writeOf("between", v, "theirs"), putOf("chmod", v, stored("chmod", v, 0, 3)).with(withMode(0o700)))
	b.commit(run, api.Published, writeOf("between", theirs[0].Version, "newer"))

	plain := b.plain()
	want := map[string]api.UndoOutcome{
		"plain": api.UndoWaiting, "between": api.UndoWaiting, "expired": api.UndoGone,
		"rewritten": api.UndoChanged, "chmod": api.UndoChanged, "removed": api.UndoChanged,
	}
	_, got := b.undo(run, false)
	expectEqual(t, "the outcomes", got, want)
	b.expectPlain(plain)
	want["plain"], want["between"], plain["plain"], plain["between"] = api.UndoRestored, api.UndoRestored, "old", "theirs"
	_, got = b.undo(run, true)
	expectEqual(t, "the partial outcomes", got, want)
	b.expectPlain(plain)
}

func TestUndoLeavesALaterFileOrDirectoryThatIsInTheWay(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	run := b.start(everything)
	b.commit(run, api.Published, deleteOf("file", b.put("file", "old")), deleteOf("dir/f", b.put("dir/f", "old")), rmdirOf("dir"),
		deleteOf("free", b.put("free", "old")))
	later := map[string]string{"file/f": "later", "dir": "later"}
	b.seed(later)
	_, got := b.undo(run, true)
	expectEqual(t, "the outcomes", got, map[string]api.UndoOutcome{
		"file": api.UndoChanged, "dir": api.UndoChanged, "dir/f": api.UndoChanged, "free": api.UndoRestored,
	})
	later["free"] = "old"
	b.expectPlain(later)
}

func TestAReplayNamesAnInputThatIsGoneThoughItWasNeverOpened(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	v := b.put("log", "old")
	appended := putOf("log", v, stored("log", v, 0, 3), inline(1)).sending("!")
	original, replay := b.start(everything), b.start(everything)
	b.commit(original, api.Published, appended)
	check(b.History.Expire(b.ctx, time.Now().Add(30*24*time.Hour)))
	replay.View, replay.Replay = original, true
	b.commit(replay, api.Replayed, appended)
	expectEqual(t, "the inputs that are gone", must(b.Review.Compare(b.ctx, b.start(everything), replay)).Gone, []string{"log"})
}

func TestUndoAndItsListingTakeAuthorityOverEachPath(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	unseen := b.put("outputs/report", "unseen")
	agent := grant.Scope{Write: []string{"src"}}
	run := b.start(agent)
	run.Started = run.Started.Add(time.Minute)
	b.commit(run, api.Published, writeOf("outputs/report", "", "mine"), writeOf("src/a", "", "a"))
	all, report := api.Selection{Run: run.ID}, api.Selection{Run: run.ID, Paths: []string{"outputs"}}

	for _, caller := range []*access.Run{run, b.start(agent)} {
		if shown := must(b.Review.Published(b.ctx, caller, all)); len(shown) != 1 || shown[0].Path != "src/a" {
			t.Errorf("a grant that does not read the output area is shown %+v", shown)
		}
		caller.View = run
		expectEqual(t, "the unseen version", b.read(caller, api.Entry{Path: "outputs/report", Version: unseen, Size: 6}), []string{"!not_found"})
		_, err := b.Review.Undo(b.ctx, caller, api.UndoRequest{Selection: all})
		b.expectCode(err, api.CodeDenied)
		_, err = b.Review.Undo(b.ctx, caller, api.UndoRequest{Selection: report})
		b.expectCode(err, api.CodeNotFound)
	}
	for _, scope := range []grant.Scope{{Read: []string{"**"}}, {Write: []string{"/"}, Mode: grant.Review}} {
		_, err := b.Review.Undo(b.ctx, b.start(scope), api.UndoRequest{Selection: all})
		b.expectCode(err, api.CodeDenied)
	}
	owner := b.start(everything)
	owner.View = run
	expectEqual(t, "what the owner reads", b.read(owner, *must(b.Review.Published(b.ctx, owner, report))[0].Before), []string{"unseen"})
	b.undo(run, false)
	b.expectPlain(map[string]string{"outputs/report": "unseen"})
}

// forgetful loses what a cut has done, as when grantd dies before it records that.
type forgetful struct{ gate.Ledger }

func (forgetful) Record(context.Context, string, *ledger.CutRecord) error { return io.ErrUnexpectedEOF }

func TestACutThatWasSentAgainCanBeUndone(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	v := b.commit(b.start(everything), api.Published, writeOf("edited", "", "old"), linkOf("link", "edited"))
	b.put("outputs/unseen", "unseen")
	plain, before := b.plain(), b.snapshot()
	run := b.start(grant.Scope{Write: []string{"edited", "link"}})
	run.Started = run.Started.Add(time.Minute)
	cut := parcelOf(writeOf("outputs/unseen", "", "mine"), deleteOf("link", v[1].Version),
		putOf("edited", v[0].Version, stored("edited", v[0].Version, 0, 3), inline(1)).sending("!"))
	dying := gate.New(b.S3.Store, forgetful{b.ledger}, b.opts)
	defer dying.Close()
	if _, err := dying.Commits.Commit(b.ctx, run, &cut.Cut, strings.NewReader(cut.body)); err == nil {
		t.Fatal("the first attempt succeeded")
	}
	results := must(b.send(run, cut))
	expectEqual(t, "the digests", []string{results[0].SHA256, results[2].SHA256}, []string{digest("mine"), digest("old!")})
	b.undo(run, false)
	b.expectPlain(plain)
	expectEqual(t, "the link", b.snapshot()["link"], before["link"])
}

func TestEveryFileOfOnePartHasADigest(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	medium, huge := noise(1, 6*mib), noise(2, 9*mib)
	small, m, h := b.put("small", "small"), b.put("medium", medium), b.put("huge", huge)
	b.probed()
	results := b.commit(b.start(everything), api.Published,
		putOf("renamed", "", stored("huge", h, 0, len(huge))),
		putOf("small", small, stored("small", small, 0, 5)),
		putOf("medium", m, stored("medium", m, 0, len(medium)), inline(1)).sending("!"))
	for i, want := range []string{"", digest("small"), digest(medium + "!")} {
		expectEqual(t, "a digest", results[i].SHA256, want)
	}
	expectEqual(t, "downloads of the huge file", b.S3.Proxy.Count(s3proxy.Is(s3proxy.Get), s3proxy.Key("huge")), 0)
}

func TestAReplayIsComparedWithAnOriginalThatHasNoDigest(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	huge := noise(1, 9*mib)
	h := b.put("huge", huge)
	appended := func(text string) edit {
		return putOf("huge", h, stored("huge", h, 0, len(huge)), inline(1)).sending(text)
	}
	original := b.start(everything)
	b.commit(original, api.Published, appended("!"))
	verdict := func(text string) api.Verdict {
		replay := b.start(everything)
		replay.View, replay.Replay = original, true
		b.commit(replay, api.Replayed, appended(text))
		return must(b.Review.Compare(b.ctx, b.start(everything), replay)).Outputs[0].Verdict
	}
	expectEqual(t, "the verdicts", []api.Verdict{verdict("!"), verdict("?")}, []api.Verdict{api.Matches, api.Differs})
	check(b.S3.Direct.Delete(b.ctx, b.ws.Bucket, storage.Object{Key: b.ws.Key("huge")}))
	expectEqual(t, "the verdict without the original", verdict("!"), api.Unknown)
}

func TestUndoSeesAChangeThatWasUnderWayWhenItBegan(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	run, other := b.start(everything), b.start(everything)
	version := b.commit(run, api.Published, writeOf("f", b.put("f", "old"), "new"))[0].Version

	// The other cut has its locks, and has yet to write its intent. Its chmod keeps the file's version.
	stall := b.S3.Proxy.Inject(s3proxy.Stall, s3proxy.Is(s3proxy.Put), s3proxy.Key(".intent"))
	changed := make(chan error)
	go func() {
		changed <- errOf(b.send(other, parcelOf(putOf("f", version, stored("f", version, 0, 3)).with(withMode(0o700)))))
	}()
	await(func() bool { return stall.Hits() > 0 })
	go func() {
		await(func() bool { return b.Locks.Keys.Len() == 2 })
		stall.Remove()
	}()
	_, outcomes := b.undo(run, false)
	check(<-changed)
	expectEqual(t, "the outcome", outcomes["f"], api.UndoChanged)
	b.expectPlain(map[string]string{"f": "new"})
}
