package chunk

import (
	"slices"

	"mstore/internal/chunk/codec"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/merkle"
)

// Encoded is a chunk on its way between two sources. None of it can be trusted.
type Encoded struct {
	merkle.Chunk
	Type codec.Type
	Base merkle.ID // zero if it is coded alone
	// OtherBases are those that a predicted chunk needs after the first.
	OtherBases []merkle.ID
	// Recipe is that of a predicted chunk, or nil. It travels along because no
	// tree mentions it. It is coded alone, the chunks of a tensor share it, and it never changes.
	Recipe  *Encoded
	Payload []byte
}

// Bases returns all of the bases of a chunk that has any.
func (c *Encoded) Bases() []merkle.ID { return append([]merkle.ID{c.Base}, c.OtherBases...) }

// Decode decodes c into s.Plain, and checks the result against its ID.
func (s *Scratch) Decode(c *Encoded, bases ...[]byte) (codec.Chunk, error) {
	needs := slices.Clip(bases)
	if HasRecipe(codec.MethodOf(c.Payload)) {
		if c.Recipe == nil {
			return codec.Chunk{}, fault.Errorf(fault.ErrCorrupt, "chunk %s came without its recipe", c.ID.Short())
		}
		recipe, err := s.DecodeRecipe(c.Recipe)
		if err != nil {
			return codec.Chunk{}, err
		}
		needs = append(needs, recipe)
	}
	s.Plain = work.Sized(s.Plain, c.Size)
	if s.Expand(s.Plain, c.Payload, needs...) != nil || merkle.Sum(s.Plain) != c.ID {
		return codec.Chunk{}, fault.Errorf(fault.ErrCorrupt, "chunk %s does not decode to its ID", c.ID.Short())
	}
	return codec.Chunk{Type: c.Type, Data: s.Plain}, nil
}

// DecodeRecipe returns the plain bytes of a recipe that came with a chunk, checked against its ID.
func (s *Scratch) DecodeRecipe(recipe *Encoded) ([]byte, error) {
	return s.Recent(recipe.ID, func() ([]byte, error) {
		plain := make([]byte, recipe.Size)
		if s.Coder.Decode(plain, recipe.Payload, nil) != nil || merkle.Sum(plain) != recipe.ID {
			return nil, fault.Errorf(fault.ErrCorrupt, "the recipe %s does not decode to its ID", recipe.ID.Short())
		}
		return plain, nil
	})
}
