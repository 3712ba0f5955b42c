package index

import (
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// cache is an LRU that is bounded in bytes.
type cache[K comparable, V any] struct {
	mu    sync.Mutex
	items *simplelru.LRU[K, weighed[V]]
	room  int
}

type weighed[V any] struct {
	value V
	bytes int
}

func newCache[K comparable, V any](bytes int) *cache[K, V] {
	c := &cache[K, V]{room: bytes}
	c.items, _ = simplelru.NewLRU(math.MaxInt, func(_ K, w weighed[V]) { c.room += w.bytes }) // fails only for a size below 1
	return c
}

func (c *cache[K, V]) get(key K) (V, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	w, ok := c.items.Get(key)
	return w.value, ok
}

func (c *cache[K, V]) add(key K, value V, bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.items.Remove(key)
	c.items.Add(key, weighed[V]{value, bytes})
	for c.room -= bytes; c.room < 0; {
		c.items.RemoveOldest()
	}
}
