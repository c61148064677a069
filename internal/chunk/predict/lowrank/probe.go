package lowrank

import "math"

const (
	probeRows = maxRank + 32
	probeCols = 2 * probeRows
	minLines  = 8 // rows and columns, for there to be anything to find
)

// A Verdict says whether a tensor differs from its base by a matrix of low rank.
type Verdict int

// The verdicts, in rising order.
const (
	Unlikely Verdict = iota
	// Possible is for a difference that hardly stands out from rounding. Only Fit can tell.
	Possible
	Likely
)

// Probe judges a tensor with cols columns from 160 rows of 320 values, in about a
// millisecond. A rank shows only in more rows than itself, so with fewer chunks
// than ProbeChunks asks for, it misses ranks above four fifths of their rows.
func Probe(cols int, sample []Pair) Verdict {
	verdict, _ := probe(simd(haveKernels()), cols, sample)
	return verdict
}

// ProbeChunks returns how many chunks Probe needs of a tensor with cols columns.
func ProbeChunks(cols int) int { return min(probeRows*cols/chunkLen+1, maxSample) }

// probe also finds out how the merge was rounded.
func probe(s simd, cols int, sample []Pair) (Verdict, rounding) {
	e, how := explain(s, cols, wholeRows(cols, sample, nearest)), nearest
	// Truncation has four times the square error of rounding to nearest, and rounding at random twice.
	if e.excess > 2.5 && e.excess < 10 {
		if cut := explain(s, cols, wholeRows(cols, sample, truncated)); cut.excess < e.excess/2 {
			e, how = cut, truncated
		}
	}
	if e.excess > 1.6 && e.excess < 2.6 && e.left < 1.25*e.excess && how == nearest {
		how = loose
	}
	switch gain := e.energy / e.left; {
	case e.energy < 0.05:
		return Unlikely, how
	case e.energy > 4 && (gain > 64 || gain > 16 && e.excess < 2.6 || gain > 7 && e.excess < 1.3):
		return Likely, how
	case e.excess < 1.5:
		return Possible, how
	}
	return Unlikely, how
}

// An explanation is how well some rows follow from all the others. The unit is
// the variance of rounding. If the rank is low, excess is about 1.
type explanation struct {
	energy float64 // of the differences
	left   float64 // what the other rows leave of that
	excess float64 // left, over what the rounding in all those rows accounts for
}

func explain(s simd, cols int, rows []rowRef) (e explanation) {
	if len(rows) < minLines || cols < 2*minLines {
		return e
	}
	width := min(cols, probeCols)
	p := readPatch(rows, width/2, cols, width)
	if p.rows < minLines {
		return e
	}
	rowScales, colScales := p.levelling()
	a := newMatrix(p.cols, p.rows)
	for i, scale := range rowScales {
		for j, d := range p.row(i).diff {
			x := float64(d) * scale * colScales[j]
			a.data[j*a.stride+i] = x
			e.energy += x * x
		}
	}
	r := newMatrix(p.rows, p.rows)
	s.addInner(r, a, a)
	s.cholesky(r)

	tested := max(p.rows/20, 2)
	for i := p.rows - tested; i < p.rows; i++ {
		free := float64(p.cols - i)
		variance := r.row(i)[i] * r.row(i)[i] / free
		e.left += math.Log(variance)
		e.excess += math.Log(variance / noiseGain(r, i) * float64(p.cols) / free)
	}
	return explanation{e.energy / float64(p.rows*p.cols), math.Exp(e.left / float64(tested)), math.Exp(e.excess / float64(tested))}
}

// noiseGain returns the variance of row i less its best fit by the rows before
// it, if each holds noise of variance 1. r is the Cholesky factor of their products.
func noiseGain(r *matrix, i int) float64 {
	var weights [probeRows]float64
	gain := 1.0
	for k := i - 1; k >= 0; k-- {
		row := r.row(k)
		sum := row[i]
		for j := k + 1; j < i; j++ {
			sum -= row[j] * weights[j]
		}
		weights[k] = sum / row[k]
		gain += weights[k] * weights[k]
	}
	return gain
}
