package codec

import (
	"math"
	"math/bits"
)

// A plan is a grid for a chunk, and what a trial on its sample says that the payload will take.
type plan struct {
	grid
	delta bool
	high  int // for a chunk alone, the exponent that nearly all values stay within
	size  cost
}

const (
	minDense = 24 // fewer values never pay for a table
	unusable = cost(math.MaxInt64 / 2)
)

// A sampleStats is what a first look at a sample shows; it says where the search for a grid starts.
type sampleStats struct {
	low, high int // exponents that nearly all the values lie between
	step      int // the exponent of a largish change
	ulps      int // the bit length of a largish change, in units of the last place
}

func (s sample) stats() sampleStats {
	var exps, steps, ulps quantiles
	for i, stride := 0, max(s.n/512, 1); i < s.n; i += stride {
		x := s.t.load(s.x, i)
		if !s.t.isZero(x) {
			exps.add(s.t.exponent(x))
		}
		if s.base == nil || x == s.t.load(s.base, i) {
			continue
		}
		// One subtraction rounds alike everywhere, and a NaN's exponent is always the same.
		steps.add(F32.exponent(math.Float32bits(s.t.Float32At(s.x, i) - s.t.Float32At(s.base, i))))
		d := int64(x) - int64(s.t.load(s.base, i))
		ulps.add(bits.Len64(uint64(max(d, -d))))
	}
	v := sampleStats{low: exps.quantile(1, 32), high: exps.quantile(255, 256), step: steps.quantile(3, 4), ulps: ulps.quantile(3, 4)}
	if s.t == F16 {
		v.step -= 127 - 15
	}
	return v
}

// plan chooses a grid, and whether to use the base. There are three families,
// each with one parameter: linear deltas, logarithmic deltas, and values alone.
func (c *Coder) plan(s sample) plan {
	if s.total < minDense {
		return plan{grid: grid{t: s.t}, size: unusable}
	}
	v, mant := s.stats(), s.t.mantissa()
	// A longer chunk pays for a larger table, and so for finer cells.
	detail := min(max(bits.Len(uint(s.total))-6, 0)/3, 3)

	alone := func(fine int) plan {
		if fine < 0 || fine > 6 {
			return plan{size: unusable}
		}
		// Cells go down to the smallest values if they can, and always up to the largest.
		pivot := max(v.low+fine-max(detail-1, 0)*2, v.high+2-(symOrigin+2)>>fine)
		p := c.try(s, grid{t: s.t, pivot: max(min(pivot, v.high), 1), fine: fine}, false)
		p.high = v.high
		return p
	}
	best := alone(detail)
	if s.base == nil {
		return searchFrom(alone, detail, best)
	}

	classes := min(max(s.total/256, 1), maxClasses)
	topClasses := max(v.high+1-classes, 0)
	// Training moves most weights by about the same amount, whatever their size.
	linear := func(pivot int) plan {
		g := grid{t: s.t, pivot: pivot, fine: mant, origin: topClasses, last: classes - 1}
		if pivot < v.high {
			// Above the pivot a cell doubles with every octave, so the classes start there.
			g.origin = max(pivot-1, min(pivot, topClasses), 0)
		}
		return c.try(s, g, true)
	}
	// Running averages, such as Adam's second moment, move by about the same ratio.
	logarithmic := func(fine int) plan {
		return c.try(s, grid{t: s.t, pivot: 1, fine: fine, origin: topClasses, last: classes - 1}, true)
	}
	pivot, fine := min(max(v.step+mant-detail, 1), 255), min(max(mant-v.ulps+detail+1, 0), mant)
	delta := linear(pivot)
	log := logarithmic(fine)
	if log.size >= delta.size-delta.size/16 {
		delta = searchFrom(linear, pivot, delta)
	}
	if log.size < delta.size {
		delta = searchFrom(logarithmic, fine, log)
	}

	if delta.size > best.size-best.size/4 {
		best = searchFrom(alone, detail, best)
	}
	if worthABase(delta.size, best.size) {
		return delta
	}
	return best
}

// searchFrom moves a family's parameter from k, whose plan is best, for as long as that helps.
func searchFrom(family func(int) plan, k int, best plan) plan {
	for _, step := range [...]int{1, -1} {
		moved := false
		for next := family(k + step); next.size < best.size; next = family(k + step) {
			best, k, moved = next, k+step, true
		}
		if moved {
			break
		}
	}
	return best
}

// try codes the sample as far as its symbols, and scales their cost to the chunk.
func (c *Coder) try(s sample, g grid, delta bool) plan {
	if !delta {
		s.base = nil
	}
	if g.pivot < 1 || g.pivot > 255 || g.fine < 0 || g.fine > s.t.mantissa() {
		return plan{size: unusable}
	}
	c.syms, c.dense.raw = resize(c.syms, 2*s.n), resize(c.dense.raw, s.t.rawBytes(s.n))
	size := cost(c.split(g, c.syms, c.dense.raw, 0, s.x, s.base)) * oneBit
	for at := nextEscape(c.syms, 0); at >= 0; at = nextEscape(c.syms, at+2) {
		// Zeros, as pruning leaves them, cost next to nothing in the list of escapes.
		if !s.t.isZero(s.t.load(s.x, at/2)) {
			size += cost(s.t.Width()) * oneByte
		}
	}

	fixed := 10 * oneByte
	c.hist.reset(g.last+1, s.n)
	c.hist.add(c.syms)
	for k := range g.last + 1 {
		symbols, distinct := c.hist.class(k).entropy()
		size += symbols
		fixed += cost(distinct)*entryCost + cost(min(distinct, 1))*tableCost
		if s.n < s.total {
			// A table fits its own sample too well, by 1/(2 ln 2) bits for each symbol.
			size += cost(distinct) * oneBit * 18 / 25
		}
	}
	return plan{grid: g, delta: delta, size: size*cost(s.total)/cost(s.n) + fixed}
}
