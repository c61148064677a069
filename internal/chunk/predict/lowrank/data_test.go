package lowrank

import (
	"bytes"
	"cmp"
	"math"
	"math/rand/v2"
	"testing"

	"mstore/internal/chunk/codec"
)

func seeded(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 8)) }

// A rounder turns a count of last places into a whole one.
type rounder func(float64) float64

// narrow rounds x to the precision of t.
func narrow(t codec.Type, x float64, round rounder) float64 {
	_, exp := math.Frexp(x)
	switch t {
	case codec.BF16:
		exp -= 1 + mantissaBF16
	case codec.F16:
		exp = max(exp-1-mantissaF16, -24)
	default:
		exp -= 1 + mantissaF32
	}
	return math.Ldexp(round(math.Ldexp(x, -exp)), exp)
}

// appendValue appends x, which t holds exactly.
func appendValue(dst []byte, t codec.Type, x float64) []byte {
	bits := math.Float32bits(float32(x))
	switch {
	case t == codec.F32:
		return le.AppendUint32(dst, bits)
	case t == codec.BF16:
		return le.AppendUint16(dst, uint16(bits>>16))
	case math.Abs(x) < 0x1p-14:
		return le.AppendUint16(dst, uint16(bits>>16&0x8000)|uint16(math.Abs(x)*0x1p24))
	}
	return le.AppendUint16(dst, uint16(bits>>16&0x8000|(bits&0x7fffffff-112<<23)>>13))
}

// weights returns bell-shaped values, the same on every processor.
func weights(t codec.Type, n int) codec.Chunk {
	rng, c := rand.NewPCG(0, 0), codec.Chunk{Type: t}
	for range n {
		x := rng.Uint64()
		sum := int64(int16(x)) + int64(int16(x>>16)) + int64(int16(x>>32)) + int64(int16(x>>48))
		c.Data = appendValue(c.Data, t, narrow(t, math.Ldexp(float64(sum*1021), -31), math.RoundToEven))
	}
	return c
}

// A merge says how to make a tensor from a base. The zero value of each field is the usual case.
type merge struct {
	rows, cols, rank int
	from, to, file   codec.Type // of the base, of the sums, and of the file that holds those
	delta            codec.Type // what the product is rounded to before it is added
	size, noise      float64    // of the product, and of what is not of low rank
	round            rounder
}

type tensor struct {
	rows, cols  int
	plain, base codec.Chunk
}

func (m merge) tensor(seed uint64) tensor {
	rng, to, round := seeded(seed), cmp.Or(m.to, codec.BF16), m.round
	if round == nil {
		round = math.RoundToEven
	}
	t := tensor{m.rows, m.cols, codec.Chunk{Type: cmp.Or(m.file, to)}, weights(cmp.Or(m.from, codec.BF16), m.rows*m.cols)}
	v, row := make([]float64, m.rank*m.cols), make([]float64, m.cols)
	for i := range v {
		v[i] = rng.NormFloat64() * cmp.Or(m.size, 4e-4) / math.Sqrt(float64(m.rank))
	}
	for i := range m.rows {
		clear(row)
		for k := range m.rank {
			subtractScaled(row, rng.NormFloat64(), v[k*m.cols:])
		}
		for j, d := range row {
			if m.delta != 0 {
				d = narrow(m.delta, d, math.RoundToEven)
			}
			sum := float64(t.base.Type.Float32At(t.base.Data, i*m.cols+j)) + d + m.noise*rng.NormFloat64()
			t.plain.Data = appendValue(t.plain.Data, t.plain.Type, narrow(to, sum, round))
		}
	}
	return t
}

// pairs cuts the tensor every n elements.
func (t tensor) pairs(n int) (pairs []Pair) {
	part := func(c codec.Chunk, from int) codec.Chunk {
		w := c.Type.Width()
		return codec.Chunk{Type: c.Type, Data: c.Data[min(from*w, len(c.Data)):min((from+n)*w, len(c.Data))]}
	}
	for from := 0; from < t.rows*t.cols; from += n {
		pairs = append(pairs, Pair{part(t.plain, from), part(t.base, from), int64(from)})
	}
	return pairs
}

// twins decode with the kernels and without.
type twins struct {
	fast, portable Coder
	codec          codec.Coder
}

func newTwins() *twins { return &twins{portable: Coder{portable: true}} }

// decode takes what may be damaged. The twins must agree even on that.
func (w *twins) decode(t testing.TB, size int, payload, base, basis []byte) ([]byte, error) {
	t.Helper()
	plain, twin := make([]byte, size), make([]byte, size)
	err, twinErr := w.fast.Decode(&w.codec, plain, payload, base, basis), w.portable.Decode(&w.codec, twin, payload, base, basis)
	if (err == nil) != (twinErr == nil) || err == nil && !bytes.Equal(plain, twin) {
		t.Fatalf("the kernels and their twin disagree: %v, %v", err, twinErr)
	}
	return plain, err
}

// roundTrip returns the size of the payloads, with the codec's own where Encode declines.
func (w *twins) roundTrip(t testing.TB, pairs []Pair, basis []byte) (size int) {
	t.Helper()
	for _, p := range pairs {
		payload := w.fast.Encode(&w.codec, nil, p, basis)
		if payload == nil {
			size += len(w.codec.Encode(nil, p.Plain, p.Base))
			continue
		}
		if plain, err := w.decode(t, len(p.Plain.Data), payload, p.Base.Data, basis); err != nil || !bytes.Equal(plain, p.Plain.Data) {
			t.Fatalf("the chunk at %d decodes wrongly: %v", p.Start, err)
		}
		size += len(payload)
	}
	return size
}
