package lowrank

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"
)

// A matrix is padded with zeros to whole tiles, so that products have no edge
// cases. The products are not gonum's, which are several times slower at these
// shapes and start goroutines.
type matrix struct {
	rows, cols, stride int
	data               []float64
}

const tileRows, tileCols = 4, 8

func newMatrix(rows, cols int) *matrix {
	m := new(matrix)
	m.reset(rows, cols)
	return m
}

// reset gives m a shape, and fills it with zeros.
func (m *matrix) reset(rows, cols int) {
	m.rows, m.cols, m.stride = rows, cols, roundUp(cols, tileCols)
	m.data = resize(m.data, roundUp(rows, tileRows)*m.stride)
	clear(m.data)
}

func (m *matrix) row(i int) []float64 { return m.data[i*m.stride:][:m.cols] }

// band returns n rows of m in the same memory. first is a multiple of tileRows.
func (m *matrix) band(first, n int) *matrix {
	return &matrix{n, m.cols, m.stride, m.data[first*m.stride:]}
}

// scaled returns the first len(by) columns of m, each times its factor.
func (m *matrix) scaled(by []float64) *matrix {
	out := newMatrix(m.rows, len(by))
	for i := range m.rows {
		floats.MulTo(out.row(i), m.row(i)[:len(by)], by)
	}
	return out
}

// transpose makes m the transpose of from, and returns it.
func (m *matrix) transpose(from *matrix) *matrix {
	m.reset(from.cols, from.rows)
	for i := range from.rows {
		for j, x := range from.row(i) {
			m.data[j*m.stride+i] = x
		}
	}
	return m
}

// tilePortable adds to the tile at c the product of a, tileRows by n, and b, n by
// tileCols. The other arguments are strides.
func tilePortable(c []float64, cRow int, a []float64, aRow, aStep int, b []float64, bStep, n int) {
	for i := range tileRows {
		out := (*[tileCols]float64)(c[i*cRow:])
		s0, s1, s2, s3, s4, s5, s6, s7 := out[0], out[1], out[2], out[3], out[4], out[5], out[6], out[7]
		for k := range n {
			x, y := a[i*aRow+k*aStep], (*[tileCols]float64)(b[k*bStep:])
			s0, s1, s2, s3 = s0+x*y[0], s1+x*y[1], s2+x*y[2], s3+x*y[3]
			s4, s5, s6, s7 = s4+x*y[4], s5+x*y[5], s6+x*y[6], s7+x*y[7]
		}
		*out = [tileCols]float64{s0, s1, s2, s3, s4, s5, s6, s7}
	}
}

// gatherPortable fills the top of dst with the given rows of src, each times its scale.
func gatherPortable(dst, src *matrix, rows []int32, scales []float64) {
	for i, row := range rows {
		floats.ScaleTo(dst.row(i), scales[i], src.row(int(row)))
	}
}

// addProduct adds a b to c.
func (s simd) addProduct(c, a, b *matrix) {
	for j := 0; j < c.cols; j += tileCols {
		for i := 0; i < c.rows; i += tileRows {
			s.tile(c.data[i*c.stride+j:], c.stride, a.data[i*a.stride:], a.stride, 1, b.data[j:], b.stride, a.cols)
		}
	}
}

func (s simd) product(a, b *matrix) *matrix {
	c := newMatrix(a.rows, b.cols)
	s.addProduct(c, a, b)
	return c
}

// addInner adds aᵀb to c. If a is b, it skips the tiles below the diagonal.
func (s simd) addInner(c, a, b *matrix) {
	for i := 0; i < c.rows; i += tileRows {
		for j := 0; j < c.cols; j += tileCols {
			if a != b || j+tileCols > i {
				s.tile(c.data[i*c.stride+j:], c.stride, a.data[i:], 1, a.stride, b.data[j:], b.stride, a.rows)
			}
		}
	}
}

// cholesky replaces the upper triangle of the symmetric h with R, where h = RᵀR.
// A pivot that rounding has wiped out is raised, so that R is always invertible.
func (s simd) cholesky(h *matrix) {
	var above [tileRows * tileCols]float64
	var least [tileRows]float64
	for top := 0; top < h.rows; top += tileRows {
		n := min(tileRows, h.rows-top)
		for i := range n {
			least[i] = h.row(top + i)[top+i]*1e-14 + 1e-200
		}
		for j := top &^ (tileCols - 1); j < h.cols && top > 0; j += tileCols {
			clear(above[:])
			s.tile(above[:], tileCols, h.data[top:], 1, h.stride, h.data[j:], h.stride, top)
			for i := range n {
				out := (*[tileCols]float64)(h.data[(top+i)*h.stride+j:])
				for k, x := range (*[tileCols]float64)(above[i*tileCols:]) {
					out[k] -= x
				}
			}
		}
		for i := top; i < top+n; i++ {
			row := h.row(i)[i:]
			for k := top; k < i; k++ {
				subtractScaled(row, h.row(k)[i], h.row(k)[i:])
			}
			if !(row[0] > least[i-top]) {
				clear(row)
				row[0] = least[i-top]
			}
			scale := 1 / math.Sqrt(row[0])
			for k := range row {
				row[k] *= scale
			}
		}
	}
}

func subtractScaled(dst []float64, scale float64, x []float64) {
	for i, x := range x[:len(dst)] {
		dst[i] -= scale * x
	}
}

// principalAxes returns the eigenvalues of mᵀm from the largest down, and its
// eigenvectors as columns. It returns nil if they cannot be found.
func (s simd) principalAxes(m *matrix) (energies []float64, axes *matrix) {
	n := m.cols
	gram, sym := newMatrix(n, n), mat.NewSymDense(n, nil)
	s.addInner(gram, m, m)
	if sum := floats.Sum(gram.data); math.IsNaN(sum) || math.IsInf(sum, 0) {
		return nil, nil
	}
	for i := range n {
		copy(sym.RawSymmetric().Data[i*n:], gram.row(i))
	}
	var eigen mat.EigenSym
	if !eigen.Factorize(sym, true) {
		return nil, nil
	}
	var vectors mat.Dense
	eigen.VectorsTo(&vectors)
	energies, axes = eigen.Values(nil), newMatrix(n, n)
	slices.Reverse(energies)
	for i := range n {
		copy(axes.row(i), vectors.RawRowView(i))
		slices.Reverse(axes.row(i))
	}
	return energies, axes
}

// orthonormal returns a matrix whose columns are orthonormal and span those of
// m. A column that adds nothing to those before it comes out as zeros.
func orthonormal(m *matrix) *matrix {
	t := new(matrix).transpose(m)
	for i := range t.rows {
		row := t.row(i)
		before := floats.Dot(row, row)
		for range 2 { // the second sweep removes what cancellation left of the first
			for k := range i {
				floats.AddScaled(row, -floats.Dot(row, t.row(k)), t.row(k))
			}
		}
		if after := floats.Dot(row, row); after > before*1e-30 {
			floats.Scale(1/math.Sqrt(after), row)
		} else {
			clear(row)
		}
	}
	return new(matrix).transpose(t)
}
