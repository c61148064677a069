package web

import (
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"mstore/merkle"
)

// Memory is a Site's share of its server's budget. Beyond it lie the tasks at work and
// their latest results, one of each kind, which grow with a version or with the store.
const Memory = 4*cacheBytes + maxPages*pageBytes

const (
	cacheBytes = 16 << 20 // for each of the histories, the contents, and the two kinds of comparison
	maxPages   = 8        // that are being drawn or sent at once
	pageBytes  = 4 << 20
	maxJobs    = 32 // of one kind, at work or in line
)

// A cache keeps the values that were used last, within cacheBytes. It keeps the
// newest whatever its size, or a page that waits for it would wait for ever.
type cache[K comparable, V any] struct {
	sizeOf func(V) int

	mu     sync.Mutex
	values *simplelru.LRU[K, V]
	bytes  int
}

func newCache[K comparable, V any](sizeOf func(V) int) *cache[K, V] {
	const perValue = 512
	c := &cache[K, V]{sizeOf: func(v V) int { return perValue + sizeOf(v) }}
	c.values, _ = simplelru.NewLRU(math.MaxInt, func(_ K, v V) { c.bytes -= c.sizeOf(v) }) // fails only for a size below 1
	return c
}

func (c *cache[K, V]) get(key K) (V, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.values.Get(key)
}

func (c *cache[K, V]) add(key K, value V) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.values.Remove(key)
	c.values.Add(key, value)
	c.bytes += c.sizeOf(value)
	for c.bytes > cacheBytes && c.values.Len() > 1 {
		c.values.RemoveOldest()
	}
}

func (h history) size() (size int) {
	const perVersion, perString = 512, 48
	for _, e := range h.log {
		size += perVersion/2 + len(e.Who) + len(e.Summary) + len(merkle.ID{})*(len(e.Roots)+len(e.Removed))
	}
	for _, info := range h.versions {
		size += perVersion + len(info.Message)
		for _, tag := range info.Tags {
			size += perString + len(tag)
		}
		for key, value := range info.Labels {
			size += 2*perString + len(key) + len(value)
		}
	}
	return size
}

func (c *contents) size() (size int) {
	const perEntry = 96
	for _, list := range [][]merkle.Entry{c.files, c.tensors} {
		for _, e := range list {
			size += perEntry + len(e.Key)
		}
	}
	return size
}

func (c *comparison) size() int {
	const perTensor, perFile = 1024, 64 // with its two sides, its statistics and its cell
	size := (c.tensors + len(c.layers)) * perTensor
	for _, t := range c.ranked {
		size += len(t.Name)
	}
	for _, f := range c.Files {
		size += perFile + len(f.Path)
	}
	return size
}

// size makes each measurement of the store replace the one before.
func (*storeUsage) size() int { return cacheBytes }
