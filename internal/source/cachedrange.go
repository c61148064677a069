package source

import (
	"context"
	"io"
	"sync"

	"mstore/internal/lib/fault"
	"mstore/merkle"
)

// spanBatch is how many spans a CachedRange looks up at a time. It exceeds the farthest that one decodes ahead.
const spanBatch = 64

// A CachedRange reads a range of the bytes under a node through a [Cache]. It is for one goroutine at a time.
//
// It decodes ahead only once its reader has had to wait, and the farther the more often that happens.
// A reader that is so slow that its chunk is evicted waits behind others of its kind, and behind nobody else.
type CachedRange struct {
	ctx    context.Context
	cancel func()
	cache  *Cache
	src    Source
	node   merkle.ID

	next, end int64  // of the bytes that have no span yet
	spans     []Span // what is left of the span that is being read, and those after it
	lastErr   error  // follows them
	started   bool   // some of the first span has been read
	window    int    // how many spans to decode ahead
	requested int    // how many of the spans need not be decoded ahead any more
	ahead     sync.WaitGroup
}

// Range starts reading the bytes under a node, from offset up to end. The caller must close the result.
func (c *Cache) Range(ctx context.Context, src Source, node merkle.ID, offset, end int64) *CachedRange {
	r := &CachedRange{cache: c, src: src, node: node, next: offset, end: end}
	r.ctx, r.cancel = context.WithCancel(ctx)
	return r
}

// Read returns some bytes or an error, never both. A failure comes in its place, after all the bytes before it.
func (r *CachedRange) Read(p []byte) (int, error) {
	if r.ctx.Err() != nil {
		return 0, context.Cause(r.ctx)
	}
	if len(r.spans) <= r.window && r.lastErr == nil {
		r.lastErr = r.findSpans()
	}
	if len(r.spans) == 0 {
		return 0, r.lastErr
	}
	first := &r.spans[0]
	var turns chan struct{}
	if r.started {
		turns = r.cache.againTurns
	} else {
		r.decodeAhead()
	}
	n, hit, err := r.cache.read(r.ctx, r.src, first.Chunk, p[:min(len(p), first.End-first.Start)], first.Start, turns)
	switch {
	case err != nil:
		return 0, err
	case !hit && r.started:
		r.window = 0
	case !hit:
		r.window = min(r.window+1, cap(r.cache.pool)+1)
	}
	first.Start += n
	r.started = first.Start < first.End
	if !r.started {
		r.spans, r.requested = r.spans[1:], r.requested-1
	}
	return n, nil
}

// findSpans returns io.EOF once it has found the last.
func (r *CachedRange) findSpans() error {
	for span, err := range Range(r.src, r.node, r.next, r.end) {
		if err != nil || len(r.spans) == spanBatch {
			return err
		}
		r.spans, r.next = append(r.spans, span), r.next+int64(span.End-span.Start)
	}
	if r.next < r.end {
		return fault.Errorf(fault.ErrCorrupt, "the chunks under node %s end at byte %d, before its size", r.node.Short(), r.next)
	}
	return io.EOF
}

func (r *CachedRange) decodeAhead() {
	for r.requested = max(r.requested, 1); r.requested <= r.window && r.requested < len(r.spans); r.requested++ {
		wanted := r.spans[r.requested].Chunk
		r.ahead.Go(func() { r.cache.DecodeAhead(r.ctx, r.src, wanted) })
	}
}

// Close waits for the chunks that are being decoded ahead. It returns nil.
func (r *CachedRange) Close() error {
	r.cancel()
	r.ahead.Wait()
	return nil
}
