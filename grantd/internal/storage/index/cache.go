package index

import (
	"context"
	"fmt"
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/sync/singleflight"

	"github.com/grantfs/grantfs/grantd/internal/fair"
)

// cache is an LRU that is bounded in bytes.
type cache[K comparable, V any] struct {
	mu    sync.Mutex
	items *simplelru.LRU[K, sized[V]]
	// free is how many more bytes fit.
	free    int
	loading singleflight.Group
}

type sized[V any] struct {
	value V
	bytes int
}

func newCache[K comparable, V any](bytes int) *cache[K, V] {
	c := &cache[K, V]{free: bytes}
	c.items, _ = simplelru.NewLRU(math.MaxInt, func(_ K, w sized[V]) { c.free += w.bytes }) // fails only for a size below 1
	return c
}

func (c *cache[K, V]) get(key K) (V, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	w, ok := c.items.Get(key)
	return w.value, ok
}

// load returns the key's value. Callers that miss it at the same time share one call of f, which also returns the value's
// size. f is not cancelled with ctx, since other callers may be waiting for it.
func (c *cache[K, V]) load(ctx context.Context, key K, f func(context.Context) (V, int, error)) (V, error) {
	value, ok := c.get(key)
	if ok {
		return value, nil
	}
	loaded := c.loading.DoChan(fmt.Sprintf("%#v", key), func() (any, error) {
		if value, ok := c.get(key); ok { // a load has ended since the miss
			return value, nil
		}
		value, bytes, err := f(fair.ForAll(context.WithoutCancel(ctx)))
		if err == nil {
			c.add(key, value, bytes)
		}
		return value, err
	})
	select {
	case result := <-loaded:
		return result.Val.(V), result.Err
	case <-ctx.Done():
		return value, ctx.Err()
	}
}

func (c *cache[K, V]) add(key K, value V, bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.items.Remove(key)
	c.items.Add(key, sized[V]{value, bytes})
	c.free -= bytes
	for c.free < 0 {
		c.items.RemoveOldest()
	}
}
