package gate_test

import (
	"bytes"
	"io"
	"maps"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/storagetest"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
	"github.com/grantfs/grantfs/integration/rig/s3server"
)

func TestStoreThatIgnoresConditions(t *testing.T) {
	t.Parallel()
	b := newConditionalBench(t)
	base, doomed := b.put("shared", "base"), b.put("doomed", "doomed")
	b.S3.Proxy.Inject(s3proxy.StripConditions(storagetest.AccessKey, storagetest.SecretKey))
	_, err := b.send(b.start(everything), parcelOf(writeOf("shared", base, "mine")))
	if api.CodeOf(err) != api.CodeDenied || !strings.Contains(err.Error(), "ignores If-Match") {
		t.Errorf("got %v", err)
	}
	b.commit(b.start(reviewed), api.Held, writeOf("shared", base, "for review"))
	want := map[string]string{"shared": "base", "doomed": "doomed"}
	b.expectPlain(want)

	b.Close()
	b.Gate = gate.New(b.S3.Store, b.ledger, gate.Options{SoleWriter: true})
	b.commit(b.start(everything), api.Published, writeOf("shared", base, "first"))
	b.commit(b.start(everything), api.Held, writeOf("shared", base, "second"))

	// A deletion looks again at the last moment.
	b.S3.Proxy.Heal()
	b.S3.Proxy.Inject(s3proxy.Before(func() { b.put("doomed", "theirs") }), s3proxy.Is(s3proxy.Put), s3proxy.Key("/new"))
	results := b.sendUntilDone(b.start(everything), parcelOf(writeOf("new", "", "new"), deleteOf("doomed", doomed)))
	b.expectOutcomes(results, api.Held, api.Held)
	maps.Copy(want, map[string]string{"shared": "first", "doomed": "theirs"})
	b.expectPlain(want)
	if left := b.reserved("probe"); len(left) > 0 {
		t.Errorf("the probes left %v", left)
	}
	b.expectNoUploads()
}

func TestFailedProbeIsRepeatedAndLeavesNoUpload(t *testing.T) {
	t.Parallel()
	b := newBenchOn(t, s3server.Versitygw) // MinIO finds no upload by a prefix, and drops stale ones by itself
	run, p := b.start(everything), parcelOf(writeOf("f", "", "f"))
	b.S3.Proxy.Inject(s3proxy.Status(http.StatusForbidden, "AccessDenied"), s3proxy.Is(s3proxy.Abort))
	_, err := b.send(run, p)
	b.expectCode(err, api.CodeInternal)
	b.S3.Proxy.Heal()
	b.expectOutcomes(must(b.send(run, p)), api.Published)
	b.expectNoUploads()
	check(b.History.Expire(b.ctx, time.Now().Add(2*time.Hour)))
	if len(b.reserved("probe")) > 0 {
		t.Errorf("the failed probe left %v", b.reserved("probe"))
	}
}

func TestProbeOfEachStore(t *testing.T) {
	t.Parallel()
	for kind, want := range map[s3server.Kind]storage.Conditions{
		s3server.Versitygw: {Write: true, CopySource: true, Delete: true, DeleteMany: true, Sums: true, Features: storage.Features{Tags: true}},
		s3server.MinIO:     {Write: true, CopySource: true, Sums: true, Features: storage.Features{Tags: true, Encrypts: true}},
		s3server.Garage:    {CopySource: true, Sums: true},
	} {
		t.Run(string(kind), func(t *testing.T) {
			b := newBenchOn(t, kind)
			// Each write to a key is late, so that it would fall into any upload that had begun there.
			b.S3.Proxy.Inject(s3proxy.Before(func() { time.Sleep(20 * time.Millisecond) }), s3proxy.Is(s3proxy.Put))
			got, _, err := b.S3.Store.Probe(b.ctx, b.ws.Bucket, "probe/")
			check(err)
			if got != want {
				t.Errorf("the store enforces %+v, want %+v", got, want)
			}
			if n := b.S3.Proxy.Count(); n > 50 {
				t.Errorf("the probe took %d requests", n)
			}
			t.Log(b.S3.Proxy.Count(), "requests")
			expectEqual(t, "the keys that are left", len(b.S3.Keys(t, b.ws.Bucket, "")), 0)
			b.expectNoUploads()
		})
	}
}

// enforceTheRest has the proxy check the condition on a copy's target, which S3 enforces and the built-in store
// does not. It calls meddle first.
func (b *bench) enforceTheRest(meddle func(key string)) {
	holds := func(key, etag string) bool {
		meddle(key)
		o, _ := b.S3.Direct.Head(b.ctx, b.ws.Bucket, key) // an absent object has no ETag
		return o.ETag == strings.Trim(etag, `"`)
	}
	b.S3.Proxy.Inject(func(e s3proxy.Exchange) {
		h, key := e.Request.Header, strings.TrimPrefix(e.Request.URL.Path, "/"+b.ws.Bucket+"/")
		if h.Get("If-Match")+h.Get("If-None-Match") != "" && !holds(key, h.Get("If-Match")) {
			s3proxy.Status(http.StatusPreconditionFailed, "PreconditionFailed")(e)
			return
		}
		e.Forward()
	}, s3proxy.Is(s3proxy.Copy))
}

