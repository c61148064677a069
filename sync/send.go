package sync

import (
	"context"
	"errors"
	"slices"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/net/wire"
	"mstore/internal/repo/index"
	"mstore/merkle"
)

func (req *sendRequest) check() error {
	for _, w := range req.Wants {
		if !w.Type.Valid() || w.Size <= 0 || w.Size > merkle.MaxChunkSize {
			return wire.Violation("it asks for a chunk of type %d and %d bytes", w.Type, w.Size)
		}
	}
	return nil
}

// send encodes the wanted chunks on every core, and emits them in order.
func (p *peer) send(req sendRequest) chunkStream {
	return func(ctx context.Context, emit func(*dataFrame) error) (err error) {
		if err := req.check(); err != nil {
			return err
		}
		wants := req.Wants
		encode := func(i int, buf []byte) (*dataFrame, error) { return p.encode(wants[i], req.Methods, buf) }
		if p.clientChunks != nil {
			if encode, err = p.routed(req); err != nil {
				return err
			}
		}
		var run recipeRun
		return work.Ordered(ctx, len(wants), func(_ *none, i int, spent *dataFrame) (*dataFrame, error) {
			if spent == nil {
				return encode(i, nil)
			}
			return encode(i, spent.Payload[:0])
		}, func(_ int, c *dataFrame) error {
			c.repeatsRecipe = c.Recipe != nil && run.repeats(c.Recipe.ID)
			return emit(c)
		})
	}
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
func (p *peer) asStored(w want, stored *index.Copy, buf []byte) (*dataFrame, error) {
	payload, err := p.view.Payload(stored, buf)
	if err != nil {
		return nil, err
	}
	c := w.frame(payload)
	id := stored.Recipe()
	if id.IsZero() {
		return c, nil
	}
	c.Recipe = p.lastRecipe.Load()
	if c.Recipe != nil && c.Recipe.ID == id {
		return c, nil
	}
	others, err := p.view.OtherNeeds(&stored.Entry)
	if err != nil {
		return nil, err
	}
	stored = &others[0]
	c.Recipe = &chunk.Encoded{Chunk: merkle.Chunk{ID: stored.ID, Size: stored.Size}}
	if c.Recipe.Payload, err = p.view.Payload(stored, nil); err != nil {
		return nil, err
	}
	p.lastRecipe.Store(c.Recipe)
	return c, nil
}

// stored returns a copy that can travel as it is, or nil.
func (p *peer) stored(w want, methods []codec.Method) (*index.Copy, error) {
	if p.view == nil {
		return nil, nil
	}
	c, err := p.view.Stored(w.ID, w.Base)
	if c == nil || !slices.Contains(methods, c.Method) {
		return nil, err
	}
	return c, nil
}

// encode returns w with its payload in buf: the stored bytes if they have the
// wanted base, or else a new delta, or else the chunk alone.
func (p *peer) encode(w want, methods []codec.Method, buf []byte) (*dataFrame, error) {
	if stored, err := p.stored(w, methods); err != nil {
		return nil, err
	} else if stored != nil {
		if c, err := p.asStored(w, stored, buf); !errors.Is(err, fault.ErrCorrupt) {
			return c, err
		}
	}
	err := p.pool.With(func(s *chunk.Scratch) error {
		plain, err := p.src.Read(s, w.ID, s.Plain)
		s.Plain, plain.Type = plain.Data, w.Type
		if err != nil {
			return err
		}
		base, err := p.readBase(s, w.Base)
		if err != nil {
			return err
		}
		// The receiver decodes and hashes every chunk, so it is not done here too.
		// Every receiver reads all the methods that Encode chooses from.
		buf = s.Coder.Encode(buf[:0], plain, base)
		return nil
	})
	return w.frame(buf), err
}

// readBase returns the zero Chunk for a base that is absent or damaged here.
func (p *peer) readBase(s *chunk.Scratch, id merkle.ID) (codec.Chunk, error) {
	if id.IsZero() {
		return codec.Chunk{}, nil
	}
	if held, err := p.src.Holds(merkle.KindChunk, id); !held {
		return codec.Chunk{}, err
	}
	base, err := p.src.Read(s, id, s.Base)
	s.Base = base.Data
	if errors.Is(err, fault.ErrCorrupt) {
		return codec.Chunk{}, nil
	}
	return base, err
}
