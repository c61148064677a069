package blocks

import "math"

const (
	signBit      = 1 << 31
	halfSignBit  = 1 << 15
	halfInfinity = 0x7c00
	leastHalf    = 113 << 23 // the F32 bits of the least normal F16
	halfRebias   = 112 << 23 // the difference between the two types' exponents
)

func abs(x float32) float32 { return math.Float32frombits(math.Float32bits(x) &^ signBit) }

// toHalf returns the nearest F16, with ties to even.
func toHalf(x float32) uint16 {
	bits := math.Float32bits(x)
	sign, size := uint16(bits>>16)&halfSignBit, bits&^signBit
	if size < leastHalf {
		// The last place of 0.5 is worth as much as that of a subnormal F16.
		return sign | uint16(math.Float32bits(abs(x)+0.5))
	}
	return sign | uint16(min((size-halfRebias+0xfff+size>>13&1)>>13, halfInfinity))
}

// fromHalf widens an F16. It takes the top exponent for an ordinary one, so the result is finite.
func fromHalf(h uint16) float32 {
	sign, size := uint32(h&halfSignBit)<<16, uint32(h&^halfSignBit)
	if size < 1<<10 {
		return math.Float32frombits(sign | math.Float32bits(float32(size)*0x1p-24))
	}
	return math.Float32frombits(sign | (size<<13 + halfRebias))
}

// powerOfTwo returns the step of an MXFP4 block, 2^(e-128), or 0 where that is subnormal.
func powerOfTwo(e byte) float32 { return math.Float32frombits(uint32(max(e, 1)-1) << 23) }
