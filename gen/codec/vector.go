package main

import (
	"encoding/binary"
	"fmt"
	"slices"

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

// The instructions as expressions: each puts its result in a fresh register,
// and takes its operands in the order of the arithmetic, not of the assembler.
// Lanes are 32 bits wide unless a name says otherwise.

// like returns a fresh register: of 512 bits if one of the operands is, and otherwise of 256.
func like(operands ...op) vec {
	if slices.ContainsFunc(operands, operand.IsZMM) {
		return asm.ZMM()
	}
	return asm.YMM()
}

func apply(ins func(...op), a, b op) vec {
	r := like(a, b)
	ins(b, a, r)
	return r
}

func apply3(ins func(b, a, r op), a, b op) vec {
	return apply(func(o ...op) { ins(o[0], o[1], o[2]) }, a, b)
}

func unary(ins func(...op), a op) vec {
	r := like(a)
	ins(a, r)
	return r
}

func add(a, b op) vec       { return apply(asm.VPADDD, a, b) }
func sub(a, b op) vec       { return apply(asm.VPSUBD, a, b) }
func mul(a, b op) vec       { return apply(asm.VPMULLD, a, b) }
func least(a, b op) vec     { return apply(asm.VPMINSD, a, b) }
func most(a, b op) vec      { return apply(asm.VPMAXSD, a, b) }
func greater(a, b op) vec   { return apply(asm.VPCMPGTD, a, b) }
func equal(a, b op) vec     { return apply(asm.VPCMPEQD, a, b) }
func shuffle(a, by op) vec  { return apply(asm.VPSHUFB, a, by) }
func permute(a, by op) vec  { return apply(asm.VPERMD, by, a) }
func shlBy(a, n op) vec     { return apply(asm.VPSLLVD, a, n) }
func shrBy(a, n op) vec     { return apply(asm.VPSRLVD, a, n) }
func shl(a op, n int) vec   { return apply(asm.VPSLLD, a, imm(n)) }
func shr(a op, n int) vec   { return apply(asm.VPSRLD, a, imm(n)) }
func sar(a op, n int) vec   { return apply(asm.VPSRAD, a, imm(n)) }
func and(a, b op) vec       { return apply3(asm.VPAND, a, b) }
func or(a, b op) vec        { return apply3(asm.VPOR, a, b) }
func xor(a, b op) vec       { return apply3(asm.VPXOR, a, b) }
func unless(mask, a op) vec { return apply3(asm.VPANDN, mask, a) }
func toFloat(a op) vec      { return unary(asm.VCVTDQ2PS, a) }
func imm(n int) op          { return operand.U8(n) }

// shlBytes moves the bytes of each half up by n.
func shlBytes(a op, n int) vec { return apply3(asm.VPSLLDQ, a, imm(n)) }

func pick(mask, yes, no op) vec {
	r := asm.YMM()
	asm.VPBLENDVB(mask, yes, no, r)
	return r
}

func load(m mem) vec {
	r := asm.YMM()
	asm.VMOVDQU(m, r)
	return r
}

// inOrder undoes the interleaving of halves that one pack instruction leaves.
func inOrder(a vec) vec { return apply(asm.VPERMQ, a, imm(0b11_01_10_00)) }

// halves returns the low 16 bits of each lane, side by side.
func (g *generator) halves(a vec) reg.Register {
	low := []byte{0, 1, 4, 5, 8, 9, 12, 13}
	return inOrder(shuffle(a, g.table("halves", slices.Repeat(low, 4)))).AsX()
}

// bytesOf packs four vectors of values under 256 into 32 bytes.
func (g *generator) bytesOf(v [4]vec) vec {
	packed := apply(asm.VPACKUSWB, apply(asm.VPACKUSDW, v[0], v[1]), apply(asm.VPACKUSDW, v[2], v[3]))
	return permute(packed, load(g.table("quarters", dwords(0, 4, 1, 5, 2, 6, 3, 7))))
}

func at(p reg.Register, offset int) mem { return mem{Base: p, Disp: offset} }

func indexed(p, i reg.Register, scale uint8) mem { return mem{Base: p, Index: i, Scale: scale} }

func clone(a op) gpr {
	r := asm.GP64()
	asm.MOVQ(a, r)
	return r
}

func addressOf(m mem) gpr {
	r := asm.GP64()
	asm.LEAQ(m, r)
	return r
}

func advance(p gpr, n int) { asm.ADDQ(operand.I32(n), p) }

func param(name string) gpr {
	r := asm.GP64()
	asm.Load(asm.Param(name), r)
	return r
}

func broadcast(ins func(...op), from gpr) vec {
	r := asm.YMM()
	asm.VMOVD(from.As32(), r.AsX())
	ins(r.AsX(), r)
	return r
}

// spread returns the named argument in every lane.
func spread(name string) vec { return broadcast(asm.VPBROADCASTD, param(name)) }

// scratch returns size bytes of stack that start on a cache line.
func scratch(size int) mem {
	p := addressOf(asm.AllocLocal(size + 64).Offset(63))
	asm.ANDQ(operand.I8(-64), p)
	return at(p, 0)
}

func kernel(name, signature string) {
	asm.TEXT(name, attr.NOSPLIT, signature)
	asm.Pragma("noescape")
}

// loop runs body once for every step of the argument n, a positive multiple of step.
func loop(step int, body func()) {
	n := param("n")
	label := fmt.Sprint("loop", n.ID().Index()) // unique, since the register is
	asm.Label(label)
	body()
	asm.SUBQ(imm(step), n)
	asm.JG(operand.LabelRef(label))
}

func finish(results ...gpr) {
	for i, r := range results {
		asm.Store(r, asm.ReturnIndex(i))
	}
	asm.VZEROUPPER()
	asm.RET()
}

// A generator collects the constants that kernels use, to write each once.
type generator struct {
	names []string
	data  map[string][]byte
}

func newGenerator() *generator { return &generator{data: map[string][]byte{}} }

func (g *generator) table(name string, data []byte) mem {
	if g.data[name] == nil {
		g.names, g.data[name] = append(g.names, name), data
	}
	return operand.NewDataAddr(operand.NewStaticSymbol(name), 0)
}

// all returns a constant with k in every lane.
func (g *generator) all(k int) mem {
	return g.table(fmt.Sprintf("all%x", uint32(k)), slices.Repeat(dwords(k), 8))
}

func (g *generator) constants() {
	for _, name := range g.names {
		asm.GLOBL(name, attr.RODATA|attr.NOPTR)
		for i := 0; i < len(g.data[name]); i += 8 {
			asm.DATA(i, operand.U64(binary.LittleEndian.Uint64(g.data[name][i:])))
		}
	}
}

func dwords(values ...int) (b []byte) {
	for _, v := range values {
		b = binary.LittleEndian.AppendUint32(b, uint32(v))
	}
	return b
}
