package gate_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
	"github.com/grantfs/grantfs/integration/rig/s3server"
)

var denied = s3proxy.Status(http.StatusForbidden, "AccessDenied")

// at selects the requests for the key of a path.
func (b *bench) at(path string) s3proxy.Match {
	key := b.ws.Key(path)
	return func(r s3proxy.Request) bool { return r.Key == key }
}

func (b *bench) archive(path string) {
	b.S3.Proxy.Inject(s3proxy.Archived, s3proxy.Reads(b.ws.Key(path)))
}

// refuseDeletion has the store refuse any request that would delete path.
func (b *bench) refuseDeletion(path string) *s3proxy.Rule {
	key := b.ws.Key(path)
	return b.S3.Proxy.Inject(func(e s3proxy.Exchange) {
		body := must(io.ReadAll(e.Request.Body))
		e.Request.Body = io.NopCloser(bytes.NewReader(body))
		if strings.HasSuffix(e.Request.URL.Path, "/"+key) || strings.Contains(string(body), "<Key>"+key+"<") {
			s3proxy.Refuse(http.StatusForbidden, "AccessDenied", "object protected by object lock")(e)
		} else {
			e.Forward()
		}
	}, s3proxy.Is(s3proxy.Delete, s3proxy.DeleteMany))
}

// sendToNewGates sends a cut as a node does, and each time to a grantd that remembers nothing.
func (b *bench) sendToNewGates(run *access.Run, p *parcel) []api.Result {
	b.t.Helper()
	for range 3 {
		results, err := b.send(run, p)
		if err == nil {
			return results
		}
		b.expectCode(err, api.CodeUnavailable)
		b.restart()
	}
	b.t.Fatal("the cut is still not through")
	return nil
}

func expectSays(t testing.TB, text string, want ...string) {
	t.Helper()
	for _, part := range want {
		if !strings.Contains(text, part) {
			t.Errorf("%q does not say %q", text, part)
		}
	}
}

