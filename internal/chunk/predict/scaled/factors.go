package scaled

import "math"

// AWQ and SmoothQuant multiply a matrix's columns, and some matrices' rows, by factors before they
// quantise it. The copy keeps no list of them, so they are fitted to its dequantised values.

// withFactors returns a source that multiplies the values of read by the recipe's factors.
func (q *quantiser) withFactors(r *recipe, read source) source {
	factor := func(i int64) float32 { return f16.codecType().Float32At(r.factors, int(i)) }
	q.factors = resize(q.factors, int(r.cols))
	for i := range q.factors {
		q.factors[i] = factor(int64(i))
	}
	return func(dst []float32, start int64) error {
		err := read(dst, start)
		for len(dst) > 0 {
			ofRow, ofColumns := factor(r.cols+start/r.cols), q.factors[start%r.cols:]
			n := min(len(dst), len(ofColumns))
			for i, ofColumn := range ofColumns[:n] {
				dst[i] = float32(dst[i]*ofRow) * ofColumn
			}
			dst, start = dst[n:], start+int64(n)
		}
		return err
	}
}

// A ratioFit finds the number that best turns one series into another.
type ratioFit struct{ product, square float32 }

func (f *ratioFit) add(from, to float32) {
	if !math.IsNaN(float64(to)) { // a clipped value is NaN
		f.product, f.square = f.product+from*to, f.square+from*from
	}
}

func (f ratioFit) ratio() float32 {
	if ratio := f16.round(f.product / f.square); ratio > 0 {
		return ratio
	}
	return 1
}

// fitFactors returns the factors under which the source best fits the codes and the scales of given.
// The first rows give those of the columns, and the first columns those of the rows.
func (t *trial) fitFactors(given *recipe) ([]byte, error) {
	cols := int(given.cols)
	rows := int(t.match.View.Len() / given.cols)
	strip := min(max(rows*cols/(rows+cols)/4, 96), 256)
	top, left := min(strip, rows, max(16, (2<<20)/cols)), min(strip, cols)
	dequantise := t.reading.dequantiser(t.codes, given, true)
	from, to := make([]float32, top*cols), make([]float32, top*cols)
	read := func(n, start int) error {
		if err := t.match.Floats(from[:n], int64(start)); err != nil {
			return err
		}
		return dequantise(to[:n], int64(start))
	}
	ofColumns, fits := make([]float32, cols), make([]ratioFit, cols)
	fitRow := func(from, to []float32) float32 {
		var fit ratioFit
		for j, v := range from {
			fit.add(v*ofColumns[j], to[j])
		}
		return fit.ratio()
	}

	if err := read(top*cols, 0); err != nil {
		return nil, err
	}
	ofRows := make([]float32, rows)
	for i := range top {
		ofRows[i] = 1
	}
	for range 2 {
		clear(fits)
		for i := range top {
			for j := range fits {
				fits[j].add(from[i*cols+j]*ofRows[i], to[i*cols+j])
			}
		}
		for j, fit := range fits {
			ofColumns[j] = fit.ratio()
		}
		for i := range top {
			ofRows[i] = fitRow(from[i*cols:][:cols], to[i*cols:])
		}
	}
	for i := top; i < rows; i++ {
		if err := read(left, i*cols); err != nil {
			return nil, err
		}
		ofRows[i] = fitRow(from[:left], to)
	}

	factors := make([]byte, 2*(cols+rows))
	for i, factor := range append(ofColumns, ofRows...) {
		f16.put(factors, i, factor)
	}
	return factors, nil
}

// tryFactors tries the best recipe that lists its scales again, with factors.
func (t *trial) tryFactors() {
	const minMisses = 0.8 // below which the factors' own errors would cost as much
	if t.best == nil || t.misses < minMisses || t.reading.kind != integers {
		return
	}
	t.unfitted++
	if outOfPatience(t.unfitted) {
		return
	}
	best := t.result
	t.result = noResult()
	for i := range t.reading.layouts {
		t.try(t.candidate(&t.reading.layouts[i], ruleGiven, variant{book: t.reading.centredBook(), divisor: 1}))
	}
	if t.best != nil && t.err == nil && t.best.cols <= maxColumns && 2*(t.best.cols+t.best.values()/t.best.cols) <= maxListed/4 {
		r := *t.best
		r.factors, t.err = t.fitFactors(&r)
		t.try(&r)
	}
	if t.cost < worthwhile*best.cost {
		t.unfitted = 0
	} else {
		t.result = best
	}
}
