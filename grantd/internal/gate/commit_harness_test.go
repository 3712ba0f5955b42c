package gate_test

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate/access"
	"github.com/grantfs/grantfs/grantd/internal/storage"
	"github.com/grantfs/grantfs/grantd/receipt"
)

const mib = 1 << 20

// edit is a change with its inline bytes.
type edit struct {
	api.Change
	data string
}

var fileAttr = api.Attr{Mode: api.TypeFile | 0o640, Mtime: 1_700_000_000_123_456_789}

func putOf(path, base string, pieces ...api.Piece) edit {
	return edit{Change: api.Change{Op: api.OpPut, Path: path, Base: base, Attr: fileAttr, Content: pieces}}
}

func writeOf(path, base, data string) edit {
	return putOf(path, base, inline(len(data))).sending(data)
}

func linkOf(path, target string) edit {
	return edit{Change: api.Change{Op: api.OpPut, Path: path, Attr: api.Attr{Mode: api.TypeSymlink | 0o777}, Target: target}}
}

func deleteOf(path, base string) edit {
	return edit{Change: api.Change{Op: api.OpDelete, Path: path, Base: base}}
}

func mkdirOf(path string, empty bool) edit {
	return edit{Change: api.Change{Op: api.OpMkdir, Path: path, Empty: empty, Attr: api.Attr{Mode: api.TypeDir | 0o700, Mtime: 7}}}
}

func rmdirOf(path string) edit { return edit{Change: api.Change{Op: api.OpRmdir, Path: path}} }

func (e edit) sending(data string) edit {
	e.data = data
	return e
}

func (e edit) with(f func(*api.Change)) edit {
	f(&e.Change)
	return e
}

func (e edit) heldFor(reason string) edit { return e.with(func(c *api.Change) { c.Hold = reason }) }

func inline(size int) api.Piece { return api.Piece{Size: int64(size)} }

func stored(path, version string, offset, size int) api.Piece {
	return api.Piece{Size: int64(size), From: &api.Source{Path: path, Version: version, Offset: int64(offset)}}
}

// parcel is a cut that can be sent many times.
type parcel struct {
	api.Cut
	body string
}

func parcelOf(edits ...edit) *parcel {
	p := &parcel{Cut: api.Cut{ID: api.NewID()}}
	var body strings.Builder
	for _, e := range edits {
		p.Changes = append(p.Changes, e.Change)
		body.WriteString(e.data)
	}
	p.body = body.String()
	return p
}

func (b *bench) send(run *access.Run, p *parcel) ([]api.Result, error) {
	result, err := b.Commits.Commit(b.ctx, run, &p.Cut, strings.NewReader(p.body))
	if err != nil {
		return nil, err
	}
	return result.Results, nil
}

func (b *bench) write(run *access.Run, e edit) (api.Result, error) {
	return b.Commits.Write(b.ctx, run, e.Change, strings.NewReader(e.data))
}

// commit sends a cut, all of whose changes must have that outcome.
func (b *bench) commit(run *access.Run, want api.Outcome, edits ...edit) []api.Result {
	b.t.Helper()
	results, err := b.send(run, parcelOf(edits...))
	if err != nil {
		b.t.Fatal(err)
	}
	b.expectOutcomes(results, slices.Repeat([]api.Outcome{want}, len(edits))...)
	return results
}

func (b *bench) expectOutcomes(results []api.Result, want ...api.Outcome) {
	b.t.Helper()
	if !slices.EqualFunc(results, want, func(r api.Result, o api.Outcome) bool { return r.Outcome == o }) {
		b.t.Fatalf("the results are %+v, want %v", results, want)
	}
}

func (b *bench) expectCode(err error, want api.Code) {
	b.t.Helper()
	if api.CodeOf(err) != want {
		b.t.Errorf("got %v (%q), want the code %q", err, api.CodeOf(err), want)
	}
}

