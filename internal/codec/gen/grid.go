package main

import (
	"slices"

	asm "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
)

// These mirror the constants of the same names in package codec.
const (
	symOrigin = 126
	symSame   = 254
	symEscape = 255
)

func gridKernel(verb string, f format, delta bool) string {
	if delta {
		return verb + "Delta" + f.name
	}
	return verb + "Alone" + f.name
}

// A grid holds a kernel's arguments, spread over the lanes.
type grid struct {
	*generator
	format
	pivot, drop vec
}

func (g *generator) grid(f format) grid { return grid{g, f, spread("pivot"), spread("drop")} }

func (g grid) signBit() int { return 1 << (8*g.size - 1) }

// place returns the cell of x, its exponent, and how many bits the cell leaves open.
func (g grid) place(x vec) (cell, exp, shift vec) {
	mag := and(x, g.all(g.signBit()-1))
	exp = shr(mag, g.mant)
	capped := least(exp, g.pivot)
	shift = add(sub(g.pivot, capped), g.drop)
	u := shrBy(sub(add(mag, g.all(1<<g.mant)), shl(capped, g.mant)), shift)
	return xor(u, g.negative(x)), exp, shift
}

func (g grid) negative(x vec) vec {
	if g.size == 2 {
		return greater(x, g.all(0x7fff))
	}
	return sar(x, 31)
}

func (g grid) lowBits(x, width vec) vec { return unless(shlBy(load(g.all(-1)), width), x) }

