package source

import (
	"errors"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/predict"
	"mstore/internal/lib/fault"
	"mstore/merkle"
)

// Bases codes chunks against those of a Source. It is safe for concurrent use.
type Bases struct {
	src   Source
	cache *chunk.BaseCache
}

// NewBases returns the Bases of src.
func NewBases(src Source) *Bases { return &Bases{src, src.BaseCache()} }

// with calls use with some chunks. ErrCorrupt means that the source lacks one of them.
func (b *Bases) with(s *chunk.Scratch, ids []merkle.ID, use func([]codec.Chunk) error) error {
	load := func(id merkle.ID, buf []byte) (codec.Chunk, error) {
		held, err := b.src.Holds(merkle.KindChunk, id)
		if err == nil && !held {
			err = fault.Errorf(fault.ErrCorrupt, "the base %s is not here", id.Short())
		}
		if err != nil {
			return codec.Chunk{}, err
		}
		return b.src.ReadUnchecked(s, id, buf)
	}
	err := b.cache.With(s, ids, load, use)
	if errors.Is(err, codec.ErrCorrupt) && !errors.Is(err, fault.ErrCorrupt) {
		return fault.Errorf(fault.ErrCorrupt, "%w", err)
	}
	return err
}

// Decode decodes c into s.Plain, and checks the result against its ID. ErrCorrupt means that
// the chunk is wrong, or that one of its bases cannot be read.
func (b *Bases) Decode(s *chunk.Scratch, c *chunk.Encoded) (plain codec.Chunk, err error) {
	if !chunk.UsesBase(codec.MethodOf(c.Payload)) {
		return s.Decode(c)
	}
	err = b.with(s, c.Bases(), func(bases []codec.Chunk) (err error) {
		plain, err = s.Decode(c, chunk.DataOf(bases)...)
		return err
	})
	return plain, err
}

// Predict codes chunk index of a tensor by a plan, into s.Encoded, and returns its bases too. start is as in
// [predict.Input]. The payload has been decoded and compared. It is nil if the plan does not cover the chunk.
func (b *Bases) Predict(s *chunk.Scratch, plan *predict.Plan, index int, start int64, plain codec.Chunk) (payload []byte, bases []merkle.ID, err error) {
	bases = plan.Bases(index)
	if len(bases) == 0 {
		return nil, nil, nil
	}
	err = b.with(s, bases, func(chunks []codec.Chunk) (err error) {
		payload, err = s.Predict(plan.Method, predict.Input{Plain: plain, Start: start, Bases: chunks}, plan.Recipe)
		return err
	})
	if errors.Is(err, fault.ErrCorrupt) { // a damaged base is no base
		return nil, nil, nil
	}
	return payload, bases, err
}
