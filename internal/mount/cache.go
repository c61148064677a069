package mount

import (
	"bytes"
	"container/list"
	"sync"

	"mstore/internal/chunk"
	"mstore/internal/source"
	"mstore/merkle"
)

const (
	// aheadPerWorker keeps each core busy with chunks of the usual sizes.
	aheadPerWorker = 4 << 20
	// chunkOverhead is about what a cached takes beside its data.
	chunkOverhead = 512
)

// A chunkCache holds chunks from when they are decoded and checked until the kernel has read them, which
// it does in small pieces. From then on the page cache has them, so they are the first to go.
type chunkCache struct {
	limit  int64 // of bytes, apart from the chunks that are being read or decoded
	window int64 // how far one reader's chunks may be decoded ahead
	pool   chunk.Pool
	busy   sync.WaitGroup

	mu      sync.Mutex
	chunks  map[merkle.Chunk]*cached
	idle    list.List // of the decoded chunks that nobody uses, the next to go first
	bytes   int64     // of the decoded chunks
	queue   []*cached // to decode ahead
	queued  int64     // their bytes
	workers int       // that are emptying the queue
	decoded int64     // bytes, ever
}

type cached struct {
	merkle.Chunk
	reader  source.Reader
	started bool
	users   int
	unread  int // bytes
	inIdle  *list.Element

	ready chan struct{} // closed once the rest is set
	data  []byte
	err   error
}

func newChunkCache(limit int64) *chunkCache {
	c := &chunkCache{limit: limit, pool: chunk.NewPool(), chunks: map[merkle.Chunk]*cached{}}
	c.window = min(int64(cap(c.pool))*aheadPerWorker, limit/4)
	return c
}

// read copies a chunk's bytes from offset on into p, and returns how many.
func (c *chunkCache) read(r source.Reader, wanted merkle.Chunk, p []byte, offset int) (n int, err error) {
	c.mu.Lock()
	e := c.chunks[wanted]
	if e == nil {
		e = c.add(r, wanted)
	}
	mine := c.use(e)
	c.mu.Unlock()
	if mine {
		c.decode(e)
	}
	<-e.ready
	if e.err == nil {
		n = copy(p, e.data[offset:])
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	e.unread -= n
	c.release(e)
	return n, e.err
}

// decodeAhead starts on chunks, as far as there is room. Whoever reads one that failed tries again.
func (c *chunkCache) decodeAhead(r source.Reader, chunks []merkle.Chunk) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, wanted := range chunks {
		if c.chunks[wanted] != nil || c.queued >= c.limit/2 {
			continue
		}
		c.queue, c.queued = append(c.queue, c.add(r, wanted)), c.queued+int64(wanted.Size)+chunkOverhead
		// With no more workers than cores, a chunk that someone waits for is next in line.
		if c.workers < cap(c.pool) {
			c.workers++
			c.busy.Go(c.emptyQueue)
		}
	}
}

func (c *chunkCache) emptyQueue() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.queue) > 0 {
		e := c.queue[0]
		c.queue[0], c.queue, c.queued = nil, c.queue[1:], c.queued-int64(e.Size)-chunkOverhead
		if e.started {
			continue
		}
		c.use(e)
		c.mu.Unlock()
		c.decode(e)
		c.mu.Lock()
		c.release(e)
	}
	c.workers--
}

// close waits for the chunks that are being decoded ahead.
func (c *chunkCache) close() {
	c.mu.Lock()
	c.queue = nil
	c.mu.Unlock()
	c.busy.Wait()
}

func (c *chunkCache) add(r source.Reader, wanted merkle.Chunk) *cached {
	e := &cached{Chunk: wanted, reader: r, unread: wanted.Size, ready: make(chan struct{})}
	c.chunks[wanted] = e
	return e
}

// use keeps a chunk until it is released, and reports whether the caller is to decode it.
func (c *chunkCache) use(e *cached) (mustDecode bool) {
	if e.inIdle != nil {
		c.idle.Remove(e.inIdle)
		e.inIdle = nil
	}
	mustDecode = !e.started
	e.users, e.started = e.users+1, true
	return mustDecode
}

func (c *chunkCache) release(e *cached) {
	switch e.users--; {
	case e.users > 0 || e.err != nil:
	case e.unread <= 0:
		e.inIdle = c.idle.PushFront(e)
	default:
		e.inIdle = c.idle.PushBack(e)
	}
}

func (c *chunkCache) decode(e *cached) {
	defer close(e.ready)
	_ = c.pool.With(func(s *chunk.Scratch) error {
		s.Plain, e.err = e.reader.Chunk(s, e.Chunk, s.Plain)
		c.keep(e, s)
		return nil
	})
}

// keep moves a chunk out of s.Plain, and makes room for it.
func (c *chunkCache) keep(e *cached, s *chunk.Scratch) {
	if e.err == nil && len(s.Plain) < cap(s.Plain)/8 {
		e.data = bytes.Clone(s.Plain)
	} else if e.err == nil {
		e.data, s.Plain = s.Plain, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	e.reader = source.Reader{}
	if e.err != nil {
		delete(c.chunks, e.Chunk)
		return
	}
	c.bytes, c.decoded = c.bytes+e.memory(), c.decoded+int64(e.Size)
	// Fresh memory costs about as much as decoding does, so a chunk that has been read gives up its own at once.
	for c.idle.Len() > 0 {
		old := c.idle.Front().Value.(*cached)
		needsBuffer := cap(s.Plain) < e.Size
		if c.bytes <= c.limit && (old.unread > 0 || !needsBuffer) {
			break
		}
		if buf := c.drop(old); needsBuffer {
			s.Plain = buf
		}
	}
}

// dropRead frees the chunks that the kernel has read, so that an idle mount holds little memory.
func (c *chunkCache) dropRead() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.idle.Len() > 0 && c.idle.Front().Value.(*cached).unread <= 0 {
		c.drop(c.idle.Front().Value.(*cached))
	}
}

// drop forgets an idle chunk, and returns its buffer.
func (c *chunkCache) drop(e *cached) (buf []byte) {
	c.idle.Remove(e.inIdle)
	delete(c.chunks, e.Chunk)
	c.bytes -= e.memory()
	buf, e.data = e.data, nil // the queue may still point to e
	return buf
}

func (e *cached) memory() int64 { return int64(cap(e.data)) + chunkOverhead }
