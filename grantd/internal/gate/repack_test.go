package gate_test

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
	"github.com/grantfs/grantfs/integration/rig/s3server"
)

// objectsRead reads the tree through a new gate, and returns how many of its objects that took.
func (b *bench) objectsRead(tree map[string]string) int {
	b.restart()
	b.readTree(b.start(everything), tree)
	return b.S3.Proxy.Count(s3proxy.Is(s3proxy.Get), s3proxy.Not(s3proxy.Key(grant.Reserved)))
}

func TestTheFirstReadLeavesPacks(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	tree := sourceTree(100) // of which one is too large to pack
	b.seed(tree)
	expectEqual(t, "objects in the first read", b.objectsRead(tree), len(tree))
	expectEqual(t, "writes during it", b.S3.Proxy.Count(s3proxy.Is(s3proxy.Put)), 0)
	expectEqual(t, "objects in the second", b.objectsRead(tree), 1)
	expectEqual(t, "GETs in the second", b.S3.Proxy.Count(s3proxy.Is(s3proxy.Get)), 2)

	replaced := slices.Max(slices.Collect(maps.Keys(tree)))
	tree[replaced] = strings.Repeat("x", len(tree[replaced]))
	b.put(replaced, tree[replaced])
	expectEqual(t, "objects after a replacement", b.objectsRead(tree), 2)

	packs := b.reserved("packs")
	expectEqual(t, "packs", len(packs), 1)
	b.S3.Put(t, b.ws.Bucket, packs[0], strings.Repeat("\x00", 2<<20))
	expectEqual(t, "objects with a damaged pack", b.objectsRead(tree), len(tree))
	expectEqual(t, "objects in the read after that", b.objectsRead(tree), 1)

	later := time.Now().Add(8 * 24 * time.Hour)
	check(b.ledger.DropPacks(b.ctx, time.Now().Add(-time.Hour)))
	expectEqual(t, "objects before the packs' time is up", b.objectsRead(tree), 1)
	check(b.ledger.DropPacks(b.ctx, later))
	expectEqual(t, "objects once the ledger has dropped them", b.objectsRead(tree), len(tree))
	check(b.History.Expire(b.ctx, later))
	expectEqual(t, "packs after expiry", len(b.reserved("packs")), 0)
}

func TestPacksFollowAPauseInReading(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	b.opts.PackAfter = 50 * time.Millisecond
	b.restart()
	tree := sourceTree(100)
	b.seed(tree)
	run := b.start(everything)
	await(func() bool {
		b.readTree(run, tree)
		time.Sleep(2 * b.opts.PackAfter)
		return must(b.ledger.PackTotals(b.ctx, b.ws)).Files > 0
	})
}

func TestAPackShowsNothingHidden(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	tree := map[string]string{"open/secret": "hidden"}
	for i := range 70 {
		tree[fmt.Sprint("open/", i)] = fmt.Sprint("file ", i)
	}
	b.seed(tree)
	b.objectsRead(tree)
	b.restart()
	entries := b.tree(b.start(everything), api.Everything)
	secret, misnamed, tooLong := entries["open/secret"], entries["open/secret"], entries["open/9"]
	misnamed.Path = "open/1"
	tooLong.Size += secret.Size // the secret follows it in the pack
	got := b.read(b.start(grant.Scope{Read: []string{"**"}, Deny: []string{"secret"}}),
		secret, misnamed, tooLong, entries["open/2"], entries["open/3"], entries["open/4"])
	expectEqual(t, "the reads", got, []string{"!" + string(api.CodeNotFound), "!stale", "!invalid", "file 2", "file 3", "file 4"})
	expectEqual(t, "reads of the pack", b.S3.Proxy.Count(s3proxy.Is(s3proxy.Get), s3proxy.Key("/packs/")), 1)
}

func TestAReadPacksNoFileWithAKeyOfItsOwn(t *testing.T) {
	t.Parallel()
	b := newFurnishedBench(t, s3server.MinIO)
	tree := sourceTree(70)
	b.seed(tree)
	tree["encrypted"] = "under its own key"
	b.putWith("encrypted", tree["encrypted"], b.all)
	b.objectsRead(tree)
	expectEqual(t, "objects in the second read", b.objectsRead(tree), 2)
	if pack := must(b.S3.Direct.ReadAll(b.ctx, b.ws.Bucket, b.reserved("packs")[0])); strings.Contains(string(pack), tree["encrypted"]) {
		t.Error("the pack has the encrypted file")
	}
}

func TestReadsGoOnWhereNoPackCanBeWritten(t *testing.T) {
	t.Parallel()
	for name, prevent := range map[string]func(*bench){
		"refused": func(b *bench) {
			b.S3.Proxy.Inject(s3proxy.Status(http.StatusForbidden, "AccessDenied"), s3proxy.Is(s3proxy.Put, s3proxy.Create))
		},
		"full": func(b *bench) {
			check(b.ledger.SavePack(b.ctx, b.ws, []ledger.Packed{{Name: "name", Pack: "pack", Size: 1 << 30}}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			tree := sourceTree(70)
			b.seed(tree)
			prevent(b)
			b.objectsRead(tree)
			expectEqual(t, "objects in the second read", b.objectsRead(tree), len(tree))
			expectEqual(t, "packs", len(b.reserved("packs")), 0)
		})
	}
}
