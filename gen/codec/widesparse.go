package main

import (
	"fmt"

	asm "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
)

func (g *generator) wideBandMasks(f format) {
	g.wideKernel("BandMasks"+f.name, bandMasksSignature, f.size, func(w *wide) []gpr {
		masks, base := param("masks"), param("base")
		var limit [rankedBands]vec
		for b := range limit {
			edge := param("origin")
			advance(edge, 2*b)
			limit[b] = fill(asm.VPBROADCASTB, edge.As32())
		}
		loop(64, func() {
			exps := w.exponents(f, at(base, 0))
			var lower mask
			for b := range limit {
				below := compare(asm.VPCMPUB, exps, under, limit[b])
				band := below
				if b > 0 {
					band = asm.K()
					asm.KXORQ(below, lower, band)
				}
				asm.KMOVQ(band, at(masks, 8*b))
				lower = below
			}
			advance(base, 64*f.size)
			advance(masks, 8*rankedBands)
		})
		return nil
	})
}

// lister returns a function that appends to out the places of the bits of a set, sixteen
// at a time. They count from the argument first, and from 64 more with every call.
func (w *wide) lister(out gpr) func(set gpr) {
	first := fill(asm.VPBROADCASTD, param("first").As32())
	return func(set gpr) {
		k, places, p := asm.K(), asm.ZMM(), clone(out)
		asm.KMOVQ(set, k)
		asm.VPCOMPRESSB_Z(w.pattern("iota", 1, func(i int) int { return i }), k, places)
		asm.LEAQ(indexed(out, countOf(set), 4), out)
		asm.Label("list")
		asm.VMOVDQU64(add(fill(asm.VPMOVZXBD, places.AsX()), first), at(p, 0))
		asm.VALIGNQ(imm(2), places, places, places)
		advance(p, 64)
		asm.CMPQ(p, out)
		asm.JB(operand.LabelRef("list"))
		asm.VPADDD(w.every(4, 64), first, first)
	}
}

func (g *generator) wideLocate() {
	g.wideKernel("Locate", locateSignature, 4, func(w *wide) []gpr {
		out := param("out")
		eachChanged(w.lister(out))
		return []gpr{listed(out)}
	})
}

func (g *generator) wideDifferences(size int) {
	g.wideKernel(fmt.Sprint("Differences", 8*size), differencesSignature, size, func(w *wide) []gpr {
		out, x, base := param("out"), param("x"), param("base")
		list := w.lister(out)
		loop(64, func() {
			set := bitsOf(w.where(next(x), otherThan, next(base)))
			for k := 1; k < size; k++ {
				more := bitsOf(w.where(next(x), otherThan, next(base)))
				asm.SHLQ(imm(64/size*k), more)
				asm.ORQ(more, set)
			}
			list(set)
		})
		return []gpr{listed(out)}
	})
}
