package lowrank

import (
	"math"

	"gonum.org/v1/gonum/floats"
)

const (
	maxEntry  = 1 << 29 // of a quantised factor
	batchRows = 128     // of the known factor, weighted at a time

	// A guess weighs this share of the evidence, plus as much as this many of the finest values.
	newtonDamping, anchorWeight = 0.1, 0.5
)

// A solver finds rows of one factor that explain lines, given the other factor.
// It collects evidence from a line, with weigh or press, and solves by least squares.
type solver struct {
	simd   simd
	known  *matrix
	ridge  []float64 // the inverse of the variance expected of each unknown
	spread float64   // of the error that all values share, beyond their rounding
	grains [256]grainTerms
	walls  []wall

	anchors []float64 // the least weight of each unknown's guess

	// The evidence: at each place, the root of a weight, and a target times that.
	places          []int32
	scales, targets []float64

	turned, guess, batch, normal matrix
	projection                   [tileRows * maxRank]float64
}

// grainTerms is what a solver needs to know of a grain.
type grainTerms struct {
	scale float64 // the inverse of the spread of a value's whole error
	half  float64 // half of the last place
	slack float64 // the errors that press ignores are below this
}

func (s *solver) prepare(v simd, known *matrix, ridge []float64, variance float64) {
	s.simd, s.known, s.ridge, s.spread = v, known, ridge, math.Sqrt(variance)
	s.places, s.scales, s.targets = resize(s.places, known.rows), resize(s.scales, known.rows), resize(s.targets, known.rows)
	if s.walls == nil {
		s.walls = tabulateWalls()
	}
	s.batch.reset(batchRows, known.cols)
	s.turned.transpose(known)
	s.anchors = resize(s.anchors, known.cols)
	for k := range s.anchors {
		s.anchors[k] = anchorWeight * floats.Dot(s.turned.row(k), s.turned.row(k)) / (float64(known.rows) * variance)
	}
	for g := range int(unknown) {
		half := math.Ldexp(0.5, g-150)
		s.grains[g] = grainTerms{1 / math.Sqrt(roundingVariance(g)+variance), half, half - reach*s.spread}
	}
	s.grains[unknown].slack = math.Inf(1)
}

// estimate fills each row of x from the same row of p, whatever it held.
func (s *solver) estimate(x *matrix, p *patch) {
	for i := range p.rows {
		s.weigh(p.row(i))
		s.solve(x.row(i), s.normalEquations(), false)
	}
}

// improve takes each row of x, which must be close, one Newton step further.
func (s *solver) improve(x *matrix, p *patch) { s.step(x, p, false) }

// round is improve that leaves integers.
func (s *solver) round(x *matrix, p *patch) { s.step(x, p, true) }

func (s *solver) step(x *matrix, p *patch, whole bool) {
	for top := 0; top < p.rows; top += tileRows {
		s.guess.reset(min(tileRows, p.rows-top), p.cols)
		s.simd.addProduct(&s.guess, x.band(top, s.guess.rows), &s.turned)
		for i := range s.guess.rows {
			s.press(p.row(top+i), s.guess.row(i))
			s.solve(x.row(top+i), s.damp(s.normalEquations(), x.row(top+i)), whole)
		}
	}
}

// damp ties the normal equations to a guess, and returns their right-hand side y.
// A wall that the guess is far from adds no curvature, so a full Newton step
// overshoots, and a guess that is inside every cell has no evidence at all.
func (s *solver) damp(y, guess []float64) []float64 {
	for k, x := range guess {
		diagonal := &s.normal.row(k)[k]
		pull := newtonDamping**diagonal + s.anchors[k]
		*diagonal, y[k] = *diagonal+pull, y[k]+pull*x
	}
	return y
}

// solve fills x from the normal equations. If whole is true it rounds one unknown
// at a time and lets the rest make up for it (Babai's nearest plane).
func (s *solver) solve(x, y []float64, whole bool) {
	r := &s.normal
	s.simd.cholesky(r)
	for i := range x {
		row := r.row(i)
		y[i] /= row[i]
		subtractScaled(y[i+1:], y[i], row[i+1:])
	}
	for i := len(x) - 1; i >= 0; i-- {
		row, sum := r.row(i)[:len(x)], y[i]
		for k := len(x) - 1; k > i; k-- {
			sum -= row[k] * x[k]
		}
		x[i] = sum / row[i]
		if whole {
			x[i] = math.RoundToEven(x[i])
			if !(math.Abs(x[i]) < maxEntry) {
				x[i] = 0
			}
		}
	}
}

// normalEquations sets s.normal, and returns the right-hand side.
func (s *solver) normalEquations() []float64 {
	rank, stride := s.known.cols, s.known.stride
	s.normal.reset(rank, rank)
	for k, ridge := range s.ridge {
		s.normal.row(k)[k] = ridge
	}
	clear(s.projection[:tileRows*stride])
	for i := 0; i < len(s.places); i += batchRows {
		s.batch.rows = min(len(s.places)-i, batchRows)
		s.simd.gather(&s.batch, s.known, s.places[i:][:s.batch.rows], s.scales[i:])
		s.simd.addInner(&s.normal, &s.batch, &s.batch)
		for j := 0; j < rank; j += tileCols {
			s.simd.tile(s.projection[j:], stride, s.targets[i:], 0, 1, s.batch.data[j:], stride, s.batch.rows)
		}
	}
	return s.projection[:rank]
}
