package hubapi

import (
	"context"
	"errors"
	"io"
	"iter"
	"sync"

	"mstore/internal/chunk"
	"mstore/internal/repo"
	"mstore/merkle"
)

// A fileReader reads a range of a stored file, with each chunk checked against its ID.
// It decodes a few chunks ahead if memory is free. Between two reads it holds no
// scratch, and no memory that others cannot take from it.
type fileReader struct {
	ctx       context.Context
	cancel    func()
	view      *repo.View
	scratches chunk.Pool
	memory    *quota

	nextPiece func() (piece, error, bool)
	stopWalk  func()
	walkErr   error    // follows the queue
	queue     []*piece // the piece that is being read, and those after it
}

// A piece is the part of a chunk that is still to be read.
type piece struct {
	chunk      merkle.Chunk
	start, end int
	decoded    *decodedPiece // nil until decoding begins
}

// A decodedPiece is a piece in memory, for as long as its turn lasts.
type decodedPiece struct {
	ready      chan struct{} // closed once the rest is set
	err        error
	cancelTurn func()

	mu     sync.Mutex
	buf    *[]byte // nil once it has been given back
	unread []byte
}

func (c *request) newFileReader(view *repo.View, f repo.File, offset, end int64) *fileReader {
	r := &fileReader{view: view, scratches: c.scratches, memory: c.memory.largeChunks}
	if end-offset <= smallBodySize {
		r.memory = c.memory.smallChunks
	}
	r.ctx, r.cancel = context.WithCancel(c.r.Context())
	r.nextPiece, r.stopWalk = iter.Pull2(func(yield func(piece, error) bool) {
		walkPieces(view, f.Node, offset, end, yield)
	})
	return r
}

// walkPieces yields the pieces from offset up to end, which count from the node's first
// byte, and reports whether to go on. Unlike [repo.View.Span] it makes no list of them.
func walkPieces(view *repo.View, node merkle.ID, offset, end int64, yield func(piece, error) bool) bool {
	n, err := view.Node(node)
	if err != nil {
		yield(piece{}, err)
		return false
	}
	for _, e := range n.Entries {
		from, to, more := max(offset, 0), min(end, e.Size), true
		switch {
		case from >= to:
		case e.Kind != merkle.KindChunk:
			more = walkPieces(view, e.ID, from, to, yield)
		case e.Size > merkle.MaxChunkSize:
			yield(piece{}, errWrongSize)
			return false
		default:
			more = yield(piece{chunk: merkle.Chunk{ID: e.ID, Size: int(e.Size)}, start: int(from), end: int(to)}, nil)
		}
		if !more {
			return false
		}
		offset, end = offset-e.Size, end-e.Size
	}
	return true
}

var errWrongSize = errors.New("its tree gives a chunk the wrong size")

// Read returns some bytes or an error, never both. A failure comes in its place
// in the file, after all the bytes before it.
func (r *fileReader) Read(p []byte) (n int, err error) {
	for n == 0 && len(p) > 0 {
		r.fillQueue()
		if len(r.queue) == 0 {
			return 0, r.walkErr
		}
		first := r.queue[0]
		if first.decoded == nil {
			buf, err := r.memory.take(r.ctx, first.end-first.start)
			if err != nil {
				return 0, err
			}
			r.startDecoding(first, buf)
		}
		r.decodeAhead()
		<-first.decoded.ready
		if first.decoded.err != nil {
			return 0, first.decoded.err
		}
		n = first.decoded.read(p)
		first.start += n
		if n == 0 || first.start == first.end { // with 0, its turn has ended
			r.discard(first)
		}
		if first.start == first.end {
			r.queue = r.queue[1:]
		}
	}
	return n, nil
}

func (r *fileReader) fillQueue() {
	for r.walkErr == nil && len(r.queue) < cap(r.scratches)+2 {
		next, err, ok := r.nextPiece()
		switch {
		case !ok:
			r.walkErr = io.EOF
		case err != nil:
			r.walkErr = err
		default:
			r.queue = append(r.queue, &next)
		}
	}
}

// decodeAhead takes only memory that nobody waits for.
func (r *fileReader) decodeAhead() {
	for _, p := range r.queue {
		if p.decoded != nil {
			continue
		}
		buf := r.memory.tryTake(p.end - p.start)
		if buf == nil {
			return
		}
		r.startDecoding(p, buf)
	}
}

func (r *fileReader) startDecoding(p *piece, buf *[]byte) {
	d := &decodedPiece{ready: make(chan struct{}), buf: buf, unread: (*buf)[:p.end-p.start]}
	p.decoded = d
	go func() {
		defer close(d.ready)
		d.err = r.decode(p, d.unread)
		d.cancelTurn = r.memory.endTurnAfter(chunkTurn, func() { d.giveBack(r.memory) })
	}()
}

// decode copies out of the scratch, because a View may return a buffer of any capacity.
func (r *fileReader) decode(p *piece, into []byte) error {
	return r.scratches.With(func(s *chunk.Scratch) error {
		if err := r.ctx.Err(); err != nil {
			return err
		}
		plain, err := r.view.Read(s, p.chunk.ID, s.Plain)
		s.Plain = plain.Data
		if err != nil {
			return err
		}
		if len(plain.Data) != p.chunk.Size {
			return errWrongSize
		}
		copy(into, plain.Data[p.start:p.end])
		return nil
	})
}

func (r *fileReader) discard(p *piece) {
	if d := p.decoded; d != nil {
		<-d.ready
		d.cancelTurn()
		d.giveBack(r.memory)
		p.decoded = nil
	}
}

// Close waits for the chunks that are being decoded, and gives all memory back.
func (r *fileReader) Close() {
	r.cancel()
	r.stopWalk()
	for _, p := range r.queue {
		r.discard(p)
	}
}

func (d *decodedPiece) read(p []byte) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	n := copy(p, d.unread)
	d.unread = d.unread[n:]
	return n
}

func (d *decodedPiece) giveBack(to *quota) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.buf != nil {
		to.giveBack(d.buf)
	}
	d.buf, d.unread = nil, nil
}