// plain returns the workspace as any S3 client sees it, without the reserved area.
func (b *bench) plain() map[string]string {
	files := map[string]string{}
	for _, key := range b.S3.Keys(b.t, b.ws.Bucket, b.ws.Key("")) {
		if !strings.Contains(key, grant.Reserved+"/") {
			files[strings.TrimPrefix(key, b.ws.Key(""))] = string(must(b.S3.Direct.ReadAll(b.ctx, b.ws.Bucket, key)))
		}
	}
	return files
}

func (b *bench) expectPlain(want map[string]string) {
	b.t.Helper()
	if got := b.plain(); !maps.Equal(got, want) {
		b.t.Fatalf("the bucket has %v, want %v", brief(got), brief(want))
	}
}

func brief(files map[string]string) map[string]string {
	short := maps.Clone(files)
	for path, data := range short {
		if len(data) > 40 {
			short[path] = fmt.Sprintf("%d bytes, %.8s", len(data), digest(data))
		}
	}
	return short
}

func (b *bench) object(path string) storage.Object {
	return must(b.S3.Direct.Head(b.ctx, b.ws.Bucket, b.ws.Key(path)))
}

// reserved returns the keys in a directory of the reserved area.
func (b *bench) reserved(dir string) []string {
	return b.S3.Keys(b.t, b.ws.Bucket, b.ws.Key(grant.Reserved+"/"+dir+"/"))
}

// uploads returns the bucket's unfinished uploads. With no key named, MinIO lists those of all its buckets.
func (b *bench) uploads() []storage.Upload {
	return slices.DeleteFunc(must(b.S3.Direct.Uploads(b.ctx, b.ws.Bucket, "")), func(u storage.Upload) bool {
		return len(must(b.S3.Direct.Uploads(b.ctx, b.ws.Bucket, u.Key))) == 0
	})
}

func (b *bench) expectNoUploads() {
	b.t.Helper()
	if left := b.uploads(); len(left) > 0 {
		b.t.Fatalf("uploads were left unfinished: %v", left)
	}
	if known := must(b.ledger.Uploads(b.ctx)); len(known) > 0 {
		b.t.Fatalf("the ledger still has uploads: %v", known)
	}
}

func (b *bench) finish(runs ...*access.Run) {
	for _, run := range runs {
		check(b.ledger.FinishRun(b.ctx, run.ID, receipt.Exit{}, time.Now()))
	}
}

// probed has the gate probe the store, so that the next cut's requests are all its own.
func (b *bench) probed() {
	run := b.start(everything)
	b.commit(run, api.Published)
	b.finish(run)
	b.S3.Proxy.Forget()
}

// heldFiles returns what holder holds: each put's content as a viewing run reads it, and "-" for a deletion.
func (b *bench) heldFiles(holder *access.Run) map[string]string {
	viewer := b.start(everything)
	defer b.finish(viewer)
	viewer.View = &access.Run{ID: holder.ID, Claims: viewer.Claims, Rules: viewer.Rules}
	files := map[string]string{}
	for _, c := range must(b.Review.Held(b.ctx, viewer, api.HeldRequest{Run: holder.ID})) {
		switch c.Op {
		case api.OpPut:
			var ranges []api.Range
			for at := int64(0); at < c.Size; at += api.MaxRangeSize {
				ranges = append(ranges, api.Range{Source: api.Source{Path: c.Path, Version: c.Version, Offset: at}, Size: min(c.Size-at, api.MaxRangeSize)})
			}
			files[c.Path] = strings.Join(b.readRanges(viewer, ranges...), "")
		case api.OpDelete:
			files[c.Path] = "-"
		default:
			files[c.Path+"/"] = string(c.Op)
		}
	}
	return files
}

func (b *bench) expectHeld(holder *access.Run, want map[string]string) {
	b.t.Helper()
	if got := b.heldFiles(holder); !maps.Equal(got, want) {
		b.t.Fatalf("the run holds %v, want %v", brief(got), brief(want))
	}
}

func digest(data string) string {
	sum := sha256.Sum256([]byte(data))
	return hex.EncodeToString(sum[:])
}

// noise returns bytes in which no stretch repeats.
func noise(seed byte, size int) string {
	data := make([]byte, size)
	must(rand.NewChaCha8([32]byte{seed}).Read(data))
	return string(data)
}
