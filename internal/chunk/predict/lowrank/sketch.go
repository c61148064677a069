package lowrank

import (
	"math"
	"math/rand/v2"
	"slices"

	"gonum.org/v1/gonum/floats"
)

const (
	oversampling = 4   // directions beyond the rank, to show that it is the rank
	edgeMargin   = 1.3 // over the largest energy that noise alone gives a direction
)

// A sketcher finds the leading singular vectors of a levelled patch, by
// subspace iteration from random directions.
type sketcher struct {
	simd                 simd
	patch                *patch
	rowScales, colScales []float64
	energy               float64 // of the levelled patch
}

// sketch returns first estimates of the factors, with as many components as
// stand out from the noise, or nil if none does, or clearly more than limit.
func sketch(s simd, p *patch, limit int) (u, v *matrix) {
	k := sketcher{simd: s, patch: p}
	k.rowScales, k.colScales = p.levelling()
	for _, width := range [...]int{24, 72, maxRank + 16} {
		width = min(width, p.rows, p.cols, limit+4*oversampling)
		directions := k.directions(width)
		images := k.apply(directions, nil)
		energies, axes := s.principalAxes(images)
		rank := k.rank(energies)
		if rank == 0 || rank > limit+oversampling {
			break
		}
		if rank+oversampling > width && width < min(p.rows, p.cols, limit+oversampling) {
			continue
		}
		axes = axes.scaled(slices.Repeat([]float64{1}, min(rank, limit)))
		u, v = s.product(images, axes), s.product(directions, axes)
		for i, scale := range k.rowScales {
			floats.Scale(1/scale, u.row(i))
		}
		for j, scale := range k.colScales {
			floats.Scale(1/scale, v.row(j))
		}
		return u, v
	}
	return nil, nil
}

// directions returns orthonormal columns that nearly span the leading right singular vectors.
func (k *sketcher) directions(width int) *matrix {
	q, random := newMatrix(k.patch.cols, width), rand.NewPCG(1, 1)
	for j := range q.rows {
		for i := range width {
			q.row(j)[i] = float64(int32(random.Uint64())) / (1 << 31)
		}
	}
	for range 2 {
		back := newMatrix(q.rows, width)
		k.apply(q, back)
		q = orthonormal(back)
	}
	return q
}

// apply returns A q, where A is the levelled patch, and adds AᵀA q to back unless that is nil.
func (k *sketcher) apply(q, back *matrix) *matrix {
	const step = 32
	p := k.patch
	images, strip := newMatrix(p.rows, q.cols), newMatrix(step, p.cols)
	k.energy = 0
	for top := 0; top < p.rows; top += step {
		if p.rows-top < step {
			strip.reset(p.rows-top, p.cols)
		}
		for i := range strip.rows {
			row, diff, scale := strip.row(i), p.row(top + i).diff[:p.cols], k.rowScales[top+i]
			for j, colScale := range k.colScales[:p.cols] {
				row[j] = float64(diff[j]) * scale * colScale
			}
		}
		band := images.band(top, strip.rows)
		k.simd.addProduct(band, strip, q)
		if back != nil {
			k.simd.addInner(back, strip, band)
		} else {
			k.energy += floats.Dot(strip.data, strip.data)
		}
	}
	return images
}

// rank returns the place of the last energy that exceeds what noise would give,
// if all that the energies up to it leave over were noise.
func (k *sketcher) rank(energies []float64) (rank int) {
	rest := k.energy
	for i, energy := range energies {
		rest -= energy
		m, n := float64(k.patch.rows-i), float64(k.patch.cols-i)
		noise, edge := max(rest/(m*n), min(k.energy/(m*n)/4, 1)), math.Sqrt(m)+math.Sqrt(n)
		if energy > max(edgeMargin*noise*edge*edge, energies[0]*1e-13) {
			rank = i + 1
		}
	}
	return rank
}
