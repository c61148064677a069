package main

import (
	"fmt"
	"math/bits"

	asm "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
)

// The grid for every float type, 64 bytes at a time. To split, the vector units
// find the cells and note a mask of each value's raw bits, which the integer
// units then pack by PEXT. Joining needs only the vector units.

// A note is two vectors: values, and the masks of their raw bits.
const wideNote = 128

// overlap runs first and then second for each vector's note. The two take turns,
// which keeps all units busy, and second stays far enough behind never to wait.
func (w *wide) overlap(first, second func(note mem)) {
	const lag = 6 * wideNote
	ahead, behind, end := param("work"), param("work"), param("n")
	asm.IMUL3Q(imm(2*w.bytes), end, end)
	asm.ADDQ(ahead, end)

	asm.Label("first")
	first(at(ahead, 0))
	advance(ahead, wideNote)
	asm.CMPQ(ahead, end)
	asm.JAE(operand.LabelRef("second"))
	asm.CMPQ(ahead, addressOf(at(behind, lag)))
	asm.JB(operand.LabelRef("first"))

	asm.Label("second")
	second(at(behind, 0))
	advance(behind, wideNote)
	asm.CMPQ(ahead, end)
	asm.JB(operand.LabelRef("first"))
	asm.CMPQ(behind, end)
	asm.JB(operand.LabelRef("second"))
}

// fieldMasks returns in each lane of k as many ones as width says, and elsewhere none.
func (w *wide) fieldMasks(k mask, width vec) vec {
	r, add := asm.ZMM(), asm.VPADDD_Z
	if w.bytes == 2 {
		add = asm.VPADDW_Z
	}
	add(w.all(-1), w.shlBy(w.all(1), width), k, r)
	return r
}

// next reads the vector at p, and moves p on.
func next(p gpr) vec {
	prefetch(at(p, 0))
	x := loadWide(at(p, 0))
	advance(p, 64)
	return x
}

// place returns the cell of x, its exponent, and how many bits the cell leaves open.
func (w *wide) place(f format, x vec) (cell, exp, shift vec) {
	mag := w.and(x, w.all(1<<(8*f.size-1)-1))
	exp = w.shr(mag, f.mant)
	capped := w.least(exp, w.arg("pivot"))
	shift = w.add(w.sub(w.arg("pivot"), capped), w.arg("drop"))
	u := w.shrBy(w.sub(w.add(mag, w.all(1<<f.mant)), w.shl(capped, f.mant)), shift)
	return w.xor(u, w.sign(x)), exp, shift
}

func (g *generator) wideSplit(f format, delta bool) {
	g.wideKernel("Split"+f.variant(delta), splitSignature, f.size, func(w *wide) []gpr {
		xs, bases, syms := param("x"), param("base"), param("syms")
		symbols := func(note mem) {
			x, base := next(xs), w.all(0)
			sym, _, shift := w.place(f, x)
			var class vec
			if delta {
				base = next(bases)
				from, exp, _ := w.place(f, base)
				sym, class = w.sub(sym, from), w.shl(w.least(subFloor16(exp, w.arg("origin")), w.arg("last")), 8)
			}
			sym = w.add(sym, w.all(symOrigin))
			changed := w.where(x, otherThan, base)
			placed := w.whereAlso(w.whereAlso(changed, shift, under, w.all(f.mant+nearOctaves+1)), sym, under, w.all(symSame))
			sym = w.pick(placed, sym, w.pick(changed, w.all(symEscape), w.all(symSame)))
			if delta {
				sym = w.or(sym, class)
			}
			asm.PREFETCHT0(at(syms, 1024))
			w.either(asm.VMOVDQU64, asm.VPMOVDW)(sym, at(syms, 0))
			advance(syms, 128/f.size)

			width := w.pick(w.where(shift, atLeast, w.all(f.mant+1)), w.all(f.mant+nearBits), shift)
			asm.VMOVDQU64(w.sub(x, w.arg("floor")), note)
			asm.VMOVDQU64(w.fieldMasks(placed, width), note.Offset(64))
		}

		// acc has the held bits of the unfinished byte, which is raw[out].
		raw, out, held, acc := param("raw"), param("pos"), param("pos"), asm.GP64()
		asm.SHRQ(imm(3), out)
		asm.ANDL(imm(7), held.As32())
		asm.MOVBQZX(indexed(raw, out, 1), acc)
		asm.BZHIQ(held, acc, acc)
		w.overlap(symbols, func(note mem) {
			for i := 0; i < 64; i += 8 {
				bits, masks := clone(note.Offset(i)), clone(note.Offset(64+i))
				asm.PEXTQ(masks, bits, bits)
				asm.SHLXQ(held, bits, bits)
				asm.ORQ(bits, acc)
				asm.MOVQ(acc, indexed(raw, out, 1))
				whole := countOf(masks)
				asm.ADDL(held.As32(), whole.As32())
				asm.MOVL(whole.As32(), held.As32())
				asm.ANDL(imm(7), held.As32())
				asm.ANDL(imm(56), whole.As32())
				asm.SHRXQ(whole, acc, acc)
				asm.SHRL(imm(3), whole.As32())
				asm.ADDQ(whole, out)
			}
		})
		return []gpr{addressOf(indexed(held, out, 8))}
	})
}

