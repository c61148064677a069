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
	sym = add(or(sym, and(special, g.all(symEscape))), same)
	if g.delta {
		sym = or(sym, class)
	}
	asm.VMOVDQU(g.halves(sym), at(g.syms, 0))

	near := greater(shift, g.all(g.mant))
	width = unless(special, apply(asm.VPMINUD, or(shift, near), g.all(g.mant+nearBits)))
	return g.lowBits(sub(x, g.floor), width), width
}

// cells32 returns the step of join's first loop.
func (g grid) cells32() func(base vec) (x, special, ends, masks vec) {
	const nearZero = (127 - nearOctaves) << 23
	linear, bias := shrBy(load(g.all(1<<g.mant)), g.drop), sub(g.floor, g.all(nearZero))
	return func(base vec) (x, special, ends, masks vec) {
		sym := unary(asm.VPMOVZXBD, at(g.syms, 0))
		special = greater(sym, g.all(symSame-1))
		cell := sub(sym, g.all(symOrigin))
		if g.delta {
			from, _, _ := g.place32(base)
			cell = add(cell, from)
		}
		// Converting a linear cell to a float, which is exact, normalises it.
		u := xor(cell, sar(cell, 31))
		low := least(u, linear)
		norm := most(toFloat(low), g.all(nearZero))
		width := unless(special, least(sub(load(g.all(127+g.mant)), shr(norm, 23)), g.all(g.mant+nearBits)))
		x = xor(add(add(norm, bias), shlBy(sub(u, low), g.drop)), and(cell, g.all(1<<31)))

		ends = add(width, shlBytes(width, 4))
		ends = add(ends, shlBytes(ends, 8))
		carry := apply(asm.VPSHUFD, ends, imm(0xff))
		asm.VPERM2I128(imm(0x08), carry, carry, carry)
		return x, special, add(ends, carry), g.lowBits(load(g.all(-1)), width)
	}
}

// fields32 returns the step of join's second loop, which gives each lane's field with other bits above it.
func (g grid) fields32(r bitReader) func(ends mem) vec {
	bits := addressOf(g.table("iota", dwords(0, 1, 2, 3, 4, 5, 6, 7)))
	return func(ends mem) vec {
		from, first := r.skip(ends.Offset(28))
		end, lower := load(ends), asm.YMM()
		asm.VPERM2I128(imm(0x08), end, end, lower)
		asm.VPALIGNR(imm(12), lower, end, lower)
		start := add(lower, unary(asm.VPBROADCASTD, indexed(bits, first, 4)))
		word, bit := shr(start, 5), and(start, g.all(31))
		return or(shrBy(permute(from, word), bit), shlBy(permute(from.Offset(4), word), sub(load(g.all(32)), bit)))
	}
}
