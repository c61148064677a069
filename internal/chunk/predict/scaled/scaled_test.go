package scaled

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/predict"
)

// hit is the size of a payload that has no misses, with room for its offset.
const hit = 6

func seeded(t testing.TB, seed uint64) *rand.Rand {
	t.Logf("seed %d", seed)
	return rand.New(rand.NewPCG(seed, 0))
}

func floatTensor(name, dtype string, values []float32, shape ...uint64) tensor {
	p, _ := precisionOf(dtype)
	data := make([]byte, len(values)*p.width())
	for i, v := range values {
		p.put(data, i, v)
	}
	return tensor{name, dtype, shape, data}
}

func (x tensor) floats() []float32 {
	values := make([]float32, elements(x.shape))
	for i := range values {
		values[i] = codec.TypeOf(x.dtype).Float32At(x.data, i)
	}
	return values
}

func weights(rng *rand.Rand, name, dtype string, shape ...uint64) tensor {
	values := make([]float32, elements(shape))
	for i := range values {
		values[i] = float32(rng.NormFloat64() * 0.05)
	}
	return floatTensor(name, dtype, values, shape...)
}

// quantised rounds w to integers of so many bits, with a scale for each tile of each matrix, which
// puts the tile's peak at clip times the top code. Eight bits make I8, and fewer are packed into I32.
func quantised(w tensor, bits, height, width int, clip float32) []tensor {
	values, dims := w.floats(), len(w.shape)
	rows, cols := int(w.shape[dims-2]), int(w.shape[dims-1])
	down, across := (rows+height-1)/height, (cols+width-1)/width
	tile := func(i int) int { return (i/cols/rows*down+i/cols%rows/height)*across + i%cols/width }
	scales, top := make([]float32, tile(len(values)-1)+1), float64(int(1)<<(bits-1)-1)
	for i, v := range values {
		scales[tile(i)] = max(scales[tile(i)], abs(v)/(float32(top)*clip))
	}
	codes := tensor{w.name, "I8", slices.Clone(w.shape), make([]byte, len(values)*bits/8+1)}
	for i, v := range values {
		code := int(min(max(math.RoundToEven(float64(v/scales[tile(i)])), -top), top))
		if bits < 8 {
			code += int(top) + 1
		}
		shifted := uint(byte(code)) << (i * bits % 8)
		codes.data[i*bits/8] |= byte(shifted)
		codes.data[i*bits/8+1] |= byte(shifted >> 8)
	}
	codes.data = codes.data[:len(codes.data)-1]
	if bits < 8 {
		codes.dtype, codes.shape[dims-1] = "I32", uint64(cols*bits/32)
	}
	shape := append(slices.Clone(w.shape[:dims-2]), uint64(down), uint64(across))
	return []tensor{codes, floatTensor(w.name+"_scale", "F32", scales, shape...)}
}

// isTransposed reports whether a kind of copy in made.safetensors has a column for each of the source's rows.
func isTransposed(kind string) bool {
	return strings.HasPrefix(kind, "onnx") || strings.Contains(kind, "layout")
}

func transposed(w tensor) tensor {
	values, rows, cols := w.floats(), int(w.shape[0]), int(w.shape[1])
	turned := make([]float32, len(values))
	for i, v := range values {
		turned[i%cols*rows+i/cols] = v
	}
	return floatTensor(w.name, w.dtype, turned, w.shape[1], w.shape[0])
}

// wantHits checks that every chunk of x is predicted exactly.
func wantHits(t *testing.T, list []coded, x tensor) {
	t.Helper()
	hits := 0
	for _, c := range list {
		if c.name == x.name && len(c.payload) <= hit {
			hits++
		}
	}
	if hits != len(x.chunks()) {
		t.Errorf("%d of the %d chunks of %s were predicted exactly", hits, len(x.chunks()), x.name)
	}
}

func TestRealProducersArePredictedExactly(t *testing.T) {
	source, copies := made(t)
	for kind, tensors := range copies {
		t.Run(kind, func(t *testing.T) {
			source := source
			if isTransposed(kind) {
				source = []tensor{transposed(source[0])}
			}
			list := derived(t, source, tensors).code(t)
			wantHits(t, list, slices.MaxFunc(tensors, func(a, b tensor) int { return len(a.data) - len(b.data) }))
			for _, x := range tensors {
				derivedScales := x.name == "layer.scales" && strings.HasPrefix(kind, "mlx") || x.name == "layer.weight_scale" && kind == "nvfp4"
				if derivedScales || x.name == "layer.biases" || x.name == "layer.weight.absmax" {
					wantHits(t, list, x)
				}
			}
		})
	}
}

