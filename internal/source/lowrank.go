package source

import (
	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/predict/lowrank"
	"mstore/internal/lib/fault"
	"mstore/merkle"
)

// Expand fills dst from a payload of any method, as [codec.Coder.Decode] does.
// factors is ignored unless the payload is low-rank. Nothing is checked against an ID.
func (s *Scratch) Expand(dst, payload, base, factors []byte) error {
	if codec.MethodOf(payload) == codec.LowRank {
		return s.LowRank.Decode(&s.Coder, dst, payload, base, factors)
	}
	return s.Coder.Decode(dst, payload, base)
}

// EncodeLowRank is [Scratch.Encode] with a tensor's factors. It returns nil if
// the chunk cannot be coded with them.
func (s *Scratch) EncodeLowRank(p lowrank.Pair, factors []byte) ([]byte, error) {
	payload := s.LowRank.Encode(&s.Coder, s.Encoded[:0], p, factors)
	if payload == nil {
		return nil, nil
	}
	s.Encoded = payload
	return s.checked(p.Plain.Data, p.Base.Data, factors)
}

type keptFactors struct {
	id    merkle.ID
	plain []byte
}

// Factors returns the plain bytes of the factors id, or nil if that is zero. It
// calls load unless they are among the last two, which spares a tensor's chunks
// all but one read. load must return bytes that nothing changes afterwards.
func (s *Scratch) Factors(id merkle.ID, load func() ([]byte, error)) ([]byte, error) {
	if id.IsZero() {
		return nil, nil
	}
	if s.factors[0].id != id {
		if s.factors[1].id != id {
			plain, err := load()
			if err != nil {
				return nil, err
			}
			s.factors[1] = keptFactors{id, plain}
		}
		s.factors[0], s.factors[1] = s.factors[1], s.factors[0]
	}
	return s.factors[0].plain, nil
}

// FactorsFrom returns the plain bytes of factors that came with a chunk, checked
// against their ID, or nil for none.
func (s *Scratch) FactorsFrom(f *Encoded) ([]byte, error) {
	if f == nil {
		return nil, nil
	}
	return s.Factors(f.ID, func() ([]byte, error) {
		plain := make([]byte, f.Size)
		if s.Coder.Decode(plain, f.Payload, nil) != nil || merkle.Sum(plain) != f.ID {
			return nil, fault.Errorf(fault.ErrCorrupt, "the factors %s do not decode to their ID", f.ID.Short())
		}
		return plain, nil
	})
}
