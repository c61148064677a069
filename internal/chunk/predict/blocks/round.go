package blocks

import (
	"math"

	"mstore/internal/lib/floats"
)

// These loops see every value. Each product is converted before it is added to, which keeps the
// compiler from fusing the two, and no NaN arises, so every processor gives the same codes.

// A spread is what the guesses need to know of a group's values.
type spread struct {
	low, high float32 // at most and at least 0
	extreme   float32 // the first value of the largest size
}

// tooLarge is the bits of 2^64. Sums and products of smaller values with a block's scales are finite.
const tooLarge = (127 + 64) << 23

// measure returns the spread of a group of 16 or 32 values. If one is too large, or no number, it clears them all.
func measure(values []float32) spread {
	high, low := floats.GreatestBits(values)
	high, low = max(high, 0), max(low, signBit)
	above, below := uint32(high), low&^signBit
	size := max(above, below)
	if size >= tooLarge {
		clear(values)
	}
	if size >= tooLarge || size == 0 {
		return spread{}
	}
	extreme := size | (above-below)&signBit
	if above == below {
		for _, x := range values {
			if extreme = math.Float32bits(x); extreme&^signBit == size {
				break
			}
		}
	}
	return spread{math.Float32frombits(low), math.Float32frombits(uint32(high)), math.Float32frombits(extreme)}
}

// round sets each code to that of the level on g that is nearest to its value, by the arithmetic
// of the format's quantiser. No value is larger than extreme.
func (f *format) round(codes []byte, values []float32, g grid, extreme float32, fused bool) {
	if f.rounding.gain == 0 {
		f.codeOf.divide(codes, values, g)
		return
	}
	// What a float that is out of range converts to depends on the processor.
	times := float32(1/g.step) * f.rounding.gain
	if reach := (abs(extreme) + abs(g.offset)) * abs(times); !(reach < 1<<30) {
		times = 0
	}
	if fused {
		f.codeOf.multiplyFused(codes, values, g.offset, times, f.rounding.add)
	} else {
		f.codeOf.multiply(codes, values, g.offset, times, f.rounding.add)
	}
}

const indexMask = uint32(len(codeTable{}) - 1)

func (t *codeTable) divide(codes []byte, values []float32, g grid) {
	if g.step == 0 {
		clear(codes)
		return
	}
	const shifter = 3 << 22 // adding it leaves the nearest whole number in the low bits
	index := func(x float32) uint32 { return math.Float32bits((x-g.offset)/g.step+shifter) & indexMask }
	for i := 0; i < len(values)-7; i += 8 {
		c, v := codes[i:i+8:i+8], values[i:i+8:i+8]
		c[0], c[1], c[2], c[3] = t[index(v[0])], t[index(v[1])], t[index(v[2])], t[index(v[3])]
		c[4], c[5], c[6], c[7] = t[index(v[4])], t[index(v[5])], t[index(v[6])], t[index(v[7])]
	}
}

func (t *codeTable) multiply(codes []byte, values []float32, offset, times, add float32) {
	index := func(x float32) uint32 { return uint32(int32(float32((x-offset)*times)+add)) & indexMask }
	for i := 0; i < len(values)-7; i += 8 {
		c, v := codes[i:i+8:i+8], values[i:i+8:i+8]
		c[0], c[1], c[2], c[3] = t[index(v[0])], t[index(v[1])], t[index(v[2])], t[index(v[3])]
		c[4], c[5], c[6], c[7] = t[index(v[4])], t[index(v[5])], t[index(v[6])], t[index(v[7])]
	}
}

// multiplyFused does not round the product. That is exact in a float64, so it is the same whether Go fuses it or not.
func (t *codeTable) multiplyFused(codes []byte, values []float32, offset, times, add float32) {
	codes = codes[:len(values)]
	wideTimes, wideAdd := float64(times), float64(add)
	for i, x := range values {
		codes[i] = t[uint32(int32(float32(float64(x-offset)*wideTimes+wideAdd)))&indexMask]
	}
}
