package main

import "math"

const maxScale = 12 // each class has room for this many bits of slots

// eachRound runs body on 32 states at a time, starting with the first or the last of the parameter
// lanes. With 64 lanes the two halves take turns, so that one's long latencies pass while the other
// works. The 32 states are eight vectors.
func eachRound(fromLast bool, body func(states gpr)) {
	states := param("states")
	last := scalar("ADD %v<<2, %v", scalar("SUB $32, %v", param("lanes")), states)
	other := scalar("EOR %v, %v", last, states)
	if fromLast {
		states = last
	}
	loop(32, func() {
		body(states)
		emit("EOR %v, %v", other, states)
	})
}

// loadPair reads vectors k and k+1 of the states.
func loadPair(states gpr, k int) []vec {
	a, b := newVec(4), newVec(4)
	emit("FLDPQ %d(%v), (%v, %v)", 16*k, states, a.whole(), b.whole())
	return []vec{a, b}
}

func storePair(states gpr, k int, a, b vec) {
	emit("FSTPQ (%v, %v), %d(%v)", a.whole(), b.whole(), 16*k, states)
}

// gather looks up four 32-bit entries of a table. An index is under 2^30, so one
// shift both drops the lower of two indexes and turns the upper one into an offset.
func gather(table gpr, indexes vec) vec {
	v, first, second := newVec(4), indexes.as(8).get(0), indexes.as(8).get(1)
	emit("FMOVS (%v)(%v.UXTW<<2), %v", table, first, v.whole())
	emit("VLD1 (%v), %v", scalar("ADD %v>>30, %v", first, table), v.lane(1))
	emit("VLD1 (%v), %v", scalar("ADD %v.UXTW<<2, %v", second, table), v.lane(2))
	emit("VLD1 (%v), %v", scalar("ADD %v>>30, %v", second, table), v.lane(3))
	return v
}

// laneSets takes a mask of 32 lanes, in two vectors of bytes. For every four lanes it returns a byte of sets,
// whose top four bits are the mask's, and a byte of ends: the length of a word for each set lane so far.
func laneSets(first, second vec) (sets, ends gpr) {
	weights := constant(func(i int) int { return 16<<(i%4) | 2 })
	sums := addPairs.of(and.of(first, weights), and.of(second, weights))
	sets = addPairs.of(sums, sums).as(8).get(0)
	var ones gpr
	once(func() { ones = scalar("MOVD $0x0101010101010101") })
	return sets, scalar("MUL %v, %v", ones, scalar("AND $0x0f0f0f0f0f0f0f0f, %v", sets))
}

// refillShuffles has, for each set of lanes, the look-up in states and words that gives those lanes the next words.
func refillShuffles() (b []byte) {
	for set := range 16 {
		word := byte(16)
		for lane := range byte(4) {
			if at := 4 * lane; set>>lane&1 == 0 {
				b = append(b, at, at+1, at+2, at+3)
			} else {
				b, word = append(b, word, word+1, at, at+1), word+2
			}
		}
	}
	return b
}

// spillShuffles has, for each set of lanes, the shuffle that moves their words to the end of the first 8 bytes.
func spillShuffles() (b []byte) {
	for set := range 16 {
		var words []byte
		for lane := range byte(4) {
			if set>>lane&1 == 1 {
				words = append(words, 4*lane, 4*lane+1)
			}
		}
		var entry [16]byte
		copy(entry[8-len(words):], words)
		b = append(b, entry[:]...)
	}
	return b
}

