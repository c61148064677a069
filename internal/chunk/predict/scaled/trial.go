package scaled

import (
	"math"
	"slices"

	"mstore/internal/chunk/predict/view"
)

const (
	trialValues = 32 << 10
	worthwhile  = 0.9 // of a sample's own entropy, which a prediction's misses have to stay under
)

// A choice is what served one tensor, and is tried first on the next.
type choice struct {
	rule    rule
	key     layoutKey
	variant variant
	misses  float64
}

// A trial compares recipes on a sample of a tensor's codes. Costs are in bits for each byte of them.
type trial struct {
	*finder
	codes   *codes
	reading reading
	match   *view.Match

	offset int64
	want   []byte
	start  int64 // of floats, which are the source's values around the sample
	floats []float32

	result
	err error
}

// A result is the best recipe so far.
type result struct {
	best         *recipe
	cost, misses float64 // with and without what the recipe lists
}

func noResult() result { return result{cost: math.Inf(1)} }

func (f *finder) newTrial(c *codes, r reading, match *view.Match) (*trial, error) {
	t := &trial{finder: f, codes: c, reading: r, match: match, result: noResult()}
	size := int64(trialValues * r.bits / 8)
	var err error
	t.want, err = readBytes(c.Target, 0, size)
	if err != nil {
		return nil, err
	}
	// The start is cheapest, as the matcher has probably read it. But it may be blank, and tiles of any height agree on it.
	tall := slices.ContainsFunc(r.layouts, func(l layout) bool { return l.height > 1 && l.height < l.rows })
	if c.Size > size && (tall || entropy(t.want, nil) < 2*minEntropy) {
		t.offset = (c.Size - size) / 2
		t.want, err = readBytes(c.Target, t.offset, size)
		if err != nil {
			return nil, err
		}
	}
	first, margin := t.offset*8/int64(r.bits), min(int64(r.shape[len(r.shape)-1]), 16<<10)+r.order.unit(r.bits, int64(r.shape[len(r.shape)-1]))
	t.start = max(0, first-margin)
	f.floats = resize(f.floats, int(min(first+trialValues+margin, match.View.Len())-t.start))
	t.floats = f.floats
	return t, match.Floats(t.floats, t.start)
}

func (t *trial) read(dst []float32, start int64) error {
	if start < t.start || start+int64(len(dst)) > t.start+int64(len(t.floats)) {
		return t.match.Floats(dst, start)
	}
	copy(dst, t.floats[start-t.start:])
	return nil
}

// costOf returns the cost of r's misses in want, which are a tensor's bytes from offset on.
func (t *trial) costOf(r *recipe, want []byte, offset int64) (float64, error) {
	if _, _, ok := r.span(offset, len(want)); !ok {
		return math.Inf(1), nil
	}
	t.guess = resize(t.guess, len(want))
	err := t.quantiser.predict(t.guess, r, offset, t.read)
	return entropy(want, t.guess), err
}

// entropy returns the bits for each byte of data, or of its difference from guess unless that is nil.
func entropy(data, guess []byte) float64 {
	if slices.Equal(data, guess) {
		return 0
	}
	var counts [256]int
	for i, b := range data {
		if guess != nil {
			b -= guess[i]
		}
		counts[b]++
	}
	sum := 0.0
	for _, count := range counts {
		if count > 0 {
			share := float64(count) / float64(len(data))
			sum -= share * math.Log2(share)
		}
	}
	return sum
}

// try keeps r, which may be nil, if it is the best so far.
func (t *trial) try(r *recipe) {
	if r == nil || t.err != nil {
		return
	}
	listed := 8 * float64(len(r.scales)+len(r.zeros)+len(r.factors)) / float64(t.codes.Size)
	if listed >= t.cost {
		return
	}
	r.view = t.match.View
	var misses float64
	misses, t.err = t.costOf(r, t.want, t.offset)
	if misses+listed < t.cost {
		t.result = result{r, misses + listed, misses}
	}
}

// search returns the best recipe for the codes, or nil if none pays.
func (t *trial) search() (*recipe, error) {
	before, known := t.previous[t.reading.packing]
	asGood := func() bool { return t.best != nil && t.misses <= 1.25*before.misses+0.002 }
	if known {
		for _, sameKey := range []bool{true, false} {
			for i := range t.reading.layouts {
				l := &t.reading.layouts[i]
				if (l.key() == before.key) == sameKey && !asGood() {
					t.try(t.candidate(l, before.rule, before.variant))
				}
			}
		}
	}
	if !asGood() {
		t.futile++
		cost := t.cost
		if !outOfPatience(t.futile) {
			t.searchAll()
		}
		if t.cost < worthwhile*cost {
			t.futile = 0
		}
	}
	plain := t.result
	t.tryFactors()
	if t.err != nil || t.cost >= worthwhile*entropy(t.want, nil) {
		return nil, t.err
	}
	t.previous[t.reading.packing] = choice{plain.best.rule, plain.best.foundAs, plain.best.variant, plain.misses}
	return t.best, nil
}

