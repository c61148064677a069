// Command gen writes the AVX2 kernels of package codec.
//
// Every kernel has a portable twin there, which defines what it computes. No
// kernel checks bounds: each reads and writes an amount that depends only on
// its count, and its caller in simd_amd64.go slices the buffers to that first.
package main

import "github.com/mmcloughlin/avo/build"

// A format is a float type.
type format struct {
	name       string
	size, mant int // bytes in a value; bits in its mantissa
}

func main() {
	build.ConstraintExpr("!noasm")
	g := newGenerator()
	formats := []format{{"BF16", 2, 7}, {"F16", 2, 10}, {"F32", 4, 23}}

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
	g.constants()
	build.Generate()
}
