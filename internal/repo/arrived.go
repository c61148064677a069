package repo

import (
	"mstore/internal/codec"
	"mstore/internal/source"
	"mstore/merkle"
)

// PutWithFactors is [Writer.PutEncoded] for a chunk that may have come with its factors.
func (w *Writer) PutWithFactors(s *source.Scratch, c, factors *source.Encoded) (plain codec.Chunk, err error) {
	if factors == nil || codec.MethodOf(c.Payload) != codec.LowRank {
		return w.PutEncoded(s, c)
	}
	basis, err := s.FactorsFrom(factors)
	if err != nil {
		return plain, err
	}
	from, chain, err := w.restore(s, c.Base, s.Base)
	if s.Base = from.Data; err != nil {
		return plain, err
	}
	if plain, err = s.DecodeWith(c, from.Data, basis); err != nil {
		return plain, err
	}
	if fresh, err := w.Reserve(c.ID); !fresh {
		return plain, err
	}
	if !hasRoom(chain) {
		_, err = w.Put(s, c.ID, plain, c.Base)
		return plain, err
	}
	if fresh, err := w.Reserve(factors.ID); err != nil {
		return plain, err
	} else if fresh {
		// s may have had them already, and then it has not looked at this payload.
		if _, err := w.Put(s, factors.ID, codec.Chunk{Data: basis}, merkle.ID{}); err != nil {
			return plain, err
		}
	}
	return plain, w.write(mainLane, withFactors(entryFor(c.ID, plain, c.Payload, chain, 0), factors.ID), c.Payload)
}
