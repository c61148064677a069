package blocks

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/predict"
	"mstore/merkle"
)

// seeded returns bell-shaped values, the same on every processor and in testdata/quantise.py.
func seeded(seed uint32, count int) []float32 {
	values := make([]float32, count)
	for i := range values {
		total := -1 << 21
		for range 4 {
			seed = seed*1664525 + 1013904223
			total += int(seed >> 12)
		}
		values[i] = float32(total) / (1 << 24)
	}
	return values
}

// ggmlSource returns the values that ggml quantised, before they were rounded to F16.
// Among them are a group of zeros, a positive one, one with two extremes, and a block with subnormal scales.
func ggmlSource() []float32 {
	values := seeded(1, 1024)
	clear(values[32:64])
	for i := 64; i < 96; i++ {
		values[i] = abs(values[i])
	}
	values[100], values[110] = -0.125, 0.125
	for i := 256; i < 512; i++ {
		values[i] /= 64
	}
	return values
}

// A sample is what ggml made of ggmlSource.
type sample struct {
	dtype, how string
	data       []byte
}

func samples(t testing.TB) (all []sample) {
	for _, line := range lines(t, "testdata/blocks.txt") {
		var s sample
		if _, err := fmt.Sscanf(line, "%s %s %x", &s.dtype, &s.how, &s.data); err != nil {
			t.Fatal(err)
		}
		all = append(all, s)
	}
	return all
}

func lines(t testing.TB, path string) []string {
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return strings.Split(strings.TrimSpace(string(text)), "\n")
}

func floatBytes(values []float32) (data []byte) {
	for _, x := range values {
		data = le.AppendUint32(data, math.Float32bits(x))
	}
	return data
}

func noise(seed byte, n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data) // it never fails
	return data
}

// oddFloats returns the bytes of n F32s in groups of every size, with NaNs, infinities and subnormals among them.
func oddFloats(n int) (data []byte) {
	random := noise(9, 4*n)
	for i := range n {
		exponent := []uint32{255, 0, 1, 20, 100, 120, 140, 160, 189, 191, 254}[i/32%11]
		bits := le.Uint32(random[4*i:])&0x80ffffff ^ exponent<<23
		if i%7 == 0 {
			bits &^= 1<<23 - 1
		}
		data = le.AppendUint32(data, bits)
	}
	return data
}

// quantiseQ4 makes Q4_0 as a producer of the variant v would.
func quantiseQ4(values []float32, v variant) (data []byte) {
	for ; len(values) > 0; values = values[32:] {
		var extreme float32
		for _, x := range values[:32] {
			if abs(x) > abs(extreme) {
				extreme = x
			}
		}
		step := extreme / -8
		data = le.AppendUint16(data, toHalf(step))
		if v&storedScale != 0 {
			step = fromHalf(toHalf(step))
		}
		inverse := 1 / step
		if step == 0 {
			inverse = 0
		}
		code := func(x float32) byte {
			product := float64(x) * float64(inverse)
			if v&fused == 0 {
				product = float64(float32(product))
			}
			return byte(min(15, float32(product+8.5)))
		}
		for i := range 16 {
			data = append(data, code(values[i])|code(values[i+16])<<4)
		}
	}
	return data
}

// A pair is a quantised tensor with an F32 source, after derive has seen them.
type pair struct {
	target *predict.Target
	data   []byte
	chunks map[merkle.ID][]byte
}

func derivePair(t testing.TB, dtype string, data []byte, source []float32) pair {
	t.Helper()
	shape := []uint64{uint64(len(source) / 256), 256}
	p := pair{data: data, chunks: map[merkle.ID][]byte{}}
	p.target = &predict.Target{Name: "w", DType: dtype, Shape: shape, Size: int64(len(data)), Data: bytes.NewReader(data), Wanted: true}
	tensor := &merkle.Tensor{ID: merkle.ID{1}, DType: "F32", Shape: shape, Size: int64(4 * len(source))}
	for plain := range slices.Chunk(floatBytes(source), merkle.ChunkSize(shape, tensor.Size)) {
		id := merkle.ID{2, byte(len(p.chunks))}
		p.chunks[id] = plain
		tensor.Chunks = append(tensor.Chunks, merkle.Chunk{ID: id, Size: len(plain)})
	}
	job := &predict.Job{
		Targets: []*predict.Target{p.target},
		Source:  &merkle.Version{Sets: []merkle.Set{{Tensors: []merkle.Named{{Name: "w", Tensor: tensor}}}}},
		Read:    func(id merkle.ID, buf []byte) ([]byte, error) { return append(buf[:0], p.chunks[id]...), nil },
	}
	if err := Predictor().Derive(t.Context(), job); err != nil {
		t.Fatal(err)
	}
	return p
}

// recipe returns the recipe that derive chose.
func (p pair) recipe(t testing.TB) recipe {
	t.Helper()
	if p.target.Plan == nil {
		t.Fatalf("%s has no plan", p.target.DType)
	}
	var c coder
	if err := c.parse(p.target.Plan.Recipe); err != nil {
		t.Fatal(err)
	}
	return c.recipe
}

// storedSize codes every chunk by the plan.
func (p pair) storedSize(t testing.TB) (size int) {
	t.Helper()
	recipe, chunkSize := p.recipe(t).bytes(), merkle.ChunkSize(p.target.Shape, p.target.Size)
	for i, plain := range slices.Collect(slices.Chunk(p.data, chunkSize)) {
		var bases [][]byte
		for _, id := range p.target.Plan.Bases(i) {
			bases = append(bases, p.chunks[id])
		}
		payload := roundTrip(t, new(coder), plain, int64(i*chunkSize), recipe, bases...)
		if payload == nil {
			t.Fatalf("chunk %d is not predicted", i)
		}
		size += len(payload)
	}
	return size
}

// roundTrip returns plain's payload, or nil. The payload must decode to plain.
func roundTrip(t testing.TB, c *coder, plain []byte, start int64, recipe []byte, bases ...[]byte) []byte {
	t.Helper()
	entropy := entropyCoders.Get().(*codec.Coder)
	defer entropyCoders.Put(entropy)
	in := predict.Input{Plain: codec.Chunk{Data: plain}, Start: start}
	for _, base := range bases {
		in.Bases = append(in.Bases, codec.Chunk{Type: codec.F32, Data: base})
	}
	payload := c.Encode(entropy, nil, in, recipe)
	if payload == nil {
		return nil
	}
	got := bytes.Repeat([]byte{0xff}, len(plain))
	if err := new(coder).Decode(entropy, got, payload, bases, recipe); err != nil || !bytes.Equal(got, plain) {
		t.Fatalf("the recipe %q does not give the chunk back: %v", recipe, err)
	}
	return payload
}

var entropyCoders = sync.Pool{New: func() any { return new(codec.Coder) }}