func TestRefusalOfOneKeyHoldsTheWholeCut(t *testing.T) {
	t.Parallel()
	const archived = "InvalidObjectState"
	large := noise(1, 9*mib)
	denyWrites := func(path string) func(*bench) {
		return func(b *bench) {
			b.S3.Proxy.Inject(denied, s3proxy.Is(s3proxy.Put, s3proxy.Copy, s3proxy.Create), b.at(path))
		}
	}
	archive := func(b *bench) { b.archive("f") }
	for name, c := range map[string]struct {
		refuse func(*bench)
		// edits has the refused change first.
		edits func(base string) []edit
		says  []string
		// lost is what is held of an incomplete file.
		lost *string
	}{
		"delete an archived file": {archive, func(v string) []edit { return []edit{deleteOf("f", v)} }, []string{archived, "restore it"}, nil},
		"replace an archived file": {
			archive, func(v string) []edit { return []edit{writeOf("f", v, "new")} }, []string{archived, "storage class", "restore it"}, nil,
		},
		"append to an archived file": {archive, func(v string) []edit {
			return []edit{putOf("f", v, stored("f", v, 0, 3), inline(1)).sending("!")}
		}, []string{"incomplete", archived}, new("\x00\x00\x00!")},
		"rename an archived file": {archive, func(v string) []edit {
			return []edit{putOf("g", "", stored("f", v, 0, 3)), deleteOf("f", v)}
		}, []string{"incomplete", archived}, new("")},
		"copy an archived file": {archive, func(v string) []edit {
			return []edit{putOf("g", "", stored("f", v, 0, 3))}
		}, []string{"incomplete", archived}, new("")},
		"replace a file that may not be looked at": {
			func(b *bench) {
				b.S3.Proxy.Inject(denied, b.at("f"))
				b.S3.Proxy.Inject(denied, s3proxy.Reads(b.ws.Key("f")))
			},
			func(v string) []edit { return []edit{writeOf("f", v, "new")} }, []string{"AccessDenied", "policy"}, nil,
		},
		"replace a protected file": {denyWrites("f"), func(v string) []edit { return []edit{writeOf("f", v, "new")} }, []string{"write", "AccessDenied"}, nil},
		"create a large file":      {denyWrites("g"), func(string) []edit { return []edit{writeOf("g", "", large)} }, []string{"write", "AccessDenied"}, nil},
		"create a directory":       {denyWrites("d/"), func(string) []edit { return []edit{mkdirOf("d", true)} }, []string{"write", "AccessDenied"}, nil},
		"delete a locked file": {
			func(b *bench) { b.refuseDeletion("f") }, func(v string) []edit { return []edit{deleteOf("f", v)} }, []string{"delete", "legal hold"}, nil,
		},
		"delete a locked directory": {
			func(b *bench) { b.refuseDeletion("hollow/") }, func(string) []edit { return []edit{rmdirOf("hollow")} }, []string{"delete", "legal hold"}, nil,
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			b.put("hollow/", "")
			edits := append(c.edits(b.put("f", "old")), writeOf("new", "", "new"), writeOf("db", b.put("db", "1"), "2"), deleteOf("wal", b.put("wal", "1")))
			before, run := b.plain(), b.start(everything)
			c.refuse(b)
			results := b.sendToNewGates(run, parcelOf(edits...))
			expectSays(t, results[0].Reason, c.says...)
			for i, r := range results {
				want := api.Held
				if i == 0 && c.lost != nil {
					want = api.Lost
				}
				expectEqual(t, edits[i].Path, r.Outcome, want)
			}
			expectSays(t, results[len(results)-1].Reason, "refused another change")
			b.expectPlain(before)
			b.commit(run, api.Held, writeOf("later", "", "later"))

			reviewer := b.start(everything)
			_, err := b.Review.Apply(b.ctx, reviewer, api.HeldRequest{Run: run.ID})
			expectSays(t, fmt.Sprint(err), append(c.says, fmt.Sprintf("%q", edits[0].Path))...)
			b.expectPlain(before)
			b.S3.Proxy.Heal()
			if c.lost != nil {
				held := b.heldFiles(run)
				expectEqual(t, "what is held", []string{held[edits[0].Path], held["db"]}, []string{*c.lost, "2"})
				return
			}
			must(b.Review.Apply(b.ctx, reviewer, api.HeldRequest{Run: run.ID}))
			after := b.plain()
			expectEqual(t, "the files", []string{after[edits[0].Path], after["new"], after["db"], after["wal"]}, []string{edits[0].data, "new", "2", ""})
			b.expectNoUploads()
		})
	}
}

func TestReviewedRunHoldsAnEditOfAnArchivedFile(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	run, base := b.start(reviewed), b.put("log", "old")
	b.archive("log")
	results := b.sendToNewGates(run, parcelOf(putOf("log", base, stored("log", base, 0, 3), inline(1)).sending("!"), writeOf("new", "", "new")))
	b.expectOutcomes(results, api.Lost, api.Held)
	expectSays(t, results[0].Reason, "incomplete", "InvalidObjectState")
	b.expectHeld(run, map[string]string{"log": "\x00\x00\x00!", "new": "new"})
}

func TestOneArchivedFileAmongManyIsNamed(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	var edits []edit
	for i := range 70 { // enough for a bundle
		path := fmt.Sprint("d/", i)
		edits = append(edits, deleteOf(path, b.put(path, path)))
	}
	before := b.plain()
	b.archive("d/7")
	for i, r := range b.commit(b.start(everything), api.Held, edits...) {
		expectEqual(t, edits[i].Path+" is blamed", strings.Contains(r.Reason, "InvalidObjectState"), i == 7)
	}
	b.expectPlain(before)
}

