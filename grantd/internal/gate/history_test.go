package gate_test

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

func TestHistoryKeepsWhatOthersMayNeedUntilItExpires(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	version := func(path, version string) api.Entry { return api.Entry{Path: path, Version: version, Size: 2} }
	v1, doomed := b.put("f", "v1"), b.put("doomed", "by")
	run := b.start(everything)
	v2 := b.commit(run, api.Published, writeOf("f", v1, "v2"), deleteOf("doomed", doomed))[0].Version
	v3 := b.commit(run, api.Published, writeOf("f", v2, "v3"))[0].Version
	other := b.start(everything)
	v4 := b.commit(run, api.Published, writeOf("f", v3, "v4"))[0].Version

	all := []api.Entry{version("f", v1), version("doomed", doomed), version("f", v2), version("f", v3), version("f", v4)}
	for _, then := range []struct {
		days int
		want []string
	}{
		{6, []string{"v1", "by", "!stale", "v3", "v4"}}, // nobody else can have read v2
		{8, []string{"!stale", "!stale", "!stale", "!stale", "v4"}},
	} {
		check(b.History.Expire(b.ctx, time.Now().AddDate(0, 0, then.days)))
		if got := b.read(other, all...); !slices.Equal(got, then.want) {
			t.Errorf("after %d days the versions read as %q, want %q", then.days, got, then.want)
		}
	}
}

func TestPinnedBytesOutlastAnOutsideWriter(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	pinned, unpinned, hidden := b.put("src/a", "old"), b.put("src/b", "old"), b.put("hidden", "old")
	run := b.start(builder)
	pin := func(path, version string) error {
		return b.Commits.Pin(b.ctx, run, api.PinRequest{Sources: []api.Source{{Path: path, Version: version}}})
	}
	check(pin("src/a", pinned))
	b.seed(map[string]string{"src/a": "new", "src/b": "new"})
	check(pin("src/a", pinned))
	b.expectCode(pin("src/b", unpinned), api.CodeStale)
	b.expectCode(pin("hidden", hidden), api.CodeDenied)
	b.commit(run, api.Published, putOf("out/copy", "", stored("src/a", pinned, 0, 3)))
	if got := b.plain()["out/copy"]; got != "old" {
		t.Errorf("the copy is %q", got)
	}
}

func TestPinnedVersionIsCopiedOnce(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	run := b.start(everything)
	a, c := b.put("a", "a"), b.put("c", "c")
	check(b.Commits.Pin(b.ctx, run, api.PinRequest{Sources: []api.Source{{Path: "a", Version: a}, {Path: "c", Version: c}}}))
	check(b.S3.Direct.Delete(b.ctx, b.ws.Bucket, storage.Object{Key: b.reserved("history")[0]}))
	b.S3.Proxy.Forget()
	b.commit(run, api.Published, deleteOf("a", a), deleteOf("c", c))
	if copies := b.S3.Proxy.Count(s3proxy.Is(s3proxy.Copy)); copies != 1 || len(b.reserved("history")) != 2 {
		t.Errorf("with one pin intact, the cut made %d copies and history has %v", copies, b.reserved("history"))
	}
}

func TestHistoryOfAFileTooLargeForOneCopy(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	const size = storage.MaxCopy + 6*mib
	writer := b.start(everything)
	version := b.commit(writer, api.Published, putOf("big.json", "", api.Piece{Size: size - 3, Zero: true}, inline(3)).sending("end"))[0].Version
	run := b.start(everything)
	b.commit(run, api.Published, deleteOf("big.json", version))
	if got := b.readRanges(run, api.Range{Source: api.Source{Path: "big.json", Version: version, Offset: size - 3}, Size: 3})[0]; got != "end" {
		t.Errorf("history ends in %q", got)
	}
	if o := must(b.S3.Direct.Head(b.ctx, b.ws.Bucket, b.reserved("history")[0])); o.ContentType != "application/json" || o.Metadata["mode"] != "33184" {
		t.Errorf("the copy is %+v", o)
	}
	b.expectNoUploads()
}

func TestExpireClearsAwayWhatCrashesLeave(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	begin := func(key string) storage.Upload {
		u := storage.Upload{Bucket: b.ws.Bucket, Key: key}
		must(b.S3.Direct.StartUpload(b.ctx, &u, storage.Header{}))
		return u
	}
	known, unknown, foreign := begin("known"), begin("unknown"), begin("unknown-to-grantd")
	check(b.ledger.SaveUpload(b.ctx, ledger.Upload{Token: "1", Bucket: known.Bucket, Key: known.Key, ID: known.ID, Started: time.Now()}))
	check(b.ledger.SaveUpload(b.ctx, ledger.Upload{Token: "2", Bucket: unknown.Bucket, Key: unknown.Key, Started: time.Now()}))
	run := b.start(reviewed)
	b.commit(run, api.Held, writeOf("f", "", "superseded"))
	b.commit(run, api.Held, writeOf("f", "", "latest"))
	data := "held/" + run.ID + "/data"

	check(b.History.Expire(b.ctx, time.Now()))
	if left := b.uploads(); len(left) != 1 || left[0].ID != foreign.ID {
		t.Errorf("the uploads are %+v", left)
	}
	if len(b.reserved(data)) != 2 {
		t.Errorf("a live run's held content is %v", b.reserved(data))
	}
	b.finish(run)
	check(b.History.Expire(b.ctx, time.Now()))
	if len(b.reserved(data)) != 1 {
		t.Errorf("a finished run's held content is %v", b.reserved(data))
	}
	b.expectHeld(run, map[string]string{"f": "latest"})
}

func TestExpireIsNotFailedByAWorkspaceThatBarsGrantd(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	run, denied := b.start(everything), s3proxy.Status(http.StatusForbidden, "AccessDenied")
	b.S3.Proxy.Inject(denied)
	_, err := b.send(run, parcelOf(writeOf("f", "", "f")))
	b.expectCode(err, api.CodeInternal)
	for days, want := range []int{1, 0} {
		check(b.History.Expire(b.ctx, time.Now().AddDate(0, 0, 2*days)))
		if known := must(b.ledger.Uploads(b.ctx)); len(known) != want {
			t.Errorf("after %d days the ledger has the uploads %v", 2*days, known)
		}
	}

	b.S3.Proxy.Heal()
	check(b.Commits.Pin(b.ctx, run, api.PinRequest{Sources: []api.Source{{Path: "g", Version: b.put("g", "g")}}}))
	b.S3.Proxy.Inject(denied, s3proxy.Is(s3proxy.DeleteMany))
	b.expectCode(b.History.Expire(b.ctx, time.Now().AddDate(0, 0, 8)), api.CodeInternal) // a right that is missing still shows
}

func TestAnAbortIsRepeatedWhilePartsMayLand(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	u := storage.Upload{Bucket: b.ws.Bucket, Key: "large"}
	must(b.S3.Direct.StartUpload(b.ctx, &u, storage.Header{}))
	check(b.ledger.SaveUpload(b.ctx, ledger.Upload{Token: "1", Bucket: u.Bucket, Key: u.Key, ID: u.ID, Started: time.Now()}))
	for hours, want := range []int{1, 2, 2} {
		check(b.History.Expire(b.ctx, time.Now().Add(time.Duration(hours)*time.Hour)))
		if n := b.S3.Proxy.Count(s3proxy.Is(s3proxy.Abort), s3proxy.Key(u.Key)); n != want {
			t.Errorf("after %d hours there were %d aborts, not %d", hours, n, want)
		}
	}
	b.expectNoUploads()
}
