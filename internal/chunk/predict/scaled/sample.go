package scaled

import (
	"math"

	"mstore/internal/chunk/predict/view"
)

// noise returns about the error of a quantised weight, over the weights' spread.
func (p packing) noise() float32 {
	switch p.kind {
	case integers: // with room for what GPTQ adds
		return min(0.35, max(0.03, 3/float32(int(1)<<p.used)))
	case e4m3, e4m3fnuz:
		return 0.04
	case e5m2, e5m2fnuz:
		return 0.07
	}
	return 0.13
}

// run returns a length of aligned runs that share a scale, whichever layout is right.
func (r *reading) run() int {
	const shortest, longest = 16, 128
	cols := int64(r.shape[len(r.shape)-1])
	run := cols
	if r.order == highFirst {
		run = 32
	}
	for _, l := range r.layouts {
		if (l.scales != nil || r.micro) && l.width >= shortest {
			run = gcd(run, l.width)
		}
	}
	if !r.hasScales() && run%32 == 0 {
		return 32
	}
	for n := int64(longest); n >= shortest; n-- {
		if run%n == 0 {
			return int(n)
		}
	}
	return int(max(run, shortest))
}

func gcd(a, b int64) int64 {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// sample offers the codes' values to a matcher, with the scales of given unless that is nil.
func (r *reading) sample(c *codes, given *recipe) view.Sample {
	run := r.run()
	if given != nil {
		run = int(max(16, gcd(given.cols, 128)))
	}
	return view.Sample{Name: c.Name, Shape: r.shape, Read: r.dequantiser(c, given, false), Group: run, Noise: r.noise()}
}

// dequantiser returns a source of the codes' values, with the scales of given unless that is nil.
// markClipped turns the least and the greatest integer, which may stand for anything beyond, into NaN.
func (r *reading) dequantiser(c *codes, given *recipe, markClipped bool) source {
	b := r.centredBook()
	if given != nil {
		b = given.book
	}
	values, cols := b.values(r.bits), int64(r.shape[len(r.shape)-1])
	for code, v := range values {
		if markClipped && (v == float32(b.low) || v == float32(b.high)) {
			values[code] = float32(math.NaN())
		}
	}
	return func(dst []float32, start int64) error {
		codes := make([]byte, len(dst))
		if err := unpack(codes, c.Target, start, r.packing, cols); err != nil {
			return err
		}
		for i, code := range codes {
			dst[i] = values[code]
		}
		for given != nil && len(dst) > 0 {
			row := dst[:min(int64(len(dst)), given.cols-start%given.cols)]
			dst = dst[len(row):]
			i, n := given.index(start), given.width-start%given.cols%given.width
			start += int64(len(row))
			for ; len(row) > 0; i, n = i+1, given.width {
				g, part := given.given(i), row[:min(n, int64(len(row)))]
				for k, v := range part {
					part[k] = (v - g.zero) * g.scale
				}
				row = row[len(part):]
			}
		}
		return nil
	}
}
