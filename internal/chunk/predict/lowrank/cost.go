package lowrank

import (
	"math"

	"gonum.org/v1/gonum/floats"
)

// A tally counts a sample of values by grain, and sums the squares of their errors.
type tally []tallied

type tallied struct {
	rounding     float64 // the grain's variance
	share        float64 // of the values
	before, left float64 // the mean square of the differences, and of what the factors leave of them
}

// measure tallies how well u vᵀ explains p.
func measure(s simd, p *patch, u, v *matrix) (t tally) {
	const sampled = 1 << 15
	var sums [256]tallied
	var total float64
	var strip matrix
	vt := new(matrix).transpose(v)
	for top := 0; top < p.rows; top += tileRows * (len(p.diff)/sampled + 1) {
		strip.reset(min(tileRows, p.rows-top), p.cols)
		s.addProduct(&strip, u.band(top, strip.rows), vt)
		for i := range strip.rows {
			l := p.row(top + i)
			for j, x := range strip.row(i) {
				d, sum := float64(l.diff[j]), &sums[l.grain[j]]
				sum.share, sum.before, sum.left = sum.share+1, sum.before+d*d, sum.left+(d-x)*(d-x)
			}
			total += float64(p.cols)
		}
	}
	for g, sum := range sums[:unknown] {
		if n := sum.share; n > 0 {
			t = append(t, tallied{roundingVariance(g), n / total, sum.before / n, sum.left / n})
		}
	}
	return t
}

// energy returns the mean square of the differences.
func (t tally) energy() (sum float64) {
	for _, g := range t {
		sum += g.share * g.before
	}
	return sum
}

// misfit returns the likeliest variance of the error that rounding does not explain.
func (t tally) misfit() float64 {
	return t.minimise(func(misfit float64) (cost float64) {
		for _, g := range t {
			cost += g.share * (math.Log(g.rounding+misfit) + g.left/(g.rounding+misfit))
		}
		return cost
	})
}

// residualBits estimates what the codec spends on a value whose prediction has
// an error of the given variance: the entropy of a two-sided geometric number of places.
func (t tally) residualBits(variance float64) (sum float64) {
	for _, g := range t {
		p := min(math.Sqrt(variance/(6*math.Pi*g.rounding)), 1<<24)
		sum += g.share * ((1+p)*math.Log2(1+p) - p*math.Log2(p) + p/(1+p))
	}
	return sum
}

// coarseness returns the variance that quantising the factors should add to the
// misfit: where one more bit for every entry saves as much as it costs. density
// is the number of entries for each value.
func (t tally) coarseness(misfit, density float64) float64 {
	return t.minimise(func(added float64) float64 {
		return t.residualBits(misfit+added) - density*math.Log2(added)/2
	})
}

// minimise returns the variance with the least cost, within what the differences can resolve.
func (t tally) minimise(cost func(variance float64) float64) float64 {
	at := func(log2 float64) float64 { return cost(math.Exp2(log2)) }
	top := math.Log2(t.energy())
	best := top - 24
	for _, step := range [...]float64{4, 0.5, 0.0625} {
		var costs [13]float64
		for i := range costs {
			costs[i] = at(min(max(best+step*float64(i-6), top-48), top))
		}
		best = min(max(best+step*float64(floats.MinIdx(costs[:])-6), top-48), top)
	}
	return math.Exp2(best)
}
