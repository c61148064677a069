package source

import (
	"context"
	"io"
	"iter"
	"sync"

	"mstore/internal/chunk"
	"mstore/merkle"
)

// A Lender bounds the memory of the Streams that share it.
type Lender interface {
	// Take waits for a buffer of at least n bytes.
	Take(ctx context.Context, n int) (*[]byte, error)
	// TryTake returns nil in place of waiting.
	TryTake(n int) *[]byte
	GiveBack(buf *[]byte)
	// WhenNeeded calls reclaim if others need a buffer that has been filled. Once cancel has returned, there is no call.
	WhenNeeded(reclaim func()) (cancel func())
}

// A Stream reads spans in order, and decodes a few ahead on every core. Between two
// reads it holds no Scratch, and no memory that its Lender cannot reclaim. A span
// that was reclaimed is decoded again. A Stream is for one goroutine at a time.
type Stream struct {
	ctx    context.Context
	cancel func()
	reader Reader // without the Pool
	pool   chunk.Pool
	lender Lender
	spare  []*[]byte // the Stream's own buffers, if it has no Lender

	nextSpan  func() (Span, error, bool)
	stopSpans func()
	lastErr   error     // follows the queue; io.EOF after the last span
	queue     []*queued // the span that is being read, and those after it
}

// A queued is what is left to read of a span.
type queued struct {
	Span
	decoded *decoded // nil until decoding begins
}

// A decoded is a span in memory.
type decoded struct {
	ready         chan struct{} // closed once the rest is set
	err           error
	cancelReclaim func()

	mu     sync.Mutex
	buf    *[]byte // nil once the Lender has it back
	unread []byte
}

// Stream starts reading spans. lender may be nil. The caller must close the Stream.
func (r Reader) Stream(ctx context.Context, spans Spans, lender Lender) *Stream {
	s := &Stream{reader: r, pool: r.Pool, lender: lender}
	s.reader.Pool = nil
	if s.pool == nil {
		s.pool = chunk.NewPool()
	}
	s.ctx, s.cancel = context.WithCancel(ctx)
	s.nextSpan, s.stopSpans = iter.Pull2(spans)
	return s
}

// InOrder yields the bytes of each chunk, which last until the next. An error ends them.
func (r Reader) InOrder(ctx context.Context, chunks []merkle.Chunk) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		s := r.Stream(ctx, Whole(chunks), nil)
		defer s.Close()
		for range chunks {
			first, err := s.first()
			if err != nil {
				yield(nil, err)
				return
			}
			if !yield(first.decoded.unread, nil) {
				return
			}
			s.dropFirst()
		}
	}
}

// Read returns some bytes or an error, never both. A failure comes in its place, after all the bytes before it.
func (s *Stream) Read(p []byte) (n int, err error) {
	for n == 0 && len(p) > 0 {
		first, err := s.first()
		if err != nil {
			return 0, err
		}
		n = first.decoded.read(p)
		first.Start += n
		if first.Start == first.End {
			s.dropFirst()
		} else if n == 0 { // it was reclaimed
			s.release(first)
		}
	}
	return n, nil
}

// Close waits for the chunks that are being decoded, and gives all memory back. It returns nil.
func (s *Stream) Close() error {
	s.cancel()
	s.stopSpans()
	for len(s.queue) > 0 {
		s.dropFirst()
	}
	s.lastErr = context.Cause(s.ctx)
	return nil
}

// first waits until the first span of the queue is decoded.
func (s *Stream) first() (*queued, error) {
	s.fillQueue()
	if len(s.queue) == 0 {
		return nil, s.lastErr
	}
	first := s.queue[0]
	if first.decoded == nil && s.lender != nil {
		buf, err := s.lender.Take(s.ctx, first.End-first.Start)
		if err != nil {
			return nil, err
		}
		s.startDecoding(first, buf)
	}
	s.decodeAhead()
	<-first.decoded.ready
	return first, first.decoded.err
}

func (s *Stream) fillQueue() {
	for s.lastErr == nil && len(s.queue) < cap(s.pool)+2 {
		span, err, ok := s.nextSpan()
		switch {
		case !ok:
			s.lastErr = io.EOF
		case err != nil:
			s.lastErr = err
		default:
			s.queue = append(s.queue, &queued{Span: span})
		}
	}
}

// decodeAhead takes only memory that nobody waits for.
func (s *Stream) decodeAhead() {
	for _, q := range s.queue {
		if q.decoded != nil {
			continue
		}
		buf := s.tryTake(q.End - q.Start)
		if buf == nil {
			return
		}
		s.startDecoding(q, buf)
	}
}

func (s *Stream) tryTake(n int) *[]byte {
	if s.lender != nil {
		return s.lender.TryTake(n)
	}
	if len(s.spare) == 0 {
		return new([]byte)
	}
	buf := s.spare[len(s.spare)-1]
	s.spare = s.spare[:len(s.spare)-1]
	return buf
}

func (s *Stream) startDecoding(q *queued, buf *[]byte) {
	d := &decoded{ready: make(chan struct{}), buf: buf}
	q.decoded = d
	go func() {
		defer close(d.ready)
		d.err = s.pool.With(func(scratch *chunk.Scratch) error { return s.decode(scratch, q.Span, d) })
		if s.lender != nil {
			d.cancelReclaim = s.lender.WhenNeeded(func() { d.giveBack(s.lender) })
		}
	}()
}

func (s *Stream) decode(scratch *chunk.Scratch, span Span, d *decoded) (err error) {
	if err := context.Cause(s.ctx); err != nil {
		return err
	}
	into := d.buf
	if s.lender != nil {
		into = &scratch.Plain // a Source may replace the buffer that it is given with one of any size
	}
	*into, err = s.reader.Chunk(scratch, span.Chunk, *into)
	if err != nil {
		return err
	}
	d.unread = (*into)[span.Start:span.End]
	if s.lender != nil {
		d.unread = append((*d.buf)[:0], d.unread...)
	}
	return nil
}

func (s *Stream) dropFirst() {
	s.release(s.queue[0])
	s.queue = s.queue[1:]
}

// release frees a span's memory, and leaves it in the queue.
func (s *Stream) release(q *queued) {
	d := q.decoded
	if d == nil {
		return
	}
	<-d.ready
	q.decoded = nil
	if s.lender == nil {
		s.spare = append(s.spare, d.buf)
		return
	}
	d.cancelReclaim()
	d.giveBack(s.lender)
}

func (d *decoded) read(p []byte) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	n := copy(p, d.unread)
	d.unread = d.unread[n:]
	return n
}

func (d *decoded) giveBack(to Lender) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.buf != nil {
		to.GiveBack(d.buf)
	}
	d.buf, d.unread = nil, nil
}
