// Package index keeps what an S3 listing lacks: each file's mode, times, link target and digest, and where a pack holds
// a copy of it. The index is a set of immutable segments in the workspace's own bucket. It only annotates: the listing
// says what exists, and a record applies only to the version that it names. docs/internals/formats.md has the format.
package index

import (
	"context"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/pool"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

const (
	indexDir      = grant.Reserved + "/index/"
	packDir       = grant.Reserved + "/packs/v1/"
	segmentSuffix = ".segment"
	intentSuffix  = ".intent"

	cacheBytes        = 32 << 20 // for tables, and again for blocks
	recentWorkspaces  = 256
	rememberedSamples = 4096

	// Of one workspace's requests of a kind; further callers share the next.
	listingsAtOnce = 4
	writesAtOnce   = 2
)

// Index reads and writes the indexes of one store's workspaces. It is safe for concurrent use.
type Index struct {
	store  *storage.Store
	tables *cache[segmentID, *table]
	blocks *cache[blockID, []record]
	recent *lru.Cache[grant.Workspace, *view]

	runs   Runs
	vacant *lru.Cache[grant.Workspace, vacancy]
	// seenAt has the roots whose reserved areas listings have shown, and seenBelow the prefixes above those.
	seenAt, seenBelow *lru.Cache[grant.Workspace, struct{}]
	samples           *lru.Cache[grant.Workspace, *sample]

	listings *pool.Pool[grant.Workspace, struct{}, *view]
	intents  *pool.Pool[grant.Workspace, intention, *intent]
	segments *pool.Pool[grant.Workspace, []record, struct{}]

	// packRoom is taken by the packs that wait for their cut, until they are written.
	packRoom *semaphore.Weighted

	// grace is how long a segment outlives its successor's arrival. A listing is not atomic, but one that takes less
	// than this sees at least one of the two.
	grace time.Duration
	// abandoned is the age at which an intent is taken for a crash's, and a tombstone has done its work.
	abandoned time.Duration

	background context.Context
	stop       context.CancelFunc
	mu         sync.Mutex
	tasks      sync.WaitGroup
	// compacting has an entry while a workspace is compacted, which is true if another round is due.
	compacting map[grant.Workspace]bool
}

// New returns an Index, which must be closed. runs may be nil.
func New(store *storage.Store, runs Runs) *Index {
	ix := &Index{
		store:      store,
		tables:     newCache[segmentID, *table](cacheBytes),
		blocks:     newCache[blockID, []record](cacheBytes),
		recent:     byWorkspace[*view](recentWorkspaces),
		runs:       runs,
		vacant:     byWorkspace[vacancy](rememberedRoots),
		seenAt:     byWorkspace[struct{}](rememberedRoots),
		seenBelow:  byWorkspace[struct{}](rememberedRoots),
		samples:    byWorkspace[*sample](rememberedSamples),
		packRoom:   semaphore.NewWeighted(delayedPacked),
		grace:      2 * time.Second,
		abandoned:  time.Hour,
		compacting: map[grant.Workspace]bool{},
	}
	ix.background, ix.stop = context.WithCancel(context.Background())
	ix.listings = pool.New(ix.background, listingsAtOnce, func(ctx context.Context, ws grant.Workspace, _ []struct{}) (*view, error) {
		return ix.list(ctx, ws)
	})
	ix.intents = pool.New(ix.background, writesAtOnce, ix.putIntent)
	ix.segments = pool.New(ix.background, writesAtOnce, func(ctx context.Context, ws grant.Workspace, cuts [][]record) (struct{}, error) {
		return struct{}{}, ix.putSegment(ctx, ws, encodeSegment(slices.Concat(cuts...)))
	})
	return ix
}

func byWorkspace[V any](size int) *lru.Cache[grant.Workspace, V] {
	cache, _ := lru.New[grant.Workspace, V](size) // fails only for a size below 1
	return cache
}

// Close gives packs a moment to be written, and stops the tidying that follows cuts. A later cut takes up what is left.
func (ix *Index) Close() {
	ctx, cancel := context.WithTimeout(ix.background, packLinger)
	defer cancel()
	if ix.packRoom.Acquire(ctx, delayedPacked) == nil {
		ix.packRoom.Release(delayedPacked)
	}
	ix.mu.Lock()
	ix.stop()
	ix.mu.Unlock()
	ix.tasks.Wait()
}
