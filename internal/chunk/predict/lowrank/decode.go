package lowrank

import (
	"mstore/internal/chunk/codec"
	"mstore/internal/lib/varbuf"
)

// A header opens a payload.
type header struct {
	baseType  codec.Type
	column    int // of the chunk's first element
	count     int // how many elements are predicted
	shift     int // see multiplyPortable
	drop, cut int // see adder
}

func (h header) append(dst []byte) []byte {
	return appendNumbers(dst, int(Method), int(h.baseType), h.column, h.count, h.shift, h.drop, h.cut)
}

// rows returns how many rows of the tensor the predicted elements touch.
func (h header) rows(cols int) int { return (h.column + h.count + cols - 1) / cols }

// Decode fills dst, which has the length of the plain chunk, from a payload of
// Encode's. base is the Data of the base that Encode was given, and basis is the
// same too. dst must not overlap the others.
//
// Nothing here has a checksum. Damage gives wrong bytes, or an error that wraps
// codec.ErrCorrupt; after an error the contents of dst are undefined.
func (c *Coder) Decode(cc *codec.Coder, dst, payload, base, basis []byte) error {
	if err := c.useBasis(basis); err != nil {
		return err
	}
	b, in := &c.basis, varbuf.Cursor{Rest: payload}
	in.Number(int(Method), int(Method))
	var h header
	h.baseType = codec.Type(in.Number(int(codec.BF16), int(codec.F32)))
	h.column = in.Number(0, b.cols-1)
	h.count = in.Number(1, min(len(dst), codec.MaxChunk)/2)
	h.shift, h.drop, h.cut = in.Number(0, maxShift), in.Number(0, maxDrop), in.Number(0, maxDrop)
	if in.Bad {
		return corrupt("bad header")
	}
	if len(base)/h.baseType.Width() < h.count {
		return corrupt("base is too short")
	}
	c.u = resize(c.u, b.rank*h.rows(b.cols))
	if err := c.factors.read(&in, c.u, b.rank); err != nil {
		return err
	}
	return cc.Decode(dst, in.Rest, c.predict(h, base))
}
