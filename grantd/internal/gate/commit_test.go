package gate_test

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
	"github.com/grantfs/grantfs/integration/rig/s3server"
)

func TestCutBecomesPlainObjects(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	typed := storage.Header{ContentType: "text/x-custom", CacheControl: "no-cache", Metadata: map[string]string{"uid": "1000"}}
	old := must(b.S3.Direct.Put(b.ctx, b.ws.Bucket, b.ws.Key("old.json"), []byte("old"), typed, storage.Condition{}))
	tool := must(b.S3.Direct.Put(b.ctx, b.ws.Bucket, b.ws.Key("tool"), []byte("#!"), typed, storage.Condition{}))
	gone := b.put("gone", "bye")
	run := b.start(everything)
	p := parcelOf(
		writeOf("doc/new.json", "", "{}"),
		putOf("sparse", "", inline(1), api.Piece{Size: 3, Zero: true}, stored("gone", gone, 1, 2)).sending("x"),
		putOf("empty", ""), linkOf("link", "doc/new.json"), mkdirOf("hollow", true), mkdirOf("doc", false),
		writeOf("old.json", old, "new"),
		putOf("tool", tool, stored("tool", tool, 0, 2)).with(func(c *api.Change) { c.Attr.Mode = api.TypeFile | 0o755 }),
		deleteOf("gone", gone),
	)
	results := must(b.send(run, p))
	b.expectOutcomes(results, slices.Repeat([]api.Outcome{api.Published}, len(p.Changes))...)
	b.expectPlain(map[string]string{
		"doc/new.json": "{}", "sparse": "x\x00\x00\x00ye", "empty": "", "link": "doc/new.json", "hollow/": "", "old.json": "new", "tool": "#!",
	})

	created := b.object("doc/new.json")
	if m := created.Metadata; created.ContentType != "application/json" || m["mode"] != "33184" || m["mtime"] != "1700000000.123456789" {
		t.Errorf("the new object is %+v", created)
	}
	if want := (api.Result{Outcome: api.Published, Version: created.ETag, SHA256: digest("{}")}); results[0] != want {
		t.Errorf("its result is %+v, want %+v", results[0], want)
	}
	if got := b.object("old.json").ContentType; got != typed.ContentType {
		t.Errorf("the replaced object has the type %q", got)
	}
	if o := b.object("tool"); o.Metadata["mode"] != "33261" || o.Metadata["uid"] != "1000" || o.CacheControl != typed.CacheControl {
		t.Errorf("after chmod the object is %+v", o)
	}

	b.restart()
	tree := b.tree(b.start(everything), api.Everything)
	if tree["link"].Target != "doc/new.json" || tree["sparse"].Attr != fileAttr || tree["doc"].Perm() != 0o700 || tree["tool"].Perm() != 0o755 {
		t.Errorf("the next run sees %+v", tree)
	}
	b.S3.Proxy.Forget()
	if again := must(b.send(run, p)); !reflect.DeepEqual(again, results) || b.S3.Proxy.Count(inWorkspace) > 0 {
		t.Errorf("sending the cut again gave %+v, with the requests %v", again, b.S3.Proxy.Requests())
	}
	if published, deleted := len(b.events(run, receipt.Published)), len(b.events(run, receipt.Deleted)); published != 6 || deleted != 1 {
		t.Errorf("the log has %d published and %d deleted files", published, deleted)
	}
}

var (
	inWorkspace = s3proxy.Not(s3proxy.Key(grant.Reserved))
	mutation    = s3proxy.Is(s3proxy.Put, s3proxy.Copy, s3proxy.Complete, s3proxy.Delete, s3proxy.DeleteMany)
)

func TestNewObjectsGoFirstAndDeletionsLast(t *testing.T) {
	t.Parallel()
	b := newBenchOn(t, s3server.Versitygw)
	ref, lock := b.put("ref", "1"), b.put("lock", "")
	b.probed()
	b.commit(b.start(everything), api.Published,
		deleteOf("lock", lock), writeOf("object", "", "o"), writeOf("ref", ref, "2"), putOf("later", ""))
	var order []string
	for _, r := range b.S3.Proxy.Requests(mutation, inWorkspace) {
		order = append(order, strings.TrimPrefix(r.Key, b.ws.Key("")))
	}
	slices.Sort(order[:2])
	if !slices.Equal(order, []string{"later", "object", "ref", "lock"}) {
		t.Errorf("the order of writes was %v", order)
	}
}

