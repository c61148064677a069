//go:build !amd64 || noasm

package lowrank

import "mstore/internal/chunk/codec"

func haveKernels() bool { return false }

func (simd) multiply(dst, u, v []int32, width, rank, shift int) {
	multiplyPortable(dst, u, v, width, rank, shift)
}

func (simd) merge(adder, []byte, codec.Chunk, []int32) (done int) { return 0 }

func (simd) tile(c []float64, cRow int, a []float64, aRow, aStep int, b []float64, bStep, n int) {
	tilePortable(c, cRow, a, aRow, aStep, b, bStep, n)
}

func (simd) gather(dst, src *matrix, rows []int32, scales []float64) {
	gatherPortable(dst, src, rows, scales)
}