func TestGroupsAcrossChunks(t *testing.T) {
	rng := seeded(t, 1)
	for _, c := range []struct {
		dtype               string
		shape               []uint64
		bits, height, width int
		clip                float32
	}{
		{"BF16", []uint64{701, 777}, 8, 1, 777, 1},
		{"F16", []uint64{700, 800}, 8, 1, 128, 1},
		{"F32", []uint64{700, 800}, 8, 128, 128, 1},
		{"BF16", []uint64{192, 256}, 8, 96, 64, 1},
		{"BF16", []uint64{3, 200, 1000}, 8, 128, 128, 1},
		{"BF16", []uint64{3, 200, 200}, 8, 200, 200, 1},
		{"BF16", []uint64{750, 750}, 8, 750, 1, 1},
		{"BF16", []uint64{700, 800}, 8, 700, 800, 1},
		{"BF16", []uint64{300, 512}, 8, 1, 512, 1.3}, // scales that no rule gives
		{"BF16", []uint64{3000, 1152}, 5, 1, 128, 1}, // a chunk ends within a code
		{"F16", []uint64{300, 512}, 4, 1, 16, 1},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			w := weights(rng, "w", c.dtype, c.shape...)
			tensors := quantised(w, c.bits, c.height, c.width, c.clip)
			list := derived(t, []tensor{w}, tensors).code(t)
			wantHits(t, list, tensors[0])
			if c.height == 1 && c.width <= 128 {
				wantHits(t, list, tensors[1])
			}
		})
	}
}

func TestEachTensorMayDiffer(t *testing.T) {
	rng := seeded(t, 2)
	var source, targets []tensor
	for i, c := range [][3]int{{4, 1, 64}, {3, 1, 128}, {8, 1, 256}, {8, 32, 32}, {4, 1, 32}, {6, 1, 64}, {8, 1, 256}} {
		source = append(source, weights(rng, fmt.Sprintf("layer%d.weight", i), "BF16", 64, 256))
		targets = append(targets, quantised(source[i], c[0], c[1], c[2], 1)...)
	}
	list := derived(t, source, targets).code(t)
	for i := 0; i < len(targets); i += 2 {
		wantHits(t, list, targets[i])
	}
}

func TestNamesAreOnlyHints(t *testing.T) {
	w := weights(seeded(t, 3), "w", "BF16", 256, 256)
	tiles, rows := quantised(w, 8, 128, 128, 1), quantised(w, 8, 1, 256, 1)[:1]
	tiles[0].name, tiles[1].name = "17", "x"
	for _, targets := range [][]tensor{tiles, rows} {
		wantHits(t, derived(t, []tensor{w}, targets).code(t), targets[0])
	}
}

func TestSourceMayHaveBeenNarrowedFirst(t *testing.T) {
	w := weights(seeded(t, 13), "w", "F32", 256, 512)
	for _, dtype := range []string{"BF16", "F16"} {
		tensors := quantised(floatTensor("w", dtype, w.floats(), w.shape...), 4, 1, 64, 1)
		list := derived(t, []tensor{w}, tensors).code(t)
		wantHits(t, list, tensors[0])
		wantHits(t, list, tensors[1])
	}
}

// At two bits, a short run often has one code throughout, and then says nothing about its source.
func TestSampleRunsAreWholeGroups(t *testing.T) {
	for _, cols := range []uint64{384, 576, 1536} {
		c := codes{siblings: []*predict.Target{{DType: "F16", Shape: []uint64{128, cols / 64}}}}
		r := c.reading(packing{bits: 2, used: 2}, []uint64{128, cols})
		if r.run() != 64 {
			t.Errorf("%d columns in groups of 64 are compared in runs of %d", cols, r.run())
		}
	}
}

func TestNearSourceCostsByItsDistance(t *testing.T) {
	rng := seeded(t, 4)
	w := weights(rng, "w", "F32", 256, 512)
	for _, c := range []struct{ noise, most float64 }{{1e-6, 0.001}, {1e-4, 0.06}, {3e-3, 0.4}} {
		values := w.floats()
		for i := range values {
			values[i] += float32(rng.NormFloat64() * c.noise)
		}
		list := derived(t, []tensor{w}, quantised(floatTensor("w", "F32", values, w.shape...), 4, 1, 64, 1)).code(t)
		if len(list) == 0 || list[0].name != "w" {
			t.Fatalf("noise %g: %d chunks were predicted", c.noise, len(list))
		}
		if share := float64(len(list[0].payload)) / float64(len(list[0].plain)); share > c.most {
			t.Errorf("noise %g costs %.4f of the codes, want at most %g", c.noise, share, c.most)
		}
	}
}

// AWQ and SmoothQuant scale rows and columns first, by factors that the copy does not list.
func TestFactorsAreFitted(t *testing.T) {
	rng := seeded(t, 11)
	const rows, cols = 400, 512
	w := weights(rng, "w", "BF16", rows, cols)
	values, factors := w.floats(), make([]float32, rows+cols)
	for i := range factors {
		factors[i] = float32(math.Exp(0.2 * rng.NormFloat64()))
	}
	for i := range values {
		values[i] *= factors[i/cols] * factors[rows+i%cols]
	}
	for bits, width := range map[int]int{4: 128, 8: cols} {
		list := derived(t, []tensor{w}, quantised(floatTensor("w", "F32", values, rows, cols), bits, 1, width, 1.1)).code(t)
		if len(list) == 0 || len(list[0].payload) > len(list[0].plain)/10 {
			t.Errorf("%d bits: the codes still take over a tenth of their size", bits)
		}
	}
}

