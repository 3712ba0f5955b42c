package gate_test

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
	"github.com/grantfs/grantfs/integration/rig/s3server"
)

// crowd publishes enough small files for a bundle, and returns them with a cut that moves, swaps, edits and deletes
// them, and what that leaves.
func (b *bench) crowd(size int) (old []api.Entry, cut *parcel, plain map[string]string) {
	const count = 80
	name := func(i int) string { return fmt.Sprint("d/é", i) }
	data := func(i int) string { return noise(byte(i), size+i) }
	seeds := []edit{linkOf("link", "d"), putOf("empty", "")}
	for i := range count {
		seeds = append(seeds, writeOf(name(i), "", data(i)).with(func(c *api.Change) { c.ContentType = "text/x-kept" }))
	}
	v := b.commit(b.start(everything), api.Published, seeds...)
	edits, plain := []edit{deleteOf("link", v[0].Version), deleteOf("empty", v[1].Version)}, map[string]string{}
	v = v[2:]
	from := func(i, offset int) api.Piece { return stored(name(i), v[i].Version, offset, size+i-offset) }
	for i := range count {
		old = append(old, api.Entry{Path: name(i), Version: v[i].Version, Size: int64(size + i)})
		switch i % 4 {
		case 0, 1:
			edits, plain[name(i)] = append(edits, putOf(name(i), v[i].Version, from(i^1, 3))), data(i ^ 1)[3:]
		case 2:
			edits, plain["new/"+name(i)] = append(edits, putOf("new/"+name(i), "", from(i, 0))), data(i)
			fallthrough
		default:
			edits = append(edits, deleteOf(name(i), v[i].Version))
		}
	}
	return old, parcelOf(edits...), plain
}

func TestManySmallVersionsShareBundles(t *testing.T) {
	t.Parallel()
	b := newBenchOn(t, s3server.Versitygw)
	old, cut, after := b.crowd(60 << 10)
	before, plain := b.snapshot(), b.plain()
	run, reader := b.start(everything), b.start(everything)
	b.S3.Proxy.Forget()
	must(b.send(run, cut))
	b.expectPlain(after)
	expectEqual(t, "copies", b.S3.Proxy.Count(s3proxy.Is(s3proxy.Copy)), 0)
	expectEqual(t, "reads", b.S3.Proxy.Count(s3proxy.Is(s3proxy.Get), s3proxy.Not(s3proxy.Key("/index/"))), len(plain))

	archived, bundles := map[string]string{}, b.reserved("history")
	for _, key := range bundles {
		r := tar.NewReader(bytes.NewReader(must(b.S3.Direct.ReadAll(b.ctx, b.ws.Bucket, key))))
		for h, err := r.Next(); err == nil; h, err = r.Next() {
			archived[h.Name] = string(must(io.ReadAll(r)))
		}
	}
	expectEqual(t, "bundles", len(bundles), 2)
	expectEqual(t, "what tar finds in them", brief(archived), brief(plain))
	for i, got := range b.read(reader, old...) {
		expectEqual(t, "the old "+old[i].Path, digest(got), digest(plain[old[i].Path]))
	}

	first := api.Source{Path: old[0].Path, Version: old[0].Version}
	check(b.Commits.Pin(b.ctx, reader, api.PinRequest{Sources: []api.Source{first}}))
	first.Offset = old[0].Size - 1
	if got := b.readRanges(reader, api.Range{Source: first, Size: 2000})[0]; !strings.HasPrefix(got, "!") || len(got) > 20 {
		t.Errorf("a read past the end of a bundled version gave %d bytes", len(got))
	}
	_, err := b.send(reader, parcelOf(putOf("spill", "", api.Piece{Size: 2000, From: &first})))
	b.expectCode(err, api.CodeInvalid)

	b.S3.Proxy.Forget()
	b.undo(run, false)
	expectEqual(t, "the undo's reads of bundles", b.S3.Proxy.Count(s3proxy.Is(s3proxy.Get), s3proxy.Key("/bundles/")), 2)
	if heads := b.S3.Proxy.Requests(s3proxy.Is(s3proxy.Head), s3proxy.Key("/d/")); len(heads) > 0 {
		t.Errorf("the undo asked for %v", heads)
	}
	b.expectPlain(plain)
	expectEqual(t, "after the undo", b.snapshot(), before)
	expectEqual(t, "the content type", b.object(old[3].Path).ContentType, "text/x-kept")
}

