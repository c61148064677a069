package main

import (
	asm "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
)

// multiply sums four rows by eight columns at a time. Even and odd columns have
// registers of their own, since a 64-bit product takes two lanes.
func multiply() {
	kernel("multiplyAVX2", "func(dst, u, v *int32, width, rank, shift int)")
	dst, v, rank := param("dst"), param("v"), param("rank")
	out := fourRows(dst, stride("width", 2))
	first, shift, rest := param("u"), param("shift"), clone(operand.U32(32))
	asm.SUBQ(shift, rest)
	down, up := asm.XMM(), asm.XMM()
	asm.VMOVQ(shift, down)
	asm.VMOVQ(rest, up)

	repeat("panel", param("width"), 8, func() {
		var sums [4][2]vec
		for i := range 8 {
			zero := asm.YMM()
			asm.VPXOR(down.AsY(), down.AsY(), zero)
			sums[i/2][i%2] = zero
		}
		u := clone(first)
		repeat("component", clone(rank), 1, func() {
			columns := [2]vec{unary(asm.VMOVSLDUP, at(v, 0)), unary(asm.VMOVSHDUP, at(v, 0))}
			for row, sum := range sums {
				factor := unary(asm.VPBROADCASTD, at(u, 4*row))
				for half, column := range columns {
					asm.VPADDQ(apply(asm.VPMULDQ, factor, column), sum[half], sum[half])
				}
			}
			advance(u, 16)
			advance(v, 32)
		})
		for row, sum := range sums {
			even, odd := apply(asm.VPSRLQ, sum[0], down), apply(asm.VPSLLQ, sum[1], up)
			asm.VPBLENDD(operand.U8(0b10101010), odd, even, even)
			asm.VMOVDQU(even, out[row])
		}
		advance(dst, 32)
	})
	finish()
}

// merge follows adder.add line by line. The conversions to and from floats only
// find a leading bit and round; no sum is formed in floating point.
func merge(from string) {
	kernel("merge"+from, "func(dst, base *byte, delta *int32, n, unit, half, mask, keep int)")
	dst, base, delta := param("dst"), param("base"), param("delta")
	unit, half, mask := spread(param("unit")), spread(param("half")), spread(param("mask"))
	keep := spread(param("keep"))
	leading, bias, zero := spread(operand.U32(1<<29)), spread(operand.U32(156)), spread(operand.U32(0))
	shl := func(a op, n uint8) vec { return apply(asm.VPSLLD, a, operand.U8(n)) }
	shr := func(a op, n uint8) vec { return apply(asm.VPSRLD, a, operand.U8(n)) }

	repeat("loop", param("n"), 8, func() {
		b, size := asm.YMM(), 2
		switch from {
		case "BF16":
			b = shl(unary(asm.VPMOVZXWD, at(base, 0)), 16)
		case "F16":
			asm.VCVTPH2PS(at(base, 0), b)
		default:
			asm.VMOVDQU(at(base, 0), b)
			size = 4
		}
		d := apply(asm.VPADDD, unary(asm.VCVTDQ2PS, at(delta, 0)), half)
		asm.VPAND(mask, d, d)
		asm.VCVTTPS2DQ(d, d)

		exp := shr(shl(b, 1), 24)
		common := apply(asm.VPMAXSD, exp, unit)
		m := shr(shl(b, 9), 3)
		asm.VPOR(leading, m, m)
		m = apply(asm.VPSRLVD, m, apply(asm.VPSUBD, common, exp))
		asm.VPSIGND(b, m, m)
		sum := apply(asm.VPADDD, m, apply(asm.VPSRAVD, d, apply(asm.VPSUBD, common, unit)))

		x := apply(asm.VPADDD, unary(asm.VCVTDQ2PS, sum), shl(apply(asm.VPSUBD, common, bias), 23))
		asm.VPANDN(x, apply(asm.VPCMPEQD, sum, zero), x)
		asm.VPBLENDVB(apply(asm.VPCMPEQD, d, zero), b, x, x)
		asm.VPAND(keep, x, x)
		asm.VMOVDQU(x, at(dst, 0))
		advance(dst, 32)
		advance(base, 8*size)
		advance(delta, 32)
	})
	finish()
}
