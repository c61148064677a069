//go:build (amd64 || arm64) && !noasm

package codec

import "unsafe"

// The kernels check no bounds. What each touches depends only on its count, and
// the methods of simd cut every buffer to that length first, so a short one panics in Go.

// first returns the start of buf, having checked that it has n elements. It returns nil for nil.
func first[T any](buf []T, n int) *T {
	if buf == nil {
		return nil
	}
	_ = buf[n-1]
	return unsafe.SliceData(buf)
}

// whole returns how many of n values the kernels take, in steps of a power of two.
func (v simd) whole(n, step int) int {
	if v == portable {
		return 0
	}
	return n &^ (step - 1)
}

func (v simd) convert(dst, src Chunk, count int) (done int) {
	n := v.whole(count, 8)
	if n == 0 {
		return 0
	}
	to, from := first(dst.Data, n*dst.Type.Width()), first(src.Data, n*src.Type.Width())
	switch [2]Type{src.Type, dst.Type} {
	case [2]Type{BF16, F16}:
		convertBF16ToF16(to, from, n)
	case [2]Type{BF16, F32}:
		convertBF16ToF32(to, from, n)
	case [2]Type{F16, BF16}:
		convertF16ToBF16(to, from, n)
	case [2]Type{F16, F32}:
		convertF16ToF32(to, from, n)
	case [2]Type{F32, BF16}:
		convertF32ToBF16(to, from, n)
	case [2]Type{F32, F16}:
		convertF32ToF16(to, from, n)
	}
	return n
}
