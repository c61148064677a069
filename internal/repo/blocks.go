package repo

import (
	"cmp"
	"context"
	"slices"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"

	"mstore/internal/chunk"
	"mstore/internal/repo/backend"
	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
)

// On a distant backend every request costs time and money, so chunks are read a
// block of their pack at a time. A version's chunks lie in the order of its
// files, and are mostly wanted in that order.
const (
	blockSize    = 2 << 20
	cachedBlocks = 80 // one for each sparse link of the longest chain, and a few for each dense one
	readAhead    = 6
	maxGap       = 16 << 10 // of unwanted bytes in a planned block
	loneReads    = 4        // small copies read by themselves, before an unplanned block seems worth it
)

// An extent is a range of a pack.
type extent struct {
	pack       pack.Name
	start, end int64
}

// A blockCache is a backend for reading the chunks of packs.
type blockCache struct {
	backend.Backend
	mu      sync.Mutex
	blocks  *lru.Cache[extent, *block]
	touched *lru.Cache[extent, int]
	planned map[pack.Name][]extent // in rising order
}

type block struct {
	done chan struct{}
	data []byte
	err  error
}

func newBlockCache(b backend.Backend) *blockCache {
	c := &blockCache{Backend: b}
	c.blocks, _ = lru.New[extent, *block](cachedBlocks) // it fails only for a size below 1
	c.touched, _ = lru.New[extent, int](cachedBlocks)
	return c
}

// plan cuts the blocks to fit the copies that are about to be read.
func (c *blockCache) plan(copies []index.Copy) {
	slices.SortFunc(copies, func(a, b index.Copy) int { return cmp.Compare(a.Offset, b.Offset) })
	planned := map[pack.Name][]extent{}
	for _, copied := range copies {
		list, end := planned[copied.Pack], copied.Offset+int64(copied.Stored)
		n := len(list) - 1
		if n >= 0 && copied.Offset <= list[n].end+maxGap && end <= max(list[n].end, list[n].start+blockSize) {
			list[n].end = end
		} else {
			planned[copied.Pack] = append(list, extent{copied.Pack, copied.Offset, end})
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.planned = planned
}

// extents returns the blocks that hold a copy, and then those worth starting on
// now. It returns none if the copy is better read by itself.
func (c *blockCache) extents(copied *index.Copy) (list []extent) {
	start, end := copied.Offset, copied.Offset+int64(copied.Stored)
	dense := chunk.DeltaWork(copied.Stored, copied.Size) == chunk.DenseWork && copied.Stored > maxGap
	ahead := 0
	if dense { // a block of sparse deltas lasts long enough
		ahead = readAhead
	}
	list = c.planned[copied.Pack]
	i, _ := slices.BinarySearchFunc(list, end, func(e extent, end int64) int { return cmp.Compare(e.end, end) })
	if i < len(list) && list[i].start <= start {
		return list[i:min(len(list), i+1+ahead)]
	}
	first, last := start/blockSize, (end-1)/blockSize
	if last > first { // reading on from one block into the next is the sign of a long run
		last += int64(ahead)
	}
	list = nil
	for n := first; n <= last && n*blockSize < copied.ChunksEnd; n++ {
		list = append(list, extent{copied.Pack, n * blockSize, min((n+1)*blockSize, copied.ChunksEnd)})
	}
	if len(list) > 0 && !dense && !c.blocks.Contains(list[0]) {
		touches, _ := c.touched.Get(list[0])
		c.touched.Add(list[0], touches+1)
		if touches < loneReads {
			return nil
		}
	}
	return list
}

// start returns the copy's extents, and their blocks, which are loaded or on their way.
func (c *blockCache) start(ctx context.Context, copied *index.Copy) (extents []extent, blocks []*block) {
	c.mu.Lock()
	defer c.mu.Unlock()
	extents = c.extents(copied)
	for _, e := range extents {
		b, ok := c.blocks.Get(e)
		if !ok {
			b = &block{done: make(chan struct{}), data: make([]byte, e.end-e.start)}
			c.blocks.Add(e, b)
			go func() {
				defer close(b.done)
				b.err = c.ReadAt(ctx, e.pack.Path(), b.data, e.start)
				if b.err != nil {
					c.blocks.Remove(e)
				}
			}()
		}
		blocks = append(blocks, b)
	}
	return extents, blocks
}

// read fills p with a copy's bytes, checked against their checksum. If it reports false,
// the caller should read just the copy, which also tells why if that cannot be done.
func (c *blockCache) read(ctx context.Context, copied *index.Copy, p []byte) bool {
	extents, blocks := c.start(ctx, copied)
	for i, filled := 0, 0; filled < len(p); i++ {
		if i == len(blocks) {
			return false
		}
		<-blocks[i].done
		if blocks[i].err != nil {
			return false
		}
		filled += copy(p[filled:], blocks[i].data[copied.Offset+int64(filled)-extents[i].start:])
	}
	// The link may have garbled what is sound in the store.
	for tries := 3; pack.Checksum(p) != copied.CRC; tries-- {
		if tries == 0 || c.ReadAt(ctx, copied.Pack.Path(), p, copied.Offset) != nil {
			return false
		}
	}
	return true
}
