package main

import "fmt"

const rankedBands = 4

// bandMasks takes 64 values at a time, dealt out to four vectors so that byte i of vector k is of value 4i+k.
// Look-ups then give each byte i the bits of its four values, for one band in each nibble.
func bandMasks(f format) {
	begin("bandMasks"+f.name, "(sets *bandSet, base *byte, n, lowest int, bits *[2][16]byte)")
	sets, base, lowest := param("sets"), param("base"), spread(1, param("lowest"))
	var tables [2][4]vec
	for pair, bits := range load(param("bits"), 2, 1) {
		for k := range 4 {
			tables[pair][k] = shl(bits, k)
		}
	}
	loop(64, func() {
		var dealt [4][]vec
		for range f.size {
			four := newRow(4, f.size)
			emit("VLD4.P 64(%v), %v", base, four)
			for k, v := range four {
				dealt[k] = append(dealt[k], v)
			}
		}
		var nibbles [2]vec
		for k, x := range dealt {
			index := subToZero.of(f.exponents(x...), lowest)
			for pair := range nibbles {
				bits := lookup(row{tables[pair][k]}, index)
				if k > 0 {
					bits = or.of(bits, nibbles[pair])
				}
				nibbles[pair] = bits
			}
		}
		// The first register gets bands 0 and 2, and the second bands 1 and 3.
		masks := newRow(2, 8)
		evens.into(masks[0], nibbles[:]...)
		odds.into(masks[1], nibbles[:]...)
		later := odds.of(nibbles[:]...)
		insertShr(masks[1], masks[0].as(1), 4)
		insertShl(masks[0], later, 4)
		emit("VST2.P %v, 32(%v)", masks, sets)
	})
	finish()
}

// listBits appends first+i to out for every bit i of set, and moves first on to the next 64 values.
func listBits(out, set, first gpr) {
	again, done := newLabel("list"), newLabel("listed")
	emit("CBZ %v, %s", set, done)
	again.here()
	emit("MOVW.P %v, 4(%v)", scalar("ADD %v, %v", trailingZeros(set), first), out)
	clearLowest(set)
	emit("BNE %s", again)
	done.here()
	advance(first, 64)
}

func listed(out gpr) gpr { return scalar("LSR $2, %v", scalar("SUB %v, %v", param("out"), out)) }

// A band goes through its marks from one to the next, since there is no instruction that deals bits out
// to the members of a set. due is the next bit of the marks that may be set, and ahead is how many members come before it.
type band struct{ due, ahead gpr }

// deal takes the band's count members among 64 values, whose set is at the given offset from sets. It adds the marked ones to changed.
func (b band) deal(changed, marks, count, sets gpr, offset int) {
	skip, look, unmarked, done := newLabel("skip"), newLabel("look"), newLabel("unmarked"), newLabel("dealt")
	emit("SUBS %v, %v", count, b.ahead)
	emit("BGE %s", done)
	set, distance := scalar("MOVD %d(%v)", offset, sets), scalar("ADD %v, %v", count, b.ahead)
	emit("CBZ %v, %s", distance, look)

	skip.here()
	clearLowest(set)
	emit("SUBS $1, %v", distance)
	emit("BNE %s", skip)

	look.here()
	word := scalar("MOVD (%v)(%v)", marks, scalar("LSR $3, %v", b.due))
	bits := scalar("LSR %v, %v", scalar("AND $7, %v", b.due), word)
	emit("TBZ $0, %v, %s", bits, unmarked)
	emit("ORR %v, %v", scalar("AND %v, %v", scalar("NEG %v", set), set), changed)

	// A load shows at least 57 marks. If no other of them is set, the next look is at the 57th.
	unmarked.here()
	emit("CLZ %v, %v", scalar("RBIT %v", scalar("ORR $1<<56, %v", scalar("AND $~1, %v", bits))), distance)
	emit("ADD %v, %v", distance, b.due)
	emit("ADDS %v, %v", distance, b.ahead)
	emit("BLT %s", skip)
	done.here()
}

func locate() {
	begin("locateNEON", "(out *uint32, sets *bandSet, marks *byte, next *[rankedBands]int, top *byte, first, n int) (found int)")
	out, sets, marks, next, top, first := param("out"), param("sets"), param("marks"), param("next"), param("top"), param("first")
	var bands [rankedBands]band
	for k := range bands {
		bands[k] = band{scalar("MOVD %d(%v)", 8*k, next), scalar("MOVD $0")}
	}
	loop(64, func() {
		ones := addPairs.of(each(load(sets, 2, 1), func(v vec) vec { return onesCount.of(v) })...)
		for range 2 {
			ones = addPairs.of(ones, ones)
		}
		counts, changed := ones.as(4).get(0), scalar("MOVD.P 8(%v)", top)
		for k, b := range bands {
			b.deal(changed, marks, bitField(counts, 8*k, 8), sets, 8*(k-rankedBands))
		}
		listBits(out, changed, first)
	})
	for k, b := range bands {
		emit("MOVD %v, %d(%v)", scalar("SUB %v, %v", b.ahead, b.due), 8*k, next)
	}
	finish(listed(out))
}

func differences(size int) {
	begin(fmt.Sprint("differences", 8*size), "(out *uint32, x, base *byte, first, n int) (found int)")
	out, xs, bases, first := param("out"), param("x"), param("base"), param("first")
	weights := constant(func(i int) int { return 1 << (i % 8) })
	sixteen := func() vec {
		same := load(xs, size, size)
		for k, base := range load(bases, size, size) {
			same[k] = equal.of(same[k], base)
		}
		return andNot.of(weights, narrow(same...))
	}
	loop(64, func() {
		bits := addPairs.of(addPairs.of(sixteen(), sixteen()), addPairs.of(sixteen(), sixteen()))
		listBits(out, addPairs.of(bits, bits).as(8).get(0), first)
	})
	finish(listed(out))
}
