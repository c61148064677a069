package source

import (
	"mstore/internal/fault"
	"mstore/merkle"
)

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
