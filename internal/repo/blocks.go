package repo

import (
	"context"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"

	"mstore/internal/backend"
	"mstore/internal/index"
	"mstore/internal/pack"
)

// On a distant backend every request costs time and money, so chunks are read a
// block of their pack at a time. A version's chunks lie in the order of its
// files, and are mostly wanted in that order.
const (
	blockSize    = 2 << 20
	cachedBlocks = 80 // one for each sparse link of the longest chain, and a few for each dense one
	readAhead    = 6
)

type blockKey struct {
	pack   pack.Name
	number int64
}

// A blockCache is a backend for reading the chunks of packs.
type blockCache struct {
	backend.Backend
	mu     sync.Mutex
	blocks *lru.Cache[blockKey, *block]
}

type block struct {
	done chan struct{}
	data []byte
	err  error
}

func newBlockCache(b backend.Backend) *blockCache {
	blocks, _ := lru.New[blockKey, *block](cachedBlocks) // it fails only for a size below 1
	return &blockCache{Backend: b, blocks: blocks}
}

// start returns a block that is loaded or on its way. end is where the pack's chunks end.
func (c *blockCache) start(ctx context.Context, key blockKey, end int64) *block {
	c.mu.Lock()
	defer c.mu.Unlock()
	b, ok := c.blocks.Get(key)
	if !ok {
		b = &block{done: make(chan struct{}), data: make([]byte, min(blockSize, end-key.number*blockSize))}
		c.blocks.Add(key, b)
		go func() {
			defer close(b.done)
			if b.err = c.ReadAt(ctx, key.pack.Path(), b.data, key.number*blockSize); b.err != nil {
				c.blocks.Remove(key)
			}
		}()
	}
	return b
}

// read fills p with a copy's bytes. It reports false if that failed in any way,
// and the caller should then read just the copy, to learn why.
func (c *blockCache) read(ctx context.Context, copied *index.Copy, p []byte) bool {
	if !c.readBlocks(ctx, copied, p) {
		return false
	}
	// The link may have garbled what is sound in the store.
	for tries := 3; pack.Checksum(p) != copied.CRC; tries-- {
		if tries == 0 || c.ReadAt(ctx, copied.Pack.Path(), p, copied.Offset) != nil {
			return false
		}
	}
	return true
}

func (c *blockCache) readBlocks(ctx context.Context, copied *index.Copy, p []byte) bool {
	last := (copied.ChunksEnd - 1) / blockSize
	if linkWork(copied.Stored, copied.Size) < denseWork {
		last = 0 // a block of sparse deltas lasts long enough
	}
	for offset := copied.Offset; len(p) > 0; {
		number := offset / blockSize
		if offset >= copied.ChunksEnd {
			return false
		}
		b := c.start(ctx, blockKey{copied.Pack, number}, copied.ChunksEnd)
		// Reading on from one block into the next is the sign of a long run.
		for ahead := number + 1; offset > copied.Offset && ahead <= min(last, number+readAhead); ahead++ {
			c.start(ctx, blockKey{copied.Pack, ahead}, copied.ChunksEnd)
		}
		if <-b.done; b.err != nil {
			return false
		}
		n := copy(p, b.data[offset%blockSize:])
		p, offset = p[n:], offset+int64(n)
	}
	return true
}
