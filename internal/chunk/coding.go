// Package chunk knows what a stored chunk needs in order to decode.
//
// A chunk is coded alone, as a delta against one base, or by a predictor from some bases
// and a recipe. Bases and recipes are chunks too, so all that gc, repair, du and sync
// have to know is that a copy has needs, and how deep each of those may lie.
package chunk

import (
	"math"

	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/predict"
	"mstore/internal/lib/fault"
	"mstore/merkle"
)

// A Coding says how one copy of a chunk is coded.
type Coding struct {
	Size   int // plain bytes
	Type   codec.Type
	Method codec.Method
	Depth  uint8       // 0 if it is coded alone, and otherwise more than that of each base
	Skip   uint8       // 0 against the nearest relative, more the further back its base lies
	Needs  []merkle.ID // its bases, and then its recipe if the method has one
}

// A Need is a stored chunk, as something to code against.
type Need struct {
	ID    merkle.ID
	Depth uint8
}

// CodingOf describes a payload of plain. needs are what the encoder was given, in the
// order of [Coding.Needs]; they are left out if the payload does without them.
func CodingOf(plain codec.Chunk, payload []byte, needs ...Need) Coding {
	c := Coding{Size: len(plain.Data), Type: plain.Type, Method: codec.MethodOf(payload)}
	if UsesBase(c.Method) {
		for _, need := range needs {
			c.Needs = append(c.Needs, need.ID)
			c.Depth = max(c.Depth, need.Depth+1)
		}
	}
	return c
}

// Base returns the first base, along which chains run, or the zero ID.
func (c *Coding) Base() merkle.ID {
	if len(c.Needs) == 0 {
		return merkle.ID{}
	}
	return c.Needs[0]
}

// Bases returns the needs that are chunks of other tensors.
func (c *Coding) Bases() []merkle.ID { return c.Needs[:CountBases(c.Method, len(c.Needs))] }

// Recipe returns the need that no tree mentions, or the zero ID.
func (c *Coding) Recipe() merkle.ID {
	if n := CountBases(c.Method, len(c.Needs)); n < len(c.Needs) {
		return c.Needs[n]
	}
	return merkle.ID{}
}

// CountBases returns how many of a copy's needs are bases.
func CountBases(m codec.Method, needs int) int {
	if needs > 1 && HasRecipe(m) {
		return needs - 1
	}
	return needs
}

// AnyDepth is more than the depth of every copy.
const AnyDepth = math.MaxUint8 + 1

// NeedBelow returns the depth that a copy of need i must stay under to be of use.
func (c *Coding) NeedBelow(i int) int { return NeedBelow(c.Method, c.Depth, len(c.Needs), i) }

// NeedBelow is [Coding.NeedBelow] for a caller that keeps its copies in less memory.
// A base must be shallower than the copy, so that chains end. A recipe must be coded alone.
func NeedBelow(m codec.Method, depth uint8, needs, i int) int {
	if i < CountBases(m, needs) {
		return int(depth)
	}
	return 1
}

// CheckKnown returns [fault.ErrTooNew] if only a later release can decode the chunk id from this copy.
func (c *Coding) CheckKnown(id merkle.ID) error {
	if !Known(c.Method) || !c.Type.Valid() {
		return fault.TooNew("chunk %s was stored by a later release, with method %d and type %d", id.Short(), c.Method, c.Type)
	}
	return nil
}

// DenseWork is the work of a link that touches every value, which takes about as long as hashing its chunk.
const DenseWork = 10

// Work returns what a copy, whose payload has so many bytes, adds to the work of a restore.
func (c *Coding) Work(stored int) int {
	switch {
	case c.Depth == 0:
		return 0
	case HasRecipe(c.Method): // however small, it touches every value
		return DenseWork
	}
	return DeltaWork(stored, c.Size)
}

// DeltaWork is the work of a delta. It grows with a sparse one's size, up to about 2% of its chunk.
func DeltaWork(stored, size int) int { return min(DenseWork, 2+350*stored/max(size, 1)) }

// ForFinder describes a copy, whose payload has so many bytes, to a predictor. A derived chunk has no base in that sense.
func (c *Coding) ForFinder(stored int) predict.Stored {
	if Derived(c.Method) {
		return predict.Stored{Method: c.Method, Bytes: stored}
	}
	return predict.Stored{Method: c.Method, Base: c.Base(), Bytes: stored}
}
