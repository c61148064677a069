// Command floats writes the AVX2 kernels of package floats, whose portable twins define what they compute.
package main

import (
	"github.com/mmcloughlin/avo/attr"
	asm "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

func main() {
	asm.ConstraintExpr("!noasm")
	greatest()
	round("roundToBF16AVX2", 16, false)
	round("roundToF16AVX2", 13, true)
	fromBF16()
	asm.Generate()
}

func greatest() {
	asm.TEXT("greatestAVX2", attr.NOSPLIT, "func(x *float32, n int) (signed int32, unsigned uint32)")
	asm.Pragma("noescape")
	asm.Doc("greatestAVX2 needs at least 8 values.")
	x, n := asm.Load(asm.Param("x"), asm.GP64()), asm.Load(asm.Param("n"), asm.GP64())

	// It starts with the last 8 values, which may overlap those that the loop reads.
	last, signed, unsigned, next := asm.GP64(), asm.YMM(), asm.YMM(), asm.YMM()
	asm.LEAQ(operand.Mem{Base: x, Index: n, Scale: 4, Disp: -32}, last)
	asm.VMOVDQU(operand.Mem{Base: last}, signed)
	asm.VMOVDQA(signed, unsigned)
	asm.Label("loop")
	asm.VMOVDQU(operand.Mem{Base: x}, next)
	asm.VPMAXSD(next, signed, signed)
	asm.VPMAXUD(next, unsigned, unsigned)
	asm.ADDQ(operand.U8(32), x)
	asm.CMPQ(x, last)
	asm.JB(operand.LabelRef("loop"))

	asm.Store(reduce(asm.VPMAXSD, signed), asm.Return("signed"))
	asm.Store(reduce(asm.VPMAXUD, unsigned), asm.Return("unsigned"))
	asm.VZEROUPPER()
	asm.RET()
}

// round writes a kernel that drops the low bits of each value, and may give small values the steps of an F16's subnormals.
func round(name string, drop uint8, subnormals bool) {
	asm.TEXT(name, attr.NOSPLIT, "func(x *float32, n int)")
	asm.Pragma("noescape")
	asm.Doc(name + " needs a positive multiple of 8 values.")
	x, n := asm.Load(asm.Param("x"), asm.GP64()), asm.Load(asm.Param("n"), asm.GP64())
	one, half, keep := constant(1), constant(1<<(drop-1)-1), constant(^uint32(0)<<drop)
	var magnitude, leastNormal, oneHalf reg.VecVirtual
	if subnormals {
		magnitude, leastNormal, oneHalf = constant(1<<31-1), constant(113<<23), constant(126<<23)
	}

	value, rounded := asm.YMM(), asm.YMM()
	asm.Label("loop")
	asm.VMOVDQU(operand.Mem{Base: x}, value)
	asm.VPSRLD(operand.U8(drop), value, rounded)
	asm.VPAND(one, rounded, rounded)
	asm.VPADDD(half, rounded, rounded)
	asm.VPADDD(value, rounded, rounded)
	asm.VPAND(keep, rounded, rounded)
	if subnormals {
		size, isSmall := asm.YMM(), asm.YMM()
		asm.VPAND(magnitude, value, size)
		asm.VPXOR(size, value, value) // leaves the sign
		asm.VPCMPGTD(size, leastNormal, isSmall)
		asm.VADDPS(oneHalf, size, size)
		asm.VSUBPS(oneHalf, size, size)
		asm.VPOR(value, size, size)
		asm.VBLENDVPS(isSmall, size, rounded, rounded)
	}
	asm.VMOVDQU(rounded, operand.Mem{Base: x})
	asm.ADDQ(operand.U8(32), x)
	asm.SUBQ(operand.U8(8), n)
	asm.JG(operand.LabelRef("loop"))
	asm.VZEROUPPER()
	asm.RET()
}

func fromBF16() {
	asm.TEXT("fromBF16AVX2", attr.NOSPLIT, "func(dst *float32, src *byte, n int)")
	asm.Pragma("noescape")
	asm.Doc("fromBF16AVX2 needs a positive multiple of 8 values.")
	dst, src, n := asm.Load(asm.Param("dst"), asm.GP64()), asm.Load(asm.Param("src"), asm.GP64()), asm.Load(asm.Param("n"), asm.GP64())
	value := asm.YMM()
	asm.Label("loop")
	asm.VPMOVZXWD(operand.Mem{Base: src}, value)
	asm.VPSLLD(operand.U8(16), value, value)
	asm.VMOVDQU(value, operand.Mem{Base: dst})
	asm.ADDQ(operand.U8(16), src)
	asm.ADDQ(operand.U8(32), dst)
	asm.SUBQ(operand.U8(8), n)
	asm.JG(operand.LabelRef("loop"))
	asm.VZEROUPPER()
	asm.RET()
}

func constant(bits uint32) reg.VecVirtual {
	scalar, v := asm.GP32(), asm.YMM()
	asm.MOVL(operand.U32(bits), scalar)
	asm.VMOVD(scalar, v.AsX())
	asm.VPBROADCASTD(v.AsX(), v)
	return v
}

// reduce folds the lanes of v into one.
func reduce(fold func(...operand.Op), v reg.VecVirtual) reg.Register {
	other, result := asm.XMM(), asm.GP32()
	asm.VEXTRACTI128(operand.U8(1), v, other)
	fold(other, v.AsX(), v.AsX())
	for _, swap := range []operand.U8{0x4e, 0xb1} {
		asm.VPSHUFD(swap, v.AsX(), other)
		fold(other, v.AsX(), v.AsX())
	}
	asm.VMOVD(v.AsX(), result)
	return result
}
