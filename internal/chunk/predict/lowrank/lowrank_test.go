package lowrank

import (
	"math"
	"slices"
	"testing"

	"mstore/internal/chunk/codec"
)

func TestMergesShrink(t *testing.T) {
	dice := seeded(1)
	for _, c := range []struct {
		name string
		merge
		most float64 // of the plain delta, factors included
	}{
		{"rank 1", merge{rank: 1}, 0.08},
		{"rank 8", merge{}, 0.25},
		{"rank 32", merge{rank: 32}, 0.55},
		{"under the last place", merge{rank: 4, size: 3e-5}, 0.4},
		{"merged in BF16", merge{delta: codec.BF16}, 0.25},
		{"large, merged in BF16", merge{delta: codec.BF16, size: 4e-3}, 0.25},
		{"truncated", merge{round: math.Trunc}, 0.25},
		{"rounded at random", merge{round: func(x float64) float64 { return math.Floor(x + dice.Float64()) }}, 0.45},
		{"F16", merge{from: codec.F16, to: codec.F16}, 0.2},
		{"merged in F16", merge{from: codec.F16, to: codec.F16, delta: codec.F16}, 0.2},
		{"F16 from BF16", merge{to: codec.F16}, 0.2},
		{"BF16 from F32", merge{from: codec.F32}, 0.25},
		{"F32", merge{from: codec.F32, to: codec.F32}, 0.15},
		{"BF16 in an F32 file", merge{file: codec.F32}, 0.25},
		{"F16 in an F32 file", merge{to: codec.F16, file: codec.F32}, 0.2},
	} {
		t.Run(c.name, func(t *testing.T) {
			c.rows, c.cols = 200, 333
			if c.rank == 0 {
				c.rank = 8
			}
			checkShrinks(t, c.merge, c.most)
		})
	}
}

// At a low rank the fit gets so close that some rows have no value near a wall of its cell.
func TestCloseFitsHold(t *testing.T) {
	for seed := range uint64(6) {
		w, pairs := newTwins(), merge{rows: 200, cols: 512, rank: 2}.tensor(seed).pairs(chunkLen)
		if size := w.roundTrip(t, pairs, w.fast.Fit(512, pairs)); size > 2000 {
			t.Errorf("seed %d: %d bytes", seed, size)
		}
	}
}

func TestHighestRank(t *testing.T) {
	if !haveKernels() {
		t.Skip("the fit is slow without kernels; a frozen vector has this rank")
	}
	checkShrinks(t, merge{rows: 448, cols: 448, rank: maxRank, size: 4e-3}, 0.85)
}

func checkShrinks(t *testing.T, m merge, most float64) {
	w, pairs := newTwins(), m.tensor(1).pairs(40_000)
	basis := w.fast.Fit(m.cols, pairs)
	if basis == nil {
		t.Fatal("no basis")
	}
	size, plain := len(basis)+w.roundTrip(t, pairs, basis), w.roundTrip(t, pairs, nil)
	share := float64(size) / float64(plain)
	t.Logf("rank %d, %.3f of the plain delta", w.fast.basis.rank, share)
	if w.fast.basis.rank != m.rank || share > most {
		t.Errorf("want rank %d and at most %.2f", m.rank, most)
	}
}

func TestNothingToFind(t *testing.T) {
	tuned := merge{rows: 200, cols: 333, noise: 4e-4}.tensor(2)
	for name, x := range map[string]tensor{
		"a full fine-tune":        tuned,
		"one with a strong trend": merge{rows: 200, cols: 333, rank: 8, noise: 2e-4}.tensor(2),
		"a training step":         merge{rows: 200, cols: 333, noise: 2e-5}.tensor(2),
		"no change":               {200, 333, tuned.base, tuned.base},
		"no base":                 {200, 333, tuned.plain, codec.Chunk{Type: codec.BF16}},
		"integers":                {200, 333, codec.Chunk{Type: codec.Int16, Data: tuned.plain.Data}, tuned.base},
		"three rows":              merge{rows: 3, cols: 333, rank: 1}.tensor(2),
		"three columns":           merge{rows: 333, cols: 3, rank: 1}.tensor(2),
	} {
		pairs := x.pairs(chunkLen)
		if Probe(x.cols, pairs) == Likely || new(Coder).Fit(x.cols, pairs) != nil {
			t.Errorf("%s passes for low-rank", name)
		}
	}
}

