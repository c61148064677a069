package main

import (
	"fmt"
	"math"

	asm "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
)

// inRegisters runs body with the states in vectors of sixteen.
func inRegisters(lanes int, body func(x []vec)) {
	states, x := param("states"), make([]vec, lanes/16)
	for k := range x {
		x[k] = loadWide(at(states, 64*k))
	}
	body(x)
	for k := range x {
		asm.VMOVDQU64(x[k], at(states, 64*k))
	}
}

// wideGather returns a function that looks up sixteen table entries, whose indexes
// have size bytes each. Masked loads beat VPGATHERDD wherever that is microcoded.
func wideGather(table gpr) func(indexes mem, size int) vec {
	// Level n merges runs of 2^n lanes in pairs.
	var upper [3]mask
	for n, set := range []uint32{0xaa, 0xcc, 0xf0} {
		r := asm.GP32()
		upper[n] = asm.K()
		asm.MOVL(operand.U32(set), r)
		asm.KMOVW(r, upper[n])
	}
	return func(indexes mem, size int) vec {
		var run func(first, level int) vec
		run = func(first, level int) vec {
			if level == 0 {
				a, b := indexPair(indexes.Offset(size*first), size)
				v := unary(asm.VPBROADCASTD, indexed(table, a, 4))
				asm.VPBROADCASTD(indexed(table, b, 4), upper[0], v)
				return v
			}
			v := run(first, level-1)
			asm.VPBLENDMD(run(first+1<<level, level-1), v, upper[level], v)
			return v
		}
		all := asm.ZMM()
		asm.VINSERTI64X4(imm(1), run(8, 2), run(0, 2).AsZ(), all)
		return all
	}
}

// wideDecode and wideEncode do the arithmetic of decodeSymbols and encodeSymbols, for a fixed number of lanes.
func (g *generator) wideDecode(name string, lanes int, classed bool) {
	const signature = "func(syms *byte, n int, states *[64]uint32, words *byte, table *uint32, scale int) (used int)"
	g.wideKernel(fmt.Sprint(name, lanes), signature, 4, func(w *wide) []gpr {
		syms, words, gather := param("syms"), param("words"), wideGather(param("table"))
		slots, low := scratch(4*lanes), w.lowBits(w.all(-1), w.arg("scale"))
		inRegisters(lanes, func(states []vec) {
			// A vector's slots are stored a round ahead, so that no load waits for them.
			aim := func(k int, classes gpr) {
				slot := w.and(states[k], low)
				if classed {
					slot = w.or(slot, shl(fill(asm.VPMOVZXBD, at(classes, 16*k)), maxScale))
				}
				asm.VMOVDQU64(slot, slots.Offset(64*k))
			}
			for k := range states {
				aim(k, syms)
			}
			end := addressOf(indexed(syms, param("n"), 1))
			loop(lanes, func() {
				// After the last round there are no more classes, and any bytes will do.
				ahead := addressOf(at(syms, lanes))
				asm.CMPQ(ahead, end)
				asm.CMOVQEQ(syms, ahead)
				for k, x := range states {
					entry, turns := gather(slots.Offset(64*k), 4), shrBy(x, w.arg("scale"))
					asm.VPADDD(mul(shr(entry, 20), turns), add(turns, w.and(shr(entry, 8), w.all(0xfff))), x)
					asm.VPMOVDB(entry, at(syms, 16*k))

					empty, fresh := w.where(x, under, w.all(1<<15)), fill(asm.VPMOVZXWD, at(words, 0))
					asm.VPEXPANDD(fresh, empty, fresh)
					asm.VPORD(fresh, shl(x, 16), empty, x)
					asm.LEAQ(indexed(words, countOf(bitsOf(empty)), 2), words)
					aim(k, ahead)
				}
				asm.PREFETCHT0(at(words, 512))
				advance(syms, lanes)
			})
		})
		asm.SUBQ(param("words"), words)
		return []gpr{words}
	})
}

func (g *generator) wideEncode(lanes int) {
	const signature = "func(buf *byte, n, out int, states *[64]uint32, table *uint32, scale int) (start int)"
	g.wideKernel(fmt.Sprint("EncodeSymbols", lanes), signature, 4, func(w *wide) []gpr {
		buf, out, gather, scale := param("buf"), param("out"), wideGather(param("table")), w.arg("scale")
		syms := addressOf(indexed(buf, param("n"), 2))
		total, headroom := shlBy(w.all(1), scale), sub(w.all(31), scale)

		// spill moves the low words of those of 32 states that are full to the output, which runs downwards.
		spill := func(x, freq []vec) {
			both, words := asm.K(), unary(asm.VMOVDQA64, w.pattern("lowWords", 2, func(i int) int { return 2 * i }))
			asm.VPERMI2W(x[1], x[0], words)
			var full [2]mask
			for k := range full {
				full[k] = w.where(x[k], atLeast, shlBy(freq[k], headroom))
				asm.VPSRLD(imm(16), x[k], full[k], x[k])
			}
			asm.KUNPCKWD(full[0], full[1], both)
			asm.VPCOMPRESSW(words, both, words)
			count, first := countOf(bitsOf(both)), clone(operand.I32(-1))
			asm.BZHIQ(count, first, first)
			asm.KMOVQ(first, both)
			asm.ADDL(count.As32(), count.As32())
			asm.SUBQ(count, out)
			asm.VMOVDQU16(words, both, indexed(buf, out, 1))
		}
		inRegisters(lanes, func(states []vec) {
			loop(lanes, func() {
				for half := len(states) - 2; half >= 0; half -= 2 {
					advance(syms, -64)
					asm.PREFETCHT0(at(syms, -1024))
					entry := []vec{gather(at(syms, 0), 2), gather(at(syms, 32), 2)}
					freq := []vec{shr(entry[0], 16), shr(entry[1], 16)}
					spill(states[half:], freq)
					for k, x := range states[half : half+2] {
						// As with AVX2, the guess is right, or one short.
						ratio := apply(asm.VDIVPS, toFloat(x), toFloat(freq[k]))
						guess := unary(asm.VCVTTPS2DQ, apply(asm.VSUBPS, ratio, w.all(int(math.Float32bits(0.5)))))
						rest := sub(x, mul(guess, freq[k]))
						asm.VPADDD(add(shlBy(guess, scale), w.and(entry[k], w.all(0xffff))), rest, x)
						asm.VPADDD(sub(total, freq[k]), x, w.where(rest, atLeast, freq[k]), x)
					}
				}
			})
		})
		return []gpr{out}
	})
}
