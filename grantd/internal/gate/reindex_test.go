package gate_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/gate"
	"github.com/grantfs/grantfs/integration/rig/s3proxy"
)

// nest publishes a file d/f in each of n workspaces inside the bench's, and gives the bench a cold gate.
func (b *bench) nest(n int) {
	outer := b.ws
	for i := range n {
		b.ws.Prefix = outer.Key(fmt.Sprint("w", i))
		b.commit(b.start(everything), api.Published, writeOf("d/f", "", "x"))
	}
	b.ws = outer
	b.Close()
	b.Gate = gate.New(b.S3.Store, b.ledger, gate.Options{Runs: b.ledger})
}

func TestTheLedgerFindsTheIndexesInsideAWorkspace(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	b.nest(12)
	run := b.start(everything)
	for i := range 12 {
		path := fmt.Sprintf("w%d/d/f", i)
		expectEqual(t, path, must(b.View.Stat(b.ctx, run, api.StatRequest{Paths: []string{path}}))[0].Attr, fileAttr)
	}
}

func TestAnIndexInsideAWorkspaceIsListedBesideTheDirectory(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	b.nest(2)
	// Each waits for all the others: the directory, the two prefixes above, the workspace, and the two inside it.
	var together sync.WaitGroup
	together.Add(6)
	b.S3.Proxy.Inject(s3proxy.Before(func() { together.Done(); together.Wait() }), s3proxy.Is(s3proxy.List), s3proxy.First(6))
	expectEqual(t, "the attributes", b.listings(b.start(everything), 0, "w1/d")["w1/d"].Entries[0].Attr, fileAttr)
}

func TestADamagedIndexInAHiddenDirectoryDoesNotShow(t *testing.T) {
	t.Parallel()
	b := newBench(t)
	b.nest(2)
	b.put("w0/.grantfs/index/x.segment", "damaged")
	expectEqual(t, "the attributes", b.tree(b.start(grant.Scope{Read: []string{"w1"}}), api.Everything)["w1/d/f"].Attr, fileAttr)
	_, err := b.View.Stat(b.ctx, b.start(everything), api.StatRequest{Paths: []string{"w0/d/f"}})
	if err == nil || !strings.Contains(err.Error(), "x.segment") {
		t.Errorf("a file below the damaged index gives %v", err)
	}
}
