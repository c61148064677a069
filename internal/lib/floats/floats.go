// Package floats has the loops over F32 values that the quantisers share. Their results are
// part of the format, and the same on every processor.
package floats

import (
	"encoding/binary"
	"math"
	"unsafe"
)

//go:generate go run mstore/gen/floats -out kernels_amd64.s -stubs kernels_amd64.go -pkg floats

// GreatestBits returns the greatest of the values' bits, read as signed and as unsigned numbers.
// The first is the largest positive value, and the second the largest negative one, with NaNs beyond
// the infinities. If all values have one sign, both are the one of the largest size.
func GreatestBits(x []float32) (signed int32, unsigned uint32) { return greatest(x) }

func greatestPortable(x []float32) (signed int32, unsigned uint32) {
	signed = math.MinInt32
	rest := unsafe.Slice((*uint32)(unsafe.Pointer(unsafe.SliceData(x))), len(x)) // Float32bits would load each through a float register
	for ; len(rest) >= 4; rest = rest[4:] {
		a, b, c, d := rest[0], rest[1], rest[2], rest[3]
		signed = max(signed, max(max(int32(a), int32(b)), max(int32(c), int32(d))))
		unsigned = max(unsigned, max(max(a, b), max(c, d)))
	}
	for _, bits := range rest {
		signed, unsigned = max(signed, int32(bits)), max(unsigned, bits)
	}
	return signed, unsigned
}

// RoundToBF16 gives each value the precision of a BF16, with ties to even. It adds to the bits, even of a NaN.
func RoundToBF16(x []float32) { roundToBF16Portable(x[roundMostToBF16(x):]) }

func roundToBF16Portable(x []float32) {
	for i := range x {
		bits := math.Float32bits(x[i])
		x[i] = math.Float32frombits((bits + 0x7fff + bits>>16&1) &^ 0xffff)
	}
}

// RoundToF16 does the same for an F16. A value that is too large for one stays large.
func RoundToF16(x []float32) { roundToF16Portable(x[roundMostToF16(x):]) }

func roundToF16Portable(x []float32) {
	const signBit, leastNormal = 1 << 31, 113 << 23
	for i := range x {
		bits := math.Float32bits(x[i])
		if size := bits &^ signBit; size < leastNormal {
			// The last place of 0.5 is worth as much as that of a subnormal F16.
			bits = bits&signBit | math.Float32bits(float32(math.Float32frombits(size)+0.5)-0.5)
		} else {
			bits = (bits + 0xfff + bits>>13&1) &^ 0x1fff
		}
		x[i] = math.Float32frombits(bits)
	}
}

// FromBF16 fills dst with the first BF16 values of src.
func FromBF16(dst []float32, src []byte) {
	done := mostFromBF16(dst, src)
	dst, src = dst[done:], src[2*done:]
	for ; len(dst) >= 4 && len(src) >= 8; dst, src = dst[4:], src[8:] {
		low, high := binary.LittleEndian.Uint32(src), binary.LittleEndian.Uint32(src[4:])
		dst[0], dst[1] = math.Float32frombits(low<<16), math.Float32frombits(low&0xffff0000)
		dst[2], dst[3] = math.Float32frombits(high<<16), math.Float32frombits(high&0xffff0000)
	}
	for i := range dst {
		dst[i] = math.Float32frombits(uint32(binary.LittleEndian.Uint16(src[2*i:])) << 16)
	}
}
