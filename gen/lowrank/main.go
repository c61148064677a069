// Command lowrank writes the AVX2 kernels of package lowrank.
//
// Every kernel has a portable twin there, which defines what it computes. No
// kernel checks bounds: its caller in simd_amd64.go does.
package main

import (
	"github.com/mmcloughlin/avo/attr"
	asm "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

type (
	op  = operand.Op
	mem = operand.Mem
	vec = reg.VecVirtual
	gpr = reg.GPVirtual
)

func main() {
	asm.ConstraintExpr("!noasm")
	multiply()
	for _, from := range []string{"BF16", "F16", "F32"} {
		merge(from)
	}
	tile()
	gather()
	asm.Generate()
}

func kernel(name, signature string) {
	asm.TEXT(name, attr.NOSPLIT, signature)
	asm.Pragma("noescape")
}

func finish() {
	asm.VZEROUPPER()
	asm.RET()
}

func param(name string) gpr {
	r := asm.GP64()
	asm.Load(asm.Param(name), r)
	return r
}

// stride returns the named count of elements as bytes.
func stride(name string, log2Size uint8) gpr {
	r := param(name)
	asm.SHLQ(operand.U8(log2Size), r)
	return r
}

func clone(a op) gpr {
	r := asm.GP64()
	asm.MOVQ(a, r)
	return r
}

func at(p reg.Register, offset int) mem { return mem{Base: p, Disp: offset} }

// fourRows returns the addresses of four rows, the first at p. They follow p as it moves.
func fourRows(p, stride gpr) [4]mem {
	triple := asm.GP64()
	asm.LEAQ(mem{Base: stride, Index: stride, Scale: 2}, triple)
	return [4]mem{{Base: p}, {Base: p, Index: stride, Scale: 1}, {Base: p, Index: stride, Scale: 2}, {Base: p, Index: triple, Scale: 1}}
}

func advance(p gpr, n int) { asm.ADDQ(operand.I32(n), p) }

// repeat runs body once for every step of n, a positive multiple of step, and uses n up.
func repeat(label string, n gpr, step uint8, body func()) {
	asm.Label(label)
	body()
	asm.SUBQ(operand.U8(step), n)
	asm.JG(operand.LabelRef(label))
}

// apply returns ins(a, b) in a fresh register. The operands are in the order of
// the arithmetic, not of the assembler.
func apply(ins func(...op), a, b op) vec {
	r := asm.YMM()
	ins(b, a, r)
	return r
}

func unary(ins func(...op), a op) vec {
	r := asm.YMM()
	ins(a, r)
	return r
}

// spread returns the low 32 bits of a register or constant in every lane.
func spread(a op) vec {
	r := asm.YMM()
	asm.VMOVD(clone(a).As32(), r.AsX())
	asm.VPBROADCASTD(r.AsX(), r)
	return r
}
