package main

import (
	"fmt"

	asm "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
)

const (
	rankedBands = 4

	bandMasksSignature   = "func(masks *[4]uint64, base *byte, n, origin int)"
	locateSignature      = "func(out *uint32, masks *[4]uint64, marks *byte, next *[4]int, top *byte, first, n int) (found int)"
	differencesSignature = "func(out *uint32, x, base *byte, first, n int) (found int)"
)

func (g *generator) bandMasks(f format) {
	kernel("bandMasks"+f.name, bandMasksSignature)
	masks, base := param("masks"), param("base")
	// Bytes compare as signed numbers, so both sides have their top bit flipped.
	const flip = 0x80808080
	var limit [rankedBands]vec
	for b := range limit {
		edge := param("origin")
		advance(edge, 2*b)
		limit[b] = xor(broadcast(asm.VPBROADCASTB, edge), g.all(flip))
	}
	loop(64, func() {
		for half := range 2 {
			exp := xor(g.exponents(f, at(base, 32*half*f.size)), g.all(flip))
			var lower vec
			for b := range limit {
				under := apply(asm.VPCMPGTB, limit[b], exp)
				band, bits := under, asm.GP32()
				if b > 0 {
					band = xor(under, lower)
				}
				asm.VPMOVMSKB(band, bits)
				asm.MOVL(bits, at(masks, 8*b+4*half))
				lower = under
			}
		}
		advance(base, 64*f.size)
		advance(masks, 8*rankedBands)
	})
	finish()
}

// listBits appends first+i to out for every bit i of set, and may scribble on
// four entries more. Writing four at a time, needed or not, keeps the branch predictable.
func listBits(out, set, first gpr) {
	p, count := clone(out), asm.GP64()
	asm.POPCNTQ(set, count)
	asm.LEAQ(indexed(out, count, 4), out)
	asm.Label("list")
	for i := range 4 {
		bit := asm.GP64()
		asm.TZCNTQ(set, bit)
		asm.ADDL(first.As32(), bit.As32())
		asm.MOVL(bit.As32(), at(p, 4*i))
		asm.BLSRQ(set, set)
	}
	asm.LEAQ(at(p, 16), p)
	asm.JNZ(operand.LabelRef("list"))
	advance(first, 64)
}

func listed(out gpr) gpr {
	asm.SUBQ(param("out"), out)
	asm.SHRQ(imm(2), out)
	return out
}

func (g *generator) locate() {
	kernel("locateBMI2", locateSignature)
	out, first := param("out"), param("first")
	eachChanged(func(set gpr) { listBits(out, set, first) })
	finish(listed(out))
}

// eachChanged deals each band's marks out to its members, and calls list with the marked ones of every 64 values.
func eachChanged(list func(set gpr)) {
	masks, marks, next, top := param("masks"), param("marks"), param("next"), param("top")
	loop(64, func() {
		changed := clone(at(top, 0))
		for b := range rankedBands {
			mask, shift := clone(at(masks, 8*b)), clone(at(next, 8*b))
			count, whole, bits := asm.GP64(), clone(shift), asm.GP64()
			asm.POPCNTQ(mask, count)
			asm.ADDQ(count, at(next, 8*b))
			asm.SHRQ(imm(3), whole)
			asm.ANDL(imm(7), shift.As32())
			asm.SHRXQ(shift, indexed(marks, whole, 1), bits)

			// One load holds at least 57 marks; a fuller band needs the next byte too.
			enough := fmt.Sprint("enough", b)
			asm.CMPL(count.As32(), imm(56))
			asm.JBE(operand.LabelRef(enough))
			asm.SHRXQ(shift, indexed(marks, whole, 1).Offset(1), count)
			asm.SHLQ(imm(8), count)
			asm.ORQ(count, bits)
			asm.Label(enough)

			asm.PDEPQ(mask, bits, bits)
			asm.ORQ(bits, changed)
		}
		list(changed)
		advance(masks, 8*rankedBands)
		advance(top, 8)
	})
}

func (g *generator) differences(size int) {
	kernel(fmt.Sprint("differences", 8*size), differencesSignature)
	out, x, base, first := param("out"), param("x"), param("base"), param("first")
	loop(64, func() {
		var same [2]gpr
		for half := range same {
			compare := func(ins func(...op), k int) vec {
				offset := 32*half*size + 32*k
				return apply(ins, load(at(x, offset)), at(base, offset))
			}
			var bytes vec
			if size == 2 {
				bytes = inOrder(apply(asm.VPACKSSWB, compare(asm.VPCMPEQW, 0), compare(asm.VPCMPEQW, 1)))
			} else {
				var lanes [4]vec
				for k := range lanes {
					lanes[k] = shr(compare(asm.VPCMPEQD, k), 24)
				}
				bytes = g.bytesOf(lanes)
			}
			same[half] = asm.GP64()
			asm.VPMOVMSKB(bytes, same[half].As32())
		}
		asm.SHLQ(imm(32), same[1])
		asm.ORQ(same[1], same[0])
		asm.NOTQ(same[0])
		listBits(out, same[0], first)
		advance(x, 64*size)
		advance(base, 64*size)
	})
	finish(listed(out))
}
