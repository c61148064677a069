package codec

import "fmt"

// Decode fills dst, which has the length of the plain chunk, from a payload.
// base is the Data of the base that Encode was given, and is ignored unless the
// payload's method uses one. dst must not overlap the others, except as
// Method.InPlace allows.
//
// Payloads have no checksum. A damaged one, or a wrong base, gives an error or
// wrong bytes; after an error the contents of dst are undefined.
func (c *Coder) Decode(dst, payload, base []byte) error {
	if len(payload) == 0 || len(dst) > MaxChunk {
		return corrupt("empty payload or oversized chunk")
	}
	m, w := MethodOf(payload), widening(payload[0]>>methodBits)
	coded, types := dst, widenings[w]
	if w != asCoded {
		if len(dst)%types.to.Width() != 0 {
			return corrupt("widened chunk ends inside a value")
		}
		c.narrow = resize(c.narrow, len(dst)/types.to.Width()*types.from.Width())
		coded = c.narrow
	}
	if err := c.decode(coded, m, cursor{Rest: payload[1:]}, base); err != nil {
		return fmt.Errorf("decode %v: %w", m, err)
	}
	if w != asCoded {
		convert(c.simd(), Chunk{types.to, dst}, Chunk{types.from, coded})
	}
	return nil
}

func (c *Coder) decode(dst []byte, m Method, in cursor, base []byte) error {
	switch m {
	case methodPlanes:
		return c.decodePlanes(dst, in, nil)
	case methodXOR:
		if len(base) < len(dst) {
			return corrupt("base is too short")
		}
		return c.decodePlanes(dst, in, base[:len(dst)])
	case methodFloats:
		t := Type(in.Byte())
		return c.decodeDense(dst, t, in, nil)
	case methodSame, methodPatch, methodSparse, methodGrid:
		return c.decodeDelta(dst, m, in, base)
	case methodGrown:
		return c.decodeGrown(dst, in, base)
	}
	return c.decodeBytes(dst, m, in)
}

func (c *Coder) decodeDelta(dst []byte, m Method, in cursor, base []byte) error {
	pair := in.Byte()
	t, from := Type(pair>>4), Chunk{Type(pair & 15), base}
	floats := t.IsFloat() && from.Type.IsFloat() && len(dst)%t.Width() == 0
	if in.Bad || !floats && (pair != 0 || m != methodSame) {
		return corrupt("bad types")
	}
	if len(base)/from.Type.Width() < len(dst)/t.Width() {
		return corrupt("base is too short")
	}
	if m == methodGrid {
		return c.decodeDense(dst, t, in, c.baseAs(t, from, len(dst)))
	}

	convert(c.simd(), Chunk{t, dst}, from)
	switch m {
	case methodPatch:
		return applyPatch(dst, t, in)
	case methodSparse:
		return c.applySparse(dst, t, in)
	}
	return finished(in)
}

func (c *Coder) decodeGrown(dst []byte, in cursor, base []byte) error {
	shared := in.Number(0, len(dst))
	head := in.Section()
	headMethod, tailMethod := Method(head.Byte()), Method(in.Byte())
	if head.Bad || in.Bad || headMethod == methodGrown || tailMethod.UsesBase() {
		return corrupt("bad parts")
	}
	if err := c.decode(dst[:shared], headMethod, head, base); err != nil {
		return err
	}
	return c.decode(dst[shared:], tailMethod, in, nil)
}
