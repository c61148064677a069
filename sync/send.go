package sync

import (
	"context"
	"errors"
	"slices"

	"mstore/internal/codec"
	"mstore/internal/fault"
	"mstore/internal/index"
	"mstore/internal/source"
	"mstore/internal/wire"
	"mstore/internal/work"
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
	if p.nearby != nil {
		return p.sendRouted(req)
	}
	return func(ctx context.Context, emit func(*chunk) error) error {
		if err := req.check(); err != nil {
			return err
		}
		return work.Ordered(ctx, len(req.Wants), func(_ *none, i int, buf []byte) ([]byte, error) {
			return p.encode(req.Wants[i], req.Methods, buf)
		}, func(i int, payload []byte) error {
			return emit(req.Wants[i].carrying(payload))
		})
	}
}

func (w want) carrying(payload []byte) *chunk {
	c := &chunk{Encoded: source.Encoded{Chunk: merkle.Chunk{ID: w.ID, Size: w.Size}, Type: w.Type, Payload: payload}}
	if codec.MethodOf(payload).UsesBase() {
		c.Base = w.Base
	}
	return c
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

// encode returns the payload for w in buf: the stored bytes if they have the
// wanted base, or else a new delta, or else the chunk alone.
func (p *peer) encode(w want, methods []codec.Method, buf []byte) ([]byte, error) {
	if c, err := p.stored(w, methods); err != nil {
		return nil, err
	} else if c != nil {
		if buf, err = p.view.Payload(c, buf); !errors.Is(err, fault.ErrCorrupt) {
			return buf, err
		}
	}
	err := p.pool.With(func(s *source.Scratch) error {
		plain, err := p.src.Read(s, w.ID, s.Plain)
		if s.Plain, plain.Type = plain.Data, w.Type; err != nil {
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
	return buf, err
}

// readBase returns the zero Chunk for a base that is absent or damaged here.
func (p *peer) readBase(s *source.Scratch, id merkle.ID) (codec.Chunk, error) {
	if id.IsZero() {
		return codec.Chunk{}, nil
	}
	if held, err := p.src.Holds(merkle.KindChunk, id); !held {
		return codec.Chunk{}, err
	}
	base, err := p.src.Read(s, id, s.Base)
	if s.Base = base.Data; errors.Is(err, fault.ErrCorrupt) {
		return codec.Chunk{}, nil
	}
	return base, err
}
