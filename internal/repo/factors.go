package repo

import (
	"errors"

	"mstore/internal/lib/fault"
	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
	"mstore/internal/source"
	"mstore/merkle"
)

// A low-rank copy needs two chunks: its base, and then its tensor's factors.
// Only a copy of the factors that is coded alone counts, so they add no depth.

// FactorsOf returns the factors that a copy needs, or the zero ID.
func FactorsOf(e *pack.Entry) merkle.ID {
	if len(e.Needs) < 2 {
		return merkle.ID{}
	}
	return e.Needs[1].ID
}

func withFactors(e pack.Entry, factors merkle.ID) pack.Entry {
	e.Needs = []pack.Key{e.Needs[0], {Kind: pack.Chunk, ID: factors}}
	return e
}

// hasRoom reports whether policy allows one more dense link on top of a chain.
func hasRoom(chain []index.Copy) bool {
	return chainWork(chain)+denseWork <= workLimit && chain[0].Depth < maxDepth
}

// FactorsCopy returns the stored factors of a copy, or nil if it needs none. If
// they are missing, the error is ErrCorrupt.
func (v *View) FactorsCopy(e *pack.Entry) (*index.Copy, error) {
	if id := FactorsOf(e); !id.IsZero() {
		return v.alone(id)
	}
	return nil, nil
}

// alone returns a usable copy of a chunk that needs nothing.
func (v *View) alone(id merkle.ID) (*index.Copy, error) {
	copies, err := v.copies(pack.Key{Kind: pack.Chunk, ID: id})
	if err != nil {
		return nil, err
	}
	if copies[0].Depth > 0 {
		return nil, missing{pack.Chunk, id}
	}
	return &copies[0], nil
}

// factors returns the plain bytes of the factors id, checked against it, or nil
// if it is zero. They must not be changed. None of s's buffers is touched.
func (v *View) factors(s *source.Scratch, id merkle.ID) ([]byte, error) {
	if id.IsZero() {
		return nil, nil
	}
	// Also when s has the bytes: it may have read them from another store.
	c, err := v.alone(id)
	if err != nil {
		return nil, err
	}
	return s.Factors(id, func() ([]byte, error) {
		for {
			plain, err := v.readAlone(s, c)
			if !errors.Is(err, fault.ErrCorrupt) {
				return plain, err
			}
			if c, err = v.alone(id); err != nil {
				return nil, err
			}
		}
	})
}

// readAlone decodes a copy into new memory. One that fails is avoided from then on.
func (v *View) readAlone(s *source.Scratch, c *index.Copy) ([]byte, error) {
	payload, err := v.readCopy(c, nil)
	if err != nil {
		return nil, err
	}
	plain := make([]byte, c.Size)
	if s.Coder.Decode(plain, payload, nil) != nil || merkle.Sum(plain) != c.ID {
		err = wrongCopy(c.Pack, c.ID)
		v.avoid(place{c.Pack, c.Offset}, err)
		return nil, err
	}
	return plain, nil
}
