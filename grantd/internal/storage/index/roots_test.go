package index

import (
	"fmt"
	"sync"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/internal/storage/storagetest"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

func TestAnIndexAboveGivesAttributesAndNoPack(t *testing.T) {
	srv := storagetest.Start(t)
	want := file("f", "v", 1)
	above := want
	above.Path, above.Pack = "sub/f", Location{Name: "outside"}
	write(t, newIndex(t, srv), above, file("sub-sibling/f", "v", 2), file("f", "v", 3))

	sub := grant.Workspace{Bucket: ws.Bucket, Prefix: ws.Key("sub")}
	ix := newIndex(t, srv)
	// Each listing waits for all the others, so none can follow another.
	var together sync.WaitGroup
	together.Add(4)
	rule := srv.Proxy.Inject(s3proxy.Before(func() {
		together.Done()
		together.Wait()
	}), s3proxy.Is(s3proxy.List))
	s := must(ix.Open(t.Context(), sub))
	rule.Remove()
	if got := must(s.Describe(t.Context(), []storage.Object{listed(above)})); got[0] != want {
		t.Errorf("got %+v, want %+v", got[0], want)
	}
	if got := must(ix.Packed(t.Context(), sub, []api.Source{{Path: "f", Version: "v"}})); got[0].Pack.Name != "" {
		t.Errorf("a pack from outside the workspace is offered: %+v", got[0])
	}

	srv.Proxy.Forget()
	must(ix.Open(t.Context(), sub))
	if n := srv.Proxy.Count(); n != 2 {
		t.Errorf("with the prefixes without an index known, the requests are %v", srv.Proxy.Requests())
	}
}

func TestAnotherToolsTreeIsSampledOnceAndNotAsked(t *testing.T) {
	srv := storagetest.Start(t)
	var objects []storage.Object
	for i := range 40 {
		objects = append(objects, srv.Put(t, ws.Bucket, ws.Key(fmt.Sprintf("d%d/f%d", i%10, i)), "x"))
	}
	ix := newIndex(t, srv)
	for _, want := range []int{sampleFiles, 0} {
		srv.Proxy.Forget()
		ix.Sample(ws, func(string) bool { return true })
		must(must(ix.Open(t.Context(), ws)).Describe(t.Context(), objects))
		if n := srv.Proxy.Count(s3proxy.Not(s3proxy.Is(s3proxy.List))); n != want {
			t.Errorf("%d requests besides listings, want %d", n, want)
		}
	}
}

func TestACorrectionYieldsToACutThatOverlapsIt(t *testing.T) {
	srv := storagetest.Start(t)
	ix := newIndex(t, srv)
	header := storage.Header{Metadata: map[string]string{"mode": "100700"}}
	version := must(srv.Direct.Put(t.Context(), ws.Bucket, ws.Key("f"), []byte("x"), header, storage.Condition{}))
	before := unknown("f", version)
	corrections := must(must(ix.Open(t.Context(), ws)).Reread(t.Context(), []api.Entry{before.Entry()}))
	if len(corrections) != 1 || corrections[0].Perm() != 0o700 {
		t.Fatalf("the corrections are %+v", corrections)
	}
	chmod := file("f", version, 5)
	write(t, ix, chmod)
	check(ix.Correct(t.Context(), ws, corrections))
	expect(t, must(ix.Open(t.Context(), ws)), chmod)
}
