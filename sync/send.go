package sync

import (
	"context"
	"errors"
	"sync/atomic"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/net/wire"
	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
	"mstore/internal/source"
	"mstore/merkle"
)

// A sender encodes chunks for a receiver.
type sender interface {
	// send encodes the wanted chunks on every core, and emits them in order.
	send(sendRequest) chunkStream
	// measure returns what send would emit.
	measure(context.Context, sendRequest) (byteCounts, error)
	// sendCost returns the memory that either of them takes.
	sendCost(sendRequest) int64
}

// storedCopies are the encoded chunks that a sender has at hand: a [repo.View], or noCopies.
type storedCopies interface {
	Stored(id, base merkle.ID) (*index.Copy, error)
	Shallowest(id merkle.ID) (*index.Copy, error)
	OtherNeeds(e *pack.Entry) ([]index.Copy, error)
	Payload(c *index.Copy, buf []byte) ([]byte, error)
}

// noCopies are those of plain files.
type noCopies struct{}

func (noCopies) Stored(_, _ merkle.ID) (*index.Copy, error)   { return nil, nil }
func (noCopies) Shallowest(merkle.ID) (*index.Copy, error)    { return nil, errNoStore }
func (noCopies) OtherNeeds(*pack.Entry) ([]index.Copy, error) { return nil, errNoStore }
func (noCopies) Payload(*index.Copy, []byte) ([]byte, error)  { return nil, errNoStore }

// An encoder is the sender that forwards a stored copy where one suits, and otherwise codes the chunk anew.
type encoder struct {
	src        source.Source
	copies     storedCopies
	pool       chunk.Pool
	lastRecipe atomic.Pointer[chunk.Encoded] // the chunks of a tensor are sent in a row
}

func newEncoder(src source.Source, copies storedCopies, pool chunk.Pool) *encoder {
	return &encoder{src: src, copies: copies, pool: pool}
}

func (req *sendRequest) methods() chunk.Methods { return listedMethods(req.Methods) }

func (req *sendRequest) check() error {
	for _, w := range req.Wants {
		if !w.Type.Valid() || w.Size <= 0 || w.Size > merkle.MaxChunkSize {
			return wire.Violation("it asks for a chunk of type %d and %d bytes", w.Type, w.Size)
		}
	}
	return nil
}

func (e *encoder) send(req sendRequest) chunkStream {
	return func(ctx context.Context, emit func(*dataFrame) error) error {
		if err := req.check(); err != nil {
			return err
		}
		encode := func(i int, buf []byte) (*dataFrame, error) { return e.encode(req.Wants[i], req.methods(), buf) }
		return emitInOrder(ctx, len(req.Wants), encode, emit)
	}
}

// emitInOrder encodes n chunks on every core. encode may put its payload in buf.
func emitInOrder(ctx context.Context, n int, encode func(i int, buf []byte) (*dataFrame, error), emit func(*dataFrame) error) error {
	var run recipeRun
	return work.Ordered(ctx, n, func(_ *none, i int, spent *dataFrame) (*dataFrame, error) {
		if spent == nil {
			return encode(i, nil)
		}
		return encode(i, spent.Payload[:0])
	}, func(_ int, c *dataFrame) error {
		c.repeatsRecipe = c.Recipe != nil && run.repeats(c.Recipe.ID)
		return emit(c)
	})
}

// A recipeRun is the last recipe in a run of frames.
type recipeRun merkle.ID

// repeats takes the recipe of the next chunk, and reports whether it need not travel with it.
func (r *recipeRun) repeats(id merkle.ID) bool {
	last := merkle.ID(*r)
	*r = recipeRun(id)
	return id == last
}

func (w want) frame(payload []byte) *dataFrame {
	c := &dataFrame{Encoded: chunk.Encoded{Chunk: merkle.Chunk{ID: w.ID, Size: w.Size}, Type: w.Type, Payload: payload}}
	if chunk.UsesBase(codec.MethodOf(payload)) {
		c.Base = w.Base
	}
	return c
}

// asStored returns a copy as it is, with its payload in buf.
func (e *encoder) asStored(w want, stored *index.Copy, buf []byte) (*dataFrame, error) {
	payload, err := e.copies.Payload(stored, buf)
	if err != nil {
		return nil, err
	}
	c := w.frame(payload)
	id := stored.Recipe()
	if id.IsZero() {
		return c, nil
	}
	c.Recipe = e.lastRecipe.Load()
	if c.Recipe != nil && c.Recipe.ID == id {
		return c, nil
	}
	others, err := e.copies.OtherNeeds(&stored.Entry)
	if err != nil {
		return nil, err
	}
	stored = &others[0]
	c.Recipe = &chunk.Encoded{Chunk: merkle.Chunk{ID: stored.ID, Size: stored.Size}}
	if c.Recipe.Payload, err = e.copies.Payload(stored, nil); err != nil {
		return nil, err
	}
	e.lastRecipe.Store(c.Recipe)
	return c, nil
}

// stored returns a copy that can travel as it is, or nil.
func (e *encoder) stored(w want, methods chunk.Methods) (*index.Copy, error) {
	c, err := e.copies.Stored(w.ID, w.Base)
	if c == nil || !methods.Allow(c.Method) {
		return nil, err
	}
	return c, nil
}

// encode returns w with its payload in buf: the stored bytes if they have the
// wanted base, or else a new delta, or else the chunk alone.
func (e *encoder) encode(w want, methods chunk.Methods, buf []byte) (*dataFrame, error) {
	if stored, err := e.stored(w, methods); err != nil {
		return nil, err
	} else if stored != nil {
		if c, err := e.asStored(w, stored, buf); !errors.Is(err, fault.ErrCorrupt) {
			return c, err
		}
	}
	err := e.pool.With(func(s *chunk.Scratch) error {
		plain, err := e.src.Read(s, w.ID, s.Plain)
		s.Plain, plain.Type = plain.Data, w.Type
		if err != nil {
			return err
		}
		base, err := readBase(e.src, s, w.Base)
		if err != nil {
			return err
		}
		// The receiver decodes and hashes every chunk, so it is not done here too.
		buf = s.EncodeFor(methods, buf[:0], plain, base)
		return nil
	})
	return w.frame(buf), err
}

// readBase returns the zero Chunk for a base that is absent or damaged here.
func readBase(src source.Source, s *chunk.Scratch, id merkle.ID) (codec.Chunk, error) {
	if id.IsZero() {
		return codec.Chunk{}, nil
	}
	if held, err := src.Holds(merkle.KindChunk, id); !held {
		return codec.Chunk{}, err
	}
	base, err := src.Read(s, id, s.Base)
	s.Base = base.Data
	if errors.Is(err, fault.ErrCorrupt) {
		return codec.Chunk{}, nil
	}
	return base, err
}
