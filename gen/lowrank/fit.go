package main

import asm "github.com/mmcloughlin/avo/build"

// tile keeps 4 by 8 sums in eight registers, which hides the latency of two FMA units.
func tile() {
	kernel("tileFMA", "func(c *float64, cRow int, a *float64, aRow, aStep int, b *float64, bStep, n int)")
	a, b := param("a"), param("b")
	out, in := fourRows(param("c"), stride("cRow", 3)), fourRows(a, stride("aRow", 3))
	aStep, bStep := stride("aStep", 3), stride("bStep", 3)
	var sums [4][2]vec
	for i := range 8 {
		sums[i/2][i%2] = unary(asm.VMOVUPD, out[i/2].Offset(i%2*32))
	}
	repeat("loop", param("n"), 1, func() {
		columns := [2]vec{unary(asm.VMOVUPD, at(b, 0)), unary(asm.VMOVUPD, at(b, 32))}
		for row, sum := range sums {
			factor := asm.YMM()
			asm.VBROADCASTSD(in[row], factor)
			for half, column := range columns {
				asm.VFMADD231PD(factor, column, sum[half])
			}
		}
		asm.ADDQ(aStep, a)
		asm.ADDQ(bStep, b)
	})
	for i := range 8 {
		asm.VMOVUPD(sums[i/2][i%2], out[i/2].Offset(i%2*32))
	}
	finish()
}

func gather() {
	kernel("gatherAVX2", "func(dst, src *float64, width int, rows *int32, scales *float64, n int)")
	dst, src, width := param("dst"), param("src"), param("width")
	rows, scales := param("rows"), param("scales")
	repeat("row", param("n"), 1, func() {
		from, scale := asm.GP64(), asm.YMM()
		asm.MOVLQSX(at(rows, 0), from)
		asm.IMULQ(width, from)
		asm.LEAQ(mem{Base: src, Index: from, Scale: 8}, from)
		asm.VBROADCASTSD(at(scales, 0), scale)
		repeat("values", clone(width), 8, func() {
			for _, offset := range []int{0, 32} {
				asm.VMOVUPD(apply(asm.VMULPD, scale, at(from, offset)), at(dst, offset))
			}
			advance(from, 64)
			advance(dst, 64)
		})
		advance(rows, 4)
		advance(scales, 8)
	})
	finish()
}
