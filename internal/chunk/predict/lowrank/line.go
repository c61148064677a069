package lowrank

import (
	"math"
	"math/bits"

	"mstore/internal/chunk/codec"
)

const (
	mantissaBF16 = 7
	mantissaF16  = 10
	mantissaF32  = 23
	minExpF16    = 113 // as the exponent field of an F32
)

// A grain says how finely a value was rounded: its last place is worth
// 2^(grain-150). Rounding is all that keeps a merged LoRA's difference from
// being of low rank, so a value with a fine grain says more about the factors.
type grain = uint8

// unknown is the grain of a value that is missing or not finite.
const unknown grain = 255

// roundingVariance returns the mean square error of rounding to a grain.
func roundingVariance(g int) float64 { return math.Float64frombits(uint64(2*(g-150)+1023)<<52) / 12 }

// A line is a row or column of differences from the base, with their grains.
type line struct {
	diff  []float32
	grain []grain
}

func (l line) resized(n int) line { return line{resize(l.diff, n), resize(l.grain, n)} }

func (l line) slice(from, n int) line { return line{l.diff[from:][:n], l.grain[from:][:n]} }

func (l line) forget() {
	for i := range l.grain {
		l.diff[i], l.grain[i] = 0, unknown
	}
}

// A rounding is how a merge fitted its sums into the tensor's type.
type rounding int

const (
	nearest   rounding = iota
	truncated          // toward zero
	loose              // up or down, as stochastic rounding does
)

// A reader turns a pair into lines.
type reader struct {
	Pair
	how    rounding
	spare  uint32 // the low bits of an F32 that the plain values leave zero
	minExp uint32 // the exponent field below which their grain gets no finer
}

// newReader looks at the values, as many wide files hold narrow ones.
func newReader(p Pair, how rounding) reader {
	var used uint32
	for i, n := 0, p.shared(); i < n; i += n/256 + 1 {
		used |= math.Float32bits(p.Plain.Type.Float32At(p.Plain.Data, i))
	}
	switch spare := bits.TrailingZeros32(used); {
	case spare >= mantissaF32-mantissaBF16:
		return reader{p, how, mantissaF32 - mantissaBF16, 1}
	case spare >= mantissaF32-mantissaF16:
		return reader{p, how, mantissaF32 - mantissaF16, minExpF16}
	}
	return reader{p, how, 0, 1}
}

// read fills l with the elements from the given one on.
func (r reader) read(l line, from int) {
	const step = 256
	var plain, base [step]float32
	middle, coarser := uint32(0), r.spare
	switch r.how {
	case truncated:
		middle = 1 << r.spare >> 1
	case loose:
		coarser++
	}
	for i := 0; i < len(l.diff); i += step {
		part := l.slice(i, min(step, len(l.diff)-i))
		widen(plain[:len(part.diff)], r.Plain, from+i)
		widen(base[:len(part.diff)], r.Base, from+i)
		for j, x := range plain[:len(part.diff)] {
			d := math.Float32frombits(math.Float32bits(x)|middle) - base[j]
			g := max(math.Float32bits(x)>>23&0xff, r.minExp) + coarser
			if g >= uint32(unknown) || math.Float32bits(d)>>23&0xff == 0xff {
				d, g = 0, uint32(unknown)
			}
			part.diff[j], part.grain[j] = d, grain(g)
		}
	}
}

func widen(dst []float32, src codec.Chunk, from int) {
	data := src.Data[from*src.Type.Width():]
	i := 0
	if src.Type == codec.BF16 {
		for ; i+4 <= len(dst); i += 4 {
			x, out := le.Uint64(data[2*i:]), (*[4]float32)(dst[i:])
			out[0], out[1] = math.Float32frombits(uint32(x)<<16), math.Float32frombits(uint32(x>>16)<<16)
			out[2], out[3] = math.Float32frombits(uint32(x>>32)<<16), math.Float32frombits(uint32(x>>48)<<16)
		}
	}
	for ; i < len(dst); i++ {
		dst[i] = src.Type.Float32At(data, i)
	}
}

// A rowRef is a row of the tensor that lies whole in one chunk and its base.
type rowRef struct {
	chunk *reader
	start int
}

func wholeRows(cols int, sample []Pair, how rounding) (rows []rowRef) {
	if cols < 1 || cols > maxCols {
		return nil
	}
	for _, p := range sample {
		r, n := newReader(p, how), p.shared()
		for start := (cols - int(p.Start%int64(cols))) % cols; start+cols <= n; start += cols {
			rows = append(rows, rowRef{&r, start})
		}
	}
	return rows
}

// A patch is a matrix of differences.
type patch struct {
	rows, cols int
	line
}

func (p *patch) row(i int) line { return p.slice(i*p.cols, p.cols) }

// readPatch reads the middle cols of width columns, from at most limit rows that
// are evenly spread. It leaves out rows that did not change: they tell nothing.
func readPatch(rows []rowRef, limit, width, cols int) *patch {
	n := min(limit, len(rows))
	p := &patch{cols: cols, line: line{}.resized(n * cols)}
	for i := range n {
		ref, l := rows[int64(i)*int64(len(rows))/int64(n)], p.row(p.rows)
		ref.chunk.read(l, ref.start+(width-cols)/2)
		for _, d := range l.diff {
			if d != 0 {
				p.rows++
				break
			}
		}
	}
	p.line = p.slice(0, p.rows*cols)
	return p
}

// turned returns the transpose of p.
func (p *patch) turned() *patch {
	const step = 8 // rows at a time: few enough to stay cached even if they share a set
	t := &patch{p.cols, p.rows, line{}.resized(len(p.diff))}
	for top := 0; top < p.rows; top += step {
		n := min(step, p.rows-top)
		for j := range p.cols {
			to, at := t.slice(j*p.rows+top, n), top*p.cols+j
			for i := range to.diff {
				to.diff[i], to.grain[i] = p.diff[at], p.grain[at]
				at += p.cols
			}
		}
	}
	return t
}

// levelling returns scales for rows and for columns that bring the variance of
// rounding to about 1 in each. That keeps the rank, and stops the noise in a few
// lines of large weights from passing for components.
func (p *patch) levelling() (rows, cols []float64) {
	var variance [256]float64
	for g := range int(unknown) {
		variance[g] = roundingVariance(g)
	}
	scale := func(sum float64, n int) float64 {
		if sum == 0 {
			return 1
		}
		return math.Sqrt(float64(n) / sum)
	}
	rows, cols = make([]float64, p.rows), make([]float64, p.cols)
	for i := range rows {
		grains, sum := p.row(i).grain, 0.0
		for _, g := range grains {
			sum += variance[g]
		}
		rows[i] = scale(sum, p.cols)
		square := rows[i] * rows[i]
		for j, g := range grains {
			cols[j] += variance[g] * square
		}
	}
	for j, sum := range cols {
		cols[j] = scale(sum, p.rows)
	}
	return rows, cols
}
