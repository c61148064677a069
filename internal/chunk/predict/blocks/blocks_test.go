package blocks

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"testing"

	"mstore/internal/chunk/codec"
	"mstore/internal/lib/floats"
)

func TestPredictsWhatGGMLMakes(t *testing.T) {
	exact := []string{"Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "MXFP4"}
	for _, s := range samples(t) {
		t.Run(s.dtype+"/"+s.how, func(t *testing.T) {
			p := derivePair(t, s.dtype, s.data, ggmlSource())
			if size := p.storedSize(t); s.how == "plain" && slices.Contains(exact, s.dtype) && size != 2 {
				t.Errorf("the payload has %d bytes, but nothing should be missed", size)
			}

			// The block with subnormal scales, and the zeros, say little about real weights.
			f := p.recipe(t).format
			var c blockCoder
			c.streams.reset(true)
			c.start(f, viaF16)
			c.code(s.data[len(s.data)/2:], ggmlSource()[512:])
			limit := 0
			if f.rounding.gain != 0 { // the codes were found by a scale that is not stored
				limit = 6
			}
			if c.missed > limit {
				t.Errorf("%d of 512 codes are missed", c.missed)
			}
		})
	}
}

func TestDequantisesNearTheSource(t *testing.T) {
	var all formats
	source := ggmlSource()
	for _, s := range samples(t) {
		f := all.byName(s.dtype)
		const start = 517
		got := make([]float32, 500)
		if err := f.readValues(got, derivePair(t, s.dtype, s.data, source).target, start); err != nil {
			t.Fatal(err)
		}
		var errors, squares float64
		for i, x := range source[start:][:len(got)] {
			errors, squares = errors+float64((got[i]-x)*(got[i]-x)), squares+float64(x*x)
		}
		if ratio := math.Sqrt(errors/squares) / float64(f.noise()); ratio < 0.5 || ratio > 1.6 {
			t.Errorf("%s %s: the error is %.2f times what the matcher is told", s.dtype, s.how, ratio)
		}
	}
}

func TestScalesCostLittle(t *testing.T) {
	// In so few blocks the streams' headers would outweigh the misses, so this looks at the misses.
	var all formats
	for _, s := range samples(t) {
		f := all.byName(s.dtype)
		if f.topFactor == 0 {
			continue
		}
		var c blockCoder
		c.streams.reset(true)
		c.start(f, viaF16)
		c.code(s.data[len(s.data)/2:], ggmlSource()[512:])
		folded, count := 0, 0
		for _, symbols := range c.streams.written[factorStreams:denseStreams] {
			for _, symbol := range symbols {
				folded, count = folded+int(symbol), count+1
			}
		}
		if count == 0 || folded > 5*count {
			t.Errorf("%s %s: %d factors are missed by %d in all", s.dtype, s.how, count, folded/2)
		}
	}
}

func TestFindsTheProducersVariant(t *testing.T) {
	for _, v := range []variant{0, viaF16, viaBF16, viaBF16 | fused, storedScale} {
		source := seeded(3, 1<<19+512) // two chunks
		clear(source[:1024*int(v)])    // blank rows must not mislead the trial
		rounded := slices.Clone(source)
		if v&viaF16 != 0 {
			floats.RoundToF16(rounded)
		}
		if v&viaBF16 != 0 {
			floats.RoundToBF16(rounded)
		}
		p := derivePair(t, "Q4_0", quantiseQ4(rounded, v), source)
		if got, size := p.recipe(t).variant, p.storedSize(t); got != v || size > 6 {
			t.Errorf("variant %05b was taken for %05b, and costs %d bytes", v, got, size)
		}
	}
}

func TestCostGrowsWithTheDistanceFromTheSource(t *testing.T) {
	source, change := seeded(4, 1<<16), seeded(5, 1<<16)
	for _, c := range []struct{ distance, share float32 }{{0.002, 0.08}, {0.02, 0.17}, {0.1, 0.35}} {
		tuned := make([]float32, len(source))
		for i := range tuned {
			tuned[i] = source[i] + c.distance*change[i]
		}
		p := derivePair(t, "Q4_0", quantiseQ4(tuned, 0), source)
		if share := float32(p.storedSize(t)) / float32(len(p.data)); share > c.share {
			t.Errorf("at a distance of %v the copy costs %.3f, want at most %v", c.distance, share, c.share)
		}
	}
}

func TestLeavesAStrangerAlone(t *testing.T) {
	if p := derivePair(t, "Q4_0", quantiseQ4(seeded(6, 4096), 0), seeded(7, 4096)); p.target.Plan != nil {
		t.Error("a stranger has a plan")
	}
}

func TestAnyBytesComeBack(t *testing.T) {
	var c coder
	kept := 0
	for i, s := range samples(t) {
		r := derivePair(t, s.dtype, s.data, ggmlSource()).recipe(t)
		for r.variant = variant(i % 2); r.variant <= allVariants; r.variant += 3 {
			// Noise costs more than it takes, so it is kept to one part of the chunk at a time.
			for at := 0; at < len(s.data); at += len(s.data) / 4 {
				damaged := slices.Clone(s.data)
				copy(damaged[at:], noise(byte(i)+byte(r.variant), len(s.data)/4))
				if roundTrip(t, &c, damaged, 0, r.bytes(), floatBytes(ggmlSource())) != nil {
					kept++
				}
			}
			roundTrip(t, &c, s.data, 0, r.bytes(), oddFloats(1024))
		}
	}
	if kept < 500 {
		t.Errorf("only %d chunks were coded", kept)
	}
}

func TestRefusesWhatDoesNotFit(t *testing.T) {
	s := samples(t)[0]
	base, r := floatBytes(ggmlSource()), derivePair(t, s.dtype, s.data, ggmlSource()).recipe(t)
	good := r.bytes()
	r.variant = allVariants + 1
	for name, c := range map[string]struct {
		size         int
		start        int64
		recipe, base []byte
	}{
		"part of a block": {len(s.data) - 1, 0, good, base},
		"no block":        {0, 0, good, base},
		"past the end":    {len(s.data), 18, good, base},
		"far past it":     {18, math.MaxInt64 / 18 * 18, good, base},
		"short base":      {len(s.data), 0, good, base[:100]},
		"no recipe":       {len(s.data), 0, nil, base},
		"unknown variant": {len(s.data), 0, r.bytes(), base},
		"unknown type":    {len(s.data), 0, bytes.Replace(good, []byte("Q4_0"), []byte("Q8_1"), 1), base},
		"long recipe":     {len(s.data), 0, append(slices.Clone(good), 0), base},
	} {
		if roundTrip(t, new(coder), s.data[:c.size], c.start, c.recipe, c.base) != nil {
			t.Errorf("%s: was encoded", name)
		}
		payload := binary.AppendUvarint([]byte{byte(Method)}, uint64(c.start/18))
		err := new(coder).Decode(new(codec.Coder), make([]byte, c.size), payload, [][]byte{c.base}, c.recipe)
		if !errors.Is(err, codec.ErrCorrupt) {
			t.Errorf("%s: decoding gave %v", name, err)
		}
	}
}

func TestHalves(t *testing.T) {
	for h := range uint16(halfInfinity - 1) {
		x, next := fromHalf(h), fromHalf(h+1)
		if want := codec.F16.Float32At(le.AppendUint16(nil, h), 0); x != want || toHalf(-x) != h|halfSignBit {
			t.Fatalf("%#x widens to %v, want %v", h, x, want)
		}
		middle := (x + next) / 2
		values := []float32{math.Nextafter32(middle, 0), middle, math.Nextafter32(middle, next)}
		want := []float32{x, fromHalf(h + h%2), next}
		narrowed := []float32{fromHalf(toHalf(values[0])), fromHalf(toHalf(values[1])), fromHalf(toHalf(values[2]))}
		if floats.RoundToF16(values); !slices.Equal(values, want) || !slices.Equal(narrowed, want) {
			t.Fatalf("values above %#x round to %v and %v, want %v", h, values, narrowed, want)
		}
	}
}
