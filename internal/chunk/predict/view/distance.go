package view

import "math"

// distance says how unlike a sample's values are to a source's: 0 if they are the same, and about 1 if they are
// unrelated. An error of e times the values' spread gives e*e/2. With a group, as in [Sample], the
// sample's first group has only first values.
func distance(sample, source []float32, group, first int) float64 {
	if group == 0 {
		m := momentsOf(sample, source)
		if m.squaredError == 0 {
			return 0
		}
		return min(m.squaredError/(m.xx+m.yy), 1)
	}
	var sum, weight float64
	for n := first; len(sample) > 0; n = group {
		n = min(n, len(sample))
		m := momentsOf(sample[:n], source[:n])
		sample, source = sample[n:], source[n:]
		switch {
		case m.xx > 0 && m.yy > 0:
			sum, weight = sum+float64(n)*(1-math.Abs(m.xy)/math.Sqrt(m.xx*m.yy)), weight+float64(n)
		case m.xx > 0 || m.yy > 0:
			sum, weight = sum+float64(n), weight+float64(n)
		}
	}
	return sum / max(weight, 1)
}

// moments are sums over two runs of values. The products are taken around the means.
type moments struct{ xx, yy, xy, squaredError float64 }

func momentsOf(a, b []float32) moments {
	var m moments
	var sumX, sumY float64
	// Counting from the first values keeps the spread of a constant run at exactly zero.
	firstX, firstY := finite(a[0]), finite(b[0])
	for i := range a {
		x, y := finite(a[i]), finite(b[i])
		m.squaredError += (x - y) * (x - y)
		x, y = x-firstX, y-firstY
		sumX, sumY, m.xx, m.yy, m.xy = sumX+x, sumY+y, m.xx+x*x, m.yy+y*y, m.xy+x*y
	}
	n := float64(len(a))
	m.xx, m.yy, m.xy = max(m.xx-sumX*sumX/n, 0), max(m.yy-sumY*sumY/n, 0), m.xy-sumX*sumY/n
	return m
}

// finite turns NaN and the infinities into zero.
func finite(x float32) float64 {
	const exponent = 0x7f800000
	if math.Float32bits(x)&exponent == exponent {
		return 0
	}
	return float64(x)
}
