//go:build !noasm

package lowrank

import (
	"golang.org/x/sys/cpu"

	"mstore/internal/chunk/codec"
)

// The kernels check no bounds. The methods here index the last element that a
// kernel touches first, so a short buffer panics in Go.

func haveKernels() bool { return cpu.X86.HasAVX2 && cpu.X86.HasFMA && cpu.X86.HasF16C }

// first returns the start of buf, having checked that it has n > 0 elements.
func first[T any](buf []T, n int) *T {
	_ = buf[n-1]
	return &buf[0]
}

func (s simd) multiply(dst, u, v []int32, width, rank, shift int) {
	if !s {
		multiplyPortable(dst, u, v, width, rank, shift)
		return
	}
	width = roundUp(width, panelCols)
	multiplyAVX2(first(dst, stripRows*width), first(u, stripRows*rank), first(v, rank*width), width, rank, shift)
}

// merge does as much of adder.merge as whole vectors cover.
func (s simd) merge(a adder, dst []byte, base codec.Chunk, delta []int32) (done int) {
	n := len(delta) &^ 7
	if !s || n == 0 {
		return 0
	}
	to, from, half, mask := first(dst, 4*n), first(base.Data, n*base.Type.Width()), 1<<a.drop>>1, -1<<a.drop
	switch base.Type {
	case codec.BF16:
		mergeBF16(to, from, &delta[0], n, a.unit, half, mask, -1<<a.cut)
	case codec.F16:
		mergeF16(to, from, &delta[0], n, a.unit, half, mask, -1<<a.cut)
	default:
		mergeF32(to, first(base.Data, 4*n), &delta[0], n, a.unit, half, mask, -1<<a.cut)
	}
	return n
}

func (s simd) tile(c []float64, cRow int, a []float64, aRow, aStep int, b []float64, bStep, n int) {
	if !s || n == 0 {
		tilePortable(c, cRow, a, aRow, aStep, b, bStep, n)
		return
	}
	tileFMA(first(c, 3*cRow+8), cRow, first(a, 3*aRow+(n-1)*aStep+1), aRow, aStep, first(b, (n-1)*bStep+8), bStep, n)
}

// gather is gatherPortable for rows in ascending order.
func (s simd) gather(dst, src *matrix, rows []int32, scales []float64) {
	n, width := len(rows), src.stride
	if !s || n == 0 {
		gatherPortable(dst, src, rows, scales)
		return
	}
	gatherAVX2(first(dst.data, n*width), first(src.data, int(rows[n-1]+1)*width), width, &rows[0], first(scales, n), n)
}
