// Command tandem writes the kernels of package tandem: SHA-256's block function,
// for several messages at once.
package main

import (
	"math"
	"math/big"

	"github.com/mmcloughlin/avo/attr"
	asm "github.com/mmcloughlin/avo/build"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

func main() {
	asm.ConstraintExpr("!noasm")
	constants, bigEndian := roundConstants(), byteSwap()
	pair(constants, bigEndian)
	// At 256 bits Intel has three ports rather than two, and its clock stays up.
	vector{8, asm.YMM}.write("eightBlocks", constants, bigEndian)
	vector{16, asm.ZMM}.write("sixteenBlocks", constants, bigEndian)
	asm.Generate()
}

func param(name string) reg.Register { return asm.Load(asm.Param(name), asm.GP64()) }

// roundConstants are the first 32 bits of the fractions of the cube roots of the first 64 primes.
func roundConstants() operand.Mem {
	table := asm.GLOBL("roundConstants", attr.RODATA|attr.NOPTR)
	for i, p := 0, int64(2); i < 64; p++ {
		if big.NewInt(p).ProbablyPrime(0) {
			asm.DATA(4*i, operand.U32(math.Ldexp(math.Mod(math.Cbrt(float64(p)), 1), 32)))
			i++
		}
	}
	return table
}

func byteSwap() operand.Mem {
	table := asm.GLOBL("byteSwap", attr.RODATA|attr.NOPTR)
	for i := range 4 {
		asm.DATA(4*i, operand.U32(0x00010203+0x04040404*i))
	}
	return table
}
