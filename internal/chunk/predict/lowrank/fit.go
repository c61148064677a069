package lowrank

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
)

const (
	minSpread = 0.8 // a component whose entries would be smaller costs more than it saves
	minSaving = 0.1 // the share of the plain delta that a basis must promise to save

	// A difference that hardly stands out from rounding may have this rank, or one
	// for every faintShare rows or columns. More is the mark of a full fine-tune.
	faintRank, faintShare = 24, 16

	maxRounds = 5            // of Newton steps
	maxRows   = 16 * maxRank // more would add little to what is known of the basis
)

// Fit returns a basis for a tensor with cols columns, given the chunks that
// SampleChunks names. It finds the rank, up to 128, by itself. It returns nil if
// a basis would not pay, which for most tensors takes no longer than Probe.
//
// The basis is at most maxBasis bytes, and the caller's to keep. Fit allocates
// ten bytes for each element of the sample, and does not hold on to them.
func (c *Coder) Fit(cols int, sample []Pair) (basis []byte) {
	verdict, how := probe(c.simd(), cols, sample)
	if verdict == Unlikely {
		return nil
	}
	rows := wholeRows(cols, sample, how)
	f := fitter{simd: c.simd(), solver: &c.solver, patch: readPatch(rows, maxRows, cols, cols)}
	if f.patch.rows < minLines {
		return nil
	}
	for _, p := range sample {
		f.height = max(f.height, float64(p.Start+int64(p.shared()))/float64(cols))
	}
	limit := min(maxRank, maxEntries/cols, f.patch.rows*3/4, cols*3/4)
	if verdict == Possible {
		limit = min(limit, max(faintRank, min(int(f.height), cols)/faintShare))
	}
	f.u, f.v = sketch(f.simd, f.patch, limit)
	if f.u == nil || !f.refine() {
		return nil
	}
	b := f.quantise()
	if b == nil {
		return nil
	}
	b.how = how
	basis = b.marshal(&c.factors)
	if len(basis) > maxBasis {
		return nil
	}
	return basis
}

// A fitter improves factors u and v, so that u vᵀ explains a patch.
type fitter struct {
	simd   simd
	solver *solver
	patch  *patch
	turned *patch
	height float64 // rows in the whole tensor

	u, v       *matrix
	tally      tally
	misfit     float64 // the variance of the factors' error
	coarseness float64 // and what quantising them is to add
}

// density returns how many entries a component has for each value of the tensor.
func (f *fitter) density() float64 { return 1/f.height + 1/float64(f.patch.cols) }

// assess reports whether the sampled values are of any use.
func (f *fitter) assess() bool {
	f.tally = measure(f.simd, f.patch, f.u, f.v)
	if !(f.tally.energy() > 0) {
		return false
	}
	f.misfit = f.tally.misfit()
	f.coarseness = f.tally.coarseness(f.misfit, float64(f.u.cols)*f.density())
	return true
}

// refine solves for each factor in turn, with the weights that the sketch could
// not give. As the misfit falls, so does their floor, and the finest values count
// for more. It reports false if the difference turns out not to be of low rank.
func (f *fitter) refine() bool {
	if !f.assess() {
		return false
	}
	f.turned = f.patch.turned()
	before := f.misfit
	// Of a full fine-tune, the finest values are explained no better than the rest.
	if !f.alternate((*solver).estimate) || f.misfit > max(before/4, f.tally.energy()/1024) {
		return false
	}
	for range maxRounds {
		before = f.misfit
		if !f.alternate((*solver).improve) {
			return false
		}
		if f.misfit < 2*f.coarseness || f.misfit > before/2 {
			break
		}
	}
	return true
}

// alternate takes one step on each factor.
func (f *fitter) alternate(step func(*solver, *matrix, *patch)) bool {
	f.solver.prepare(f.simd, f.u, ridge(f.v), f.misfit+f.coarseness)
	step(f.solver, f.v, f.turned)
	f.solver.prepare(f.simd, f.v, ridge(f.u), f.misfit+f.coarseness)
	step(f.solver, f.u, f.patch)
	return f.assess()
}

