package chunk

import (
	"container/list"
	"fmt"
	"slices"
	"sync"
	"time"

	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/predict"
	"mstore/merkle"
)

const (
	// spareBytes is what a BaseCache keeps beyond the bases of one chunk.
	spareBytes = 32 << 20
	// BaseCacheBytes is the most that a BaseCache holds, beside a few chunks for each goroutine that uses it.
	BaseCacheBytes = predict.MaxBaseBytes + spareBytes
	// manyBases is where a chunk's bases start to count as a whole tensor. One such set is in use at a time.
	manyBases = 8
	// cacheLife is how long a BaseCache outlasts its last use. It bridges the requests of a ranged
	// download, and is short enough that damage to a base does not stay hidden.
	cacheLife = 5 * time.Second
)

// A BaseCache holds the decoded bases of predicted chunks. Each chunk of a transposed matrix needs
// all chunks of its source, which are thus decoded once, by all who wait for them. The zero value is ready.
type BaseCache struct {
	mu      sync.Mutex
	changed sync.Cond
	bases   map[merkle.ID]*cachedBase
	unused  list.List // of the *cachedBase that nobody uses, the oldest first
	bytes   int       // of all of them
	largest int       // the most bytes that one chunk has needed
	users   int
	expiry  *time.Timer

	many      []merkle.ID // the many bases that are in use
	manyUsers int
}

type cachedBase struct {
	codec.Chunk
	id              merkle.ID
	loading, loaded bool
	users           int
	inUnused        *list.Element
}

// A LoadFunc reads one of a chunk's bases with the Scratch that was given to [BaseCache.With]. It takes buf over.
type LoadFunc func(id merkle.ID, buf []byte) (codec.Chunk, error)

// With calls use with the chunks ids, which it must neither change nor keep. load may call With again.
func (c *BaseCache) With(s *Scratch, ids []merkle.ID, load LoadFunc, use func(bases []codec.Chunk) error) error {
	if len(ids) > predict.MaxBases {
		return fmt.Errorf("a chunk has %d bases: %w", len(ids), codec.ErrCorrupt)
	}
	// A base may be predicted too. Whoever is loading one never waits for another goroutine, so no two wait for each other.
	mayWait := !s.loadingBase
	exclusive := mayWait && len(ids) > manyBases
	wanted := c.acquire(ids, exclusive)
	defer c.release(wanted, exclusive)

	s.loadingBase = true
	bases, err := c.loadAll(wanted, load, mayWait)
	s.loadingBase = !mayWait
	if err != nil {
		return err
	}
	return use(bases)
}

func (c *BaseCache) acquire(ids []merkle.ID, exclusive bool) []*cachedBase {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bases == nil {
		c.bases, c.changed.L = map[merkle.ID]*cachedBase{}, &c.mu
	}
	if exclusive {
		for c.manyUsers > 0 && !slices.Equal(c.many, ids) {
			c.changed.Wait()
		}
		c.many = append(c.many[:0], ids...)
		c.manyUsers++
	}
	c.users++
	wanted := make([]*cachedBase, len(ids))
	for i, id := range ids {
		b := c.bases[id]
		if b == nil {
			b = &cachedBase{id: id}
			c.bases[id] = b
		} else if b.users == 0 {
			c.unused.Remove(b.inUnused)
		}
		b.users++
		wanted[i] = b
	}
	return wanted
}

// loadAll first loads what nobody else is loading, and then waits for the rest.
func (c *BaseCache) loadAll(wanted []*cachedBase, load LoadFunc, mayWait bool) ([]codec.Chunk, error) {
	bases, done := make([]codec.Chunk, len(wanted)), make([]bool, len(wanted))
	size := 0
	for _, lastPass := range []bool{false, true} {
		for i, b := range wanted {
			if done[i] {
				continue
			}
			var err error
			bases[i], done[i], err = c.get(b, load, lastPass && mayWait, size)
			if err == nil && !done[i] && lastPass {
				bases[i], err = load(b.id, nil)
			}
			if err != nil {
				return nil, err
			}
			size += len(bases[i].Data)
			if size > predict.MaxBaseBytes {
				return nil, fmt.Errorf("a chunk's bases are too large: %w", codec.ErrCorrupt)
			}
		}
	}
	return bases, nil
}

// get returns a base, and reports false if another goroutine is loading it and wait is not set.
// size is that of the caller's other bases so far.
func (c *BaseCache) get(b *cachedBase, load LoadFunc, wait bool, size int) (_ codec.Chunk, ok bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for b.loading && wait {
		c.changed.Wait()
	}
	if b.loading || b.loaded {
		return b.Chunk, b.loaded, nil
	}
	b.loading, c.largest = true, max(c.largest, size)
	buf := c.evict()
	c.mu.Unlock()
	loaded, err := load(b.id, buf)
	c.mu.Lock()
	b.loading = false
	c.changed.Broadcast()
	if err != nil {
		return codec.Chunk{}, false, err
	}
	b.Chunk, b.loaded = loaded, true
	c.bytes += cap(loaded.Data)
	return loaded, true, nil
}

// evict makes room for one more base, and returns a buffer that this has freed, if any.
func (c *BaseCache) evict() (buf []byte) {
	for c.bytes > c.largest+spareBytes && c.unused.Len() > 0 {
		oldest := c.unused.Remove(c.unused.Front()).(*cachedBase)
		delete(c.bases, oldest.id)
		c.bytes -= cap(oldest.Data)
		buf = oldest.Data
	}
	return buf
}

func (c *BaseCache) release(wanted []*cachedBase, exclusive bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, b := range wanted {
		b.users--
		if b.users == 0 && b.loaded {
			b.inUnused = c.unused.PushBack(b)
		} else if b.users == 0 {
			delete(c.bases, b.id)
		}
	}
	if exclusive {
		c.manyUsers--
		c.changed.Broadcast()
	}
	c.users--
	if c.expiry == nil {
		c.expiry = time.AfterFunc(cacheLife, c.Clear)
	}
	c.expiry.Reset(cacheLife)
}

// Clear drops every base, unless some are in use.
func (c *BaseCache) Clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.users == 0 {
		clear(c.bases)
		c.unused.Init()
		c.bytes, c.largest = 0, 0
	}
}
