package codec

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"math"
	"runtime/debug"
	"slices"
	"testing"
)

func TestEveryLength(t *testing.T) {
	p, s := newCoders(), seeded(2)
	for _, typ := range floatTypes {
		dense, base := s.trained(typ, 4200, 1e-3)
		sparse := s.touched(base, 200)
		// Around these, a chunk changes method, gains a block, or gets vector states.
		for _, first := range []int{0, 2040, 4090} {
			for n := first; n < first+68; n++ {
				size := n * typ.Width()
				from := Chunk{typ, base.Data[:size]}
				p.roundTrip(t, Chunk{typ, dense.Data[:size]}, Chunk{})
				p.roundTrip(t, Chunk{typ, dense.Data[:size]}, from)
				p.roundTrip(t, Chunk{typ, sparse.Data[:size]}, from)
			}
		}
		for size := range 70 {
			p.roundTrip(t, Chunk{typ, dense.Data[:3*size]}, Chunk{typ, base.Data[:size]})
		}
	}
}

func TestEveryPatternAndTypePair(t *testing.T) {
	p, s := newCoders(), seeded(3)
	for _, own := range floatTypes {
		all := patterns(own)
		p.roundTrip(t, all, Chunk{})
		p.roundTrip(t, s.touched(all, 3000), all)
		p.roundTrip(t, all, s.touched(all, 50000))
		for _, other := range floatTypes {
			p.roundTrip(t, all, as(other, all))
			p.roundTrip(t, as(other, all), all)
		}
	}
}

func TestEveryTypeWithEveryBase(t *testing.T) {
	p, s := newCoders(), seeded(4)
	for own := range numTypes + 1 {
		plain := Chunk{own, s.records(own%numTypes, 700+s.intN(2000)).Data}
		for _, other := range []Type{own, Bytes, BF16, F32, Int64, blockQ80, 255} {
			base := Chunk{other, slices.Concat(plain.Data, s.noise(300))[:s.intN(len(plain.Data)+300)]}
			p.roundTrip(t, plain, base)
			p.roundTrip(t, plain, Chunk{other, s.touched(Chunk{Int16, plain.Data}, 40).Data})
		}
	}
}

func TestLongestChunk(t *testing.T) {
	var c Coder
	s := seeded(5)
	base := Chunk{BF16, bytes.Repeat(s.weights(BF16, 1<<16).Data, MaxChunk>>17)}
	plain := Chunk{BF16, bytes.Clone(base.Data)}
	// One gap is as long as a gap can be.
	copy(plain.Data, s.weights(BF16, 100).Data)
	plain.Data[MaxChunk-1] ^= 1
	base.Data[MaxChunk-1] ^= 0x40
	payload := c.Encode(nil, plain, base)
	if err := c.Decode(base.Data, payload, base.Data); err != nil || MethodOf(payload) != methodSparse || !bytes.Equal(base.Data, plain.Data) {
		t.Fatalf("%v payload does not come back: %v", MethodOf(payload), err)
	}
}

// An example is a kind of chunk, the method that suits it, and a bound on its bits for each value.
type example struct {
	name        string
	plain, base Chunk
	method      Method
	bits        float64
}

func examples(n int) []example {
	s := seeded(6)
	tuned, base := s.trained(BF16, n, 1e-3)
	stepped, before := s.trained(BF16, n, 5e-7)
	tuned16, base16 := s.trained(F16, n, 1e-3)
	tuned32, base32 := s.trained(F32, n, 1e-3)
	scaled := func(i int) float32 { return s.normal(0.01) * float32(int(1)<<(i*7%4)) }
	moment := floats(F32, n, func(int) float32 { return math.Float32frombits(80<<23 + uint32(s.intN(24<<23))) })
	quants, bytes8 := s.records(blockQ80, n), s.records(FP8, n)
	counter := Chunk{Type: Int64}
	for i := range n {
		counter.Data = le.AppendUint64(counter.Data, uint64(i))
	}
	oneIn := func(k int, v float32) float32 {
		if s.intN(k) > 0 {
			return 0
		}
		return v
	}
	return []example{
		{"BF16 alone", base, Chunk{}, methodFloats, 10.6},
		{"F16 alone", base16, Chunk{}, methodFloats, 13.6},
		{"F32 alone", base32, Chunk{}, methodFloats, 26.6},
		{"rows of four scales", floats(BF16, n, func(i int) float32 { return scaled(i / 1024) }), Chunk{}, methodFloats, 10.7},
		{"columns of four scales", floats(BF16, n, func(i int) float32 { return scaled(i % 192 / 5) }), Chunk{}, methodFloats, 10.7},
		{"unrelated base", base, before, methodFloats, 10.6},
		{"BF16 tuned", tuned, base, methodGrid, 5.1},
		{"F16 tuned", tuned16, base16, methodGrid, 8.1},
		{"F32 tuned", tuned32, base32, methodGrid, 21.1},
		{"tuned from another type", as(BF16, tuned32), base32, methodGrid, 5.1},
		{"pruned", floats(BF16, n, func(i int) float32 { return oneIn(2, 1) * BF16.Float32At(base.Data, i) }), base, methodGrid, 1.7},
		{"second moment", floats(F32, n, func(i int) float32 { return F32.Float32At(moment.Data, i) * (1 + s.normal(0.05)) }), moment, methodGrid, 21.5},
		{"one step", stepped, before, methodSparse, 0.1},
		{"a few changes", s.touched(base, 5), base, methodPatch, 0.002},
		{"unchanged", base, base, methodSame, 0.001},
		{"shrunk", Chunk{BF16, tuned.Data[:n/2*2]}, base, methodGrid, 5.1},
		{"grown", Chunk{BF16, slices.Concat(base.Data, tuned.Data[:n/16*2])}, base, methodGrown, 0.7},
		{"constant", floats(F32, n, func(int) float32 { return 0.1 }), Chunk{}, methodRepeat, 0.001},
		{"mostly zero", floats(BF16, n, func(int) float32 { return oneIn(100, s.normal(1)) }), Chunk{}, methodFloats, 0.25},
		{"repeated rows", Chunk{F32, bytes.Repeat(base32.Data[:4*512], n/512)}, Chunk{}, methodPlanes, 0.3},
		{"positions", counter, Chunk{}, methodPlanes, 0.4},
		{"FP8", bytes8, Chunk{}, methodEntropy, 6.5},
		{"Q8_0", quants, Chunk{}, methodPlanes, 6.4},
		{"Q8_0 touched", Chunk{blockQ80, s.touched(Chunk{Int16, quants.Data}, n/100).Data}, quants, methodXOR, 0.2},
		{"JSON", s.vocabulary(n / 32), Chunk{}, methodZstd, 1.8},
		{"noise", Chunk{Bytes, s.noise(n)}, Chunk{}, methodRaw, 8.001},
	}
}

