package gate_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/internal/gate"
	"github.com/grantfs/grantfs/grantd/internal/ledger"
	"github.com/grantfs/grantfs/grantd/receipt"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

// mortalLedger takes no more writes once its grantd is dead.
type mortalLedger struct {
	gate.Ledger
	dead *atomic.Bool
}

var errDead = errors.New("grantd is dead")

func (l mortalLedger) unlessDead(write func() error) error {
	if l.dead.Load() {
		return errDead
	}
	return write()
}

func (l mortalLedger) Record(ctx context.Context, run string, r *ledger.CutRecord) error {
	return l.unlessDead(func() error { return l.Ledger.Record(ctx, run, r) })
}

func (l mortalLedger) SaveUpload(ctx context.Context, u ledger.Upload) error {
	return l.unlessDead(func() error { return l.Ledger.SaveUpload(ctx, u) })
}

func (l mortalLedger) DropUpload(ctx context.Context, token string) error {
	return l.unlessDead(func() error { return l.Ledger.DropUpload(ctx, token) })
}

// scenario seeds a workspace and returns a cut, with what the workspace and the held area must hold in the end.
type scenario func(b *bench) (p *parcel, plain, held map[string]string)

func everyKindOfChange(b *bench) (*parcel, map[string]string, map[string]string) {
	one, two, tail, trade := b.put("one", "1"), b.put("two", "22"), b.put("log", "log"), b.put("trade", "trade")
	return parcelOf(
			writeOf("new", "", "new"), putOf("trade/moved", "", stored("trade", trade, 0, 5)), mkdirOf("hollow", true),
			putOf("one", one, stored("two", two, 0, 2)), putOf("two", two, stored("one", one, 0, 1)),
			putOf("log", tail, stored("log", tail, 0, 3), inline(1)).sending("!"), deleteOf("trade", trade),
		),
		map[string]string{"new": "new", "trade/moved": "trade", "hollow/": "", "one": "22", "two": "1", "log": "log!"}, nil
}

var partsData = noise(3, mib)

func renameInParts(b *bench) (*parcel, map[string]string, map[string]string) {
	from := b.put("from", partsData)
	return parcelOf(putOf("to", "", stored("from", from, 0, mib)), deleteOf("from", from)), map[string]string{"to": partsData}, nil
}

func uploadInParts(*bench) (*parcel, map[string]string, map[string]string) {
	return parcelOf(putOf("big", "", api.Piece{Size: 8 * mib, Zero: true}, inline(3)).sending("end")),
		map[string]string{"big": strings.Repeat("\x00", 8*mib) + "end"}, nil
}

func conflictingCut(b *bench) (*parcel, map[string]string, map[string]string) {
	b.put("taken", "theirs")
	return parcelOf(writeOf("taken", "", "mine")), map[string]string{"taken": "theirs"}, map[string]string{"taken": "mine"}
}

// TestFaultAtEveryRequest makes each request of a cut fail in turn, in each way, and sends the cut until it is through.
func TestFaultAtEveryRequest(t *testing.T) {
	t.Parallel()
	for name, seed := range map[string]scenario{
		"every kind": everyKindOfChange, "rename": renameInParts, "upload": uploadInParts, "conflict": conflictingCut,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newBench(t)
			var dead atomic.Bool
			b.Close()
			b.Gate = gate.New(b.S3.Store, mortalLedger{b.ledger, &dead}, b.opts)
			b.probed()
			// After the request that it strikes, the store answers nothing that would be tried again.
			stop := func(grantdToo bool) s3proxy.Fault {
				return func(e s3proxy.Exchange) {
					b.S3.Proxy.Inject(s3proxy.Status(http.StatusForbidden, "Gone"))
					dead.Store(grantdToo)
					s3proxy.LostReply(e)
				}
			}
			busy := func(e s3proxy.Exchange) {
				if h := e.Request.Header; e.Request.Method != http.MethodGet && h.Get("If-Match")+h.Get("If-None-Match") != "" {
					s3proxy.Status(http.StatusConflict, "ConditionalRequestConflict")(e)
				} else {
					s3proxy.SlowDown(e)
				}
			}
			for kind, fault := range map[string]s3proxy.Fault{
				"lost-reply": s3proxy.LostReply, "busy": busy, "store-dies": stop(false), "grantd-dies": stop(true),
			} {
				for n, struck := 1, true; struck; n++ {
					b.ws.Prefix = fmt.Sprint(kind, "-", n)
					struck = b.survive(seed, b.S3.Proxy.Inject(fault, s3proxy.Nth(n)), &dead, strings.HasSuffix(kind, "dies"))
				}
			}
		})
	}
}

