package scaled

import (
	"math"
	"testing"
)

func TestRoundingAgreesWithTheLookup(t *testing.T) {
	rng := seeded(t, 12)
	var q quantiser
	// Most quotients are at or next to a tie, in one precision or another.
	value := func(g group) float32 {
		if rng.IntN(300) == 0 {
			return math.Float32frombits(rng.Uint32())
		}
		x := float32(rng.IntN(600)-300)/float32(int(2)<<rng.IntN(3))*g.factor + g.bias
		return math.Float32frombits(math.Float32bits(x) + uint32(rng.IntN(3)-1)<<rng.IntN(18))
	}
	for _, b := range []book{{low: -128, high: 127}, {high: 255}, {low: -7, high: 7, add: 8}} {
		for i := range 6 * 1000 {
			b.quotient, b.tiesAway = precision(i/1000%3), i >= 3000
			r := &recipe{zeros: []byte{0}, variant: variant{
				book: b, working: precision(rng.IntN(3)), operation: operation(rng.IntN(2)), zeroFirst: rng.IntN(2) == 0,
			}}
			g := group{factor: []float32{1, 0.25, -1, rng.Float32()}[rng.IntN(4)], zero: float32(rng.IntN(2) * (rng.IntN(256) - 128))}
			g.bias = float32(rng.IntN(2)) * rng.Float32()
			x := make([]float32, 1+rng.IntN(40))
			q.columnFactors, q.columnZeros = nil, nil
			for k := range x {
				x[k] = value(g)
				q.columnFactors, q.columnZeros = append(q.columnFactors, g.factor*float32(k%2+1)), append(q.columnZeros, g.zero*float32(k%3%2))
			}

			l, ofGroup, ofColumns := q.lookup(b), make([]byte, len(x)), make([]byte, len(x))
			q.rounding.prepare(r)
			q.code(ofGroup, x, r, &g, l)
			q.codeColumns(ofColumns, x, r, 0, l)
			for k, v := range x {
				column := group{factor: q.columnFactors[k], zero: q.columnZeros[k]}
				if ofGroup[k] != l.code(r.quotient(v, &g)) || ofColumns[k] != l.code(r.quotient(v, &column)) {
					t.Fatalf("%+v: %g has code %d in %+v and %d in %+v", r.variant, v, ofGroup[k], g, ofColumns[k], column)
				}
			}
		}
	}
}