func TestCallerHearsWhichKeyIsRefused(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	run, base := b.start(everything), b.put("cold", "old")
	b.archive("cold")
	source := api.Source{Path: "cold", Version: base}
	_, written := b.write(run, writeOf("cold", base, "new"))
	var read error
	check(b.View.Read(b.ctx, run, api.ReadRequest{Ranges: []api.Range{{Source: source, Size: 3}}}, func(_ int, _ []byte, failure *api.Error) error {
		read = failure
		return nil
	}))
	for _, err := range []error{written, read, b.Commits.Pin(b.ctx, run, api.PinRequest{Sources: []api.Source{source}})} {
		expectSays(t, fmt.Sprint(err), `"cold"`, "InvalidObjectState", "restore it")
		if api.CodeOf(err) == api.CodeUnavailable {
			t.Errorf("%v would be tried again", err)
		}
	}
	b.commit(run, api.Published, writeOf("warm", "", "new"))
}

func TestResumedRunNamesTheRefusedKey(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	old, run := b.start(everything), b.start(everything)
	check(b.ledger.Revoke(b.ctx, old.Claims.ID, "admin", time.Now()))
	b.commit(old, api.Held, writeOf("a", "", "a"), writeOf("b", "", "b"))
	b.S3.Proxy.Inject(denied, s3proxy.Is(s3proxy.Put, s3proxy.Copy), b.at("b"))
	check(b.Review.Resume(b.ctx, run, old))
	b.expectPlain(nil)
	b.expectHeld(run, map[string]string{"a": "a", "b": "b"})
	expectSays(t, must(b.Review.Held(b.ctx, run, api.HeldRequest{Run: run.ID, Paths: []string{"b"}}))[0].Reason, "AccessDenied")
}

func TestRefusalDoesNotNameAnotherPath(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	base := b.put("secret", "old")
	b.S3.Proxy.Inject(s3proxy.Refuse(http.StatusForbidden, "AccessDenied", "no access to secret"), s3proxy.Reads(b.ws.Key("secret")))
	reason := b.sendUntilDone(b.start(everything), parcelOf(putOf("copy", "", stored("secret", base, 0, 3))))[0].Reason
	if !strings.Contains(reason, "AccessDenied") || strings.Contains(reason, "secret") {
		t.Errorf("the reason is %q", reason)
	}
}

func TestLostRightsHoldNothing(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	b.probed()
	run, p := b.start(everything), parcelOf(writeOf("a", "", "a"), writeOf("b", "", "b"))
	b.S3.Proxy.Inject(denied, s3proxy.Is(s3proxy.Put), s3proxy.Not(s3proxy.Key(grant.Reserved+"/index/")))
	_, err := b.send(run, p)
	expectSays(t, fmt.Sprint(err), "rights on the bucket")
	b.S3.Proxy.Heal()
	b.expectOutcomes(must(b.send(run, p)), api.Published, api.Published)
}

func TestKeyThatAlwaysFailsIsHeldInTheEnd(t *testing.T) {
	t.Parallel() // it waits out the pauses between tries
	b := newBenchOn(t, s3server.Versitygw)
	b.S3.Proxy.Inject(s3proxy.Status(http.StatusInternalServerError, "InternalError"), s3proxy.Is(s3proxy.Put), b.at("bad"))
	run := b.start(everything)
	results := b.sendUntilDone(run, parcelOf(writeOf("bad", "", "bad"), writeOf("good", "", "good")))
	expectSays(t, results[0].Reason, "InternalError")
	b.expectPlain(nil)
	b.expectHeld(run, map[string]string{"bad": "bad", "good": "good"})
}

func TestCutThatAlwaysFailsIsNotRetriedForEver(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	b.probed()
	run, p := b.start(everything), parcelOf(writeOf("f", "", "f"))
	b.S3.Proxy.Inject(s3proxy.Status(http.StatusBadRequest, "BadDigest"), s3proxy.Is(s3proxy.Put))
	_, err := b.send(run, p)
	b.expectCode(err, api.CodeUnavailable)
	for attempts := 0; api.CodeOf(err) == api.CodeUnavailable && attempts < 1000; attempts++ {
		_, err = b.send(run, p)
	}
	b.expectCode(err, api.CodeInternal)
	expectSays(t, fmt.Sprint(err), "gave up", "BadDigest")
	b.S3.Proxy.Heal()
	b.expectOutcomes(must(b.send(run, p)), api.Published)
}
