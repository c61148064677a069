// Package cache keeps the most recently used values within a number of bytes.
package cache

import (
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// A Cache is safe for concurrent use.
type Cache[K comparable, V any] struct {
	mu          sync.Mutex
	values      *simplelru.LRU[K, sized[V]]
	used, limit int
}

type sized[V any] struct {
	value V
	size  int
}

// New returns a cache whose values' sizes add up to limit at most.
func New[K comparable, V any](limit int) *Cache[K, V] {
	c := &Cache[K, V]{limit: limit}
	// It fails only for a count below 1.
	c.values, _ = simplelru.NewLRU(math.MaxInt, func(_ K, old sized[V]) { c.used -= old.size })
	return c
}

// Get returns the value under key, and whether there is one.
func (c *Cache[K, V]) Get(key K) (V, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	found, ok := c.values.Get(key)
	return found.value, ok
}

// Add keeps a value that takes size bytes, unless that is more than the whole limit.
func (c *Cache[K, V]) Add(key K, value V, size int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.values.Remove(key)
	if size > c.limit {
		return
	}
	c.values.Add(key, sized[V]{value, size})
	c.used += size
	for c.used > c.limit {
		c.values.RemoveOldest()
	}
}
