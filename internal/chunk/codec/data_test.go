package codec

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"testing"
)

var floatTypes = []Type{BF16, F16, F32}

// A source makes test data. Its arithmetic is exact or rounded at every step,
// so the frozen vectors find the same bases on every processor.
type source struct{ *rand.PCG }

func seeded(seed uint64) source { return source{rand.NewPCG(seed, 0)} }

func (s source) intN(n int) int { return int(s.Uint64() >> 1 % uint64(n)) }

// normal returns a bell-shaped number with a deviation of about sigma.
func (s source) normal(sigma float32) float32 {
	var sum int64
	for range 3 {
		u := s.Uint64()
		sum += int64(int32(u)) + int64(u)>>32
	}
	return float32(float32(sum) * float32(sigma/3e9))
}

func (s source) noise(n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(s.Uint64())
	}
	return b
}

func floats(t Type, n int, value func(i int) float32) Chunk {
	c := Chunk{t, make([]byte, n*t.Width())}
	for i := range n {
		t.store(c.Data, i, t.round(math.Float32bits(value(i))))
	}
	return c
}

func (s source) weights(t Type, n int) Chunk {
	return floats(t, n, func(int) float32 { return s.normal(0.05) })
}

// trained returns weights before and after a step of about the given size, both rounded to t.
func (s source) trained(t Type, n int, step float32) (plain, base Chunk) {
	before := s.weights(F32, n)
	plain = floats(t, n, func(i int) float32 { return F32.Float32At(before.Data, i) + s.normal(step) })
	return plain, as(t, before)
}

// touched returns c with k values, or fewer if they coincide, moved a little.
func (s source) touched(c Chunk, k int) Chunk {
	c.Data = bytes.Clone(c.Data)
	for range k {
		i := s.intN(len(c.Data) / c.Type.Width())
		c.Type.store(c.Data, i, c.Type.load(c.Data, i)^uint32(1+s.intN(3)))
	}
	return c
}

func as(t Type, c Chunk) Chunk {
	out := Chunk{t, make([]byte, len(c.Data)/c.Type.Width()*t.Width())}
	convert(portable, out, c)
	return out
}

// patterns returns every value of a 16-bit type, or for F32 every sign and
// exponent with the mantissas at which classes of numbers begin and end.
func patterns(t Type) Chunk {
	c := Chunk{Type: t}
	if t != F32 {
		for x := range 1 << 16 {
			c.Data = le.AppendUint16(c.Data, uint16(x))
		}
		return c
	}
	s := seeded(1)
	for top := range uint32(512) {
		for bit := range 24 {
			for _, frac := range []uint32{1<<bit - 1, 1 << bit, 3 << bit, 1<<bit + 1, uint32(s.Uint64())} {
				c.Data = le.AppendUint32(c.Data, top<<23|frac&(1<<23-1))
			}
		}
	}
	return c
}

// records returns n bytes of type t's records, with skewed scales and bell-shaped other bytes.
func (s source) records(t Type, n int) Chunk {
	r, c := layouts[t].record, Chunk{t, make([]byte, n)}
	for i := range c.Data {
		if k := i%r.size - r.offset; k >= 0 && k < r.count {
			c.Data[i] = byte(40*k + s.intN(1+32>>k))
		} else {
			c.Data[i] = byte(int(s.normal(20)))
		}
	}
	return c
}

func (s source) vocabulary(words int) Chunk {
	var c Chunk
	for i := range words {
		c.Data = fmt.Appendf(c.Data, "      \"%s%s\": %d,\n", methodNames[s.intN(int(numMethods))], Type(s.intN(int(numTypes))), i)
	}
	return c
}

func (v simd) String() string {
	if runtime.GOARCH == "arm64" {
		return [...]string{"portable", "NEON"}[v]
	}
	return [...]string{"portable", "AVX2", "AVX-512"}[v]
}

// coders has a Coder for each set of kernels that the processor runs, from the best to none.
type coders []*Coder

func newCoders() (p coders) {
	for steps := range bestKernels + 1 {
		p = append(p, &Coder{stepsDown: steps})
	}
	return p
}

// roundTrip checks every promise that Encode and Decode make of good input, and returns the payload.
func (p coders) roundTrip(t testing.TB, plain, base Chunk) []byte {
	t.Helper()
	const prefix = "prefix"
	payload, ok := bytes.CutPrefix(p[0].Encode([]byte(prefix), plain, base), []byte(prefix))
	m := MethodOf(payload)
	what := fmt.Sprintf("%d bytes of %v from %d of %v, by %v", len(plain.Data), plain.Type, len(base.Data), base.Type, m)
	if !ok || len(payload) > MaxEncodedLen(len(plain.Data)) {
		t.Fatalf("%s: prefix kept: %v; payload has %d bytes", what, ok, len(payload))
	}
	for _, c := range p[1:] {
		if !bytes.Equal(c.Encode(nil, plain, base), payload) {
			t.Fatalf("%s: %v and %v write different bytes", what, bestKernels, c.simd())
		}
	}
	if !m.UsesBase() {
		base.Data = nil
	}
	for _, c := range p {
		got := bytes.Repeat([]byte{0xa5}, len(plain.Data))
		if err := c.Decode(got, payload, base.Data); err != nil || !bytes.Equal(got, plain.Data) {
			t.Fatalf("%s: %v: does not come back: %v", what, c.simd(), err)
		}
		if m.InPlace() && base.Type == plain.Type && len(base.Data) == len(got) {
			copy(got, base.Data)
			if err := c.Decode(got, payload, got); err != nil || !bytes.Equal(got, plain.Data) {
				t.Fatalf("%s: %v: does not come back in place: %v", what, c.simd(), err)
			}
		}
	}
	return payload
}
