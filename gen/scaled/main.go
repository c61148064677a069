// Command scaled writes the AVX2 kernels of package scaled, which round values to integer codes and pack codes.
// simd_amd64.go there says what they compute, and checks their bounds.
package main

import (
	"github.com/mmcloughlin/avo/attr"
	asm "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

type (
	op  = operand.Op
	vec = reg.VecVirtual
)

// The fields of the type rounding, each of which is a vector.
const (
	odd = iota
	half
	keep
	drop
	early
	late
	nudge
	low
	high
	add
	sign
	limit
	lowBytes
)

func main() {
	asm.ConstraintExpr("!noasm")
	kernel("roundQuotients", asm.VDIVPS, false)
	kernel("roundProducts", asm.VMULPS, false)
	kernel("roundColumnQuotients", asm.VDIVPS, true)
	kernel("roundColumnProducts", asm.VMULPS, true)
	packNibbles()
	asm.Generate()
}

// kernel writes a function for n values, a positive multiple of 8. With columns, each has a factor and a zero point of its own.
func kernel(name string, scale func(...op), columns bool) {
	asm.TEXT(name, attr.NOSPLIT, "func(codes *byte, x *float32, n int, r *uint32, bias float32, factors, zeros *float32) (beyond uint32)")
	asm.Pragma("noescape")
	param := func(name string) reg.Register { return asm.Load(asm.Param(name), asm.GP64()) }
	codes, x, n, r, factors, zeros := param("codes"), param("x"), param("n"), param("r"), param("factors"), param("zeros")
	field := func(i int) op { return operand.Mem{Base: r, Disp: 32 * i} }
	i := asm.GP64()
	element := func(p reg.Register) op { return operand.Mem{Base: p, Index: i, Scale: 4} }

	bias, beyond, none := asm.YMM(), asm.YMM(), asm.YMM()
	biasAt, err := asm.Param("bias").Resolve()
	if err != nil {
		panic(err)
	}
	asm.VBROADCASTSS(biasAt.Addr, bias)
	asm.VPXOR(beyond, beyond, beyond)
	asm.VPXOR(none, none, none)
	factor, zero := asm.YMM(), asm.YMM()
	if !columns {
		asm.VBROADCASTSS(operand.Mem{Base: factors}, factor)
		asm.VBROADCASTSS(operand.Mem{Base: zeros}, zero)
	}
	// A zero point of 0 leaves the quotient as it is.
	earlyIfZero := func() vec {
		return apply(asm.VANDNPS, apply(asm.VPCMPEQD, apply(asm.VPADDD, zero, zero), none), field(early))
	}
	var shifter vec
	if !columns {
		shifter = earlyIfZero()
	}
	narrow := func(q vec) vec {
		lastKept := apply(asm.VANDPS, apply(asm.VPSRLVD, q, field(drop)), field(odd))
		return apply(asm.VANDPS, apply(asm.VPADDD, apply(asm.VPADDD, q, field(half)), lastKept), field(keep))
	}

	asm.XORQ(i, i)
	asm.Label("loop")
	if columns {
		asm.VMOVUPS(element(factors), factor)
		asm.VMOVUPS(element(zeros), zero)
		shifter = earlyIfZero()
	}
	q := asm.YMM()
	asm.VMOVUPS(element(x), q)
	q = apply(scale, apply(asm.VSUBPS, q, bias), factor)
	asm.VPMAXUD(apply(asm.VPADDD, q, q), beyond, beyond)
	q = apply(asm.VSUBPS, apply(asm.VADDPS, narrow(q), shifter), shifter)
	q = narrow(apply(asm.VADDPS, q, zero))
	q = apply(asm.VADDPS, q, apply(asm.VORPS, apply(asm.VANDPS, q, field(sign)), field(nudge)))
	q = apply(asm.VSUBPS, apply(asm.VADDPS, q, field(late)), field(late))
	asm.VCVTTPS2DQ(q, q)
	q = apply(asm.VPADDD, apply(asm.VPMINSD, apply(asm.VPMAXSD, q, field(low)), field(high)), field(add))
	q = apply(asm.VPSHUFB, q, field(lowBytes))
	upper := asm.XMM()
	asm.VEXTRACTI128(operand.U8(1), q, upper)
	asm.VPUNPCKLDQ(upper, q.AsX(), upper)
	asm.VMOVQ(upper, operand.Mem{Base: codes, Index: i, Scale: 1})
	asm.ADDQ(operand.U8(8), i)
	asm.CMPQ(i, n)
	asm.JL(operand.LabelRef("loop"))

	lanes := asm.GP32()
	asm.VPSRLD(operand.U8(1), beyond, beyond)
	asm.VMOVMSKPS(apply(asm.VPCMPGTD, beyond, field(limit)), lanes)
	asm.Store(lanes, asm.Return("beyond"))
	asm.VZEROUPPER()
	asm.RET()
}

// packNibbles writes a function that packs n codes in place, a positive multiple of 32. Each pair becomes a sum with two weights.
func packNibbles() {
	asm.TEXT("packNibblesAVX2", attr.NOSPLIT, "func(codes *byte, n int, weights uint32)")
	asm.Pragma("noescape")
	from, to, n := asm.Load(asm.Param("codes"), asm.GP64()), asm.Load(asm.Param("codes"), asm.GP64()), asm.Load(asm.Param("n"), asm.GP64())
	nibbles := asm.GP32()
	asm.MOVL(operand.U32(0x0f0f0f0f), nibbles)
	mask, weights := broadcast(nibbles), broadcast(asm.Load(asm.Param("weights"), asm.GP32()))
	asm.Label("loop")
	sums, upper := apply(asm.VPMADDUBSW, apply(asm.VANDPS, mask, operand.Mem{Base: from}), weights), asm.XMM()
	asm.VEXTRACTI128(operand.U8(1), sums, upper)
	asm.VPACKUSWB(upper, sums.AsX(), upper)
	asm.VMOVDQU(upper, operand.Mem{Base: to})
	asm.ADDQ(operand.U8(32), from)
	asm.ADDQ(operand.U8(16), to)
	asm.SUBQ(operand.U8(32), n)
	asm.JG(operand.LabelRef("loop"))
	asm.VZEROUPPER()
	asm.RET()
}

func broadcast(scalar reg.Register) vec {
	v := asm.YMM()
	asm.VMOVD(scalar, v.AsX())
	asm.VPBROADCASTD(v.AsX(), v)
	return v
}

// apply returns ins(a, b) in a fresh register. The operands are in the order of the arithmetic, not of the assembler.
func apply(ins func(...op), a, b op) vec {
	r := asm.YMM()
	ins(b, a, r)
	return r
}
