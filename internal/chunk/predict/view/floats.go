package view

import (
	"encoding/binary"
	"math"
	"sync"

	"mstore/internal/chunk/codec"
	"mstore/internal/lib/floats"
)

// halves returns the value of every F16.
var halves = sync.OnceValue(func() *[1 << 16]float32 {
	table := new([1 << 16]float32)
	for i := range table {
		table[i] = codec.F16.Float32At([]byte{byte(i), byte(i >> 8)}, 0)
	}
	return table
})

// toFloats fills dst with the first values of src, which has a float type.
func toFloats(dst []float32, src []byte, t codec.Type) {
	le := binary.LittleEndian
	switch t {
	case codec.BF16:
		floats.FromBF16(dst, src)
		return
	case codec.F16:
		table := halves()
		for ; len(dst) >= 4 && len(src) >= 8; dst, src = dst[4:], src[8:] {
			x := le.Uint64(src)
			dst[0], dst[1], dst[2], dst[3] = table[uint16(x)], table[uint16(x>>16)], table[uint16(x>>32)], table[x>>48]
		}
	default:
		for ; len(dst) >= 2 && len(src) >= 8; dst, src = dst[2:], src[8:] {
			dst[0], dst[1] = math.Float32frombits(le.Uint32(src)), math.Float32frombits(le.Uint32(src[4:]))
		}
	}
	for i := range dst {
		dst[i] = t.Float32At(src, i)
	}
}

// widen fills dst with the F32 form of src, which has a 16-bit float type.
func widen(dst, src []byte, t codec.Type) {
	var values [256]float32
	for len(src) > 0 {
		n := min(len(values), len(src)/2)
		toFloats(values[:n], src, t)
		for i, x := range values[:n] {
			binary.LittleEndian.PutUint32(dst[4*i:], math.Float32bits(x))
		}
		dst, src = dst[4*n:], src[2*n:]
	}
}

// toNumbers is toFloats for comparing elements of any type. One that is no float gives its lowest byte.
func toNumbers(dst []float32, src []byte, t codec.Type) {
	if t.IsFloat() {
		toFloats(dst, src, t)
		return
	}
	for i := range dst {
		dst[i] = float32(int8(src[i*t.Width()]))
	}
}