func TestSparseMissesAreCheap(t *testing.T) {
	rng := seeded(t, 5)
	w := weights(rng, "w", "BF16", 512, 1024)
	for _, misses := range []int{1, 100, 3000} {
		tensors := quantised(w, 8, 1, 1024, 1)
		for range misses {
			tensors[0].data[rng.IntN(len(tensors[0].data))] += byte(2*rng.IntN(2) - 1)
		}
		if size := len(derived(t, []tensor{w}, tensors).code(t)[0].payload); size > hit+4*misses {
			t.Errorf("%d misses take %d bytes", misses, size)
		}
	}
}

func TestOtherIntegersCostNoSearch(t *testing.T) {
	rng := seeded(t, 6)
	ids, mask, noise := make([]byte, 4<<14), make([]byte, 1<<14), make([]byte, 100*100)
	for i := range mask {
		binary.LittleEndian.PutUint32(ids[4*i:], rng.Uint32N(50000))
		mask[i], noise[i%len(noise)] = byte(rng.IntN(2)), byte(rng.Uint32())
	}
	square := []uint64{128, 128}
	j := derived(t, []tensor{weights(rng, "w", "BF16", square...)}, []tensor{
		{"ids", "I32", square, ids}, {"mask", "U8", square, mask}, {"image", "U8", []uint64{100, 100}, noise},
	})
	if j.reads.Load() != 0 || len(j.code(t)) != 0 {
		t.Errorf("%d chunks were read, and %d predicted", j.reads.Load(), len(j.code(t)))
	}
}

func TestStrangerGetsNoPlan(t *testing.T) {
	rng := seeded(t, 7)
	source := []tensor{weights(rng, "w", "BF16", 64, 256)}
	if list := derived(t, source, quantised(weights(rng, "w", "BF16", 64, 256), 8, 1, 256, 1)).code(t); len(list) != 0 {
		t.Errorf("%d chunks were predicted", len(list))
	}
}

// Whatever the sample showed, the rest of the tensor and of its source may be anything.
func TestAnyBytesComeBack(t *testing.T) {
	rng := seeded(t, 8)
	source, copies := made(t)
	for kind, tensors := range copies {
		j := derived(t, []tensor{source[0], transposed(source[0])}, tensors)
		for k := range j.tensors {
			j.tensors[k].data = damaged(rng, j.tensors[k].data, len(j.tensors[k].data)/8)
		}
		for id, data := range j.chunks {
			j.chunks[id] = damaged(rng, data, 40)
		}
		if len(j.code(t)) == 0 {
			t.Errorf("%s has no plan", kind)
		}
	}
}

func damaged(rng *rand.Rand, data []byte, count int) []byte {
	data = bytes.Clone(data)
	for range count {
		data[rng.IntN(len(data))] = []byte{0, 1, 0x7f, 0x80, 0xff, byte(rng.Uint32())}[rng.IntN(6)]
	}
	return data
}

func TestLookupFollowsDefinition(t *testing.T) {
	rng := seeded(t, 9)
	books := []book{{low: -128, high: 127}, {high: 255}, {high: 255, tiesAway: true}, {low: -255}, {low: -8, high: 7, add: 8}}
	for kind := e4m3; kind < numBookKinds; kind++ {
		books = append(books, book{kind: kind})
	}
	for _, b := range books {
		for b.quotient = range f16 + 1 {
			l, want := newLookup(b), b.definition()
			for top := range uint32(1 << 16) {
				low := []uint32{0, 1, 0x7fff, 0x8000, 0x8001, 0xffff, rng.Uint32N(1 << 16)}[rng.IntN(7)]
				x := math.Float32frombits(top<<16 | low)
				if got := l.code(x); got != want(f32.round(x)) {
					t.Fatalf("%+v: %g has code %d, want %d", b, x, got, want(f32.round(x)))
				}
			}
		}
	}
}

func TestEveryHalfRoundsToItselfAndTiesToEven(t *testing.T) {
	for p, limit := range map[precision]uint16{bf16: 0x7f80, f16: 0x7c00} {
		pair, got := make([]byte, 4), make([]byte, 2)
		for bits := range limit - 1 {
			binary.LittleEndian.PutUint32(pair, uint32(bits+1)<<16|uint32(bits))
			low, high := p.codecType().Float32At(pair, 0), p.codecType().Float32At(pair, 1)
			tie := low + (high-low)/2
			for x, want := range map[float32]uint16{low: bits, tie: bits + bits&1, -high: 0x8000 | (bits + 1), math.Nextafter32(tie, 0): bits} {
				p.put(got, 0, x)
				if binary.LittleEndian.Uint16(got) != want {
					t.Fatalf("%v: %g is stored as %x, want %04x", p.codecType(), x, got, want)
				}
			}
		}
	}
}
