// Package sketch summarises a tensor in 128 of its values, enough to
// find its relatives by content and to tell which of them is closest.
//
// Sketches only guide the choice of a base. A wrong one costs space, never data.
package sketch

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"

	"mstore/internal/chunk/codec"
	"mstore/internal/lib/varbuf"
	"mstore/merkle"
)

const (
	maxValues = 128
	minValues = 32
	thinning  = 16 // a sketch holds at most one value in this many
)

// A Sketch holds values from fixed positions in a tensor's first chunk, so that
// neither dtype nor added rows move them. It is immutable.
type Sketch struct {
	Class  uint64 // hashes the trailing dimensions: only tensors of one class are compared
	Name   uint64 // hashes the name under which the tensor was first seen
	Float  bool   // if not, the values are single bytes
	Values []float32
}

// Label is what a sketch says about a tensor beside its values.
type Label struct{ Class, Name uint64 }

// LabelOf returns the label of a tensor.
func LabelOf(name, dtype string, shape []uint64) Label {
	var class []byte
	if !codec.TypeOf(dtype).IsFloat() {
		class = varbuf.AppendString(class, dtype)
	}
	class = append(class, byte(len(shape)))
	for _, dim := range shape[min(1, len(shape)):] {
		class = binary.AppendUvarint(class, dim)
	}
	return Label{short(class), short([]byte(name))}
}

func short(b []byte) uint64 {
	sum := merkle.Sum(b)
	return binary.BigEndian.Uint64(sum[:])
}

// Worthwhile reports whether a tensor with such a first chunk gets a sketch.
func Worthwhile(t codec.Type, size int) bool { return size/t.Width() >= minValues*thinning }

// New sketches a tensor from its first chunk. It returns nil if that is too small.
func New(label Label, first codec.Chunk) *Sketch {
	if !Worthwhile(first.Type, len(first.Data)) {
		return nil
	}
	width := first.Type.Width()
	span := 1 << (bits.Len(uint(len(first.Data)/width)) - 1)
	s := &Sketch{Class: label.Class + uint64(span), Name: label.Name, Float: first.Type.IsFloat()}
	s.Values = make([]float32, min(maxValues, span/thinning))
	stride := span / len(s.Values)
	for i := range s.Values {
		// One value from each stretch, in an order that makes any prefix span them all.
		stretch := int(bits.Reverse8(uint8(i))) * len(s.Values) >> 8
		at := stretch*stride + int(uint32(i+1)*0x9E3779B1>>12)%stride
		if s.Float {
			s.Values[i] = first.Type.Float32At(first.Data, at)
		} else {
			s.Values[i] = float32(first.Data[at*width])
		}
	}
	return s
}

// How the values are encoded.
const (
	asBytes = 1
	asBF16  = 2
	asF32   = 4
)

// Encode returns the sketch's stored form, which is no wider than its values need.
func (s *Sketch) Encode() []byte {
	width := asBytes
	if s.Float {
		width = asF32
		if s.precision() <= 7 {
			width = asBF16
		}
	}
	b := binary.BigEndian.AppendUint64(make([]byte, 0, 20+width*len(s.Values)), s.Class)
	b = binary.AppendUvarint(append(binary.BigEndian.AppendUint64(b, s.Name), byte(width)), uint64(width*len(s.Values)))
	for _, v := range s.Values {
		switch width {
		case asBytes:
			b = append(b, byte(v))
		case asBF16:
			b = binary.LittleEndian.AppendUint16(b, uint16(math.Float32bits(v)>>16))
		default:
			b = binary.LittleEndian.AppendUint32(b, math.Float32bits(v))
		}
	}
	return b
}

// Decode parses the result of Encode into s, whose Values it reuses.
func (s *Sketch) Decode(data []byte) error {
	r := varbuf.NewReader(data)
	s.Class, s.Name = binary.BigEndian.Uint64(r.Fixed(8)), binary.BigEndian.Uint64(r.Fixed(8))
	width, values := int(r.Byte()), r.String(asF32*maxValues)
	if err := r.End(); err != nil {
		return fmt.Errorf("sketch %w", err)
	}
	if width != asBytes && width != asBF16 && width != asF32 || len(values) < width*minValues || len(values) > width*maxValues {
		return fmt.Errorf("sketch has %d bytes of values of width %d", len(values), width)
	}
	s.Float, s.Values = width != asBytes, append(s.Values[:0], make([]float32, len(values)/width)...)
	switch width {
	case asBytes:
		for i := range s.Values {
			s.Values[i] = float32(values[i])
		}
	case asBF16:
		for i := range s.Values {
			s.Values[i] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(values[2*i:])) << 16)
		}
	default:
		for i := range s.Values {
			s.Values[i] = math.Float32frombits(binary.LittleEndian.Uint32(values[4*i:]))
		}
	}
	return nil
}

// precision returns how many bits of mantissa the values use, taking at least BF16's.
func (s *Sketch) precision() int {
	used := uint32(1 << 16)
	for _, v := range s.Values {
		used |= math.Float32bits(v)
	}
	return 23 - bits.TrailingZeros32(used)
}
