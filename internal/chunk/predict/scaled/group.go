package scaled

import (
	"math"

	"mstore/internal/lib/floats"
)

// A group is what a rule makes of the values that share a scale. Every field is finite.
// Each product below is converted explicitly, so that no processor fuses it with a sum.
type group struct {
	size                    int32 // of a derived group
	scaleCode               byte
	low, high               float32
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

// measure starts g with what the rule needs to know about its values x.
func (r *recipe) measure(g *group, x []float32) {
	if r.rule.usesPeak() {
		g.peak = f32.round(peakOf(x))
	} else {
		g.low, g.high = extremes(x)
	}
}

// derive completes measured groups. Each step is a loop of its own, in which one
// group's division need not wait for another's.
func (q *quantiser) derive(groups []group, r *recipe) {
	p := r.working
	for i := range groups {
		g := &groups[i]
		if r.rule == ruleRange {
			g.low, g.high = min(g.low, 0), max(g.high, 0)
		}
		if !r.rule.usesPeak() {
			g.peak = p.round(g.high - g.low)
		}
		g.scale, g.bias, g.zero = p.round(r.overDivisor(g.peak)), 0, 0
	}
	switch r.rule {
	case ruleRange:
		least, most := float32(r.book.low), float32(r.book.high)
		for i := range groups {
			g := &groups[i]
			g.zero = min(max(roundToInteger(p.round(least-p.round(g.low/g.scale)), false), least), most)
		}
	case ruleEdge:
		r.alignEdges(groups)
	case rulePower, ruleFP8:
		q.narrowScales(groups, r)
	}
	if r.role != roleCodes {
		return
	}
	for i := range groups {
		switch g := &groups[i]; r.operation {
		case divide:
			g.factor = g.scale
		case reciprocal:
			g.factor = p.round(1 / g.scale)
		case ratio:
			g.factor = p.round(r.divisor / g.peak)
		case inverseRatio:
			g.factor = p.round(float32(p.round(1/g.peak) * r.divisor))
		}
	}
}

// alignEdges makes the further extreme of each group its bias, a whole number of steps from 0.
func (r *recipe) alignEdges(groups []group) {
	p := r.working
	least := p.round(1e-7)
	for i := range groups {
		g := &groups[i]
		// Either extreme is as likely, so the choice is made on bits, without a branch.
		edge, high, sign := math.Float32bits(g.low), math.Float32bits(g.high), uint32(0)
		if edge<<1 <= high<<1 {
			edge, sign = high, signBit
		}
		if g.scale < least {
			g.scale = least
		}
		g.bias, g.scale = math.Float32frombits(edge), math.Float32frombits(math.Float32bits(g.scale)^sign)
	}
	for i := range groups {
		g := &groups[i]
		steps := roundToInteger(p.round(g.bias/g.scale), r.book.tiesAway)
		if steps == 0 {
			g.bias = 0
		} else {
			g.scale = p.round(g.bias / steps)
		}
	}
}

func (v *variant) overDivisor(x float32) float32 {
	if v.byReciprocal {
		return float32(x * (1 / v.divisor))
	}
	return x / v.divisor
}

// peakOf returns the greatest magnitude, with NaN above all else.
func peakOf(x []float32) float32 {
	signed, unsigned := floats.GreatestBits(x)
	return math.Float32frombits(max(uint32(signed)<<1, unsigned<<1) >> 1)
}

// extremes returns the least and the greatest value, with -0 below 0 and NaNs beyond the
// infinities. One that is not finite comes back as 0.
func extremes(x []float32) (low, high float32) {
	signed, unsigned := floats.GreatestBits(x)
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
