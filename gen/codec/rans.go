package main

import (
	"math"

	asm "github.com/mmcloughlin/avo/build"
)

const maxScale = 12 // each class has room for this many bits of slots

// eachRound runs body on 32 states at a time, in four vectors, starting with the
// first or the last of the argument lanes. With 64 lanes the two halves take
// turns, so that one's long latencies pass while the other works.
func eachRound(fromLast bool, body func(x [4]vec)) {
	states, other := param("states"), param("lanes")
	advance(other, -32)
	asm.SHLQ(imm(2), other)
	half := clone(other)
	if !fromLast {
		asm.XORQ(half, half)
	}
	loop(32, func() {
		var x [4]vec
		for k := range x {
			x[k] = load(indexed(states, half, 1).Offset(32 * k))
		}
		body(x)
		for k := range x {
			asm.VMOVDQU(x[k], indexed(states, half, 1).Offset(32*k))
		}
		asm.XORQ(other, half)
	})
}

// indexPair returns the two numbers of 2 or 4 bytes at m. It takes one load, since loads limit a gather.
func indexPair(m mem, size int) (first, second gpr) {
	first, second = asm.GP64(), asm.GP64()
	if size == 2 {
		asm.MOVL(m, second.As32())
		asm.MOVWLZX(second.As16(), first.As32())
	} else {
		asm.MOVQ(m, second)
		asm.MOVL(second.As32(), first.As32())
	}
	asm.SHRQ(imm(8*size), second)
	return first, second
}

// gather looks up eight table entries, whose indexes have size bytes each.
// Plain loads beat VPGATHERDD wherever that is microcoded.
func gather(table gpr, indexes mem, size int) vec {
	var v [8]vec
	var pair [2]gpr
	merge := func(i, n int) { asm.VPBLENDD(imm((1<<n-1)<<(i+1-n)), v[i+1-n], v[i+1-2*n], v[i+1-2*n]) }
	for i := range v {
		if i%2 == 0 {
			pair[0], pair[1] = indexPair(indexes.Offset(size*i), size)
		}
		v[i] = unary(asm.VPBROADCASTD, indexed(table, pair[i%2], 4))
		for n := 1; (i+1)%(2*n) == 0; n *= 2 {
			merge(i, n)
		}
	}
	return v[0]
}

// laneMask returns one bit for each lane of mask, and how many are set.
func laneMask(mask vec) (bits, count gpr) {
	bits, count = asm.GP64(), asm.GP64()
	asm.VMOVMSKPS(mask, bits.As32())
	asm.POPCNTL(bits.As32(), count.As32())
	return bits, count
}

// refillShuffles has, for each set of lanes, the shuffle that deals them the next words.
func refillShuffles() (b []byte) {
	for set := range 256 {
		next := byte(0)
		for lane := range 8 {
			if set>>lane&1 == 0 {
				b = append(b, 0x80, 0x80, 0x80, 0x80)
				continue
			}
			b = append(b, next, next+1, 0x80, 0x80)
			next += 2
		}
	}
	return b
}

// spillShuffles has, for each set of lanes, the shuffle that moves their words to the end.
func spillShuffles() (b []byte) {
	for set := range 256 {
		var words []byte
		for lane := range byte(8) {
			if set>>lane&1 == 1 {
				words = append(words, 2*lane, 2*lane+1)
			}
		}
		b = append(append(b, make([]byte, 16-len(words))...), words...)
	}
	return b
}

func (g *generator) decodeSymbols(name string, classed bool) {
	kernel(name, "func(syms *byte, n int, states *[64]uint32, lanes int, words *byte, table *uint32, scale int) (used int)")
	syms, words, table := param("syms"), param("words"), param("table")
	shuffles := addressOf(g.table("refill", refillShuffles()))
	scale, slots := spread("scale"), scratch(128)
	high := shlBy(load(g.all(-1)), scale)

	eachRound(false, func(x [4]vec) {
		for k := range x {
			slot := unless(high, x[k])
			if classed {
				slot = or(slot, shl(unary(asm.VPMOVZXBD, at(syms, 8*k)), maxScale))
			}
			asm.VMOVDQU(slot, slots.Offset(32*k))
		}
		var sym [4]vec
		for k := range x {
			entry := gather(table, slots.Offset(32*k), 4)
			turns := shrBy(x[k], scale)
			asm.VPADDD(mul(shr(entry, 20), turns), add(turns, and(shr(entry, 8), g.all(0xfff))), x[k])
			sym[k] = and(entry, g.all(0xff))
		}
		asm.VMOVDQU(g.bytesOf(sym), at(syms, 0))
		for k := range x {
			low := greater(load(g.all(1<<15)), x[k])
			set, count := laneMask(low)
			asm.SHLL(imm(5), set.As32())
			next := asm.YMM()
			asm.VBROADCASTI128(at(words, 0), next)
			asm.LEAQ(indexed(words, count, 2), words)
			asm.VPOR(shuffle(next, indexed(shuffles, set, 1)), shlBy(x[k], and(low, g.all(16))), x[k])
		}
		advance(syms, 32)
	})
	asm.SUBQ(param("words"), words)
	finish(words)
}

func (g *generator) encodeSymbols() {
	kernel("encodeSymbolsAVX2", "func(buf *byte, n, out int, states *[64]uint32, lanes int, table *uint32, scale int) (start int)")
	buf, table, out := param("buf"), param("table"), param("out")
	syms := addressOf(indexed(buf, param("n"), 2))
	shuffles := addressOf(g.table("spill", spillShuffles()))
	scale := spread("scale")
	total, headroom := shlBy(load(g.all(1)), scale), sub(load(g.all(31)), scale)

	eachRound(true, func(x [4]vec) {
		advance(syms, -64)
		// The words overwrite the symbols, so all of these are read first.
		var entry [4]vec
		for k := 3; k >= 0; k-- {
			entry[k] = gather(table, at(syms, 16*k), 2)
		}
		for k := 3; k >= 0; k-- {
			full := greater(shrBy(x[k], headroom), add(shr(entry[k], 16), g.all(-1)))
			set, count := laneMask(full)
			asm.SHLL(imm(4), set.As32())
			words := asm.XMM()
			asm.VPSHUFB(indexed(shuffles, set, 1), g.halves(x[k]), words)
			asm.VMOVDQU(words, indexed(buf, out, 1).Offset(-16))
			asm.ADDL(count.As32(), count.As32())
			asm.SUBQ(count, out)
			asm.VPSRLVD(and(full, g.all(16)), x[k], x[k])
		}
		for k := 3; k >= 0; k-- {
			// With a scale of 10 or more the quotient is under 2^21, where floats
			// err by less than a half: the guess is right, or one short.
			freq := shr(entry[k], 16)
			ratio := apply(asm.VDIVPS, toFloat(x[k]), toFloat(freq))
			guess := unary(asm.VCVTTPS2DQ, apply(asm.VSUBPS, ratio, g.all(int(math.Float32bits(0.5)))))
			rest := sub(x[k], mul(guess, freq))
			carry := unless(greater(freq, rest), sub(total, freq))
			asm.VPADDD(add(shlBy(guess, scale), and(entry[k], g.all(0xffff))), add(rest, carry), x[k])
		}
	})
	finish(out)
}
