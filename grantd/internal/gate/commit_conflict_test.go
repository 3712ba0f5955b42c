package gate_test

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
	"github.com/grantfs/grantfs/integration/rig/s3server"
)

func TestOneFailedConditionHoldsTheCutAndTheRun(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	seen := b.put("changed", "first")
	b.seed(map[string]string{"changed": "second", "file": "f", "dir/x": "x"})
	before := b.plain()
	for name, e := range map[string]edit{
		"replace a newer version":      writeOf("changed", seen, "mine"),
		"delete a newer version":       deleteOf("changed", seen),
		"replace a deleted file":       writeOf("deleted", seen, "mine"),
		"create over a file":           writeOf("file", "", "mine"),
		"create over a directory":      writeOf("dir", "", "mine"),
		"create below a file":          writeOf("file/sub/x", "", "mine"),
		"make a directory over a file": mkdirOf("file", true),
	} {
		for _, others := range []int{1, 20} { // by HEADs, and by listing
			run := b.start(everything)
			var edits []edit
			for i := range others {
				edits = append(edits, writeOf(fmt.Sprint("new", i), "", "new"))
			}
			results := b.commit(run, api.Held, append(edits, e)...)
			if !strings.HasPrefix(results[others].Reason, "conflict:") || results[0].Reason == results[others].Reason {
				t.Errorf("%s: the reasons are %+v", name, results)
			}
			b.commit(run, api.Held, writeOf("later", "", "later"))
		}
	}
	b.expectPlain(before)

	strict := b.start(everything)
	_, err := b.write(strict, writeOf("changed", seen, "mine"))
	b.expectCode(err, api.CodeConflict)
	b.expectPlain(before)
	b.expectHeld(strict, nil)
	b.commit(strict, api.Published, deleteOf("deleted", seen))
}

func TestHiddenFileKeepsItsDirectory(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	shown := b.put("out/d/a", "a")
	b.put("out/d/key.pem", "key")
	results := b.commit(b.start(builder), api.Held, deleteOf("out/d/a", shown), rmdirOf("out/d"), writeOf("out/d", "", "file"))
	if strings.Contains(fmt.Sprint(results), "pem") {
		t.Errorf("the results name the hidden file: %v", results)
	}
	b.expectPlain(map[string]string{"out/d/a": "a", "out/d/key.pem": "key"})
}

func TestRivalCutsNeverInterleave(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	const files, rivals = 8, 6
	var base string
	for i := range files {
		base = b.put(fmt.Sprint("repo/", i), "base")
	}
	outer := b.ws
	winners := make([]string, rivals)
	var all sync.WaitGroup
	for rival := range rivals {
		dir := "repo/"
		if rival%2 == 1 {
			b.ws.Prefix, dir = outer.Key("repo"), ""
		}
		run := b.start(everything)
		b.ws = outer
		var edits []edit
		for i := range files {
			edits = append(edits, writeOf(fmt.Sprint(dir, (i+rival)%files), base, run.ID))
		}
		all.Go(func() {
			for _, r := range must(b.send(run, parcelOf(edits...))) {
				if r.Outcome == api.Published {
					winners[rival] = run.ID
				}
			}
		})
	}
	all.Wait()
	for path, content := range b.plain() {
		if content != strings.Join(winners, "") {
			t.Errorf("%s is %q, and the runs that published are %q", path, content, winners)
		}
	}
}

func TestOutsideWriterWinsMidway(t *testing.T) {
	t.Parallel()
	b := newConditionalBench(t)
	b.probed()
	large, medium := noise(1, 9*mib), noise(2, 2*mib)
	for name, race := range map[string]struct {
		op   s3proxy.Op
		edit func(base, source string) edit
		held string
	}{
		"small": {s3proxy.Put, func(base, _ string) edit { return writeOf("raced", base, "mine") }, "mine"},
		"large": {s3proxy.Complete, func(base, _ string) edit { return writeOf("raced", base, large) }, large},
		"copy":  {s3proxy.Complete, func(base, source string) edit { return putOf("raced", base, stored("source", source, 0, len(medium))) }, medium},
		"append": {s3proxy.Get, func(base, _ string) edit {
			return putOf("raced", base, stored("raced", base, 0, 4), inline(1)).sending("!")
		}, "base!"},
		"chmod": {s3proxy.Put, func(base, _ string) edit { return putOf("raced", base, stored("raced", base, 0, 4)) }, "base"},
	} {
		b.ws.Prefix = name
		run := b.start(everything)
		// A file whose digest is known is copied by the store.
		source := b.commit(run, api.Published, writeOf("source", "", medium))[0].Version
		base, doomed := b.put("raced", "base"), b.put("doomed", "doomed")
		b.S3.Proxy.Inject(s3proxy.Before(func() { b.put("raced", "theirs") }), s3proxy.Is(race.op), s3proxy.Key("raced"), s3proxy.First(1))
		p := parcelOf(writeOf("new", "", "new"), race.edit(base, source), deleteOf("doomed", doomed))
		b.expectOutcomes(b.sendUntilDone(run, p), api.Held, api.Held, api.Held)
		b.expectPlain(map[string]string{"raced": "theirs", "doomed": "doomed", "source": medium})
		b.expectHeld(run, map[string]string{"new": "new", "raced": race.held, "doomed": "-"})
		b.expectNoUploads()
	}
}

