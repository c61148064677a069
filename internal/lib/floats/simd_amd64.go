//go:build !noasm

package floats

import "golang.org/x/sys/cpu"

func greatest(x []float32) (signed int32, unsigned uint32) {
	if len(x) < 8 || !cpu.X86.HasAVX2 {
		return greatestPortable(x)
	}
	return greatestAVX2(&x[0], len(x))
}

func roundMostToBF16(x []float32) (done int) { return roundVectors(x, roundToBF16AVX2) }

func roundMostToF16(x []float32) (done int) { return roundVectors(x, roundToF16AVX2) }

func roundVectors(x []float32, kernel func(*float32, int)) (done int) {
	n := len(x) &^ 7
	if n == 0 || !cpu.X86.HasAVX2 {
		return 0
	}
	kernel(&x[0], n)
	return n
}

func mostFromBF16(dst []float32, src []byte) (done int) {
	n := min(len(dst), len(src)/2) &^ 7
	if n == 0 || !cpu.X86.HasAVX2 {
		return 0
	}
	fromBF16AVX2(&dst[0], &src[0], n)
	return n
}