func TestStoreThatEnforcesEveryCondition(t *testing.T) {
	t.Parallel()
	b := newBenchOn(t, s3server.Versitygw)
	b.enforceTheRest(func(key string) {
		if path := strings.TrimPrefix(key, b.ws.Key("")); strings.HasPrefix(path, "raced") {
			b.put(path, "theirs")
		}
	})
	known := b.commit(b.start(everything), api.Published, writeOf("one", "", "1"), writeOf("two", "", "2"))
	one, two, base := known[0].Version, known[1].Version, b.put("raced-delete", "base")
	b.probed()
	moved := b.commit(b.start(everything), api.Published,
		putOf("uno", "", stored("one", one, 0, 1)), putOf("dos", "", stored("two", two, 0, 1)), deleteOf("one", one), deleteOf("two", two))
	if through := b.S3.Proxy.Requests(s3proxy.Is(s3proxy.Get, s3proxy.Put, s3proxy.Delete), inWorkspace); len(through) > 0 {
		t.Errorf("renames should take only copies and one batch of deletions, and took %v", through)
	}

	copier := b.start(everything)
	b.expectOutcomes(b.sendUntilDone(copier, parcelOf(putOf("raced-copy", "", stored("uno", moved[0].Version, 0, 1)))), api.Held)
	b.expectHeld(copier, map[string]string{"raced-copy": "1"})
	b.S3.Proxy.Inject(s3proxy.Before(func() { b.put("raced-delete", "theirs") }), s3proxy.Is(s3proxy.DeleteMany), s3proxy.Nth(1))
	results := b.sendUntilDone(b.start(everything), parcelOf(deleteOf("dos", moved[1].Version), deleteOf("raced-delete", base)))
	b.expectOutcomes(results, api.Held, api.Held)
	b.expectPlain(map[string]string{"uno": "1", "dos": "2", "raced-copy": "theirs", "raced-delete": "theirs"})
}

func TestStoreThatIgnoresConditionsInABatch(t *testing.T) {
	t.Parallel()
	b := newBenchOn(t, s3server.Versitygw)
	b.S3.Proxy.Inject(s3proxy.StripConditions(storagetest.AccessKey, storagetest.SecretKey), s3proxy.Is(s3proxy.DeleteMany))
	raced, other := b.put("raced", "base"), b.put("other", "base")
	b.probed()
	b.S3.Proxy.Inject(s3proxy.Before(func() { b.put("raced", "theirs") }), s3proxy.Is(s3proxy.Delete), s3proxy.Key("raced"))
	b.expectOutcomes(b.sendUntilDone(b.start(everything), parcelOf(deleteOf("other", other), deleteOf("raced", raced))), api.Held, api.Held)
	b.expectPlain(map[string]string{"other": "base", "raced": "theirs"})
}

func TestPartThatIsDamagedOnItsWayIsNotPublished(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	b.probed()
	b.S3.Proxy.Inject(func(e s3proxy.Exchange) {
		part := must(io.ReadAll(e.Request.Body))
		part[len(part)/2]++
		e.Request.Body = io.NopCloser(bytes.NewReader(part))
		e.Forward()
	}, s3proxy.Is(s3proxy.Part), s3proxy.Nth(1))
	text := strings.Repeat("large ", 2<<20)
	run, p := b.start(everything), parcelOf(writeOf("large", "", text))
	_, err := b.send(run, p)
	b.expectCode(err, api.CodeUnavailable)
	b.expectOutcomes(must(b.send(run, p)), api.Published)
	b.expectPlain(map[string]string{"large": text})
}

// versitygw takes the end of a connection for the end of the body.
func TestPutThatIsCutShortIsNotPublished(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	base := b.put("db", "old")
	b.probed()
	b.S3.Proxy.Inject(s3proxy.CutRequest, s3proxy.Is(s3proxy.Put), s3proxy.Key("/db"), s3proxy.Nth(1))
	// The store gets time to act on the first before the retry comes.
	b.S3.Proxy.Inject(s3proxy.Before(func() { time.Sleep(200 * time.Millisecond) }), s3proxy.Is(s3proxy.Put), s3proxy.Key("/db"))
	text := strings.Repeat("page ", 1<<18)
	b.commit(b.start(everything), api.Published, writeOf("db", base, text))
	if got := b.plain()["db"]; got != text {
		t.Errorf("the bucket has %d of %d bytes", len(got), len(text))
	}
}

func TestStoreThatRefusesChecksums(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	b.S3.Proxy.Inject(func(e s3proxy.Exchange) {
		if e.Request.Header.Get("X-Amz-Checksum-Algorithm")+e.Request.Header.Get("X-Amz-Checksum-Crc32") == "" {
			e.Forward()
		} else {
			s3proxy.Status(http.StatusNotImplemented, "NotImplemented")(e)
		}
	})
	text := strings.Repeat("large ", 2<<20)
	b.commit(b.start(everything), api.Published, writeOf("large", "", text))
	b.expectPlain(map[string]string{"large": text})
	b.expectNoUploads()
}
