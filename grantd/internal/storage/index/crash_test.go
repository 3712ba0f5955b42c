package index

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/storagetest"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

func TestAfterACrashTheObjectsMetadataIsUsed(t *testing.T) {
	srv := storagetest.Start(t)
	publish := func(path, content string, mode uint32) Record {
		r := Record{Path: path, Size: int64(len(content)), Attr: api.Attr{Mode: mode, Mtime: 42, Ctime: 43, Ino: 44}}
		if r.Type() == api.TypeSymlink {
			r.Target = content
		}
		header := storage.Header{Metadata: Metadata(r.Attr)}
		r.Version = must(srv.Direct.Put(t.Context(), ws.Bucket, ws.Key(path), []byte(content), header, storage.Condition{}))
		return r
	}
	ix := newIndex(t, srv)
	untouched, before := publish("untouched", "u", api.TypeFile|0o600), publish("chmod", "same", api.TypeFile|0o600)
	before.SHA256 = "digest"
	write(t, ix, untouched, before)

	must(ix.Begin(t.Context(), ws, "cut", []string{"chmod", "d/link", "never-written"}))
	want := []Record{untouched, publish("chmod", "same", api.TypeFile|0o755), publish("d/link", "../chmod", api.TypeSymlink|0o777)}
	want[1].SHA256 = "digest"
	heads := func() int {
		srv.Proxy.Forget()
		expect(t, must(newIndex(t, srv).Open(t.Context(), ws)), want...)
		return srv.Proxy.Count(s3proxy.Is(s3proxy.Head))
	}
	check(compactor(t, srv).compact(t.Context(), ws))
	if n := heads(); n != 2 {
		t.Errorf("with a young intent: %d HEADs, want 2", n)
	}

	late := compactor(t, srv)
	late.intentTTL = -maxSkew
	check(late.compact(t.Context(), ws))
	if n := heads(); n != 0 {
		t.Errorf("with the intent replaced: %d HEADs, want none", n)
	}
	if keys := srv.Keys(t, ws.Bucket, ws.Key(indexDir)); strings.Contains(strings.Join(keys, " "), intentSuffix) {
		t.Errorf("left: %q", keys)
	}
}

func TestCutsAtOnceShareObjectsAndOneThatDiesKeepsTheIntent(t *testing.T) {
	const cuts = 40
	srv := storagetest.Start(t)
	ix := compactor(t, srv)
	srv.Keys(t, ws.Bucket, "") // creates the bucket
	// Each request waits until the cuts that did not get one have gathered.
	together := func(gathered func() int, each func(i int)) {
		stall := srv.Proxy.Inject(s3proxy.Stall)
		var all sync.WaitGroup
		for i := range cuts {
			all.Go(func() { each(i) })
		}
		for gathered() < cuts-writesAtOnce {
			time.Sleep(time.Millisecond)
		}
		stall.Remove()
		all.Wait()
	}
	open, records := make([]*Cut, cuts), make([]Record, cuts)
	together(func() int { return ix.intents.Gathered(ws) }, func(i int) {
		records[i] = file(fmt.Sprint("f", i), "v", int64(i))
		open[i] = must(ix.Begin(t.Context(), ws, fmt.Sprint("cut", i), []string{records[i].Path}))
	})
	sharer := slices.IndexFunc(open, func(c *Cut) bool { return c.intent.open.Load() > 1 })
	shared := open[sharer].intent.key
	open[sharer] = must(ix.Begin(t.Context(), ws, fmt.Sprint("cut", sharer), nil)) // its first attempt never finishes
	together(func() int { return ix.segments.Gathered(ws) }, func(i int) {
		open[i].Add(records[i], nil)
		check(open[i].Finish(t.Context()))
	})
	ix.tasks.Wait()

	if puts := srv.Proxy.Count(s3proxy.Is(s3proxy.Put)); puts != 2*(writesAtOnce+1) {
		t.Errorf("%d cuts wrote %d objects", cuts, puts)
	}
	intents := slices.DeleteFunc(srv.Keys(t, ws.Bucket, ""), func(key string) bool { return !strings.HasSuffix(key, intentSuffix) })
	if !slices.Equal(intents, []string{shared}) {
		t.Errorf("the intents are %v, want %s", intents, shared)
	}
	expect(t, must(newIndex(t, srv).Open(t.Context(), ws)), records...)
}
