package gate_test

import (
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/receipt"
)

var builder = grant.Scope{
	Read: []string{"src"}, Write: []string{"out"}, Deny: []string{"*.pem"}, Protect: []string{"out/ci/rules"}, Scratch: []string{"out/tmp"},
}

func TestFaultyNodeCannotWriteOutsideItsGrant(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	source, unseen, key := b.put("src/a", "source"), b.put("outputs/earlier", "secret"), b.put("out/key.pem", "key")
	before := b.plain()
	run := b.start(builder)
	for name, e := range map[string]edit{
		"create outside":        writeOf("src/new", "", "x"),
		"sibling of a prefix":   writeOf("out2/x", "", "x"),
		"replace outside":       writeOf("src/a", source, "x"),
		"delete outside":        deleteOf("src/a", source),
		"mkdir outside":         mkdirOf("src/d", true),
		"rmdir outside":         rmdirOf("src"),
		"hold outside":          writeOf("src/new", "", "x").heldFor("why not"),
		"denied name":           writeOf("out/new.pem", "", "x"),
		"protected name":        writeOf("out/ci/rules", "", "x"),
		"link for a protected":  linkOf("out/ci", "../elsewhere"),
		"scratch":               writeOf("out/tmp/x", "", "x"),
		"reserved":              writeOf("out/.grantfs/x", "", "x"),
		"a capture directory":   writeOf("outputs/rootfs/"+run.ID+"/x", "", "x"),
		"copy a denied file":    putOf("out/copy", "", stored("out/key.pem", key, 0, 3)),
		"copy an unseen file":   putOf("outputs/copy", "", stored("outputs/earlier", unseen, 0, 6)),
		"append to an unseen":   putOf("outputs/earlier", "", stored("outputs/earlier", unseen, 0, 6), inline(1)).sending("x"),
		"delete an unseen":      deleteOf("outputs/earlier", unseen),
		"guess a digest, right": writeOf("outputs/earlier", unseen, "x"),
		"guess a digest, wrong": writeOf("outputs/earlier", source, "x"),
	} {
		if _, err := b.send(run, parcelOf(writeOf("out/fine", "", "fine"), e)); api.CodeOf(err) != api.CodeDenied {
			t.Errorf("%s: got %v", name, err)
		}
	}
	readOnly := b.start(grant.Scope{Read: []string{"**"}, Mode: grant.ReadOnly})
	_, err := b.send(readOnly, parcelOf(writeOf("outputs/x", "", "x")))
	b.expectCode(err, api.CodeDenied)

	if requests := b.S3.Proxy.Requests(); len(requests) > 0 {
		t.Errorf("refused cuts reached the store: %v", requests)
	}
	if len(b.events(run, receipt.Refused)) == 0 {
		t.Error("no refusal was logged")
	}
	b.expectPlain(before)
}

func TestOutputAreaIsADropBox(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	unseen := must(b.S3.Direct.Put(b.ctx, b.ws.Bucket, b.ws.Key("outputs/report"), []byte("secret"), storage.Header{ContentType: "text/secret"}, storage.Condition{}))
	b.put("outputs/kept", "kept")
	b.put("outputs/dir/", "")
	run := b.start(builder)

	results := b.commit(run, api.Published,
		writeOf("outputs/report", "", "mine"), writeOf("outputs/fresh", "", "mine"), deleteOf("outputs/kept", ""), rmdirOf("outputs/dir"))
	if results[0] != results[1] || b.object("outputs/report").ContentType == "text/secret" {
		t.Errorf("replacing an unseen object differs from creating one: %+v", results)
	}
	for _, e := range b.events(run, receipt.Published) {
		if e.Base != "" {
			t.Errorf("the log reveals the unseen version: %+v", e)
		}
	}
	earlier := api.Entry{Path: "outputs/report", Version: unseen, Size: 6}
	if mine, admin := b.read(run, earlier)[0], b.read(b.start(everything), earlier)[0]; mine != "!not_found" || admin != "secret" {
		t.Errorf("from history the run reads %q, and a reader of everything %q", mine, admin)
	}

	own := results[0].Version
	b.commit(run, api.Published, putOf("outputs/report", own, stored("outputs/report", own, 0, 4), inline(1)).sending("!"), deleteOf("outputs/fresh", own))

	// This one is written within the second in which the run began, which the store's own time cannot tell.
	b.commit(b.start(builder), api.Published, writeOf("outputs/since", "", "theirs"))
	b.commit(run, api.Held, writeOf("outputs/since", "", "mine"))
	b.expectPlain(map[string]string{"outputs/report": "mine!", "outputs/kept": "kept", "outputs/dir/": "", "outputs/since": "theirs"})
}

func TestRunCannotClaimAnothersWriteByItsCutID(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	thief, p := b.start(builder), parcelOf(writeOf("outputs/x", "", "secret"))
	theirs := must(b.send(b.start(builder), p))[0]
	p.body = "guess!"
	if mine := must(b.send(thief, p))[0]; mine.Outcome != api.Held || mine.Version == theirs.Version {
		t.Errorf("the result is %+v", mine)
	}
}

func TestCapture(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	b.put("secrets/x", "x")
	run := b.start(builder)
	dir := "outputs/rootfs/" + run.ID + "/fs/"
	capture := func(edits ...edit) ([]api.Result, error) {
		p := parcelOf(edits...)
		p.Capture = true
		return b.send(run, p)
	}
	for _, path := range []string{"out/x", "outputs/x", "outputs/rootfs/" + api.NewID() + "/x"} {
		_, err := capture(writeOf(path, "", "x"))
		b.expectCode(err, api.CodeDenied)
	}

	results := must(capture(
		writeOf(dir+"tmp/note", "", "note"), writeOf(dir+"etc/k.pem", "", "key").heldFor("denied"), mkdirOf("secrets", true).heldFor("stray")))
	b.expectOutcomes(results, api.Published, api.Held, api.Held)
	b.expectPlain(map[string]string{dir + "tmp/note": "note", "outputs/rootfs/.gitignore": "*\n", "secrets/x": "x"})
	if events := b.events(run, receipt.Captured); len(events) != 1 || events[0].SHA256 != digest("note") {
		t.Errorf("the log has %+v", events)
	}
	if seen := strings.Join(names(b.tree(run, 0)), " "); strings.Contains(seen, "secrets") {
		t.Errorf("holding a directory revealed it: %s", seen)
	}
	b.commit(run, api.Published, writeOf("out/later", "", "later"))

	must(b.Review.Apply(b.ctx, b.start(everything), api.HeldRequest{Run: run.ID, Paths: []string{"outputs"}}))
	if got := b.plain()[dir+"etc/k.pem"]; got != "key" {
		t.Errorf("the applied capture is %q", got)
	}
}

func TestHistoryDoesNotConfirmAGuessAtAnUnseenFile(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	b.put("outputs/verdict", "pass")
	run := b.start(builder)
	var guesses []api.Entry
	var base string
	for _, guess := range []string{"fail", "pass", "done"} {
		base = b.commit(run, api.Published, writeOf("outputs/verdict", base, guess))[0].Version
		guesses = append(guesses, api.Entry{Path: "outputs/verdict", Version: base, Size: 4})
	}
	if got := strings.Join(b.read(run, guesses...), " "); got != "fail pass done" {
		t.Errorf("the run's versions read as %q", got)
	}
}