func decodeSymbols(name string, classed bool) {
	begin(name, "(syms *byte, n int, states *[64]uint32, lanes int, words *byte, table *uint32, scale int) (used int)")
	syms, words, table, shuffles := param("syms"), param("words"), param("table"), addressOf("refill")
	scale := spread(4, param("scale"))
	down, slotMask := negate.of(scale), sub.of(shiftBy.of(all(4, 1), scale), all(4, 1))

	// decode takes a symbol out of the states from vector k on, into after. It returns their table entries.
	decode := func(after []vec, states gpr, k int, classes vec) (entries []vec) {
		for i, x := range loadPair(states, k) {
			var slot vec
			if classed {
				slot = takeIf.into(shuffle(classes, secondBytes((k+i)%4)), x, slotMask)
			} else {
				slot = and.of(x, slotMask)
			}
			entry := gather(table, slot)
			shiftBy.into(after[i], x, down)
			addProduct.into(after[i], shr(entry, 20), after[i])
			addShr(after[i], shl(entry, 12), 20)
			entries = append(entries, entry)
		}
		return entries
	}
	eachRound(false, func(states gpr) {
		// Each vector of states is the first of a row, whose second gets the next words.
		var stateAndWords []row
		var after []vec
		for k := range 8 {
			stateAndWords = append(stateAndWords, newRow(2, 4))
			after = append(after, stateAndWords[k][0])
		}
		var low []vec
		for k := 0; k < 8; k += 4 {
			var classes vec
			if classed {
				classes = shl(loadRow(syms, 1)[0], maxScale-8)
			}
			first := narrow(decode(after[k:], states, k, classes)...)
			store(syms, narrow(first, narrow(decode(after[k+2:], states, k+2, classes)...)))
			low = append(low, narrow(each(after[k:k+4], func(x vec) vec { return above.of(all(4, 1<<15), x) })...))
		}

		sets, ends := laneSets(low[0], low[1])
		refill := func(k int) vec {
			if next := stateAndWords[k][1].whole(); k == 0 {
				emit("FMOVD (%v), %v", words, next)
			} else {
				emit("FMOVD (%v)(%v), %v", words, bitField(ends, 8*k-8, 8), next)
			}
			return lookup(stateAndWords[k], loadEntry(shuffles, bitField(sets, 8*k+4, 4)))
		}
		for k := 0; k < 8; k += 2 {
			storePair(states, k, refill(k), refill(k+1))
		}
		emit("ADD %v>>56, %v", ends, words)
	})
	finish(scalar("SUB %v, %v", param("words"), words))
}

// secondBytes is the shuffle that makes the bytes of one quarter of a vector the second bytes of 32-bit lanes.
func secondBytes(quarter int) func(int) int {
	return func(i int) int {
		if i%4 != 1 {
			return -1
		}
		return 4*quarter + i/4
	}
}

func encodeSymbols() {
	begin("encodeSymbolsNEON", "(buf *byte, n, out int, states *[64]uint32, lanes int, table *uint32, scale int) (start int)")
	table, shuffles := param("table"), addressOf("spill")
	syms, out := scalar("ADD %v<<1, %v", param("n"), param("buf")), scalar("ADD %v, %v", param("out"), param("buf"))
	scale := spread(4, param("scale"))
	total, headroom := shiftBy.of(all(4, 1), scale), sub.of(scale, all(4, 31))

	// With a scale of 10 or more the quotient is under 2^21, where floats
	// err by less than a half: the guess is right, or one short.
	code := func(x, freq, first vec) vec {
		guess := truncate.of(subFloat.of(divFloat.of(toFloat.of(x), toFloat.of(freq)), all(4, int(math.Float32bits(0.5)))))
		quotient := sub.of(guess, atLeast.of(sub.of(x, mul.of(guess, freq)), freq))
		return addProduct.into(add.of(x, first), quotient, sub.of(total, freq))
	}
	eachRound(true, func(states gpr) {
		// The words overwrite the symbols, so all of these are read first.
		advance(syms, -64)
		var before, full []vec
		for k := 0; k < 8; k += 2 {
			eight := newVec(2)
			emit("FMOVQ %d(%v), %v", 8*k, syms, eight.whole())
			before = append(before, loadPair(states, k)...)
			var after, isFull [2]vec
			for i, four := range interleave(eight, all(2, 0)) {
				x, entry := before[k+i], gather(table, four)
				freq := shr(entry, 16)
				isFull[i] = atLeast.of(shiftBy.of(x, headroom), freq)
				after[i] = code(takeUnless.into(shr(x, 16), x, isFull[i]), freq, and.of(entry, all(4, 0xffff)))
			}
			storePair(states, k, after[0], after[1])
			full = append(full, narrow(isFull[:]...))
		}

		// Each store ends where its words do. The next one overwrites what it puts before them.
		sets, ends := laneSets(narrow(full[:2]...), narrow(full[2:]...))
		emit("SUB %v>>56, %v", ends, out)
		start := scalar("SUB $8, %v", out)
		for k := 7; k >= 0; k-- {
			words := lookup(row{before[k]}, loadEntry(shuffles, bitField(sets, 8*k+4, 4)))
			emit("FMOVD %v, (%v)(%v)", words.whole(), start, bitField(ends, 8*k, 8))
		}
	})
	finish(scalar("SUB %v, %v", param("buf"), out))
}
