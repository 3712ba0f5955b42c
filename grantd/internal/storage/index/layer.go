package index

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
	"github.com/grantfs/grantfs/grantd/internal/storage"
)

// maxReloads bounds how often one lookup starts again because compaction has deleted a segment that it was reading.
const maxReloads = 5

// layer is the index that is kept at one root, as a snapshot has it. It is safe for concurrent use.
type layer struct {
	ix   *Index
	root grant.Workspace
	view atomic.Pointer[view]
	// prefetching is the load that began before anybody needed the layer, if there is one.
	prefetching sync.WaitGroup
}

// since returns a view that was requested no earlier than t.
func (l *layer) since(ctx context.Context, t time.Time) (*view, error) {
	if v := l.view.Load(); v != nil && !v.requested.Before(t) {
		return v, nil
	}
	v, err := l.ix.listings.Do(ctx, l.root, struct{}{})
	if err != nil {
		return nil, err
	}
	for {
		old := l.view.Load()
		if old != nil && old.requested.After(v.requested) || l.view.CompareAndSwap(old, v) {
			return v, nil
		}
	}
}

func (l *layer) lookup(ctx context.Context, since time.Time, keys []string) (map[string]versions, *view, error) {
	keys = slices.Compact(slices.Sorted(slices.Values(keys)))
	for range maxReloads {
		v, err := l.since(ctx, since)
		if err != nil {
			return nil, nil, err
		}
		found, err := l.ix.lookup(ctx, v, keys)
		if !storage.Gone(err) {
			return found, v, err
		}
		since = v.requested.Add(1)
	}
	return nil, nil, &api.Error{Code: api.CodeUnavailable, Message: "the attribute index of " + l.root.String() + " keeps changing"}
}
