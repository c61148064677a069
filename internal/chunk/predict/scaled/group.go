package scaled

import "math"

// A group is what a rule makes of the values that share a scale. Every field is finite.
// Each product below is converted explicitly, so that no processor fuses it with a sum.
type group struct {
	peak, scale, bias, zero float32
	factor                  float32 // what the operation divides or multiplies by
}

// given returns group i of a recipe that lists them.
func (r *recipe) given(i int64) group {
	g := group{scale: f32.round(r.stored.codecType().Float32At(r.scales, int(i)))}
	if len(r.zeros) > 0 {
		g.zero = float32(int(r.zeros[i]) + int(r.book.low))
	}
	g.factor = g.scale
	if r.operation == reciprocal {
		g.factor = r.working.round(1 / g.scale)
	}
	return g
}

// derived returns the group that has the values x.
func (r *recipe) derived(x []float32) (g group) {
	round := r.working.round
	switch r.rule {
	case rulePeak:
		g.peak = f32.round(peakOf(x))
		g.scale = r.overDivisor(g.peak)
	case ruleRange:
		low, high := extremes(x)
		low, high = min(low, 0), max(high, 0)
		g.peak = round(high - low)
		g.scale = r.overDivisor(g.peak)
		zero := roundToInteger(round(float32(r.book.low)-round(low/g.scale)), false)
		g.zero = min(max(zero, float32(r.book.low)), float32(r.book.high))
	case ruleEdge:
		low, high := extremes(x)
		g.peak = round(high - low)
		g.scale = max(r.overDivisor(g.peak), round(1e-7))
		edge := low
		if abs(low) <= abs(high) {
			edge, g.scale = high, -g.scale
		}
		steps := roundToInteger(round(edge/g.scale), r.book.tiesAway)
		if steps != 0 {
			g.scale, g.bias = round(edge/steps), edge
		}
	}
	switch r.operation {
	case divide:
		g.factor = g.scale
	case reciprocal:
		g.factor = round(1 / g.scale)
	case ratio:
		g.factor = round(r.divisor / g.peak)
	case inverseRatio:
		g.factor = round(float32(round(1/g.peak) * r.divisor))
	}
	return g
}

func (v *variant) overDivisor(x float32) float32 {
	if v.byReciprocal {
		return v.working.round(float32(x * (1 / v.divisor)))
	}
	return v.working.round(x / v.divisor)
}

// peakOf returns the greatest magnitude. It compares bits, which takes no branch, and puts NaN above all else.
func peakOf(x []float32) float32 {
	var a, b uint32
	for ; len(x) >= 4; x = x[4:] {
		a = max(a, max(math.Float32bits(x[0])<<1, math.Float32bits(x[1])<<1))
		b = max(b, max(math.Float32bits(x[2])<<1, math.Float32bits(x[3])<<1))
	}
	for _, v := range x {
		a = max(a, math.Float32bits(v)<<1)
	}
	return math.Float32frombits(max(a, b) >> 1)
}

// extremes returns the least and the greatest value, with -0 below 0 and NaNs beyond the
// infinities. One that is not finite comes back as 0.
func extremes(x []float32) (low, high float32) {
	// Where both signs occur, the greatest bits are the least value if read as unsigned, and the greatest if read as signed.
	unsigned, signed := uint32(0), int32(math.MinInt32)
	rest := x
	for ; len(rest) >= 4; rest = rest[4:] {
		a, b, c, d := math.Float32bits(rest[0]), math.Float32bits(rest[1]), math.Float32bits(rest[2]), math.Float32bits(rest[3])
		unsigned = max(unsigned, max(max(a, b), max(c, d)))
		signed = max(signed, max(max(int32(a), int32(b)), max(int32(c), int32(d))))
	}
	for _, v := range rest {
		unsigned, signed = max(unsigned, math.Float32bits(v)), max(signed, int32(math.Float32bits(v)))
	}
	lowBits, highBits := unsigned, uint32(signed)
	if lowBits == highBits {
		nearest := lowBits
		for _, v := range x {
			nearest = min(nearest, math.Float32bits(v))
		}
		if signed < 0 {
			highBits = nearest
		} else {
			lowBits = nearest
		}
	}
	return f32.round(math.Float32frombits(lowBits)), f32.round(math.Float32frombits(highBits))
}
