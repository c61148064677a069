package main

import (
	"slices"

	asm "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
)

// These mirror the constants of the same names in package codec.
const (
	symOrigin   = 126
	symSame     = 254
	symEscape   = 255
	nearOctaves = 8
	nearBits    = 3
)

// A grid holds the arguments that split and join share, spread over lanes as wide as a value.
type grid struct {
	*generator
	format
	delta              bool
	pivot, drop, floor vec
	syms, base         gpr
}

func (g *generator) grid(verb, signature string, f format, delta bool) grid {
	variant := "Alone"
	if delta {
		variant = "Delta"
	}
	kernel(verb+variant+f.name, signature)
	return grid{g, f, delta, f.spread("pivot"), f.spread("drop"), f.spread("floor"), param("syms"), param("base")}
}

func (f format) spread(name string) vec {
	if f.size == 2 {
		return broadcast(asm.VPBROADCASTW, param(name))
	}
	return spread(name)
}

// nextBase reads a vector of the base.
func (g grid) nextBase() vec {
	base := load(at(g.base, 0))
	advance(g.base, 32)
	return base
}

func (g *generator) split(f format, delta bool) {
	grid := g.grid("split", "func(syms, raw *byte, pos int, x, base *byte, n, pivot, drop, floor, origin, last int) (end int)", f, delta)
	step := grid.split32
	if f.size == 2 {
		step = grid.split16
	}
	xs, w, origin, last := param("x"), newBitWriter(), f.spread("origin"), f.spread("last")
	loop(32/f.size, func() {
		bits, width := step(load(at(xs, 0)), origin, last)
		w.put(g, bits, width)
		advance(xs, 32)
		advance(grid.syms, 64/f.size)
	})
	finish(w.position())
}

func (g *generator) join(f format, delta bool) {
	grid := g.grid("join", "func(dst, syms, raw *byte, pos int, base *byte, n, pivot, drop, floor int) (end int)", f, delta)
	r := bitReader{param("raw"), param("pos"), scratch(32)}
	prepare := grid.join32
	if f.size == 2 {
		prepare = grid.join16
	}
	dst, step := param("dst"), prepare(r)
	loop(32/f.size, func() {
		x, special, base := step()
		if delta {
			x = pick(special, base, x)
		} else {
			x = unless(special, x)
		}
		asm.VMOVDQU(x, at(dst, 0))
		advance(dst, 32)
		advance(grid.syms, 32/f.size)
	})
	finish(r.pos)
}

// A bitWriter appends to the argument raw, from bit pos on.
type bitWriter struct {
	out, acc, held gpr
	fields         mem
}

func newBitWriter() bitWriter {
	w := bitWriter{out: param("pos"), acc: asm.GP64(), held: param("pos"), fields: scratch(64)}
	asm.SHRQ(imm(3), w.out)
	asm.ADDQ(param("raw"), w.out)
	asm.ANDQ(imm(7), w.held)
	asm.MOVBQZX(at(w.out, 0), w.acc)
	asm.BZHIQ(w.held, w.acc, w.acc)
	return w
}

// put writes eight fields of up to 26 bits. It joins them in pairs, and writes those one by one.
func (w bitWriter) put(g *generator, bits, width vec) {
	even := g.table("even", slices.Repeat(dwords(-1, 0), 4))
	first := and(width, even)
	asm.VMOVDQU(or(and(bits, even), apply(asm.VPSLLVQ, apply(asm.VPSRLQ, bits, imm(32)), first)), w.fields)
	asm.VMOVDQU(add(first, apply(asm.VPSRLQ, width, imm(32))), w.fields.Offset(32))
	for i := 0; i < 32; i += 8 {
		t := asm.GP64()
		asm.SHLXQ(w.held, w.fields.Offset(i), t)
		asm.ORQ(t, w.acc)
		asm.ADDQ(w.fields.Offset(32+i), w.held)
		asm.MOVQ(w.acc, at(w.out, 0))
		whole := clone(w.held)
		asm.ANDQ(operand.I8(-8), whole)
		asm.SHRXQ(whole, w.acc, w.acc)
		asm.SHRQ(imm(3), whole)
		asm.ADDQ(whole, w.out)
		asm.ANDQ(imm(7), w.held)
	}
}

func (w bitWriter) position() gpr {
	asm.SUBQ(param("raw"), w.out)
	return addressOf(indexed(w.held, w.out, 8))
}

// A bitReader reads the argument raw, from bit pos on. Eight fields always lie
// within one load, so a running sum of their widths and a shuffle do the work of a gather.
type bitReader struct {
	raw, pos gpr
	ends     mem
}

// skip returns the byte and the bit that the reader is at, and then moves on by the 16-bit number at total.
func (r bitReader) skip(total mem) (from mem, bit gpr) {
	whole, bit, n := clone(r.pos), clone(r.pos), asm.GP64()
	asm.SHRQ(imm(3), whole)
	asm.ANDL(imm(7), bit.As32())
	asm.MOVWLZX(total, n.As32())
	asm.ADDQ(n, r.pos)
	return indexed(r.raw, whole, 1), bit
}

// exponents returns the exponents of 32 floats as bytes.
func (g *generator) exponents(f format, m mem) vec {
	if f.size == 2 {
		exp := func(m mem) vec {
			x := load(m)
			return apply(asm.VPSRLW, apply(asm.VPADDW, x, x), imm(f.mant+1))
		}
		return inOrder(apply(asm.VPACKUSWB, exp(m), exp(m.Offset(32))))
	}
	var exp [4]vec
	for k := range exp {
		x := load(m.Offset(32 * k))
		exp[k] = shr(add(x, x), f.mant+1)
	}
	return g.bytesOf(exp)
}

func (g *generator) classify(f format) {
	kernel("classify"+f.name, "func(dst, base *byte, n, origin, last int)")
	dst, base := param("dst"), param("base")
	origin, last := broadcast(asm.VPBROADCASTB, param("origin")), broadcast(asm.VPBROADCASTB, param("last"))
	loop(32, func() {
		asm.VMOVDQU(apply(asm.VPMINUB, apply(asm.VPSUBUSB, g.exponents(f, at(base, 0)), origin), last), at(dst, 0))
		advance(base, 32*f.size)
		advance(dst, 32)
	})
	finish()
}
