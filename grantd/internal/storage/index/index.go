// Package index keeps what an S3 listing lacks: each file's mode, times, link target and digest, and where a pack holds
// a copy of it. The index is a set of immutable segments in the workspace's own bucket. It only annotates: the listing
// says what exists, and a record applies only to the version that it names. docs/internals/formats.md has the format.
//
// Before a cut writes files it stores an intent, which lists their paths. While an intent exists, readers take those files'
// attributes from the objects' own metadata. The cut ends by writing a segment and deleting the intent.
package index

import (
	"context"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/semaphore"

	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/fair"
	"github.com/grantfs/grantfs/grantd/internal/pool"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

const (
	indexDir      = grant.Reserved + "/index/"
	packDir       = grant.Reserved + "/packs/v1/"
	segmentSuffix = ".segment"
	intentSuffix  = ".intent"

	// cacheBytes bounds the cached tables, and again the cached blocks. It holds the records of some 50,000 files.
	cacheBytes = 32 << 20
	// A workspace that drops out of either of these caches costs a few requests more on its next use.
	recentWorkspaces = 256
	cachedSamples    = 4096

	// These bound one workspace's concurrent requests of a kind. Further callers are batched into the next request, so that
	// many small cuts do not each write a segment.
	listingsAtOnce = 4
	writesAtOnce   = 2
)

// Index reads and writes the indexes of one store's workspaces. It is safe for concurrent use.
type Index struct {
	store  *storage.Store
	tables *cache[segmentID, *table]
	blocks *cache[blockID, []record]
	recent *lru.Cache[grant.Workspace, *view]

	runs    Runs
	missing *lru.Cache[grant.Workspace, missingIndex]
	// seenAt has the roots at which a listing has shown a reserved area, and seenBelow the prefixes above those roots.
	seenAt, seenBelow *lru.Cache[grant.Workspace, struct{}]
	samples           *lru.Cache[grant.Workspace, *sample]

	listings *pool.Pool[grant.Workspace, struct{}, *view]
	intents  *pool.Pool[grant.Workspace, intentPart, *intent]
	segments *pool.Pool[grant.Workspace, []record, struct{}]

	// packMemory bounds the bytes of the packs that wait for their cut to finish.
	packMemory *semaphore.Weighted

	// grace is how long a segment outlives its successor's arrival. A listing is not atomic, but one that takes less
	// than this sees at least one of the two.
	grace time.Duration
	// intentTTL is the age at which an intent is assumed to be left by a crash, and at which a tombstone can be dropped. It is
	// far longer than any cut takes.
	intentTTL time.Duration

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
		missing:    byWorkspace[missingIndex](cachedRoots),
		seenAt:     byWorkspace[struct{}](cachedRoots),
		seenBelow:  byWorkspace[struct{}](cachedRoots),
		samples:    byWorkspace[*sample](cachedSamples),
		packMemory: semaphore.NewWeighted(maxDelayedBytes),
		grace:      2 * time.Second,
		intentTTL:  time.Hour,
		compacting: map[grant.Workspace]bool{},
	}
	ix.background, ix.stop = context.WithCancel(context.Background())
	ix.listings = pool.New(ix.background, listingsAtOnce, func(ctx context.Context, ws grant.Workspace, _ []struct{}) (*view, error) {
		return ix.list(fair.ForAll(ctx), ws)
	})
	ix.intents = pool.New(ix.background, writesAtOnce, ix.putIntent)
	ix.segments = pool.New(ix.background, writesAtOnce, func(ctx context.Context, ws grant.Workspace, cuts [][]record) (struct{}, error) {
		return struct{}{}, ix.putSegment(fair.ForAll(ctx), ws, encodeSegment(slices.Concat(cuts...)))
	})
	return ix
}

func byWorkspace[V any](size int) *lru.Cache[grant.Workspace, V] {
	cache, _ := lru.New[grant.Workspace, V](size) // fails only for a size below 1
	return cache
}

// Close gives packs a moment to be written, and stops the cleanup that follows cuts. A later cut takes up what is left.
func (ix *Index) Close() {
	ctx, cancel := context.WithTimeout(ix.background, packCloseTimeout)
	defer cancel()
	if ix.packMemory.Acquire(ctx, maxDelayedBytes) == nil {
		ix.packMemory.Release(maxDelayedBytes)
	}
	ix.mu.Lock()
	ix.stop()
	ix.mu.Unlock()
	ix.tasks.Wait()
}
