package main

import (
	"fmt"

	asm "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// A wide is an AVX-512 kernel that is being written, with lanes of 2 or 4 bytes.
// Its methods are the instructions for such lanes, as expressions.
type wide struct {
	*generator
	bytes int // in a lane

	// There are registers enough for the constants, which the kernel loads once.
	loaded map[string]vec
	loads  []func()
}

type mask = reg.OpmaskVirtual

// wideKernel writes a kernel whose results are what body returns. Its constants are
// known only afterwards, so it starts with a jump to its end, where they are loaded.
func (g *generator) wideKernel(name, signature string, laneBytes int, body func(w *wide) []gpr) {
	kernel("wide"+name, signature)
	w := &wide{generator: g, bytes: laneBytes, loaded: map[string]vec{}}
	asm.JMP(operand.LabelRef("constants"))
	asm.Label("start")
	finish(body(w)...)
	asm.Label("constants")
	for _, load := range w.loads {
		load()
	}
	asm.JMP(operand.LabelRef("start"))
}

// hoist returns the constant of that name, which load puts in its register.
func (w *wide) hoist(name string, load func(r vec)) vec {
	if w.loaded[name] == nil {
		r := asm.ZMM()
		w.loaded[name], w.loads = r, append(w.loads, func() { load(r) })
	}
	return w.loaded[name]
}

// pattern returns a constant whose element i, of size bytes, is f(i).
func (w *wide) pattern(name string, size int, f func(i int) int) vec {
	var data []byte
	for i := range 64 {
		data = append(data, byte(f(i/size)>>(i%size*8)))
	}
	return w.hoist(name, func(r vec) { asm.VMOVDQU64(w.table(name, data), r) })
}

// every returns a constant with k in every element of size bytes.
func (w *wide) every(size, k int) vec {
	return w.pattern(fmt.Sprintf("every%dx%x", size, uint32(k)), size, func(int) int { return k })
}

func (w *wide) all(k int) vec { return w.every(w.bytes, k) }

// arg returns the named argument in every lane.
func (w *wide) arg(name string) vec {
	return w.hoist(name, func(r vec) { w.either(asm.VPBROADCASTW, asm.VPBROADCASTD)(param(name).As32(), r) })
}

// either returns the instruction for w's lanes.
func (w *wide) either(words, dwords func(...op)) func(...op) {
	if w.bytes == 2 {
		return words
	}
	return dwords
}

func (w *wide) add(a, b op) vec     { return apply(w.either(asm.VPADDW, asm.VPADDD), a, b) }
func (w *wide) sub(a, b op) vec     { return apply(w.either(asm.VPSUBW, asm.VPSUBD), a, b) }
func (w *wide) least(a, b op) vec   { return apply(w.either(asm.VPMINUW, asm.VPMINUD), a, b) }
func (w *wide) most(a, b op) vec    { return apply(w.either(asm.VPMAXSW, asm.VPMAXSD), a, b) }
func (w *wide) shlBy(a, n op) vec   { return apply(w.either(asm.VPSLLVW, asm.VPSLLVD), a, n) }
func (w *wide) shrBy(a, n op) vec   { return apply(w.either(asm.VPSRLVW, asm.VPSRLVD), a, n) }
func (w *wide) shl(a op, n int) vec { return apply(w.either(asm.VPSLLW, asm.VPSLLD), a, imm(n)) }
func (w *wide) shr(a op, n int) vec { return apply(w.either(asm.VPSRLW, asm.VPSRLD), a, imm(n)) }
func (w *wide) sign(a op) vec       { return apply(w.either(asm.VPSRAW, asm.VPSRAD), a, imm(8*w.bytes-1)) }
func (w *wide) and(a, b op) vec     { return apply(asm.VPANDD, a, b) }
func (w *wide) or(a, b op) vec      { return apply(asm.VPORD, a, b) }
func (w *wide) xor(a, b op) vec     { return apply(asm.VPXORD, a, b) }

// lowBits returns the low n bits of each lane.
func (w *wide) lowBits(a, n op) vec { return apply(asm.VPANDND, w.shlBy(w.all(-1), n), a) }

// The conditions of an unsigned comparison.
const (
	equalTo   = 0
	under     = 1
	otherThan = 4
	atLeast   = 5
)

func compare(ins func(...op), a op, condition int, b op) mask {
	k := asm.K()
	ins(imm(condition), b, a, k)
	return k
}

func (w *wide) where(a op, condition int, b op) mask {
	return compare(w.either(asm.VPCMPUW, asm.VPCMPUD), a, condition, b)
}

// whereAlso returns those lanes of k in which the comparison holds.
func (w *wide) whereAlso(k mask, a op, condition int, b op) mask {
	r := asm.K()
	asm.KMOVQ(k, r) // avo takes a masked result for an input too
	w.either(asm.VPCMPUW, asm.VPCMPUD)(imm(condition), b, a, r, r)
	return r
}

// pick returns yes in the lanes of k, and no in the others.
func (w *wide) pick(k mask, yes, no op) vec {
	r := unary(asm.VMOVDQA64, no)
	w.either(asm.VMOVDQU16, asm.VMOVDQU32)(yes, k, r)
	return r
}

// fill returns what ins makes of a, which need not be a vector of 512 bits.
func fill(ins func(...op), a op) vec {
	r := asm.ZMM()
	ins(a, r)
	return r
}

func loadWide(m mem) vec { return fill(asm.VMOVDQU64, m) }

// prefetch asks for the line that lies a block of 16-bit values beyond m. That never faults.
func prefetch(m mem) { asm.PREFETCHT0(m.Offset(4096)) }

func bitsOf(k mask) gpr {
	r := asm.GP64()
	asm.KMOVQ(k, r)
	return r
}

func countOf(set gpr) gpr {
	r := asm.GP64()
	asm.POPCNTQ(set, r)
	return r
}

// exponents returns the exponents of 64 floats as bytes.
func (w *wide) exponents(f format, m mem) vec {
	// Doubling drops the sign, and leaves the exponent at the top of the lane.
	tops := w.pattern(fmt.Sprint("topBytes", f.size), 1, func(i int) int { return (i+1)*f.size - 1 })
	pair := func(m mem) vec {
		var x [2]vec
		for k := range x {
			prefetch(m.Offset(64 * k))
			x[k] = loadWide(m.Offset(64 * k))
			x[k] = w.add(x[k], x[k])
			if f.name == "F16" {
				x[k] = w.shr(x[k], f.mant+1-8)
			}
		}
		asm.VPERMT2B(x[1], tops, x[0])
		return x[0]
	}
	exps := pair(m)
	if f.size == 4 {
		asm.VINSERTI64X4(imm(1), pair(m.Offset(128)).AsY(), exps, exps)
	}
	return exps
}