func TestChoicesAndSizes(t *testing.T) {
	p, digest := newCoders(), sha256.New()
	for _, e := range examples(1<<17 + 37) {
		payload := p.roundTrip(t, e.plain, e.base)
		bits := 8 * float64(len(payload)) / float64(len(e.plain.Data)/e.plain.Type.Width())
		if MethodOf(payload) != e.method || bits > e.bits {
			t.Errorf("%s: %v in %.3f bits a value, want %v in %.3f", e.name, MethodOf(payload), bits, e.method, e.bits)
		}
		if e.plain.Type.IsFloat() && e.method != methodPlanes && e.name != "pruned" && e.name != "mostly zero" {
			digest.Write(payload)
		}
	}
	// Every processor must agree on this. A change to the encoder's choices may replace it.
	// What zstd takes part in is left out, since its output depends on its version.
	if got := fmt.Sprintf("%.8x", digest.Sum(nil)); got != "76ef3f3fc987f450" {
		t.Errorf("the float payloads have digest %s", got)
	}
}

func TestConversionsCostTwoBytes(t *testing.T) {
	p, s := newCoders(), seeded(7)
	for _, from := range floatTypes {
		// Some of these are subnormal in F16.
		base := floats(from, 5000, func(int) float32 { return s.normal(1e-4) })
		for _, via := range floatTypes {
			for _, to := range []Type{via, F32} {
				if payload := p.roundTrip(t, as(to, as(via, base)), base); len(payload) != 2 {
					t.Errorf("%v to %v to %v takes %d bytes", from, via, to, len(payload))
				}
			}
		}
	}
}

func TestWideChunksCostNoMoreThanNarrowOnes(t *testing.T) {
	p, s := newCoders(), seeded(8)
	for _, narrow := range []Type{BF16, F16} {
		for _, n := range []int{1, 10, 100, 5000} {
			tuned, from := s.trained(narrow, n, 1e-3)
			for _, plain := range []Chunk{tuned, s.touched(from, n/50+1)} {
				for _, base := range []Chunk{{}, as(BF16, from), as(F16, from), as(F32, from)} {
					want, got := p.roundTrip(t, plain, base), p.roundTrip(t, as(F32, plain), base)
					if len(got) > len(want) {
						t.Errorf("%d of %v from %v: %d bytes as F32, %d as they are", n, narrow, base.Type, len(got), len(want))
					}
				}
			}
		}
	}
}

func TestNoAllocationInSteadyState(t *testing.T) {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("the race detector makes pools drop what they hold")
	}
	var c Coder
	for _, e := range examples(1 << 14) {
		payload, plain := make([]byte, 0, MaxEncodedLen(len(e.plain.Data))), make([]byte, len(e.plain.Data))
		both := func() {
			if err := c.Decode(plain, c.Encode(payload, e.plain, e.base), e.base.Data); err != nil {
				t.Fatal(err)
			}
		}
		// zstd takes turns among its tables, and needs a few rounds to have made them all.
		for range 4 {
			both()
		}
		if allocs := testing.AllocsPerRun(2, both); allocs > 0 {
			t.Errorf("%s: %v allocations", e.name, allocs)
		}
	}
}

func TestTypeOf(t *testing.T) {
	for _, want := range []struct {
		dtype string
		t     Type
		width int
	}{
		{"BF16", BF16, 2}, {"F16", F16, 2}, {"F32", F32, 4}, {"F64", F64, 8}, {"F8_E4M3", FP8, 1}, {"BOOL", Int8, 1},
		{"U16", Int16, 2}, {"I32", Int32, 4}, {"I64", Int64, 8}, {"Q4_K", blockQ4K, 1}, {"F4", Bytes, 1}, {"", Bytes, 1},
	} {
		if got := TypeOf(want.dtype); got != want.t || got.Width() != want.width || !got.Valid() {
			t.Errorf("TypeOf(%q) = %v, %d wide", want.dtype, got, got.Width())
		}
	}
	if numTypes.Valid() {
		t.Error("an unknown type is valid")
	}
}
