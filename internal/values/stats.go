package values

import "math"

// Stats say how values B differ from values A. Every field is finite.
type Stats struct {
	Compared  int64
	Changed   int64   // 0 equals -0, and NaN equals NaN
	NonFinite int64   // of Changed: those from or to a NaN or an infinity, which the rest leave out
	MaxChange float64 // the largest |b-a|
	DeltaNorm float64 // the Euclidean norm of B-A
	BaseNorm  float64 // that of A
}

// Add takes in the Stats of further values.
func (s *Stats) Add(t Stats) {
	s.Compared, s.Changed, s.NonFinite = s.Compared+t.Compared, s.Changed+t.Changed, s.NonFinite+t.NonFinite
	s.MaxChange = max(s.MaxChange, t.MaxChange)
	s.DeltaNorm = min(math.Hypot(s.DeltaNorm, t.DeltaNorm), math.MaxFloat64)
	s.BaseNorm = min(math.Hypot(s.BaseNorm, t.BaseNorm), math.MaxFloat64)
}

// step is how many values are decoded at a time: whole blocks of any format,
// and few enough to stay in the first-level cache.
const step = 1024

// A Comparer holds one goroutine's buffers. The zero value is ready.
type Comparer struct{ a, b [step]float64 }

// Compare measures the values that both a and b have, from their starts.
func (c *Comparer) Compare(fa Format, a []byte, fb Format, b []byte) (s Stats) {
	n := min(len(a)/fa.bytes*fa.values, len(b)/fb.bytes*fb.values)
	n -= n % max(fa.values, fb.values)
	if fa.dtype == fb.dtype && (fa.dtype == "I64" || fa.dtype == "U64") {
		return compareIntegers(a[:8*n], b, fa.dtype == "I64")
	}
	// The square of any narrower value fits a float64.
	wide := fa.dtype == "F64" || fb.dtype == "F64"
	for at := 0; at < n; at += step {
		x, y := c.a[:min(step, n-at)], c.b[:min(step, n-at)]
		fa.decode(x, a[at/fa.values*fa.bytes:])
		fb.decode(y, b[at/fb.values*fb.bytes:])
		part, finite := compareFinite(x, y)
		if wide || !finite {
			part = compareAny(x, y)
		}
		s.Add(part)
	}
	return s
}

// compareFinite is [compareAny] with no branch that depends on the values. It
// reports false if it met a NaN or an infinity.
func compareFinite(a, b []float64) (Stats, bool) {
	var delta, base float64
	var changed, largest uint64
	b = b[:len(a)]
	for i, x := range a {
		d := b[i] - x
		delta, base = delta+d*d, base+x*x
		// Without its sign, a float's bits are ordered as it is.
		magnitude := math.Float64bits(d) << 1 >> 1
		largest = max(largest, magnitude)
		changed += (-magnitude) >> 63 // 1 unless it is 0
	}
	s := Stats{
		Compared: int64(len(a)), Changed: int64(changed),
		MaxChange: math.Float64frombits(largest), DeltaNorm: math.Sqrt(delta), BaseNorm: math.Sqrt(base),
	}
	return s, isFinite(delta + base)
}

func isFinite(x float64) bool { return math.Abs(x) <= math.MaxFloat64 }

func compareAny(a, b []float64) (s Stats) {
	for i, x := range a {
		one := Stats{Compared: 1}
		if isFinite(x) {
			one.BaseNorm = math.Abs(x)
		}
		switch y := b[i]; {
		case x == y || math.IsNaN(x) && math.IsNaN(y):
		case isFinite(x) && isFinite(y):
			d := min(math.Abs(y-x), math.MaxFloat64)
			one.Changed, one.MaxChange, one.DeltaNorm = 1, d, d
		default:
			one.Changed, one.NonFinite = 1, 1
		}
		s.Add(one)
	}
	return s
}

// compareIntegers subtracts before it converts: a float64 cannot tell large neighbours apart.
func compareIntegers(a, b []byte, signed bool) Stats {
	s := Stats{Compared: int64(len(a) / 8)}
	var delta, base float64
	for i := 0; i < len(a); i += 8 {
		x, y := le.Uint64(a[i:]), le.Uint64(b[i:])
		value := float64(x)
		if signed {
			value, x, y = float64(int64(x)), x^1<<63, y^1<<63 // which orders them as unsigned
		}
		d := float64(max(x, y) - min(x, y))
		if d != 0 {
			s.Changed++
		}
		s.MaxChange, delta, base = max(s.MaxChange, d), delta+d*d, base+value*value
	}
	s.DeltaNorm, s.BaseNorm = math.Sqrt(delta), math.Sqrt(base)
	return s
}
