// Command codec writes the vector kernels of package codec. The files named wide
// have those for AVX-512, and the others those for AVX2.
//
// Every kernel has a portable twin there, which defines what it computes. No
// kernel checks bounds: each reads and writes an amount that depends only on
// its count, and its caller in simd_amd64.go slices the buffers to that first.
package main

import (
	"flag"

	"github.com/mmcloughlin/avo/build"
)

// A format is a float type.
type format struct {
	name       string
	size, mant int // bytes in a value; bits in its mantissa
}

func main() {
	avx512 := flag.Bool("avx512", false, "write the AVX-512 kernels, not the AVX2 ones")
	flag.Parse()
	build.ConstraintExpr("!noasm")
	g := newGenerator()
	formats := []format{{"BF16", 2, 7}, {"F16", 2, 10}, {"F32", 4, 23}}
	if *avx512 {
		g.avx512(formats)
	} else {
		g.avx2(formats)
	}
	g.constants()
	build.Generate()
}

func (g *generator) avx512(formats []format) {
	for _, lanes := range []int{32, 64} {
		g.wideEncode(lanes)
		g.wideDecode("DecodeSymbols", lanes, false)
		g.wideDecode("DecodeClassed", lanes, true)
	}
	for _, f := range formats {
		for _, delta := range []bool{false, true} {
			g.wideSplit(f, delta)
			g.wideJoin(f, delta)
		}
		g.wideClassify(f)
		g.wideBandMasks(f)
	}
	g.wideLocate()
	g.wideDifferences(2)
	g.wideDifferences(4)
}

func (g *generator) avx2(formats []format) {
	g.encodeSymbols()
	g.decodeSymbols("decodeSymbolsAVX2", false)
	g.decodeSymbols("decodeClassedAVX2", true)
	for _, f := range formats {
		for _, delta := range []bool{false, true} {
			g.split(f, delta)
			g.join(f, delta)
		}
		g.classify(f)
		g.bandMasks(f)
		for _, to := range formats {
			if to != f {
				g.convert(f, to)
			}
		}
	}
	g.locate()
	g.differences(2)
	g.differences(4)
}
