package main

import asm "github.com/mmcloughlin/avo/build"

// convert goes through F32, which holds every value of the other two types.
func (g *generator) convert(from, to format) {
	kernel("convert"+from.name+"To"+to.name, "func(dst, src *byte, n int)")
	dst, src := param("dst"), param("src")
	loop(8, func() {
		var x vec
		switch from.name {
		case "BF16":
			x = shl(unary(asm.VPMOVZXWD, at(src, 0)), 16)
		case "F16":
			x = unary(asm.VCVTPH2PS, at(src, 0))
		default:
			x = load(at(src, 0))
		}
		switch to.name {
		case "BF16":
			nan := greater(and(x, g.all(0x7fffffff)), g.all(0x7f800000))
			half := add(and(shr(x, 16), g.all(1)), g.all(0x7fff))
			asm.VMOVDQU(g.halves(shr(add(x, unless(nan, half)), 16)), at(dst, 0))
		case "F16":
			const nearestEven = 0
			asm.VCVTPS2PH(imm(nearestEven), x, at(dst, 0))
		default:
			asm.VMOVDQU(x, at(dst, 0))
		}
		advance(src, 8*from.size)
		advance(dst, 8*to.size)
	})
	finish()
}
