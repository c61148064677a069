package lowrank

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"mstore/internal/chunk/codec"
)

// wild returns numbers of every magnitude.
func wild(rng *rand.Rand, n int) []int32 {
	numbers := make([]int32, n)
	for i := range numbers {
		numbers[i] = rng.Int32()<<1>>rng.IntN(33) | rng.Int32N(2)
		if rng.IntN(50) == 0 {
			numbers[i] = [...]int32{0, math.MinInt32, math.MaxInt32}[rng.IntN(3)]
		}
	}
	return numbers
}

// wildPrediction returns factors and a header that no encoder would write.
func wildPrediction(rng *rand.Rand, cols, rank, rows int) (b *basis, h header, u []int32) {
	b = &basis{cols: cols, rank: rank, unit: minUnit + rng.IntN(maxUnit-minUnit+1), entries: wild(rng, rank*cols)}
	for range rank {
		b.gains = append(b.gains, max(rng.Int32()>>rng.IntN(32), 1))
	}
	h = header{baseType: codec.BF16 + codec.Type(rng.IntN(3)), column: rng.IntN(cols), count: 1 + rng.IntN(rows*cols)}
	h.shift, h.drop, h.cut = rng.IntN(maxShift+1), rng.IntN(2)*rng.IntN(maxDrop+1), rng.IntN(2)*rng.IntN(maxDrop+1)
	return b, h, wild(rng, rank*h.rows(cols))
}

// noise returns any bit patterns, the same on every processor.
func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func TestKernelsMatchTheirTwins(t *testing.T) {
	w, base := newTwins(), noise(1<<16)
	for seed := range uint64(400) {
		rng := seeded(seed)
		cols := 1 + rng.IntN(150)
		b, h, u := wildPrediction(rng, cols, 1+rng.IntN(min(cols, maxRank)), 10)
		var predictions [2][]byte
		for i, c := range []*Coder{&w.fast, &w.portable} {
			if err := c.useBasis(b.marshal(&c.factors)); err != nil || !slices.Equal(c.basis.entries, b.entries) {
				t.Fatalf("seed %d: the basis does not come back: %v", seed, err)
			}
			c.u = u
			predictions[i] = c.predict(h, base[4*seed:][:h.count*h.baseType.Width()])
		}
		if !bytes.Equal(predictions[0], predictions[1]) {
			t.Fatalf("seed %d: predictions differ for %+v", seed, h)
		}
	}
}

func TestAdderAdds(t *testing.T) {
	rng := seeded(1)
	for range 20_000 {
		a, base := adder{unit: 100 + rng.IntN(30)}, float32(math.Ldexp(rng.NormFloat64(), -rng.IntN(20)))
		delta := wild(rng, 1)[0] >> 2
		got, worth := float64(math.Float32frombits(a.add(math.Float32bits(base), delta))), math.Ldexp(1, a.unit-unitBias)
		d := float64(delta) * worth
		if math.Abs(got-float64(base)-d) > (math.Abs(float64(base))+math.Abs(d))*0x1p-22+worth {
			t.Fatalf("%g + %g = %g", base, d, got)
		}
	}
}

func TestProductsMatchTheirTwins(t *testing.T) {
	rng := seeded(2)
	random := func(rows, cols int) *matrix {
		m := newMatrix(rows, cols)
		for i := range rows {
			for j := range cols {
				m.row(i)[j] = float64(rng.IntN(200) - 100) // sums of these are exact, fused or not
			}
		}
		return m
	}
	for range 50 {
		n, fast := 1+rng.IntN(30), simd(haveKernels())
		a, b := random(1+rng.IntN(30), n), random(n, 1+rng.IntN(30))
		picked, twin := newMatrix(2, n), newMatrix(2, n)
		rows, scales := []int32{0, int32(a.rows - 1)}, []float64{3, -0.5}
		fast.gather(picked, a, rows, scales)
		gatherPortable(twin, a, rows, scales)
		if !slices.Equal(fast.product(a, b).data, simd(false).product(a, b).data) || !slices.Equal(picked.data, twin.data) {
			t.Fatalf("%d by %d by %d differs", a.rows, n, b.cols)
		}
	}
}