// survive plays a scenario under a fault, and reports whether the fault struck.
func (b *bench) survive(seed scenario, fault *s3proxy.Rule, dead *atomic.Bool, fatal bool) bool {
	p, plain, held := seed(b)
	run := b.start(everything)
	defer b.finish(run)
	results, err := b.send(run, p)
	if err != nil && !fatal {
		b.t.Fatalf("%s: one failed request failed the cut: %v", b.ws, err)
	}
	struck := fault.Hits() > 0
	for range 2 { // the index's background work may meet the fault just now
		b.S3.Proxy.Heal()
		dead.Store(false)
		if err != nil {
			results, err = b.send(run, p)
		}
	}
	if err != nil {
		b.t.Fatalf("%s: %v", b.ws, err)
	}

	b.expectPlain(plain)
	b.expectNoUploads()
	if held != nil {
		b.expectHeld(run, held)
		return struck
	}
	files := 0
	for i, c := range p.Changes {
		if results[i].Outcome != api.Published {
			b.t.Fatalf("%s: %s is %+v", b.ws, c.Path, results[i])
		}
		if c.Op != api.OpPut {
			continue
		}
		files++
		entries := must(b.View.Stat(b.ctx, run, api.StatRequest{Paths: []string{c.Path}}))
		if len(entries) != 1 || entries[0].Version != results[i].Version || entries[0].Attr != c.Attr {
			b.t.Fatalf("%s: %s has the result %+v, and is shown as %+v", b.ws, c.Path, results[i], entries)
		}
		if c.Content[0].From == nil && results[i].SHA256 != digest(plain[c.Path]) {
			b.t.Fatalf("%s: %s has the digest %q", b.ws, c.Path, results[i].SHA256)
		}
	}
	if events := b.events(run, receipt.Published); len(events) != files {
		b.t.Fatalf("%s: %d files have the events %+v", b.ws, files, events)
	}
	return struck
}

func TestResentCutKnowsItsWorkUnderALaterWrite(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	var dead atomic.Bool
	b.Close()
	b.Gate = gate.New(b.S3.Store, mortalLedger{b.ledger, &dead}, b.opts)
	b.probed()
	dead.Store(true)
	run, p := b.start(everything), parcelOf(writeOf("f", "", "first"))
	if _, err := b.send(run, p); !errors.Is(err, errDead) {
		t.Fatal(err)
	}
	b.restart()
	first := b.object("f").ETag
	b.commit(b.start(everything), api.Published, writeOf("f", first, "second").with(func(c *api.Change) { c.Attr.Mtime = 2 }))
	if r := must(b.send(run, p))[0]; r.Outcome != api.Published || r.Version != first {
		t.Errorf("the result is %+v", r)
	}
	b.expectPlain(map[string]string{"f": "second"})
	if e := b.tree(run, 0)["f"]; e.Mtime != 2 {
		t.Errorf("the later write is shown as %+v", e)
	}
}

func TestUndoRestoresTheTypeThatACrashedCutReplaced(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	typed := func(base, kind string) edit {
		return writeOf("f", base, kind).with(func(c *api.Change) { c.ContentType = kind })
	}
	old := b.commit(b.start(everything), api.Published, typed("", "text/x-old"))[0].Version
	var dead atomic.Bool
	b.Close()
	b.Gate = gate.New(b.S3.Store, mortalLedger{b.ledger, &dead}, b.opts)
	b.probed()
	dead.Store(true)
	run, p := b.start(everything), parcelOf(typed(old, "text/x-new"))
	if _, err := b.send(run, p); !errors.Is(err, errDead) {
		t.Fatal(err)
	}
	b.restart()
	must(b.send(run, p))
	b.undo(run, false)
	b.expectPlain(map[string]string{"f": "text/x-old"})
	expectEqual(t, "the content type", b.object("f").ContentType, "text/x-old")
}
