package gate_test

import (
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

var reviewed = grant.Scope{Read: []string{"**"}, Write: []string{"/"}, Mode: grant.Review}

func heldOf(holder *access.Run, paths ...string) api.HeldRequest {
	return api.HeldRequest{Run: holder.ID, Paths: paths}
}

func TestReviewHoldsEverythingUntilApplied(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	edited, moved := b.put("edited", "v1"), b.put("moved", "moved")
	b.put("outputs/earlier", "earlier")
	before := b.plain()
	run := b.start(grant.Scope{Write: []string{"edited", "moved", "d"}, Mode: grant.Review})

	first := b.commit(run, api.Held,
		writeOf("d/temp", "", "temp"), writeOf("outputs/earlier", "", "over"), writeOf("edited", edited, "v2"),
		putOf("d/moved", "", stored("moved", moved, 0, 5)), deleteOf("moved", moved), mkdirOf("d", false), mkdirOf("d/hollow", true), linkOf("d/link", "moved"))
	temp, v2 := first[0].Version, first[2].Version
	b.commit(run, api.Held,
		putOf("d/final", "", stored("d/temp", temp, 0, 4)), deleteOf("d/temp", temp),
		putOf("edited", v2, stored("edited", v2, 0, 2), inline(1)).sending("+"))
	b.expectPlain(before)
	b.expectHeld(run, map[string]string{
		"edited": "v2+", "moved": "-", "d/moved": "moved", "d/final": "temp", "d/hollow/": "mkdir", "d/link": "moved", "outputs/earlier": "over",
	})
	admin := b.start(everything)
	if c := must(b.Review.Held(b.ctx, admin, heldOf(run, "edited")))[0]; c.Base != edited || c.Current.Version != edited || c.SHA256 != digest("v2+") {
		t.Errorf("the held change is %+v", c)
	}

	b.finish(run)
	if applied := must(b.Review.Apply(b.ctx, admin, heldOf(run))); len(applied) != 7 || len(b.events(run, receipt.Applied)) != 7 {
		t.Errorf("applied %+v, with the events %+v", applied, b.events(run, receipt.Applied))
	}
	b.expectPlain(map[string]string{
		"edited": "v2+", "d/moved": "moved", "d/final": "temp", "d/hollow/": "", "d/link": "moved", "outputs/earlier": "over",
	})
	if tree := b.tree(admin, 0); tree["d"].Perm() != 0o700 || tree["edited"].Attr != fileAttr || tree["d/link"].Target != "moved" {
		t.Errorf("the workspace is %+v", tree)
	}
	if left := b.reserved("held"); len(left) > 0 {
		t.Errorf("the held area still has %v", left)
	}
}

func TestStoppedRunMayOnlyHold(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	expiredFor := func(d time.Duration) *access.Run {
		run := b.start(builder)
		run.Claims.Expires = time.Now().Add(-d).Unix()
		return run
	}
	b.commit(expiredFor(9*time.Minute), api.Published, writeOf("out/in-time", "", "x"))
	revoked := b.start(builder)
	check(b.ledger.Revoke(b.ctx, revoked.Claims.ID, "admin", time.Now()))
	for _, run := range []*access.Run{expiredFor(11 * time.Minute), revoked} {
		b.commit(run, api.Held, writeOf("out/late", "", "x"))
		_, err := b.send(run, parcelOf(writeOf("src/late", "", "x")))
		b.expectCode(err, api.CodeDenied)
	}
	b.expectPlain(map[string]string{"out/in-time": "x"})
}

func TestOneHeldChangeLeavesTheRestPublished(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	good := b.put("open", "good")
	run := b.start(everything)
	results := must(b.send(run, parcelOf(writeOf("closed", "", "closed"), writeOf("open", good, "half").heldFor("it was open for writing"))))
	b.expectOutcomes(results, api.Published, api.Held)
	if results[1].Reason != "it was open for writing" {
		t.Errorf("the reason is %q", results[1].Reason)
	}
	b.expectOutcomes(must(b.send(run, parcelOf(writeOf("later", "", "later"), writeOf("open", results[1].Version, "more")))), api.Published, api.Held)
	b.expectPlain(map[string]string{"closed": "closed", "later": "later", "open": "good"})
	b.expectHeld(run, map[string]string{"open": "more"})
}

func TestHeldChangesOutliveTheLedgerHistoryAndTheirSources(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	source := b.put("source", "source")
	run := b.start(reviewed)
	b.commit(run, api.Held, putOf("copy", "", stored("source", source, 0, 6)))
	b.put("source", "other")

	b.Close()
	check(b.ledger.Close())
	b.ledger = must(ledger.Open(b.ctx, filepath.Join(t.TempDir(), "new.db")))
	b.restart()
	admin := b.start(everything)
	check(b.History.Expire(b.ctx, time.Now().AddDate(10, 0, 0)))
	same := b.start(everything)
	same.Claims.Agent = run.Claims.Agent
	_, err := b.Review.Apply(b.ctx, same, heldOf(run))
	b.expectCode(err, api.CodeDenied)
	must(b.Review.Apply(b.ctx, admin, heldOf(run)))
	b.expectPlain(map[string]string{"source": "other", "copy": "source"})
}

func TestDecidingTakesTheCallersOwnAuthority(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	run := b.start(reviewed)
	held := b.commit(run, api.Held, writeOf("src/a", "", "a"), writeOf("out/b", "", "b"), writeOf("out/key.pem", "", "key"))
	as := func(f func(*grant.Claims)) *access.Run {
		caller := b.start(everything)
		f(caller.Claims)
		return caller
	}
	narrow := b.start(builder)
	for name, attempt := range map[string]struct {
		caller *access.Run
		paths  []string
		want   api.Code
	}{
		"the run itself":        {run, nil, api.CodeDenied},
		"its agent":             {as(func(c *grant.Claims) { c.Agent = run.Claims.Agent }), nil, api.CodeDenied},
		"its agent, as a user":  {as(func(c *grant.Claims) { c.User = run.Claims.Agent }), nil, api.CodeDenied},
		"its grant":             {as(func(c *grant.Claims) { c.ID = run.Claims.ID }), nil, api.CodeDenied},
		"a descendant":          {as(func(c *grant.Claims) { c.Chain = []string{run.Claims.ID, "child"} }), nil, api.CodeDenied},
		"a grant under review":  {b.start(reviewed), nil, api.CodeDenied},
		"all, seeing only some": {narrow, nil, api.CodeDenied},
		"a read-only path":      {narrow, []string{"src/a"}, api.CodeDenied},
		"a hidden path":         {narrow, []string{"out/key.pem"}, api.CodeNotFound},
		"an absent path":        {narrow, []string{"out/none.pem"}, api.CodeNotFound},
	} {
		_, applied := b.Review.Apply(b.ctx, attempt.caller, heldOf(run, attempt.paths...))
		_, discarded := b.Review.Discard(b.ctx, attempt.caller, heldOf(run, attempt.paths...))
		if api.CodeOf(applied) != attempt.want || api.CodeOf(discarded) != attempt.want {
			t.Errorf("%s: apply gave %v, and discard %v", name, applied, discarded)
		}
	}
	if seen := must(b.Review.Held(b.ctx, narrow, heldOf(run))); len(seen) != 2 {
		t.Errorf("the narrow grant is shown %+v", seen)
	}
	narrow.View = run
	if got := b.read(narrow, api.Entry{Path: "out/b", Version: held[2].Version, Size: 3})[0]; !strings.HasPrefix(got, "!") {
		t.Errorf("a hidden file's held version reads as %q under another path", got)
	}
	_, err := b.Review.Held(b.ctx, narrow, api.HeldRequest{Run: "../index"})
	b.expectCode(err, api.CodeInvalid)

	must(b.Review.Apply(b.ctx, b.start(builder), heldOf(run, "out")))
	must(b.Review.Discard(b.ctx, b.start(everything), heldOf(run, "src")))
	b.expectPlain(map[string]string{"out/b": "b"})
	b.expectHeld(run, map[string]string{"out/key.pem": "key"})
}

func TestApplyOverANewerVersionNeedsForce(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	base := b.put("f", "base")
	run, admin := b.start(everything), b.start(everything)
	theirs := b.put("f", "theirs")
	b.commit(run, api.Held, writeOf("new", "", "new"), writeOf("f", base, "mine"))
	_, err := b.Review.Apply(b.ctx, admin, heldOf(run))
	b.expectCode(err, api.CodeConflict)
	b.expectPlain(map[string]string{"f": "theirs"})

	must(b.Review.Apply(b.ctx, admin, api.HeldRequest{Run: run.ID, Force: true}))
	b.expectPlain(map[string]string{"f": "mine", "new": "new"})
	if got := b.read(admin, api.Entry{Path: "f", Version: theirs, Size: 6})[0]; got != "theirs" {
		t.Errorf("history has %q", got)
	}

	// The run is still live, and its next changes build on what was applied.
	b.commit(run, api.Held, writeOf("f", base, "mine again"), deleteOf("new", ""))
	must(b.Review.Apply(b.ctx, admin, heldOf(run)))
	b.expectPlain(map[string]string{"f": "mine again"})
}

func TestInterruptedApplyCanBeRepeatedByAnotherRun(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	base := b.put("f", "base")
	run := b.start(reviewed)
	b.commit(run, api.Held, writeOf("new", "", "new"), writeOf("f", base, "mine"))
	b.S3.Proxy.Inject(s3proxy.Status(http.StatusForbidden, "Gone"), s3proxy.Is(s3proxy.Put), s3proxy.Key(b.ws.Key("f")))
	_, err := b.Review.Apply(b.ctx, b.start(everything), heldOf(run))
	b.expectCode(err, api.CodeInternal)
	b.expectPlain(map[string]string{"f": "base"})
	b.S3.Proxy.Heal()
	must(b.Review.Apply(b.ctx, b.start(everything), heldOf(run)))
	b.expectPlain(map[string]string{"f": "mine", "new": "new"})
	b.expectHeld(run, nil)
}

func TestChangeOnVanishedBytesIsLost(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	base := b.put("f", "base")
	run := b.start(everything)
	b.put("f", "theirs")
	appended := putOf("g", "", stored("f", base, 0, 4), inline(1), stored("f", base, 0, 4)).sending("!")
	b.expectOutcomes(must(b.send(run, parcelOf(writeOf("new", "", "new"), appended))), api.Held, api.Lost)
	b.expectHeld(run, map[string]string{"new": "new", "g": "\x00\x00\x00\x00!"})
	_, err := b.Review.Apply(b.ctx, b.start(everything), heldOf(run))
	b.expectCode(err, api.CodeConflict)
}

func TestUnknownHeldFormatIsRefusedAndKept(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	run := b.start(reviewed)
	b.commit(run, api.Held, writeOf("f", "", "f"))
	b.finish(run)
	must(b.S3.Direct.Put(b.ctx, b.ws.Bucket, b.reserved("held/" + run.ID + "/log")[0], []byte(`{"format":2}`), storage.Header{}, storage.Condition{}))
	if _, err := b.Review.Held(b.ctx, b.start(everything), heldOf(run)); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("got %v", err)
	}
	if err := b.History.Expire(b.ctx, time.Now()); err == nil || len(b.reserved("held")) != 2 {
		t.Errorf("Expire gave %v, and left %v", err, b.reserved("held"))
	}
}