// candidate returns nil if the layout cannot have this rule.
func (t *trial) candidate(l *layout, rule rule, v variant) *recipe {
	if rule != ruleGiven {
		if !l.derivable() {
			return nil
		}
		return t.reading.recipe(l, rule, v)
	}
	if l.scales == nil {
		return t.cast(v)
	}
	listed, err := t.reading.listing(t.codes, l)
	if err != nil {
		t.err = err
	}
	if listed == nil {
		return nil
	}
	r := *listed
	r.variant = v
	r.book.low, r.book.high, r.book.add = listed.book.low, listed.book.high, listed.book.add
	if len(r.zeros) == 0 && v.book.low == -v.book.high {
		r.book.low = max(r.book.low, v.book.low)
	}
	return &r
}

// cast returns the recipe of FP8 that has no scale, or nil for other codes.
func (t *trial) cast(v variant) *recipe {
	if !t.reading.kind.isFP8() {
		return nil
	}
	n := t.match.View.Len()
	r := t.reading.recipe(&layout{grouping: grouping{1, n, 1, n}}, ruleGiven, v)
	r.scales = make([]byte, 4)
	f32.put(r.scales, 0, 1)
	return r
}

// searchAll finds the layout and the rule, and then the arithmetic. A rule that derives
// the scales is refined apart from the lists, which would beat it until it is right.
func (t *trial) searchAll() {
	plain := variant{book: t.reading.centredBook(), divisor: 1}
	best := t.result
	for _, derived := range []bool{true, false} {
		t.result = noResult()
		for i := range t.reading.layouts {
			l := &t.reading.layouts[i]
			if derived {
				t.tryRules(l)
				continue
			}
			t.try(t.candidate(l, ruleGiven, plain))
			t.try(t.candidate(l, ruleGiven, variant{book: plain.book, divisor: 1, operation: ratio}))
		}
		if t.best != nil {
			t.refine()
		}
		if t.cost < best.cost {
			best = t.result
		}
		if best.cost == 0 {
			break
		}
	}
	t.result = best
}

func (t *trial) tryRules(l *layout) {
	if t.reading.micro {
		t.tryMicroRules(l)
		return
	}
	p := t.reading.packing
	for _, divisor := range p.divisors() {
		t.try(t.candidate(l, rulePeak, variant{book: p.centredBook(), divisor: divisor}))
	}
	if p.kind != integers {
		return
	}
	steps := float32(int(1)<<p.used - 1)
	t.try(t.candidate(l, ruleRange, variant{book: p.centredBook(), divisor: steps}))
	if !p.signed {
		t.try(t.candidate(l, ruleRange, variant{book: p.plainBook(), divisor: steps}))
		t.try(t.candidate(l, ruleEdge, variant{book: p.plainBook(), divisor: steps}))
	}
}

// divisors returns the quotients that producers give a group's peak.
func (p packing) divisors() []float32 {
	switch p.kind {
	case integers:
		half := float32(int(1) << (p.used - 1))
		return []float32{half - 1, half - 0.5, half}
	case e4m3:
		return []float32{448, 240}
	case e4m3fnuz:
		return []float32{240, 224}
	case e5m2, e5m2fnuz:
		return []float32{57344}
	}
	return []float32{1}
}

// refine tries other arithmetic for the best recipe.
func (t *trial) refine() {
	vary := func(from *recipe, change func(*variant)) {
		r := *from
		change(&r.variant)
		if t.misses > 0 && r.variant != from.variant {
			t.try(&r)
		}
	}
	for range 3 {
		before := t.best
		if t.best.book.kind == fp4 {
			vary(t.best, func(v *variant) { v.book.kind = fp4Swapped })
		}
		for via := range f16 + 1 {
			if via == f32 || via.codecType() != t.match.View.SourceType() {
				vary(t.best, func(v *variant) { v.via = via })
			}
		}
		from := t.best
		for working := range f16 + 1 {
			for quotient := range f16 + 1 {
				for op := range numOperations {
					if from.rule == ruleGiven && (op == inverseRatio || op != reciprocal && working != f32) {
						continue
					}
					vary(from, func(v *variant) { v.working, v.book.quotient, v.operation = working, quotient, op })
				}
			}
		}
		vary(t.best, func(v *variant) { v.byReciprocal = !v.byReciprocal })
		if from.rule == rulePeak {
			for _, divisor := range t.reading.divisors() {
				vary(t.best, func(v *variant) { v.divisor = divisor })
			}
		}
		if from.book.kind == integers {
			vary(t.best, func(v *variant) { v.book.tiesAway = !v.book.tiesAway })
			vary(t.best, func(v *variant) { v.zeroFirst = !v.zeroFirst })
			if from.book.low < 0 && len(from.zeros) == 0 {
				vary(t.best, func(v *variant) { v.book.low = -v.book.high })
			}
		}
		if t.best == before {
			return
		}
	}
}