func TestOddNamesCanBeWrittenRenamedAndDeleted(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	run := b.start(everything)
	want := map[string]string{}
	var writes, moves []edit
	for _, name := range []string{"a b", "a+b", "a%20b", "100%", "q?versionId=1", "x#y&z=<1>", "é/ü", "line\nbreak", "bell\a", `back\slash`} {
		writes, want[name+".moved"] = append(writes, writeOf(name, "", name)), name
	}
	for i, r := range b.commit(run, api.Published, writes...) {
		name := writes[i].Path
		moves = append(moves, putOf(name+".moved", "", stored(name, r.Version, 0, len(name))), deleteOf(name, r.Version))
	}
	b.commit(run, api.Published, append(moves, mkdirOf("dir\x01", true))...)
	// The built-in store cannot list these two faithfully.
	b.commit(run, api.Published, rmdirOf("dir\x01"), deleteOf("bell\a.moved", b.object("bell\a.moved").ETag))
	delete(want, "bell\a.moved")
	b.expectPlain(want)
}

func TestSwappedNamesKeepTheirBytes(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	for _, size := range []int{10, 2 * mib} {
		one, two := noise(1, size), noise(2, size+1)
		b.ws.Prefix = fmt.Sprint("size", size)
		run := b.start(everything)
		// Its own versions are the ones that history would otherwise skip.
		r := b.commit(run, api.Published, writeOf("a", "", one), writeOf("b", "", two))
		swapped := b.commit(run, api.Published,
			putOf("a", r[0].Version, stored("b", r[1].Version, 0, len(two))), putOf("b", r[1].Version, stored("a", r[0].Version, 0, len(one))))
		b.expectPlain(map[string]string{"a": two, "b": one})
		if swapped[0].SHA256 != digest(two) {
			t.Errorf("a renamed file of %d bytes has the digest %q", size, swapped[0].SHA256)
		}
	}
}

func TestFilesAndDirectoriesTradePlaces(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	file, inner := b.put("f", "file"), b.put("d/sub/x", "inner")
	b.put("d/", "")
	b.commit(b.start(everything), api.Published,
		putOf("f/moved", "", stored("f", file, 0, 4)), mkdirOf("f", false), deleteOf("f", file),
		putOf("d", "", stored("d/sub/x", inner, 0, 5)), deleteOf("d/sub/x", inner), rmdirOf("d/sub"), rmdirOf("d"))
	b.expectPlain(map[string]string{"f/moved": "file", "d": "inner"})
}

func TestLargeFilesStayInTheStore(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	run := b.start(everything)
	data := noise(1, 20*mib)
	first := b.commit(run, api.Published, writeOf("big", "", data))[0]
	if first.SHA256 != digest(data) {
		t.Errorf("the digest is %q", first.SHA256)
	}

	b.S3.Proxy.Forget()
	at := 11 * mib
	patched := data[:at] + "patch" + data[at+5:]
	second := b.commit(run, api.Published, putOf("big", first.Version,
		stored("big", first.Version, 0, at), inline(5), stored("big", first.Version, at+5, len(data)-at-5)).sending("patch"))[0]
	if copied := b.S3.Proxy.Count(s3proxy.Is(s3proxy.PartCopy)); copied != 1 {
		t.Errorf("a change in the middle copied %d parts: %v", copied, b.S3.Proxy.Requests())
	}

	b.S3.Proxy.Forget()
	b.commit(run, api.Published, putOf("moved", "", stored("big", second.Version, 0, len(data))), deleteOf("big", second.Version))
	if through := b.S3.Proxy.Requests(s3proxy.Is(s3proxy.Get, s3proxy.Part, s3proxy.Put), inWorkspace); len(through) > 0 {
		t.Errorf("a rename moved bytes through the gate: %v", through)
	}
	b.expectPlain(map[string]string{"moved": patched})
	b.expectNoUploads()
}

func TestScatteredWritesReadEachPartOnce(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	const page = 4096
	data := []byte(noise(1, 9*mib))
	version := b.put("db", string(data))
	e := putOf("db", version)
	for at := 0; at < len(data); at += 2 * page {
		e.Content = append(e.Content, inline(8), stored("db", version, at+8, 2*page-8))
		e.data += "changed!"
		copy(data[at:], "changed!")
	}
	b.probed()
	if r := b.commit(b.start(everything), api.Published, e)[0]; r.SHA256 != digest(string(data)) {
		t.Errorf("the digest is %q", r.SHA256)
	}
	if gets := b.S3.Proxy.Count(s3proxy.Is(s3proxy.Get), inWorkspace); gets != 2 {
		t.Errorf("%d pieces took %d GETs", len(e.Content), gets)
	}
	b.expectPlain(map[string]string{"db": string(data)})
}

