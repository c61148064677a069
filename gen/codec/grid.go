package main

import (
	"slices"

	asm "github.com/mmcloughlin/avo/build"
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

const (
	splitSignature    = "func(work, syms, raw *byte, pos int, x, base *byte, n, pivot, drop, floor, origin, last int) (end int)"
	joinSignature     = "func(work, dst, syms, raw *byte, pos int, base *byte, n, pivot, drop, floor int) (end int)"
	classifySignature = "func(dst, base *byte, n, origin, last int)"
)

func (f format) variant(delta bool) string {
	if delta {
		return "Delta" + f.name
	}
	return "Alone" + f.name
}

func (g *generator) grid(verb, signature string, f format, delta bool) grid {
	kernel(verb+f.variant(delta), signature)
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

// Both split and join run two loops, the first of which leaves a note in the
// argument work for each vector. One loop would be a chain of dependent
// instructions too long for the processor to overlap its rounds.
const noteSize = 64

func (f format) eachNote(body func(note mem)) {
	work := param("work")
	loop(32/f.size, func() {
		body(at(work, 0))
		advance(work, noteSize)
	})
}

func (g *generator) split(f format, delta bool) {
	grid := g.grid("split", splitSignature, f, delta)
	step := grid.split32
	if f.size == 2 {
		step = grid.split16
	}
	xs, origin, last := param("x"), f.spread("origin"), f.spread("last")
	f.eachNote(func(note mem) {
		// Eight fields of up to 26 bits become four of up to 52.
		bits, width := step(load(at(xs, 0)), origin, last)
		even := g.table("even", slices.Repeat(dwords(-1, 0), 4))
		first := and(width, even)
		asm.VMOVDQU(or(and(bits, even), apply(asm.VPSLLVQ, apply(asm.VPSRLQ, bits, imm(32)), first)), note)
		asm.VMOVDQU(add(first, apply(asm.VPSRLQ, width, imm(32))), note.Offset(32))
		advance(xs, 32)
		advance(grid.syms, 64/f.size)
	})

	// acc has the bits of the byte that pos is in.
	raw, pos, acc, held := param("raw"), param("pos"), asm.GP64(), param("pos")
	byteOf := func() mem {
		whole := clone(pos)
		asm.SHRQ(imm(3), whole)
		return indexed(raw, whole, 1)
	}
	asm.ANDL(imm(7), held.As32())
	asm.MOVBQZX(byteOf(), acc)
	asm.BZHIQ(held, acc, acc)
	f.eachNote(func(note mem) {
		for i := 0; i < 32; i += 8 {
			bits, width := asm.GP64(), clone(note.Offset(32+i))
			asm.SHLXQ(held, note.Offset(i), bits)
			asm.ORQ(bits, acc)
			asm.MOVQ(acc, byteOf())
			asm.ADDQ(width, pos)
			asm.ADDL(held.As32(), width.As32())
			asm.ANDL(imm(56), width.As32())
			asm.SHRXQ(width, acc, acc)
			asm.MOVL(pos.As32(), held.As32())
			asm.ANDL(imm(7), held.As32())
		}
	})
	finish(pos)
}

// join first writes the lowest value of each cell, and notes a running sum of
// the raw fields' widths, and their masks. Then it adds the fields. Eight of
// them always lie within one load, so a shuffle does the work of a gather.
func (g *generator) join(f format, delta bool) {
	grid := g.grid("join", joinSignature, f, delta)
	cells, fields := grid.cells32, grid.fields32
	if f.size == 2 {
		cells, fields = grid.cells16, grid.fields16
	}
	dst, step := param("dst"), cells()
	f.eachNote(func(note mem) {
		var base vec
		if delta {
			base = grid.nextBase()
		}
		x, special, ends, masks := step(base)
		if delta {
			x = pick(special, base, x)
		} else {
			x = unless(special, x)
		}
		asm.VMOVDQU(x, at(dst, 0))
		asm.VMOVDQU(ends, note)
		asm.VMOVDQU(masks, note.Offset(32))
		advance(dst, 32)
		advance(grid.syms, 32/f.size)
	})

	r := bitReader{param("raw"), param("pos")}
	dst, peek := param("dst"), fields(r)
	f.eachNote(func(note mem) {
		sum := add
		if f.size == 2 {
			sum = add16
		}
		asm.VMOVDQU(sum(and(peek(note), note.Offset(32)), at(dst, 0)), at(dst, 0))
		advance(dst, 32)
	})
	finish(r.pos)
}

// A bitReader reads raw from bit pos on.
type bitReader struct{ raw, pos gpr }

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
	kernel("classify"+f.name, classifySignature)
	dst, base := param("dst"), param("base")
	origin, last := broadcast(asm.VPBROADCASTB, param("origin")), broadcast(asm.VPBROADCASTB, param("last"))
	loop(32, func() {
		asm.VMOVDQU(apply(asm.VPMINUB, apply(asm.VPSUBUSB, g.exponents(f, at(base, 0)), origin), last), at(dst, 0))
		advance(base, 32*f.size)
		advance(dst, 32)
	})
	finish()
}