func TestUndoRestoresTheTypeThatTheSameBytesHadThen(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	// write gives files a type, and always the same bytes.
	write := func(files int, base, kind string) (*access.Run, string) {
		var edits []edit
		for i := range files {
			edits = append(edits, writeOf(fmt.Sprint(i), base, "same").with(func(c *api.Change) { c.ContentType, c.Attr = kind, api.Attr{} }))
		}
		run := b.start(everything)
		return run, b.commit(run, api.Published, edits...)[0].Version
	}
	remove := func(files int, base string) *access.Run {
		var edits []edit
		for i := range files {
			edits = append(edits, deleteOf(fmt.Sprint(i), base))
		}
		run := b.start(everything)
		b.commit(run, api.Published, edits...)
		return run
	}
	const bundled, listed = 64, 20 // a cut copies what it finds by listing without a look at its header
	_, version := write(bundled, "", "text/x-first")
	removal := remove(bundled, version)
	rewrite, _ := write(listed, "", "text/x-second")
	retyping, _ := write(listed, version, "text/x-third")
	for _, undone := range []struct {
		run  *access.Run
		want string
	}{{remove(listed, version), "text/x-third"}, {retyping, "text/x-second"}, {rewrite, ""}, {removal, "text/x-first"}} {
		b.undo(undone.run, false)
		o, _ := b.S3.Direct.Head(b.ctx, b.ws.Bucket, b.ws.Key("0")) // an absent object has no type
		expectEqual(t, "the content type", o.ContentType, undone.want)
	}
}

func TestABundleThatIsGoneIsMissedLikeAnyHistory(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	for _, lose := range []func(){
		func() { check(b.History.Expire(b.ctx, time.Now().AddDate(0, 0, 8))) },
		func() { check(b.S3.Direct.Delete(b.ctx, b.ws.Bucket, storage.Object{Key: b.reserved("history")[0]})) },
	} {
		b.ws.Prefix += "/again"
		old, cut, _ := b.crowd(10)
		run := b.start(everything)
		must(b.send(run, cut))
		lose()
		expectEqual(t, "a read", b.read(run, old[3]), []string{"!stale"})
		_, outcomes := b.undo(run, false)
		expectEqual(t, "the undo", outcomes[old[3].Path], api.UndoGone)
		b.commit(run, api.Lost, putOf("copy", "", stored(old[3].Path, old[3].Version, 0, 1)))
	}
}

func TestACutThatDiesAmongBundlesEndsRightAndCanBeUndone(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	var dead atomic.Bool
	b.Close()
	b.Gate = gate.New(b.S3.Store, mortalLedger{b.ledger, &dead}, b.opts)
	for name, at := range map[string][]s3proxy.Match{
		"bundling": {s3proxy.Key("/bundles/")},
		"swapping": {s3proxy.Is(s3proxy.Put), s3proxy.Not(s3proxy.Key("/new/")), inWorkspace, s3proxy.Nth(5)},
		"deleting": {s3proxy.Is(s3proxy.DeleteMany), func(r s3proxy.Request) bool { return r.Size > 1500 }},
	} {
		b.ws.Prefix = name
		_, cut, after := b.crowd(10)
		before, plain, run := b.snapshot(), b.plain(), b.start(everything)
		b.S3.Proxy.Inject(func(e s3proxy.Exchange) {
			dead.Store(true)
			b.S3.Proxy.Heal()
			b.S3.Proxy.Inject(s3proxy.Status(http.StatusForbidden, "Gone"))
			s3proxy.LostReply(e)
		}, at...)
		if _, err := b.send(run, cut); err == nil {
			t.Fatalf("%s: the cut outlived grantd", name)
		}
		b.S3.Proxy.Heal()
		dead.Store(false)
		must(b.send(run, cut))
		b.expectPlain(after)
		b.undo(run, false)
		b.expectPlain(plain)
		expectEqual(t, name+": after the undo", b.snapshot(), before)
	}
}
