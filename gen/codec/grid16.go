package main

import (
	"fmt"
	"math/bits"
	"slices"

	asm "github.com/mmcloughlin/avo/build"
)

// The grid for BF16 and F16, sixteen values at a time. AVX2 cannot shift 16-bit
// lanes by different amounts, so these multiply by powers of two from a shuffle.

func add16(a, b op) vec      { return apply(asm.VPADDW, a, b) }
func sub16(a, b op) vec      { return apply(asm.VPSUBW, a, b) }
func subFloor16(a, b op) vec { return apply(asm.VPSUBUSW, a, b) }
func mul16(a, b op) vec      { return apply(asm.VPMULLW, a, b) }
func mulHigh16(a, b op) vec  { return apply(asm.VPMULHUW, a, b) }
func least16(a, b op) vec    { return apply(asm.VPMINUW, a, b) }
func greater16(a, b op) vec  { return apply(asm.VPCMPGTW, a, b) }
func equal16(a, b op) vec    { return apply(asm.VPCMPEQW, a, b) }
func shl16(a op, n int) vec  { return apply(asm.VPSLLW, a, imm(n)) }
func shr16(a op, n int) vec  { return apply(asm.VPSRLW, a, imm(n)) }
func sign16(a op) vec        { return apply(asm.VPSRAW, a, imm(15)) }

func (g *generator) all16(k int) mem { return g.all(k & 0xffff * 0x10001) }

// lookup returns a table for shuffle with the entries f(0) to f(15).
func (g *generator) lookup(name string, f func(i int) int) vec {
	var table []byte
	for i := range 32 {
		table = append(table, byte(f(i%16)))
	}
	return load(g.table(name, table))
}

// twice copies the low byte of each lane to its high byte.
func (g *generator) twice(a vec) vec {
	return shuffle(a, g.table("twice", slices.Repeat(dwords(0x02020000, 0x06060404, 0x0a0a0808, 0x0e0e0c0c), 2)))
}

// pow2 returns 1<<n for n up to 15.
func (g *generator) pow2(n vec) vec {
	return shuffle(g.lookup("pow2", func(i int) int { return 1 << i }), xor(g.twice(n), g.all16(0x0800)))
}

// place16 returns the cell of x, its exponent, and how many bits the cell leaves open.
func (g grid) place16(x vec) (cell, exp, shift vec) {
	double := add16(x, x)
	exp = shr16(double, g.mant+1)
	capped := least16(exp, g.pivot)
	shift = add16(sub16(g.pivot, capped), g.drop)
	scaled := sub16(add16(double, g.all16(2<<g.mant)), shl16(capped, g.mant+1))
	return xor(mulHigh16(scaled, g.pow2(subFloor16(load(g.all16(15)), shift))), sign16(x)), exp, shift
}

// split16 stores the symbols of x, and returns its raw bits and their widths, joined in pairs.
func (g grid) split16(x, origin, last vec) (bits, width vec) {
	sym, _, shift := g.place16(x)
	var same, class vec
	if g.delta {
		base := g.nextBase()
		from, exp, _ := g.place16(base)
		sym, same = sub16(sym, from), equal16(x, base)
		class = shl16(least16(subFloor16(exp, origin), last), 8)
	} else {
		same = equal16(x, g.all(0))
	}
	sym = least16(add16(sym, g.all16(symOrigin)), g.all16(symSame))
	special := or(or(equal16(sym, g.all16(symSame)), greater16(shift, g.all16(g.mant+nearOctaves))), same)
	// Adding same, which is -1, turns the escape into symSame.
	sym = add16(or(sym, shr16(special, 8)), same)
	if g.delta {
		sym = or(sym, class)
	}
	asm.VMOVDQU(sym, at(g.syms, 0))

	near := greater16(shift, g.all16(g.mant))
	width = unless(special, least16(or(shift, near), g.all16(g.mant+nearBits)))
	span := g.pow2(width)
	bits = and(sub16(x, g.floor), add16(span, g.all(-1)))
	return apply(asm.VPMADDWD, bits, or(shl(span, 16), g.all(1))), apply(asm.VPMADDWD, width, g.all16(1))
}