// ridge returns the inverse of each column's mean square.
func ridge(m *matrix) []float64 {
	sums := slices.Repeat([]float64{1e-100}, m.cols)
	for i := range m.rows {
		for k, x := range m.row(i) {
			sums[k] += x * x
		}
	}
	for k, sum := range sums {
		sums[k] = float64(m.rows) / sum
	}
	return sums
}

// align turns f.u to the principal axes of the product, where quantisation needs
// the fewest bits, and gives its columns a mean square of 1. It returns the root
// mean square of each component, from the largest down, and leaves f.v stale.
func (f *fitter) align() (amplitudes []float64) {
	energies, axes := f.simd.principalAxes(f.u)
	if axes == nil {
		return nil
	}
	var up, down []float64
	for _, energy := range energies {
		if energy > energies[0]*1e-15 {
			spread := math.Sqrt(energy / float64(f.u.rows))
			up, down = append(up, spread), append(down, 1/spread)
		}
	}
	if up == nil {
		return nil
	}
	u, v := f.simd.product(f.u, axes.scaled(down)), f.simd.product(f.v, axes.scaled(up))
	amplitudes, axes = f.simd.principalAxes(v)
	if axes == nil {
		return nil
	}
	for k, energy := range amplitudes {
		amplitudes[k] = math.Sqrt(max(energy, 0) / float64(v.rows))
	}
	f.u, f.v = f.simd.product(u, axes), f.simd.product(v, axes)
	return amplitudes
}

// quantise returns the basis, or nil if it would not pay.
//
// Every component adds the same error, so a weak one gets few bits. Of the two
// factors, the one with more entries takes the larger share of the error.
func (f *fitter) quantise() *basis {
	amplitudes := f.align()
	if amplitudes == nil {
		return nil
	}
	cols := f.patch.cols
	budget := 12 * f.coarseness / float64(len(amplitudes)) / (f.height + float64(cols))
	finest := amplitudes[0] / (1 << 24)
	stepU, stepV := max(math.Sqrt(budget*f.height), finest), max(math.Sqrt(budget*float64(cols)), finest)

	var prior []float64
	bits := f.tally.residualBits(f.misfit + f.coarseness)
	for _, amplitude := range amplitudes {
		if spread := amplitude / math.Sqrt(stepU*stepV); spread > minSpread {
			prior = append(prior, stepV*stepV/(amplitude*amplitude))
			bits += f.density() * math.Log2(spread*math.Sqrt(2*math.Pi*math.E))
		}
	}
	rank := len(prior)
	if rank == 0 || bits > (1-minSaving)*f.tally.residualBits(f.tally.energy()) {
		return nil
	}

	b := &basis{cols: cols, rank: rank, entries: make([]int32, rank*cols)}
	b.noise = min(max(int(math.Round(math.Log2(f.misfit+f.coarseness)))+2*unitBias, 0), maxNoise)
	f.solver.prepare(f.simd, f.u.scaled(slices.Repeat([]float64{stepV}, rank)), prior, f.misfit+f.coarseness)
	v, peaks := f.v.scaled(slices.Repeat([]float64{1 / stepV}, rank)), make([]float64, rank)
	f.solver.round(v, f.turned)
	for j := range cols {
		for k, x := range v.row(j) {
			b.entries[k*cols+j], peaks[k] = int32(x), max(peaks[k], math.Abs(x), 1)
		}
	}

	// Gains need not be exact: Encode solves for the row factor against what they give.
	worth := make([]float64, rank)
	for k := range worth {
		worth[k] = stepU * stepV / amplitudes[k]
	}
	floats.Mul(peaks, worth)
	_, exp := math.Frexp(floats.Max(peaks))
	b.unit = exp - 30 + unitBias
	if b.unit < minUnit || b.unit > maxUnit {
		return nil
	}
	for _, w := range worth {
		b.gains = append(b.gains, int32(max(math.Round(math.Ldexp(w, unitBias-b.unit)), 1)))
	}
	return b
}