func TestRequestsOfACut(t *testing.T) {
	t.Parallel()
	b := newBenchOn(t, s3server.Versitygw)
	base := b.put("src/main.go", "old")
	b.probed()
	run := b.start(everything)
	ops := func() (ops []s3proxy.Op) {
		defer b.S3.Proxy.Forget()
		for _, r := range b.S3.Proxy.Requests() {
			if !strings.Contains(r.Key, "/index/") && !strings.Contains(r.Key, "/packs/") && r.Op != s3proxy.DeleteMany {
				ops = append(ops, r.Op)
			}
		}
		return ops
	}
	count := func(ops []s3proxy.Op, op s3proxy.Op) int {
		return len(slices.DeleteFunc(slices.Clone(ops), func(o s3proxy.Op) bool { return o != op }))
	}

	var tree []edit
	for i := range 300 {
		tree = append(tree, writeOf(fmt.Sprintf("pkg/p%02d/f%d.go", i%30, i), "", "package p"))
	}
	b.commit(run, api.Published, tree...)
	if got := ops(); count(got, s3proxy.Put) != len(tree) || count(got, s3proxy.Head) > 0 || len(got) > len(tree)+4 {
		t.Errorf("a new tree of %d files took %d requests, %d of them HEADs", len(tree), len(got), count(got, s3proxy.Head))
	}

	// The check and the copy to history go together, so neither can wait for the other.
	arrived := make(chan struct{})
	b.S3.Proxy.Inject(s3proxy.Before(func() { arrived <- struct{}{} }), s3proxy.Is(s3proxy.Head), inWorkspace)
	b.S3.Proxy.Inject(s3proxy.Before(func() { <-arrived }), s3proxy.Is(s3proxy.Copy))
	b.commit(run, api.Published, writeOf("src/main.go", base, "new"))
	if got := ops(); count(got, s3proxy.Head) != 1 || count(got, s3proxy.Copy) != 1 || count(got, s3proxy.Put) != 1 {
		t.Errorf("replacing one file took %v", got)
	}
}

func TestMalformedCutsChangeNothing(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	version := b.put("f", "12345")
	run := b.start(everything)
	set := func(f func(*api.Change)) []edit { return []edit{writeOf("x", "", "x").with(f)} }
	for name, edits := range map[string][]edit{
		"dot dot":              {writeOf("a/../x", "", "x")},
		"empty segment":        {writeOf("a//x", "", "x")},
		"no path":              {mkdirOf("", true)},
		"long key":             {writeOf(strings.Repeat("long/", 210)+"x", "", "x")},
		"twice":                {writeOf("x", "", "1"), writeOf("x", "", "2")},
		"file above a file":    {writeOf("x", "", "1"), writeOf("x/y", "", "2")},
		"file and directory":   {writeOf("x", "", "1"), mkdirOf("x", true)},
		"unknown op":           set(func(c *api.Change) { c.Op = "chown" }),
		"device":               set(func(c *api.Change) { c.Attr.Mode = 0o020666 }),
		"link with content":    set(func(c *api.Change) { c.Attr.Mode, c.Target = api.TypeSymlink, "t" }),
		"header in the type":   set(func(c *api.Change) { c.ContentType = "text/plain;\r\n a=b" }),
		"wrong digest":         set(func(c *api.Change) { c.SHA256 = digest("y") }),
		"negative size":        {putOf("x", "", inline(-1))},
		"too large":            {putOf("x", "", api.Piece{Size: api.MaxFileSize, Zero: true}, api.Piece{Size: 1<<63 - 1, Zero: true})},
		"source of no version": {putOf("x", "", stored("f", "", 0, 5))},
		"source too short":     {putOf("x", "", stored("f", version, 3, 5))},
		"too few bytes":        {putOf("x", "", inline(2)).sending("1")},
		"too many bytes":       {putOf("x", "", inline(1)).sending("12")},
		"large, cut short":     {putOf("x", "", inline(10*mib)).sending(noise(1, 9*mib))},
		"large, wrong digest":  {writeOf("x", "", noise(1, 9*mib)).with(func(c *api.Change) { c.SHA256 = digest("y") })},
		"copy, wrong digest":   {putOf("x", "", stored("f", version, 0, 5)).with(func(c *api.Change) { c.SHA256 = digest("y") })},
	} {
		if _, err := b.send(run, parcelOf(edits...)); api.CodeOf(err) != api.CodeInvalid {
			t.Errorf("%s: got %v", name, err)
		}
	}
	p := parcelOf(writeOf("x", "", "x"))
	p.ID = "../x"
	_, err := b.send(run, p)
	b.expectCode(err, api.CodeInvalid)
	b.expectPlain(map[string]string{"f": "12345"})
	b.expectNoUploads()
}
