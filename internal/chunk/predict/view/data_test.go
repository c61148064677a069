package view

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/predict"
	"mstore/merkle"
)

// An array is a tensor's values, in C order.
type array struct {
	shape  []int
	values []float32
}

func product(shape []int) int {
	n := 1
	for _, dim := range shape {
		n *= dim
	}
	return n
}

// weights returns normal values that BF16 holds exactly.
func weights(seed uint64, shape ...int) array {
	random := rand.New(rand.NewPCG(seed, 1))
	a := array{shape, make([]float32, product(shape))}
	for i := range a.values {
		a.values[i] = math.Float32frombits(math.Float32bits(float32(random.NormFloat64()/50)) &^ 0xffff)
	}
	return a
}

func (a array) reshape(shape ...int) array { return array{shape, a.values} }

func (a array) flat() array { return a.reshape(len(a.values)) }

// swap exchanges a dimension with the next.
func (a array) swap(dim int) array {
	rows, cols, inner := a.shape[dim], a.shape[dim+1], product(a.shape[dim+2:])
	out := array{shape: slices.Clone(a.shape)}
	out.shape[dim], out.shape[dim+1] = cols, rows
	for block := range slices.Chunk(a.values, rows*cols*inner) {
		for i := range rows * cols {
			out.values = append(out.values, block[(i%rows*cols+i/rows)*inner:][:inner]...)
		}
	}
	return out
}

func (a array) slice(dim, from, to int) array {
	inner := product(a.shape[dim+1:])
	out := array{shape: slices.Clone(a.shape)}
	out.shape[dim] = to - from
	for block := range slices.Chunk(a.values, a.shape[dim]*inner) {
		out.values = append(out.values, block[from*inner:to*inner]...)
	}
	return out
}

// split cuts a dimension as torch.chunk does.
func (a array) split(dim, parts int) (out []array) {
	step := (a.shape[dim] + parts - 1) / parts
	for from := 0; from < a.shape[dim]; from += step {
		out = append(out, a.slice(dim, from, min(from+step, a.shape[dim])))
	}
	return out
}

func concat(dim int, arrays ...array) array {
	out := array{shape: slices.Clone(arrays[0].shape)}
	out.shape[dim] = 0
	for _, a := range arrays {
		out.shape[dim] += a.shape[dim]
	}
	for i := range product(out.shape[:dim]) {
		for _, a := range arrays {
			n := product(a.shape[dim:])
			out.values = append(out.values, a.values[i*n:][:n]...)
		}
	}
	return out
}

// permuted interleaves the two halves of each head's rows, as llama.cpp does.
func (a array) permuted(head int) array {
	return a.reshape(a.shape[0]/head, 2, head/2, a.shape[1]).swap(1).reshape(a.shape...)
}

// tuned adds noise, as a share of the values' spread.
func (a array) tuned(noise float32) array {
	out := weights(99, a.shape...)
	for i, x := range a.values {
		out.values[i] = x + noise*out.values[i]
	}
	return out
}

// bytes cuts the values short to BF16, F32 or their lowest byte in BF16.
func (a array) bytes(dtype string) (data []byte) {
	for _, x := range a.values {
		switch bits := math.Float32bits(x); dtype {
		case "BF16":
			data = binary.LittleEndian.AppendUint16(data, uint16(bits>>16))
		case "F32":
			data = binary.LittleEndian.AppendUint32(data, bits)
		default:
			data = append(data, byte(bits>>16))
		}
	}
	return data
}

func (a array) dims() (shape []uint64) {
	for _, dim := range a.shape {
		shape = append(shape, uint64(dim))
	}
	return shape
}

// A testJob is a job whose source is in memory.
type testJob struct {
	predict.Job
	chunks    map[merkle.ID][]byte
	bytesRead atomic.Int64
}

// newJob gives the source's tensors names that say nothing.
func newJob(dtype string, source ...array) *testJob {
	j := &testJob{chunks: map[merkle.ID][]byte{}}
	j.Source, j.Effort = &merkle.Version{Sets: make([]merkle.Set, 1)}, 100
	j.Read = func(id merkle.ID, _ []byte) ([]byte, error) {
		j.bytesRead.Add(int64(len(j.chunks[id])))
		return j.chunks[id], nil
	}
	for i, a := range source {
		j.addSource(fmt.Sprintf("s%c%d", 'a'+i%26, 1000-7*i), dtype, a)
	}
	return j
}

func (j *testJob) addSource(name, dtype string, a array) {
	data := a.bytes(dtype)
	t := &merkle.Tensor{ID: merkle.Sum(append(data, name...)), DType: dtype, Shape: a.dims(), Size: int64(len(data))}
	for plain := range slices.Chunk(data, merkle.ChunkSize(t.Shape, t.Size)) {
		id := merkle.Sum(plain)
		j.chunks[id], t.Chunks = plain, append(t.Chunks, merkle.Chunk{ID: id, Size: len(plain)})
	}
	j.Source.Sets[0].Tensors = append(j.Source.Sets[0].Tensors, merkle.Named{Name: name, Tensor: t})
}

func (j *testJob) addTarget(name, dtype string, a array) *predict.Target {
	data := a.bytes(dtype)
	t := &predict.Target{Name: name, DType: dtype, Shape: a.dims(), Size: int64(len(data)), Data: bytes.NewReader(data), Wanted: true}
	j.Targets = append(j.Targets, t)
	return t
}

func (j *testJob) derive(t testing.TB) {
	t.Helper()
	if err := derive(t.Context(), &j.Job); err != nil {
		t.Fatal(err)
	}
}

// storedSize codes a target by its plan, checks that it comes back, and returns the size with the recipe.
func (j *testJob) storedSize(t testing.TB, target *predict.Target) int {
	t.Helper()
	if target.Plan == nil {
		t.Fatal("no view was found")
	}
	var c coder
	var entropy codec.Coder
	typ, chunkSize, size := codec.TypeOf(target.DType), merkle.ChunkSize(target.Shape, target.Size), len(target.Plan.Recipe)
	for i := 0; int64(i*chunkSize) < target.Size; i++ {
		plain := make([]byte, min(chunkSize, int(target.Size)-i*chunkSize))
		if _, err := target.Data.ReadAt(plain, int64(i*chunkSize)); err != nil {
			t.Fatal(err)
		}
		in := predict.Input{Plain: codec.Chunk{Type: typ, Data: plain}, Start: int64(i * chunkSize / typ.Width())}
		var bases [][]byte
		for _, id := range target.Plan.Bases(i) {
			in.Bases, bases = append(in.Bases, codec.Chunk{Data: j.chunks[id]}), append(bases, j.chunks[id])
		}
		payload, back := c.Encode(&entropy, nil, in, target.Plan.Recipe), make([]byte, len(plain))
		if err := c.Decode(&entropy, back, payload, bases, target.Plan.Recipe); err != nil || !bytes.Equal(back, plain) {
			t.Fatalf("chunk %d does not come back: %v", i, err)
		}
		size += len(payload)
	}
	return size
}
