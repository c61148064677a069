package source

import (
	"context"
	"io"
	"iter"

	"mstore/internal/chunk"
	"mstore/merkle"
)

// A Stream reads chunks in order, and decodes a few ahead on every core. Between two
// reads it holds no Scratch. A Stream is for one goroutine at a time.
type Stream struct {
	ctx    context.Context
	cancel func()
	reader Reader // without the Pool
	pool   chunk.Pool
	spare  [][]byte

	chunks []merkle.Chunk // that follow the queue
	queue  []*decoded     // the chunk that is being read, and those after it
	closed bool
}

// A decoded is a chunk in memory.
type decoded struct {
	ready  chan struct{} // closed once the rest is set
	err    error
	buf    []byte
	unread []byte
}

// Stream starts reading chunks. The caller must close the Stream.
func (r Reader) Stream(ctx context.Context, chunks []merkle.Chunk) *Stream {
	s := &Stream{reader: r, pool: r.Pool, chunks: chunks}
	s.reader.Pool = nil
	if s.pool == nil {
		s.pool = chunk.NewPool()
	}
	s.ctx, s.cancel = context.WithCancel(ctx)
	return s
}

// InOrder yields the bytes of each chunk, which last until the next. An error ends them.
func (r Reader) InOrder(ctx context.Context, chunks []merkle.Chunk) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		s := r.Stream(ctx, chunks)
		defer s.Close()
		for range chunks {
			first, err := s.first()
			if err != nil {
				yield(nil, err)
				return
			}
			if !yield(first.unread, nil) {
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
		n = copy(p, first.unread)
		first.unread = first.unread[n:]
		if len(first.unread) == 0 {
			s.dropFirst()
		}
	}
	return n, nil
}

// Close waits for the chunks that are being decoded. It returns nil.
func (s *Stream) Close() error {
	s.cancel()
	for len(s.queue) > 0 {
		s.dropFirst()
	}
	s.closed = true
	return nil
}

// first waits until the first chunk of the queue is decoded.
func (s *Stream) first() (*decoded, error) {
	if s.closed {
		return nil, context.Cause(s.ctx)
	}
	for len(s.chunks) > 0 && len(s.queue) < cap(s.pool)+2 {
		s.queue, s.chunks = append(s.queue, s.startDecoding(s.chunks[0])), s.chunks[1:]
	}
	if len(s.queue) == 0 {
		return nil, io.EOF
	}
	<-s.queue[0].ready
	return s.queue[0], s.queue[0].err
}

func (s *Stream) startDecoding(c merkle.Chunk) *decoded {
	d := &decoded{ready: make(chan struct{})}
	if last := len(s.spare) - 1; last >= 0 {
		d.buf, s.spare = s.spare[last], s.spare[:last]
	}
	go func() {
		defer close(d.ready)
		d.err = s.pool.With(func(scratch *chunk.Scratch) (err error) {
			if err := context.Cause(s.ctx); err != nil {
				return err
			}
			d.buf, err = s.reader.Chunk(scratch, c, d.buf)
			d.unread = d.buf
			return err
		})
	}()
	return d
}

func (s *Stream) dropFirst() {
	<-s.queue[0].ready
	s.spare, s.queue = append(s.spare, s.queue[0].buf), s.queue[1:]
}
