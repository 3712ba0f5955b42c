package index

import (
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/storagetest"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

func TestAfterACrashTheObjectsAreAsked(t *testing.T) {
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
	late.abandoned = -maxSkew
	check(late.compact(t.Context(), ws))
	if n := heads(); n != 0 {
		t.Errorf("with the intent settled: %d HEADs, want none", n)
	}
	if keys := srv.Keys(t, ws.Bucket, ws.Key(indexDir)); strings.Contains(strings.Join(keys, " "), intentSuffix) {
		t.Errorf("left: %q", keys)
	}
}
