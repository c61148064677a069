package codec

import (
	"bytes"
	"encoding/binary"
)

// Encode appends the payload of plain to dst, at most MaxEncodedLen bytes.
// plain.Data may have any length up to MaxChunk.
//
// base is a chunk that the decoder will have, or has no Data. It may be longer
// or shorter than plain, and of another type. Encode leaves it unused when that
// costs little; the payload's Method tells.
func (c *Coder) Encode(dst []byte, plain, base Chunk) []byte {
	if len(plain.Data) > MaxChunk {
		panic("codec: chunk is longer than MaxChunk")
	}
	if !plain.Type.Valid() || plain.Type.IsFloat() && len(plain.Data)%plain.Type.Width() != 0 {
		plain.Type = Bytes
	}
	if !plain.Type.IsFloat() || !base.Type.IsFloat() {
		base.Type = plain.Type
	}

	start := len(dst)
	if w, ok := c.roundedToF16(plain, base); ok {
		return append(dst, byte(w<<methodBits)|byte(methodSame), typePair(F16, base.Type))
	}
	plain, w := c.narrowed(plain)
	dst = c.appendChunk(dst, plain, base)
	if len(dst)-start > MaxEncodedLen(len(plain.Data)) {
		dst = AppendRaw(dst[:start], plain.Data)
	}
	dst[start] |= byte(w << methodBits)
	return dst
}

// appendChunk codes plain against as much of base as lines up with it.
func (c *Coder) appendChunk(dst []byte, plain, base Chunk) []byte {
	if unit := period(plain.Data); unit > 0 {
		return append(append(dst, byte(methodRepeat)), plain.Data[:unit]...)
	}
	t := plain.Type
	shared := len(base.Data) / base.Type.Width() * t.Width()
	if shared >= len(plain.Data) {
		return c.appendAligned(dst, plain, base)
	}

	shared -= shared % layouts[t].size

	if shared > 0 {
		start := len(dst)
		dst = binary.AppendUvarint(append(dst, byte(methodGrown)), uint64(shared))
		head := len(dst)
		dst = c.appendAligned(dst, Chunk{t, plain.Data[:shared]}, base)
		if MethodOf(dst[head:]).UsesBase() {
			return c.appendChunk(prefixLen(dst, head), Chunk{t, plain.Data[shared:]}, Chunk{Type: t})
		}
		dst = dst[:start]
	}
	return c.appendAligned(dst, plain, Chunk{Type: t})
}

// appendAligned codes plain against a base that is at least as long, or empty.
func (c *Coder) appendAligned(dst []byte, plain, base Chunk) []byte {
	t, x := plain.Type, plain.Data
	if len(x) == 0 {
		return AppendRaw(dst, x)
	}
	var from []byte
	if len(base.Data) > 0 {
		from = c.baseAs(t, base, len(x))
		if bytes.Equal(x, from) {
			return append(dst, byte(methodSame), typePair(t, base.Type))
		}
	}
	if !t.IsFloat() {
		return c.appendRecords(dst, t, x, from)
	}

	start := len(dst)
	s := takeSample(&c.sample, t, x, from)
	if at := c.fewChanges(s, x, from); at != nil {
		dst = c.appendChanges(dst, s, base.Type, x, from, at)
	} else {
		dst = c.appendDense(dst, base.Type, c.plan(s), x, from)
	}
	if !s.looksPatterned(x) {
		return dst
	}
	// The estimates take the bits below the grid for noise. Here they are not.
	c.rivals[0] = c.appendPlanes(c.rivals[0][:0], t, x, nil)
	dst = keepBetter(dst, start, c.rivals[0])
	if MethodOf(dst[start:]).UsesBase() {
		alone := takeSample(&c.sample, t, x, nil)
		c.rivals[0] = c.appendDense(c.rivals[0][:0], t, c.plan(alone), x, nil)
		dst = keepBetter(dst, start, c.rivals[0])
	}
	return dst
}

// worthABase reports whether a delta saves enough, about 1.5%, to make up for
// having to keep and decode its base.
func worthABase[T int | cost](delta, alone T) bool { return delta < alone-alone/64 }

// keepBetter replaces the payload at dst[start:] with alone, which uses no base,
// unless the former is the better one.
func keepBetter(dst []byte, start int, alone []byte) []byte {
	have := dst[start:]
	if len(have) <= len(alone) && (!MethodOf(have).UsesBase() || worthABase(len(have), len(alone))) {
		return dst
	}
	return append(dst[:start], alone...)
}

// AppendRaw appends the payload that is just the bytes.
func AppendRaw(dst, data []byte) []byte { return append(append(dst, byte(methodRaw)), data...) }

// period returns the length of a unit of up to 8 bytes that data repeats, or 0.
func period(data []byte) int {
	for unit := 1; unit <= 8 && unit < len(data); unit *= 2 {
		if bytes.Equal(data[unit:], data[:len(data)-unit]) {
			return unit
		}
	}
	return 0
}
