package source

import (
	"bytes"
	"container/list"
	"context"
	"sync"
	"time"

	"mstore/internal/chunk"
	"mstore/merkle"
)

const (
	// headStart is how much longer a Cache keeps a chunk that has not been read to its end.
	headStart = time.Second
	// entryOverhead is about what a cached takes beside its data.
	entryOverhead = 384
)

// A Cache keeps decoded and checked chunks for readers that take them in small pieces. A reader copies
// its piece out, and holds nothing between two reads. So no reader, however slow, keeps memory or
// a decoder from another. Readers of one chunk share its decoding. A Cache is safe for concurrent use.
type Cache struct {
	limit int
	pool  chunk.Pool
	// Work that can wait takes one of these turns first, so that it never queues before other work.
	aheadTurns, againTurns chan struct{}

	mu                   sync.Mutex
	chunks               map[merkle.Chunk]*cached
	finished, unfinished list.List // of the decoded chunks, the least recently used first
	bytes                int       // of both lists
	unfinishedBytes      int
}

type cached struct {
	merkle.Chunk
	ready chan struct{} // closed once decoding has ended

	mu   sync.RWMutex
	data []byte // nil if decoding has failed, and once it is evicted

	// The Cache's lock guards these.
	memory int
	list   *list.List // nil if it is in none
	place  *list.Element
	used   time.Time
}

// NewCache returns a Cache that keeps up to limit bytes, and decodes with the Scratches of pool.
func NewCache(limit int, pool chunk.Pool) *Cache {
	return &Cache{
		limit: limit, pool: pool, chunks: map[merkle.Chunk]*cached{},
		aheadTurns: make(chan struct{}, cap(pool)), againTurns: make(chan struct{}, max(1, cap(pool)/2)),
	}
}

// Read copies a chunk's bytes from offset on into p, and returns how many. If the chunk is not there, it comes from src.
func (c *Cache) Read(ctx context.Context, src Source, wanted merkle.Chunk, p []byte, offset int) (int, error) {
	n, _, err := c.read(ctx, src, wanted, p, offset, nil)
	return n, err
}

// read takes one of turns, unless that is nil, before it decodes. It reports whether the chunk was there at once.
func (c *Cache) read(ctx context.Context, src Source, wanted merkle.Chunk, p []byte, offset int, turns chan struct{}) (n int, hit bool, err error) {
	finishes := offset+len(p) >= wanted.Size
	for hit = true; ; hit = false {
		e, decoding := c.find(wanted, finishes)
		if e == nil {
			decoded, err := c.decode(ctx, src, wanted, turns, func(data []byte) (finished bool) {
				n = copy(p, data[offset:])
				return finishes
			})
			if decoded || err != nil {
				return n, false, err
			}
			continue
		}
		if decoding {
			select {
			case <-e.ready:
				continue // if it has failed, that may have been for the other reader's own reasons
			case <-ctx.Done():
				return 0, false, context.Cause(ctx)
			}
		}
		if n, ok := e.copyTo(p, offset); ok {
			return n, hit, nil
		}
	}
}

// DecodeAhead decodes a chunk that will be read soon, unless the Cache is crowded with chunks that are
// being read. A failure is left for the reader to meet. The caller usually gives it a goroutine.
func (c *Cache) DecodeAhead(ctx context.Context, src Source, wanted merkle.Chunk) {
	if e, _ := c.find(wanted, false); e == nil && !c.crowded() {
		_, _ = c.decode(ctx, src, wanted, c.aheadTurns, func([]byte) (finished bool) { return false })
	}
}

// find returns nil for a chunk that is neither there nor being decoded.
func (c *Cache) find(wanted merkle.Chunk, finishes bool) (e *cached, decoding bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e = c.chunks[wanted]
	if e == nil || e.list == nil {
		return e, e != nil
	}
	c.unlist(e)
	c.enlist(e, finishes)
	return e, false
}

func (c *Cache) crowded() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.unfinishedBytes > c.limit/2 && time.Since(oldest(&c.unfinished).used) < headStart
}

// decode shows use a chunk, and then keeps it. It reports false if another goroutine has begun on the chunk first.
func (c *Cache) decode(ctx context.Context, src Source, wanted merkle.Chunk, turns chan struct{}, use func(data []byte) (finished bool)) (bool, error) {
	if turns != nil {
		select {
		case turns <- struct{}{}:
			defer func() { <-turns }()
		case <-ctx.Done():
			return false, context.Cause(ctx)
		}
	}
	var s *chunk.Scratch
	select {
	case s = <-c.pool:
		defer func() { c.pool <- s }()
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return false, context.Cause(ctx)
	}
	e := c.begin(wanted)
	if e == nil {
		return false, nil
	}
	defer close(e.ready)
	var err error
	if s.Plain, err = (Reader{Source: src}).Chunk(s, wanted, s.Plain); err != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.chunks, wanted)
		return true, err
	}
	c.keep(e, s, use(s.Plain))
	return true, nil
}

// begin returns nil if the chunk is there, or is being decoded.
func (c *Cache) begin(wanted merkle.Chunk) *cached {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.chunks[wanted] != nil {
		return nil
	}
	c.chunks[wanted] = &cached{Chunk: wanted, ready: make(chan struct{})}
	return c.chunks[wanted]
}

// keep moves a chunk out of s.Plain, and leaves an evicted buffer there.
func (c *Cache) keep(e *cached, s *chunk.Scratch, finished bool) {
	if cap(s.Plain) > 2*len(s.Plain) {
		e.data = bytes.Clone(s.Plain)
	} else {
		e.data, s.Plain = s.Plain, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	e.memory = cap(e.data) + entryOverhead
	for c.bytes > 0 && c.bytes+e.memory > c.limit {
		if buf := c.evict(); cap(buf) > cap(s.Plain) {
			s.Plain = buf
		}
	}
	c.enlist(e, finished)
}

// evict returns the buffer of the chunk that is least likely to be read again.
func (c *Cache) evict() []byte {
	e, unfinished := oldest(&c.finished), oldest(&c.unfinished)
	if e == nil || unfinished != nil && unfinished.used.Add(headStart).Before(e.used) {
		e = unfinished
	}
	c.unlist(e)
	delete(c.chunks, e.Chunk)
	e.mu.Lock()
	defer e.mu.Unlock()
	buf := e.data
	e.data = nil
	return buf
}

func oldest(l *list.List) *cached {
	if l.Len() == 0 {
		return nil
	}
	return l.Front().Value.(*cached)
}

func (c *Cache) enlist(e *cached, finished bool) {
	e.list = &c.finished
	if !finished {
		e.list = &c.unfinished
		c.unfinishedBytes += e.memory
	}
	e.place, e.used = e.list.PushBack(e), time.Now()
	c.bytes += e.memory
}

func (c *Cache) unlist(e *cached) {
	if e.list == &c.unfinished {
		c.unfinishedBytes -= e.memory
	}
	e.list.Remove(e.place)
	c.bytes -= e.memory
}

// copyTo reports false if the chunk has been evicted.
func (e *cached) copyTo(p []byte, offset int) (n int, ok bool) {
	e.mu.RLock()
	defer e.mu.RUnlock()
	if e.data == nil {
		return 0, false
	}
	return copy(p, e.data[offset:]), true
}
