package main

import asm "github.com/mmcloughlin/avo/build"

// The grid for F32, eight values at a time.

// place32 returns the cell of x, its exponent, and how many bits the cell leaves open.
func (g grid) place32(x vec) (cell, exp, shift vec) {
	mag := and(x, g.all(1<<31-1))
	exp = shr(mag, g.mant)
	capped := least(exp, g.pivot)
	shift = add(sub(g.pivot, capped), g.drop)
	u := shrBy(sub(add(mag, g.all(1<<g.mant)), shl(capped, g.mant)), shift)
	return xor(u, sar(x, 31)), exp, shift
}

func (g grid) lowBits(x, width vec) vec { return unless(shlBy(load(g.all(-1)), width), x) }

// split32 stores the symbols of x, and returns its raw bits and their widths.
func (g grid) split32(x, origin, last vec) (bits, width vec) {
	sym, _, shift := g.place32(x)
	var same, class vec
	if g.delta {
		base := g.nextBase()
		from, exp, _ := g.place32(base)
		sym, same = sub(sym, from), equal(x, base)
		class = shl(least(subFloor16(exp, origin), last), 8)
	} else {
		same = equal(x, g.all(0))
	}
	sym = apply(asm.VPMINUD, add(sym, g.all(symOrigin)), g.all(symSame))
	special := or(or(equal(sym, g.all(symSame)), greater(shift, g.all(g.mant+nearOctaves))), same)
	// Adding same, which is -1, turns the escape into symSame.
	if sym = add(or(sym, and(special, g.all(symEscape))), same); g.delta {
		sym = or(sym, class)
	}
	asm.VMOVDQU(g.halves(sym), at(g.syms, 0))

	near := greater(shift, g.all(g.mant))
	width = unless(special, apply(asm.VPMINUD, or(shift, near), g.all(g.mant+nearBits)))
	return g.lowBits(sub(x, g.floor), width), width
}

// join32 returns the loop's step, which gives the values, those that are special, and their bases.
func (g grid) join32(r bitReader) func() (x, special, base vec) {
	const nearZero = (127 - nearOctaves) << 23
	linear, bias := shrBy(load(g.all(1<<g.mant)), g.drop), sub(g.floor, g.all(nearZero))
	bits := addressOf(g.table("iota", dwords(0, 1, 2, 3, 4, 5, 6, 7)))

	return func() (x, special, base vec) {
		sym := unary(asm.VPMOVZXBD, at(g.syms, 0))
		special = greater(sym, g.all(symSame-1))
		cell := sub(sym, g.all(symOrigin))
		if g.delta {
			base = g.nextBase()
			from, _, _ := g.place32(base)
			cell = add(cell, from)
		}
		// Converting a linear cell to a float, which is exact, normalises it.
		u := xor(cell, sar(cell, 31))
		low := least(u, linear)
		norm := most(toFloat(low), g.all(nearZero))
		width := unless(special, least(sub(load(g.all(127+g.mant)), shr(norm, 23)), g.all(g.mant+nearBits)))
		x = xor(add(add(norm, bias), shlBy(sub(u, low), g.drop)), and(cell, g.all(1<<31)))

		end := add(width, shlBytes(width, 4))
		end = add(end, shlBytes(end, 8))
		carry := apply(asm.VPSHUFD, end, imm(0xff))
		asm.VPERM2I128(imm(0x08), carry, carry, carry)
		end = add(end, carry)
		asm.VMOVDQU(end, r.ends)
		from, first := r.skip(r.ends.Offset(28))
		start := add(end, sub(unary(asm.VPBROADCASTD, indexed(bits, first, 4)), width))
		word, bit := shr(start, 5), and(start, g.all(31))
		inside := or(shrBy(permute(from, word), bit), shlBy(permute(from.Offset(4), word), sub(load(g.all(32)), bit)))
		return add(x, g.lowBits(inside, width)), special, base
	}
}
