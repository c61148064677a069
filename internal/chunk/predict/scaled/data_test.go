package scaled

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/predict"
	"mstore/merkle"
)

type tensor struct {
	name, dtype string
	shape       []uint64
	data        []byte
}

func readTensors(t testing.TB, path string) []tensor {
	t.Helper()
	file, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	body := 8 + binary.LittleEndian.Uint64(file)
	var header map[string]struct {
		DType   string
		Shape   []uint64
		Offsets [2]uint64 `json:"data_offsets"`
	}
	if err := json.Unmarshal(file[8:body], &header); err != nil {
		t.Fatal(err)
	}
	var list []tensor
	for _, name := range slices.Sorted(maps.Keys(header)) {
		if h := header[name]; h.DType != "" {
			list = append(list, tensor{name, h.DType, h.Shape, file[body+h.Offsets[0] : body+h.Offsets[1]]})
		}
	}
	return list
}

// made returns the matrix that testdata/make.py drew, and its copies by kind.
func made(t testing.TB) (source []tensor, copies map[string][]tensor) {
	copies = map[string][]tensor{}
	for _, x := range readTensors(t, "testdata/made.safetensors") {
		kind, name, _ := strings.Cut(x.name, ".")
		x.name = "layer." + name
		copies[kind] = append(copies[kind], x)
	}
	source = copies["source"]
	delete(copies, "source")
	return source, copies
}

// A testJob is a job with its source in memory.
type testJob struct {
	predict.Job
	tensors []tensor
	chunks  map[merkle.ID][]byte
	reads   atomic.Int64
}

func (x tensor) chunks() [][]byte {
	return slices.Collect(slices.Chunk(x.data, merkle.ChunkSize(x.shape, int64(len(x.data)))))
}

func derived(t testing.TB, source, targets []tensor) *testJob {
	t.Helper()
	j := &testJob{tensors: targets, chunks: map[merkle.ID][]byte{}}
	newID := func() (id merkle.ID) {
		binary.LittleEndian.PutUint32(id[:], uint32(len(j.chunks)+1))
		return id
	}
	var set merkle.Set
	for _, x := range source {
		stored := &merkle.Tensor{ID: newID(), DType: x.dtype, Shape: x.shape, Size: int64(len(x.data))}
		for _, data := range x.chunks() {
			id := newID()
			j.chunks[id] = data
			stored.Chunks = append(stored.Chunks, merkle.Chunk{ID: id, Size: len(data)})
		}
		set.Tensors = append(set.Tensors, merkle.Named{Name: x.name, Tensor: stored})
	}
	j.Source = &merkle.Version{Sets: []merkle.Set{set}}
	j.Read = func(id merkle.ID, buf []byte) ([]byte, error) {
		j.reads.Add(1)
		return append(buf[:0], j.chunks[id]...), nil
	}
	for _, x := range targets {
		j.Targets = append(j.Targets, &predict.Target{
			Name: x.name, DType: x.dtype, Shape: x.shape, Size: int64(len(x.data)), Data: bytes.NewReader(x.data), Wanted: true,
		})
	}
	if err := Predictor().Derive(t.Context(), &j.Job); err != nil {
		t.Fatal(err)
	}
	return j
}

// A coded is one predicted chunk.
type coded struct {
	name                   string
	plain, payload, recipe []byte
	bases                  [][]byte
}

// code codes every chunk that has a plan, and checks that it comes back.
func (j *testJob) code(t testing.TB) []coded {
	t.Helper()
	var list []coded
	var cc codec.Coder
	encoder, decoder := Predictor().NewCoder(), Predictor().NewCoder()
	for k, target := range j.Targets {
		if target.Plan == nil {
			continue
		}
		in := predict.Input{Plain: codec.Chunk{Type: codec.TypeOf(target.DType)}}
		for i, plain := range j.tensors[k].chunks() {
			c := coded{name: target.Name, plain: plain, recipe: target.Plan.Recipe}
			in.Plain.Data, in.Bases = plain, nil
			for _, id := range target.Plan.Bases(i) {
				c.bases, in.Bases = append(c.bases, j.chunks[id]), append(in.Bases, codec.Chunk{Data: j.chunks[id]})
			}
			c.payload = encoder.Encode(&cc, nil, in, c.recipe)
			in.Start += int64(len(plain) / in.Plain.Type.Width())
			if c.payload == nil {
				continue
			}
			got := make([]byte, len(plain))
			err := decoder.Decode(&cc, got, c.payload, c.bases, c.recipe)
			if err != nil || !bytes.Equal(got, plain) {
				t.Fatalf("chunk %d of %s does not come back: %v", i, target.Name, err)
			}
			list = append(list, c)
		}
	}
	return list
}
