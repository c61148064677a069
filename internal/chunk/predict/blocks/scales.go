package blocks

import (
	"math"
	"slices"
)

// codeScales carries all of a block's fields but its codes, and leaves each group's grid in c.grids.
func (c *blockCoder) codeScales(values []float32) {
	switch f := c.format; {
	case f.topFactor != 0:
		c.codeGroups(values)
	case f.exponent:
		c.spreads[0] = measure(values)
		guess := max(int(math.Float32bits(abs(c.spreads[0].extreme))>>23)-2, 0)
		c.block.scale = uint16(c.streams.against(scaleStreams, guess, int(c.block.scale)))
		c.grids[0] = f.gridOf(&c.block, 0)
	default:
		c.codeOneGroup(values)
	}
}

// guessGrid returns the grid whose outermost levels just reach the group's values.
func (f *format) guessGrid(s spread) grid {
	switch {
	case f.minAt != 0:
		return grid{(s.high - s.low) / f.divisor, s.low}
	case f.unsigned:
		return grid{step: abs(s.extreme) / f.divisor}
	}
	return grid{step: s.extreme / f.divisor}
}

// centred returns the offset that keeps the middle of a guessed grid where it is, given the true step.
func (f *format) centred(guess grid, step float32) float32 {
	return guess.offset + float32((guess.step-step)*float32(f.divisor*0.5))
}

func (c *blockCoder) codeOneGroup(values []float32) {
	f, b := c.format, &c.block
	s := measure(values)
	if f.minAt != 0 && (s.low == 0 || s.high == 0) {
		s.low, s.high = slices.Min(values), slices.Max(values)
	}
	guess := f.guessGrid(s)
	scale := toHalf(guess.step)
	b.scale = c.codeHalf(scaleStreams, scale, b.scale)
	guessed := b.scale == scale
	if f.minAt != 0 {
		if !guessed {
			guess.offset = f.centred(guess, fromHalf(b.scale))
		}
		offset := toHalf(guess.offset)
		b.min = c.codeHalf(minStreams, offset, b.min)
		guessed = guessed && b.min == offset
	}
	// A quantiser that does not search finds the codes before it rounds the scale to an F16.
	if !guessed || c.variant&storedScale != 0 {
		guess = f.gridOf(b, 0)
	}
	c.spreads[0], c.grids[0] = s, guess
}

func (c *blockCoder) codeGroups(values []float32) {
	f, b := c.format, &c.block
	groups := f.groups()
	var guesses [maxGroups]grid
	var wanted [maxGroups]float32
	for g := range groups {
		c.spreads[g] = measure(values[g*f.group:][:f.group])
		guesses[g] = f.guessGrid(c.spreads[g])
		wanted[g] = guesses[g].step
	}
	b.scale = c.codeProducts(scaleStreams, factorStreams, wanted[:groups], b.scale, b.factors[:groups])
	scale := fromHalf(b.scale)
	for g := range groups {
		c.grids[g] = grid{step: float32(scale * float32(f.factor(b, g)))}
	}
	if f.minAt != 0 {
		for g := range groups {
			wanted[g] = max(-f.centred(guesses[g], c.grids[g].step), 0)
		}
		b.min = c.codeProducts(minStreams, minFactorStreams, wanted[:groups], b.min, b.factors[groups:2*groups])
		unit := fromHalf(b.min)
		for g := range groups {
			c.grids[g].offset = float32(unit * float32(-f.factor(b, groups+g)))
		}
	}
	for g := range groups {
		// Where the stored step is 0, these quantisers keep the codes that their search had found.
		if c.grids[g].step == 0 && f.rounding.gain == 0 {
			c.grids[g] = guesses[g]
		}
	}
}

// codeHalf carries an F16 as a change of sign and a difference in size.
func (c *blockCoder) codeHalf(streams int, guess, actual uint16) uint16 {
	sign := guess & halfSignBit
	if c.streams.flag(signStream, actual&halfSignBit != sign) {
		sign ^= halfSignBit
		streams++
	}
	size := c.streams.against(streams, int(guess&^halfSignBit), int(actual&^halfSignBit))
	return sign | uint16(size)&^halfSignBit
}

// A factor's class is the quarter of the range in which its guess lies, or one of these.
const (
	topClass      = 4 // the group that was guessed to have the top factor
	factorClasses = 5
)

// codeProducts carries an F16 and the factors by which it comes near to each of wanted. It returns the F16.
func (c *blockCoder) codeProducts(halfStreams, streams int, wanted []float32, half uint16, factors []byte) uint16 {
	f := c.format
	top := 0
	for g, w := range wanted {
		if abs(w) > abs(wanted[top]) {
			top = g
		}
	}
	half = c.codeHalf(halfStreams, toHalf(wanted[top]/float32(f.topFactor)), half)

	var inverse float32
	if unit := fromHalf(half); unit != 0 {
		inverse = 1 / unit
	}
	limit := max(f.topFactor, -f.topFactor)
	for g, w := range wanted {
		quotient := float32(w * inverse)
		guess := limit
		if size := abs(quotient); size < float32(limit) {
			guess = int(size + 0.5)
		}
		stream := streams + 4*guess/(limit+1)
		if g == top {
			stream, guess = streams+topClass, limit
		}

		factor, sign := int(int8(factors[g]))-f.factorBias, 1
		if f.topFactor < 0 {
			sign = 1 - 2*int(math.Float32bits(quotient)>>31)
			if c.streams.flag(factorSignStream, factor*sign < 0) {
				stream, sign = flippedStream, -sign
			}
		}
		factors[g] = byte(sign*c.streams.against(stream, guess, sign*factor) + f.factorBias)
	}
	return half
}