func (g *generator) split(f format, delta bool) {
	kernel(gridKernel("split", f, delta),
		"func(syms, raw *byte, pos int, x, base *byte, n, pivot, drop, floor, origin, last int) (end int)")
	grid, floor := g.grid(f), spread("floor")
	syms, xs, w := param("syms"), param("x"), newBitWriter()
	var bases gpr
	var origin, last vec
	if delta {
		bases, origin, last = param("base"), spread("origin"), spread("last")
	}

	loop(8, func() {
		x := loadValues(f, at(xs, 0))
		sym, _, shift := grid.place(x)
		var same, class vec
		if delta {
			base := loadValues(f, at(bases, 0))
			from, exp, _ := grid.place(base)
			sym, same = sub(sym, from), equal(x, base)
			class = shl(least(apply(asm.VPSUBUSW, exp, origin), last), 8)
			advance(bases, 8*f.size)
		} else {
			same = equal(x, g.all(0))
		}
		sym = apply(asm.VPMINUD, add(sym, g.all(symOrigin)), g.all(symSame))
		escape := or(equal(sym, g.all(symSame)), greater(shift, g.all(f.mant+8)))
		special := or(escape, same)
		// Adding same, which is -1, turns the escape into symSame.
		sym = add(most(sym, and(special, g.all(symEscape))), same)
		if delta {
			sym = or(sym, class)
		}
		asm.VMOVDQU(g.halves(sym), at(syms, 0))

		width := unless(special, least(or(shift, shr(greater(shift, g.all(f.mant)), 1)), g.all(f.mant+3)))
		w.put(g, f, grid.lowBits(sub(x, floor), width), width)
		advance(xs, 8*f.size)
		advance(syms, 16)
	})
	finish(w.position())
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

// put joins neighbouring fields while they fit 56 bits, and writes what is left one by one.
func (w bitWriter) put(g *generator, f format, bits, width vec) {
	even := g.table("even", slices.Repeat(dwords(-1, 0), 4))
	first := and(width, even)
	bits = or(and(bits, even), apply(asm.VPSLLVQ, apply(asm.VPSRLQ, bits, imm(32)), first))
	width = add(first, apply(asm.VPSRLQ, width, imm(32)))
	stride := 8
	if f.size == 2 {
		bits = or(bits, apply(asm.VPSLLVQ, apply3(asm.VPSRLDQ, bits, imm(8)), width))
		width = add(width, apply3(asm.VPSRLDQ, width, imm(8)))
		stride = 16
	}
	asm.VMOVDQU(bits, w.fields)
	asm.VMOVDQU(width, w.fields.Offset(32))
	for i := 0; i < 32; i += stride {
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

// A bitReader reads the argument raw, from bit pos on.
type bitReader struct {
	raw, pos, iota gpr
	ends           mem
}

func (g *generator) newBitReader() bitReader {
	return bitReader{param("raw"), param("pos"), addressOf(g.table("iota", dwords(0, 1, 2, 3, 4, 5, 6, 7))), scratch(32)}
}

// peek returns each lane's field, with other bits above it. Eight fields
// always lie within one load, so a running sum of the widths and a shuffle
// do the work of a gather.
func (r bitReader) peek(g *generator, f format, width vec) vec {
	end := add(width, apply3(asm.VPSLLDQ, width, imm(4)))
	end = add(end, apply3(asm.VPSLLDQ, end, imm(8)))
	carry := apply(asm.VPSHUFD, end, imm(0xff))
	asm.VPERM2I128(imm(0x08), carry, carry, carry)
	end = add(end, carry)
	asm.VMOVDQU(end, r.ends)

	whole, part, total := clone(r.pos), clone(r.pos), asm.GP64()
	asm.SHRQ(imm(3), whole)
	asm.ANDQ(imm(7), part)
	asm.MOVL(r.ends.Offset(28), total.As32())
	asm.ADDQ(total, r.pos)
	start, from := add(end, sub(unary(asm.VPBROADCASTD, indexed(r.iota, part, 4)), width)), indexed(r.raw, whole, 1)

	if f.size == 2 {
		data := asm.YMM()
		asm.VBROADCASTI128(from, data)
		first := shuffle(shr(start, 3), g.table("firstByte", slices.Repeat(dwords(0, 0x04040404, 0x08080808, 0x0c0c0c0c), 2)))
		return shrBy(shuffle(data, add(first, g.all(0x03020100))), and(start, g.all(7)))
	}
	word, bit := shr(start, 5), and(start, g.all(31))
	return or(shrBy(permute(from, word), bit), shlBy(permute(from.Offset(4), word), sub(load(g.all(32)), bit)))
}

func (g *generator) join(f format, delta bool) {
	kernel(gridKernel("join", f, delta),
		"func(dst, syms, raw *byte, pos int, base *byte, n, pivot, drop, floor int) (end int)")
	grid := g.grid(f)
	linear := shrBy(load(g.all(1<<f.mant)), grid.drop)
	bias := sub(spread("floor"), g.all(119<<f.mant))
	dst, syms, r := param("dst"), param("syms"), g.newBitReader()
	var bases gpr
	if delta {
		bases = param("base")
	}

	loop(8, func() {
		sym := unary(asm.VPMOVZXBD, at(syms, 0))
		special, cell := greater(sym, g.all(symSame-1)), sub(sym, g.all(symOrigin))
		var base vec
		if delta {
			base = loadValues(f, at(bases, 0))
			from, _, _ := grid.place(base)
			cell = add(cell, from)
			advance(bases, 8*f.size)
		}
		sign := sar(cell, 31)
		u := xor(cell, sign)
		low := least(u, linear)
		norm := most(toFloat(low), g.all(119<<23))
		width := unless(special, least(sub(load(g.all(127+f.mant)), shr(norm, 23)), g.all(f.mant+3)))
		if f.mant < 23 {
			norm = shr(norm, 23-f.mant)
		}
		x := add(add(norm, bias), shlBy(sub(u, low), grid.drop))
		x = or(add(x, grid.lowBits(r.peek(g, f, width), width)), and(sign, g.all(grid.signBit())))
		if delta {
			x = pick(special, base, x)
		} else {
			x = unless(special, x)
		}
		g.storeValues(f, x, at(dst, 0))
		advance(dst, 8*f.size)
		advance(syms, 8)
	})
	finish(r.pos)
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
