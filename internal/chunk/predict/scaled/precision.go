package scaled

import (
	"encoding/binary"
	"math"

	"mstore/internal/chunk/codec"
	"mstore/internal/lib/floats"
)

// A precision is a float type that a producer computes in, or stores.
type precision uint8

const (
	f32 precision = iota
	bf16
	f16
)

const (
	signBit  = 1 << 31
	infinity = 0x7f800000 // the bits of the least F32 magnitude that is not finite
)

func precisionOf(dtype string) (p precision, ok bool) {
	switch dtype {
	case "F32":
		return f32, true
	case "BF16":
		return bf16, true
	case "F16":
		return f16, true
	}
	return f32, false
}

func (p precision) codecType() codec.Type {
	return [...]codec.Type{f32: codec.F32, bf16: codec.BF16, f16: codec.F16}[p]
}

func (p precision) width() int {
	if p == f32 {
		return 4
	}
	return 2
}

// round returns the value of type p that is nearest to x, with ties to even. It returns 0 where
// that would not be finite, because processors disagree about the bits of a computed NaN.
func (p precision) round(x float32) float32 {
	if p == f32 && x*0 == 0 {
		return x
	}
	return p.roundSlowly(x)
}

func (p precision) roundSlowly(x float32) float32 {
	bits := math.Float32bits(x)
	sign, size := bits&signBit, bits&^signBit
	switch {
	case size >= infinity:
		return 0
	case p == bf16:
		size = roundBits(size, 16)
	case p == f16 && size < 113<<23: // below 2^-14, F16 has the steps that F32 has above 0.5
		size = math.Float32bits(float32(math.Float32frombits(size)+0.5) - 0.5)
	case p == f16:
		size = roundBits(size, 13)
	}
	if size >= infinity || p == f16 && size >= 143<<23 {
		return 0
	}
	return math.Float32frombits(sign | size)
}

// rounded returns a source that gives the values of read this precision.
func (p precision) rounded(read source) source {
	if p == f32 {
		return read
	}
	return func(dst []float32, start int64) error {
		err := read(dst, start)
		if p == bf16 {
			floats.RoundToBF16(dst)
		} else {
			floats.RoundToF16(dst)
		}
		return err
	}
}

func roundBits(x uint32, drop uint) uint32 {
	return (x + 1<<(drop-1) - 1 + x>>drop&1) >> drop << drop
}

// put stores x, rounded, as element i.
func (p precision) put(dst []byte, i int, x float32) {
	bits := math.Float32bits(p.round(x))
	switch p {
	case f32:
		binary.LittleEndian.PutUint32(dst[4*i:], bits)
	case bf16:
		binary.LittleEndian.PutUint16(dst[2*i:], uint16(bits>>16))
	case f16:
		size := bits &^ signBit
		half := (size - 112<<23) >> 13
		if size < 113<<23 {
			half = uint32(math.Float32frombits(size) * (1 << 24))
		}
		binary.LittleEndian.PutUint16(dst[2*i:], uint16(bits>>31<<15|half))
	}
}

// roundToInteger rounds with ties to even, or away from zero.
func roundToInteger(x float32, tiesAway bool) float32 {
	if tiesAway {
		return float32(math.Round(float64(x)))
	}
	return float32(math.RoundToEven(float64(x)))
}

func abs(x float32) float32 { return math.Float32frombits(math.Float32bits(x) &^ signBit) }

func ceilDiv(a, b int64) int64 { return (a + b - 1) / b }