// Whatever the values and wherever the cuts, a payload decodes to its chunk.
func TestAnyTensorRoundTrips(t *testing.T) {
	w, fitted := newTwins(), 0
	const rounds = 40
	for seed := range uint64(rounds) {
		rng := seeded(seed)
		float := func() codec.Type { return codec.BF16 + codec.Type(rng.IntN(3)) }
		x := merge{rows: 60 + rng.IntN(40), cols: 60 + rng.IntN(90), rank: 1 + rng.IntN(3), from: float(), to: float(), size: 1e-3}.tensor(seed)
		x.base.Data = x.base.Data[:len(x.base.Data)-rng.IntN(2)*4*rng.IntN(300)] // a tensor that has grown
		pairs := x.pairs(1000 + rng.IntN(9000))
		basis := w.fast.Fit(x.cols, pairs)
		if basis != nil {
			fitted++
		}
		t.Log("seed", seed)
		w.roundTrip(t, pairs, basis)

		// Any bit pattern may turn up: NaNs, infinities, subnormals and the largest values.
		for _, data := range [][]byte{x.plain.Data, x.base.Data} {
			for range rng.IntN(20) {
				odd := [...]uint32{0x7f807f80, 0xffffffff, 0x7c007c00, 1, 0x80008000, 0x7f7f7bff, rng.Uint32()}
				le.PutUint32(data[rng.IntN(len(data)/4)*4:], odd[rng.IntN(len(odd))])
			}
		}
		w.roundTrip(t, pairs, basis)
		w.roundTrip(t, pairs, w.fast.Fit(x.cols, pairs))
	}
	if fitted < rounds*9/10 {
		t.Errorf("only %d of %d tensors got a basis", fitted, rounds)
	}
}

func TestPortableFitIsAsGood(t *testing.T) {
	w, x := newTwins(), merge{rows: 150, cols: 203, rank: 5}.tensor(3)
	pairs := x.pairs(chunkLen)
	fast, portable := w.roundTrip(t, pairs, w.fast.Fit(x.cols, pairs)), w.roundTrip(t, pairs, w.portable.Fit(x.cols, pairs))
	if math.Abs(float64(fast-portable)) > 0.05*float64(fast) {
		t.Errorf("%d bytes with kernels, %d without", fast, portable)
	}
}

func TestSampleChunks(t *testing.T) {
	for _, last := range []int{0, 1, 15, 16, 2375} {
		sample := SampleChunks(last + 1)
		if len(sample) != min(last+1, maxSample) || sample[0] != 0 || sample[len(sample)-1] != last ||
			!slices.IsSorted(sample) || len(slices.Compact(slices.Clone(sample))) != len(sample) {
			t.Errorf("up to %d: %v", last, sample)
		}
	}
}

func FuzzEncode(f *testing.F) {
	w, x := newTwins(), merge{rows: 40, cols: 41, rank: 2, size: 2e-3}.tensor(4)
	basis := w.fast.Fit(x.cols, x.pairs(chunkLen))
	f.Add(x.plain.Data, x.base.Data, uint8(0), uint16(0))
	f.Add(x.plain.Data[:100], x.base.Data[:31], uint8(5), uint16(40))
	f.Fuzz(func(t *testing.T, plain, base []byte, types uint8, start uint16) {
		pairs := []Pair{{codec.Chunk{Type: codec.BF16 + codec.Type(types%3), Data: plain}, codec.Chunk{Type: codec.BF16 + codec.Type(types/3%3), Data: base}, int64(start)}}
		w.roundTrip(t, pairs, basis)
		w.roundTrip(t, pairs, w.fast.Fit(x.cols, pairs))
	})
}

func BenchmarkRank16(b *testing.B) {
	w, x := newTwins(), merge{rows: 1024, cols: 512, rank: 16}.tensor(5)
	pairs := x.pairs(chunkLen)
	basis := w.fast.Fit(x.cols, pairs)
	payload, plain := w.fast.Encode(&w.codec, nil, pairs[0], basis), make([]byte, len(x.plain.Data))
	run := func(name string, fn func() bool) {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(plain)))
			for b.Loop() {
				if !fn() {
					b.Fatal("failed")
				}
			}
		})
	}
	run("probe", func() bool { return Probe(x.cols, pairs) == Likely })
	run("fit", func() bool { return w.fast.Fit(x.cols, pairs) != nil })
	run("encode", func() bool { return w.fast.Encode(&w.codec, nil, pairs[0], basis) != nil })
	run("decode", func() bool { return w.fast.Decode(&w.codec, plain, payload, x.base.Data, basis) == nil })
	run("decode-portable", func() bool { return w.portable.Decode(&w.codec, plain, payload, x.base.Data, basis) == nil })
}