// normalise returns how far u is shifted up to bring its top bit to the
// mantissa's hidden one: the least of what its nibbles say. For zero it returns
// what takes the exponent down to the grid's floor.
func (g grid) normalise(u vec) (shift vec) {
	u = least16(u, g.all16(1<<g.mant))
	for low := 0; low <= g.mant; low += 4 {
		table := g.lookup(fmt.Sprint("normalise", g.name, "from", low), func(i int) int {
			if i == 0 {
				return g.mant + nearOctaves - 1
			}
			return max(g.mant+1-low-bits.Len(uint(i)), 0)
		})
		// An index with bit 7 set gives zero, which is right for BF16's largest u.
		nibble := u
		if low > 0 {
			nibble = shr16(u, low)
		}
		if g.mant > 7 && low == 0 {
			nibble = and(nibble, g.all16(15))
		}
		if low == 0 {
			shift = and(shuffle(table, nibble), g.all16(0xff))
		} else {
			shift = apply(asm.VPMINUB, shift, shuffle(table, nibble))
		}
	}
	return shift
}

// cells16 returns the step of join's first loop. Each half of the vector sums its own widths.
func (g grid) cells16() func(base vec) (x, special, ends, masks vec) {
	bias := add16(g.floor, g.all16((g.mant+nearOctaves-1)<<g.mant))
	return func(base vec) (x, special, ends, masks vec) {
		sym := unary(asm.VPMOVZXBW, at(g.syms, 0))
		special = greater16(sym, g.all16(symSame-1))
		cell := sub16(sym, g.all16(symOrigin))
		if g.delta {
			from, _, _ := g.place16(base)
			cell = add16(cell, from)
		}
		u := xor(cell, sign16(cell))
		shift := apply(asm.VPMAXUW, g.normalise(u), g.drop)
		width := unless(special, least16(shift, g.all16(g.mant+nearBits)))
		span := g.pow2(width)
		x = add16(sub16(bias, shl16(shift, g.mant)), xor(mul16(u, span), and(cell, g.all16(0x8000))))

		ends = add16(width, shlBytes(width, 2))
		ends = add16(ends, shlBytes(ends, 4))
		return x, special, add16(ends, shlBytes(ends, 8)), add16(span, g.all(-1))
	}
}

// fields16 returns the step of join's second loop, which gives each lane's field
// with other bits above it. A field is the two bytes from its first byte
// boundary on, shifted up, and the top of the byte before them.
func (g grid) fields16(r bitReader) func(ends mem) vec {
	var offsets []byte
	for bit := range 8 {
		offsets = append(offsets, slices.Repeat([]byte{byte(bit + 7), 0}, 8)...)
	}
	firsts := addressOf(g.table("firstBits", offsets))
	powers := g.lookup("pow2Down", func(i int) int { return 0x80 >> (i % 8) })
	return func(ends mem) vec {
		data, first := asm.YMM(), asm.YMM()
		for half := range 2 {
			from, bit := r.skip(ends.Offset(16*half + 14))
			asm.SHLL(imm(4), bit.As32())
			if half == 0 {
				asm.VBROADCASTI128(from, data)
				asm.VBROADCASTI128(indexed(firsts, bit, 1), first)
			} else {
				asm.VINSERTI128(imm(1), from, data, data)
				asm.VINSERTI128(imm(1), indexed(firsts, bit, 1), first, first)
			}
		}
		rounded := add16(shlBytes(load(ends), 2), first) // the field's first bit, plus 7
		up := shuffle(powers, or(rounded, g.all16(0x8000)))
		boundary := g.twice(shr16(rounded, 3))
		after := shuffle(data, apply(asm.VPADDB, boundary, g.all16(0x0100)))
		before := shuffle(data, apply(asm.VPADDB, boundary, g.all16(0xfffe)))
		return or(mul16(after, up), mulHigh16(before, up))
	}
}
