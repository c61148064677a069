// Package values measures how far the numbers of one tensor are from those of
// another, whatever dtype each is in, and finds which tensors to compare.
package values

import (
	"encoding/binary"
	"math"
	"math/bits"
	"sync"

	"github.com/x448/float16"
)

var le = binary.LittleEndian

// A Format reads the numbers of one dtype.
type Format struct {
	dtype string
	// So many values take so many bytes: one value, or a quantised block.
	values, bytes int
	decode        func(dst []float64, src []byte) // fills dst, which is whole blocks
}

// FormatOf returns the format of a tensor. It reports false for a dtype that it
// cannot read, and for a size that does not follow from the shape.
func FormatOf(dtype string, shape []uint64, size int64) (Format, bool) {
	f := formatOf(dtype)
	f.dtype = dtype
	n, ok := Count(shape)
	return f, ok && f.decode != nil && size%int64(f.bytes) == 0 && n%int64(f.values) == 0 && size/int64(f.bytes) == n/int64(f.values)
}

// Count returns the number of values in a shape, and false if it overflows.
func Count(shape []uint64) (int64, bool) {
	n := uint64(1)
	for _, dim := range shape {
		var carry uint64
		carry, n = bits.Mul64(n, dim)
		if carry != 0 {
			return 0, false
		}
	}
	return int64(n), n <= math.MaxInt64
}

func formatOf(dtype string) Format {
	plain := func(width int, decode func(dst []float64, src []byte)) Format {
		return Format{values: 1, bytes: width, decode: decode}
	}
	each := func(width int, value func([]byte) float64) Format { return plain(width, eachValue(width, value)) }
	switch dtype {
	case "BF16":
		return plain(2, decodeBF16)
	case "F16":
		return plain(2, decodeF16)
	case "F32":
		return plain(4, decodeF32)
	case "F64":
		return each(8, func(b []byte) float64 { return math.Float64frombits(le.Uint64(b)) })
	case "I16":
		return each(2, func(b []byte) float64 { return float64(int16(le.Uint16(b))) })
	case "U16":
		return each(2, func(b []byte) float64 { return float64(le.Uint16(b)) })
	case "I32":
		return each(4, func(b []byte) float64 { return float64(int32(le.Uint32(b))) })
	case "U32":
		return each(4, func(b []byte) float64 { return float64(le.Uint32(b)) })
	case "I64":
		return each(8, func(b []byte) float64 { return float64(int64(le.Uint64(b))) })
	case "U64":
		return each(8, func(b []byte) float64 { return float64(le.Uint64(b)) })
	}
	if table := byteTables()[dtype]; table != nil {
		return plain(1, func(dst []float64, src []byte) {
			for i, b := range src[:len(dst)] {
				dst[i] = table[b]
			}
		})
	}
	return quantised(dtype)
}

func eachValue(width int, value func([]byte) float64) func([]float64, []byte) {
	return func(dst []float64, src []byte) {
		for i := range dst {
			dst[i] = value(src[i*width:])
		}
	}
}

func widen(f32 uint32) float64 { return float64(math.Float32frombits(f32)) }

func decodeBF16(dst []float64, src []byte) {
	for ; len(dst) >= 4 && len(src) >= 8; dst, src = dst[4:], src[8:] {
		lo, hi := le.Uint32(src), le.Uint32(src[4:])
		dst[0], dst[1], dst[2], dst[3] = widen(lo<<16), widen(lo&^0xffff), widen(hi<<16), widen(hi&^0xffff)
	}
	for i := range dst {
		dst[i] = widen(uint32(le.Uint16(src[2*i:])) << 16)
	}
}

func decodeF32(dst []float64, src []byte) {
	for ; len(dst) >= 4 && len(src) >= 16; dst, src = dst[4:], src[16:] {
		dst[0], dst[1], dst[2], dst[3] = widen(le.Uint32(src)), widen(le.Uint32(src[4:])), widen(le.Uint32(src[8:])), widen(le.Uint32(src[12:]))
	}
	for i := range dst {
		dst[i] = widen(le.Uint32(src[4*i:]))
	}
}

var f16Table = sync.OnceValue(func() *[1 << 16]float64 {
	table := new([1 << 16]float64)
	for i := range table {
		table[i] = float64(float16.Frombits(uint16(i)).Float32())
	}
	return table
})

func decodeF16(dst []float64, src []byte) {
	table := f16Table()
	for i := range dst {
		dst[i] = table[le.Uint16(src[2*i:])]
	}
}

// byteTables has the meaning of every byte, for each dtype that is one byte wide.
var byteTables = sync.OnceValue(func() map[string]*[256]float64 {
	unlessNaN := func(isNaN bool, v float64) float64 {
		if isNaN {
			return math.NaN()
		}
		return v
	}
	tables := map[string]*[256]float64{}
	for dtype, value := range map[string]func(byte) float64{
		"U8":          func(b byte) float64 { return float64(b) },
		"I8":          func(b byte) float64 { return float64(int8(b)) },
		"BOOL":        func(b byte) float64 { return float64(min(b, 1)) },
		"F8_E5M2":     func(b byte) float64 { return float64(float16.Frombits(uint16(b) << 8).Float32()) },
		"F8_E4M3":     func(b byte) float64 { return unlessNaN(b&0x7f == 0x7f, minifloat(b, 3, 7)) },
		"F8_E4M3FNUZ": func(b byte) float64 { return unlessNaN(b == 0x80, minifloat(b, 3, 8)) },
		"F8_E5M2FNUZ": func(b byte) float64 { return unlessNaN(b == 0x80, minifloat(b, 2, 16)) },
		"F8_E8M0":     func(b byte) float64 { return unlessNaN(b == 0xff, math.Ldexp(1, int(b)-127)) },
	} {
		tables[dtype] = new([256]float64)
		for b := range 256 {
			tables[dtype][b] = value(byte(b))
		}
	}
	return tables
})

// minifloat reads a byte as a sign, an exponent and a mantissa of so many bits.
func minifloat(b byte, mantissa, bias int) float64 {
	exponent, fraction := int(b&0x7f>>mantissa), int(b)&(1<<mantissa-1)
	if exponent > 0 {
		fraction += 1 << mantissa
	}
	return math.Copysign(math.Ldexp(float64(fraction), max(exponent, 1)-bias-mantissa), float64(int8(b)))
}
