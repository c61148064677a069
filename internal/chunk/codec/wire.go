package codec

import (
	"encoding/binary"
	"math/bits"
	"slices"

	"mstore/internal/lib/varbuf"
)

var le = binary.LittleEndian

type cursor = varbuf.Cursor

// finished returns an error unless every field was good and none is left.
func finished(in cursor) error {
	if in.Bad || len(in.Rest) > 0 {
		return corrupt("wrong length")
	}
	return nil
}

// prefixLen turns dst[start:] into a section.
func prefixLen(dst []byte, start int) []byte {
	var size [binary.MaxVarintLen32]byte
	return slices.Insert(dst, start, binary.AppendUvarint(size[:0], uint64(len(dst)-start))...)
}

// padded returns the need bytes of stream from at on. Near the end it returns a
// copy in spare, filled up with zeros, so that inner loops check no bounds;
// their caller checks afterwards that they consumed none of the filling.
func padded(stream []byte, at, need int, spare []byte) []byte {
	if at+need <= len(stream) {
		return stream[at : at+need]
	}
	clear(spare[copy(spare, stream[at:]):need])
	return spare[:need]
}

// A bitWriter appends fields to buf, least significant bit first.
type bitWriter struct {
	buf  []byte
	acc  uint64
	held uint
}

// put writes v, which fits in width bits; width is at most 32.
func (w *bitWriter) put(v uint32, width uint) {
	w.acc |= uint64(v) << (w.held & 63)
	w.held += width
	if w.held >= 32 {
		w.buf = le.AppendUint32(w.buf, uint32(w.acc))
		w.acc >>= 32
		w.held -= 32
	}
}

// putGolomb writes v in the Exp-Golomb code of the given order.
func (w *bitWriter) putGolomb(v uint32, order uint) {
	v += 1 << order
	width := uint(bits.Len32(v)) - 1
	w.put(1<<(width-order), width-order+1)
	w.put(v-1<<width, width)
}

// finish pads the last byte with zeros and returns buf.
func (w *bitWriter) finish() []byte {
	for i := uint(0); i < w.held; i += 8 {
		w.buf = append(w.buf, byte(w.acc>>i))
	}
	return w.buf
}

// A bitReader reads what a bitWriter wrote, and zeros after that.
type bitReader struct {
	buf []byte
	pos uint
}

// peek returns at least the next 57 bits.
func (r *bitReader) peek() uint64 {
	at := int(r.pos >> 3)
	if at+8 <= len(r.buf) {
		return le.Uint64(r.buf[at:]) >> (r.pos & 7)
	}
	var last [8]byte
	copy(last[:], r.buf[min(at, len(r.buf)):])
	return le.Uint64(last[:]) >> (r.pos & 7)
}

// golomb reads a value of putGolomb's. Damage gives a wrong one under 2^(17+order).
func (r *bitReader) golomb(order uint) uint32 {
	next := r.peek()
	zeros := uint(bits.TrailingZeros16(uint16(next)))
	width := zeros + order
	r.pos += zeros + 1 + width
	return uint32(next>>(zeros+1))&(1<<width-1) + 1<<width - 1<<order
}

// used returns how many bytes the fields so far have touched.
func (r *bitReader) used() int { return int(r.pos+7) / 8 }