func TestDeletionSparesAVersionWrittenMidway(t *testing.T) {
	t.Parallel()
	b := newBenchOn(t, s3server.Versitygw)
	base := b.put("raced", "base")
	b.probed()
	b.S3.Proxy.Inject(s3proxy.Before(func() { b.put("raced", "theirs") }), s3proxy.Is(s3proxy.Delete), inWorkspace)
	b.commit(b.start(everything), api.Held, deleteOf("raced", base))
	b.expectPlain(map[string]string{"raced": "theirs"})
}

func TestSlowSenderHoldsUpOnlyTheKeysThatItPublishes(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	var slow sync.WaitGroup
	stall := func(scope grant.Scope, path string, want api.Outcome) (resume func()) {
		run, p := b.start(scope), parcelOf(writeOf(path, "", "12"), mkdirOf("dir", false))
		body, sender := io.Pipe()
		slow.Go(func() {
			if got := must(b.Commits.Commit(b.ctx, run, &p.Cut, body)).Results[0].Outcome; got != want {
				t.Errorf("the slow %s is %s", path, got)
			}
		})
		must(io.WriteString(sender, "1")) // returns once the cut is past its checks
		return func() {
			must(io.WriteString(sender, "2"))
			check(sender.Close())
		}
	}
	defer slow.Wait()
	defer stall(everything, "dir/a", api.Published)()
	defer stall(reviewed, "dir/b", api.Held)()
	b.commit(b.start(everything), api.Published, writeOf("dir/b", "", "b"), mkdirOf("dir", false))

	impatient, cancel := context.WithTimeout(b.ctx, 50*time.Millisecond)
	defer cancel()
	if _, err := b.Commits.Commit(impatient, b.start(everything), &parcelOf(putOf("dir/a/below", "")).Cut, strings.NewReader("")); err == nil {
		t.Error("a cut went past another that is making a file of its directory")
	}
}

func TestRevocationHoldsACutThatIsUnderWay(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	base := b.put("replaced", "base")
	b.probed()
	revokeAt := func(op s3proxy.Op) *access.Run {
		run := b.start(everything)
		b.S3.Proxy.Inject(s3proxy.Before(func() {
			check(b.ledger.Revoke(b.ctx, run.Claims.ID, "admin", time.Now()))
		}), s3proxy.Is(op), inWorkspace, s3proxy.First(1))
		return run
	}
	results := b.sendUntilDone(revokeAt(s3proxy.Put), parcelOf(writeOf("new", "", "new"), writeOf("replaced", base, "mine")))
	b.expectOutcomes(results, api.Held, api.Held)

	run, large := revokeAt(s3proxy.Part), parcelOf(writeOf("large", "", noise(1, 9*mib)))
	_, err := b.send(run, large)
	b.expectCode(err, api.CodeUnavailable)
	if r := must(b.send(run, large))[0]; r.Outcome != api.Held || r.Reason != "the grant was revoked" {
		t.Errorf("the large file is %+v", r)
	}
	b.expectPlain(map[string]string{"replaced": "base"})
	b.expectNoUploads()
}

func TestStrictCutsOfOneRunGoSideBySide(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	run := b.start(everything)
	large := noise(1, mib)
	body, sender := io.Pipe()
	var slow sync.WaitGroup
	slow.Go(func() { must(b.Commits.Write(b.ctx, run, writeOf("slow", "", large+"2").Change, body)) })
	must(io.WriteString(sender, large))
	must(b.write(run, writeOf("quick", "", "quick")))
	must(io.WriteString(sender, "2"))
	check(sender.Close())
	slow.Wait()
	b.expectPlain(map[string]string{"slow": large + "2", "quick": "quick"})
}