// normalise returns how far u is shifted up to give its cell's lowest value: enough
// to bring its top bit to the mantissa's hidden one, and at least the argument drop.
// For zero it returns what takes the exponent down to the grid's floor.
func (w *wide) normalise(f format, u vec) vec {
	nearShift := f.mant + nearOctaves - 1
	if f.mant == 7 {
		// Every u that matters is an index into two vectors of bytes.
		shifts := func(first int) vec {
			return w.pattern(fmt.Sprint("shiftsFrom", first), 1, func(i int) int {
				if first+i == 0 {
					return nearShift
				}
				return f.mant + 1 - bits.Len(uint(first+i))
			})
		}
		shift := unary(asm.VMOVDQA64, u)
		asm.VPERMI2B(shifts(64), shifts(0), shift)
		return w.pick(w.where(u, under, w.all(1<<f.mant)), w.most(w.and(shift, w.all(0xff)), w.arg("drop")), w.arg("drop"))
	}
	zeros := unary(asm.VPLZCNTD, u)
	if f.size == 2 {
		zeros = w.or(shl(zeros, 16), unary(asm.VPLZCNTD, shl(u, 16)))
	}
	return w.pick(w.where(u, equalTo, w.all(0)), w.all(nearShift), w.most(w.sub(zeros, w.all(8*f.size-1-f.mant)), w.arg("drop")))
}

// fields returns the next raw bits from bit pos on, as many in each lane as width says, and moves pos on.
func (w *wide) fields(raw, pos gpr, width vec) vec {
	// A field starts after those of the quadwords before its own, and those before it in its own.
	zero := w.all(0)
	totals := apply(asm.VPERMB, w.pattern("quadwordStarts", 1, func(i int) int { return i % 8 * 8 }), apply3(asm.VPSADBW, width, zero))
	earlier := apply3(asm.VPSADBW, w.and(totals, w.pattern("earlierQuadwords", 1, func(i int) int { return (i%8 - i/8) >> 8 })), zero)
	earlier = shuffle(earlier, w.pattern(fmt.Sprint("firstLanes", w.bytes), 1, func(i int) int { return i&8 + i%w.bytes }))
	own := apply(asm.VPMULLQ, width, w.pattern(fmt.Sprint("laterLanes", w.bytes), w.bytes, func(i int) int { return min(i%(8/w.bytes), 1) }))

	whole, odd, total, sum := clone(pos), clone(pos), asm.GP64(), asm.XMM()
	asm.SHRQ(imm(3), whole)
	asm.ANDL(imm(7), odd.As32())
	asm.VPSADBW(zero.AsX(), totals.AsX(), sum)
	asm.VMOVQ(sum, total)
	asm.ADDQ(total, pos)

	start := w.add(w.add(earlier, own), fill(w.either(asm.VPBROADCASTW, asm.VPBROADCASTD), odd.As32()))
	lane, from, permute := w.shr(start, 3+w.bytes/2), indexed(raw, whole, 1), w.either(asm.VPERMW, asm.VPERMD)
	bits := apply(permute, lane, from)
	w.either(asm.VPSHRDVW, asm.VPSHRDVD)(start, apply(permute, lane, from.Offset(w.bytes)), bits)
	return w.lowBits(bits, width)
}

// wideJoin adds each value's raw bits to the lowest value of its cell.
func (g *generator) wideJoin(f format, delta bool) {
	g.wideKernel("Join"+f.variant(delta), joinSignature, f.size, func(w *wide) []gpr {
		bias := w.add(w.arg("floor"), w.all((f.mant+nearOctaves-1)<<f.mant))
		syms, bases, dst, raw, pos := param("syms"), param("base"), param("dst"), param("raw"), param("pos")
		loop(64/f.size, func() {
			sym, base := fill(w.either(asm.VPMOVZXBW, asm.VPMOVZXBD), at(syms, 0)), w.all(0)
			advance(syms, 64/f.size)
			cell := w.sub(sym, w.all(symOrigin))
			if delta {
				base = next(bases)
				from, _, _ := w.place(f, base)
				cell = w.add(cell, from)
			}
			u := w.xor(cell, w.sign(cell))
			shift := w.normalise(f, u)
			x := w.add(w.sub(bias, w.shl(shift, f.mant)), w.xor(w.shlBy(u, shift), w.and(cell, w.all(1<<(8*f.size-1)))))
			placed, width := w.where(sym, under, w.all(symSame)), asm.ZMM()
			[]func(a, b, k, r op){asm.VPMINUW_Z, asm.VPMINUD_Z}[f.size/4](w.all(f.mant+nearBits), shift, placed, width)
			asm.VMOVDQU64(w.pick(placed, w.add(x, w.fields(raw, pos, width)), base), at(dst, 0))
			prefetch(at(dst, 0))
			advance(dst, 64)
		})
		return []gpr{pos}
	})
}

func (g *generator) wideClassify(f format) {
	g.wideKernel("Classify"+f.name, classifySignature, f.size, func(w *wide) []gpr {
		dst, base := param("dst"), param("base")
		origin, last := fill(asm.VPBROADCASTB, param("origin").As32()), fill(asm.VPBROADCASTB, param("last").As32())
		loop(64, func() {
			asm.VMOVDQU64(apply(asm.VPMINUB, apply(asm.VPSUBUSB, w.exponents(f, at(base, 0)), origin), last), at(dst, 0))
			advance(base, 64*f.size)
			advance(dst, 64)
		})
		return nil
	})
}
