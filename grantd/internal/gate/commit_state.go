package gate

import (
	"context"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"
)

const (
	rememberedHeldLogs = 16
	rememberedPins     = 1 << 15
)

// writeState is what all of a gate's writes share.
type writeState struct {
	// A caller locks runs first and keys second. Keys are whole, bucket included, so nested workspaces meet there,
	// and no key has the name of a run.
	runs, keys lockTable
	memory     *semaphore.Weighted
	// lendRoom bounds the bytes that cuts keep of the versions that they have bundled, and those that wait to share a cut.
	lendRoom *semaphore.Weighted
	sharing  sharing
	// uploading has the tokens of the uploads that are under way here. The ledger knows which are on other replicas.
	uploading sync.Map
	// heldLogs has states by their log's latest key and length, for runs that view another and ask with every listing.
	heldLogs *lru.Cache[string, *heldState]
	priors   *lru.Cache[string, []Prior]
	// pinned has recent pins by their history locks. It is only a hint.
	pinned *lru.Cache[string, pin]

	// probes has the probe of each bucket.
	probes *lru.Cache[string, *probe]
	// setbacks is by bucket and key, or by run.
	setbacks *lru.Cache[string, setbacks]

	background sync.WaitGroup
	lifetime   context.Context
	stop       context.CancelFunc
}

func newWriteState(ledger Ledger) *writeState {
	w := &writeState{memory: semaphore.NewWeighted(writeMemory), lendRoom: semaphore.NewWeighted(lentBytes)}
	w.runs.ledger, w.keys.ledger = ledger, ledger
	w.sharing.gathering, w.sharing.cuts = map[writer]*party{}, map[writer]int{}
	w.heldLogs, _ = lru.New[string, *heldState](rememberedHeldLogs) // fails only for a size below 1
	w.priors, _ = lru.New[string, []Prior](rememberedPriors)
	w.pinned, _ = lru.New[string, pin](rememberedPins)
	w.probes, _ = lru.New[string, *probe](rememberedWorkspaces)
	w.setbacks, _ = lru.New[string, setbacks](rememberedSetbacks)
	w.lifetime, w.stop = context.WithCancel(context.Background())
	return w
}

func (w *writeState) close() {
	w.stop()
	w.background.Wait()
}
