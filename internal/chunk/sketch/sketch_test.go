package sketch

import (
	"encoding/binary"
	"reflect"
	"testing"

	"mstore/internal/chunk/codec"
	"mstore/internal/testkit/modeltest"
	"mstore/merkle"
)

// of sketches the first rows of a model's only tensor.
func of(m modeltest.Model, dtype string, rows int) *Sketch {
	file, t := m.Safetensors(dtype), codec.TypeOf(dtype)
	data := file[8+binary.LittleEndian.Uint64(file):]
	return New(LabelOf(m[0].Name, dtype, []uint64{uint64(rows), 512}), codec.Chunk{Type: t, Data: data[:rows*512*t.Width()]})
}

func TestRelativesAreFoundClosestFirst(t *testing.T) {
	base := modeltest.New(1, 0, 40)
	tuned := base.Tune(1, 1e-4)
	table := NewTable()
	for seed := range uint64(200) {
		table.Insert(merkle.ID{0, byte(seed)}, of(modeltest.New(2+seed, 0, 40), "BF16", 64))
	}
	table.Insert(merkle.ID{1}, of(base, "BF16", 64))
	table.Insert(merkle.ID{2}, of(base.Tune(2, 1e-3), "BF16", 64))
	// Renamed, in another dtype, and grown.
	matches, _ := table.Similar(of(tuned.Renamed("net.").Rounded(), "F32", 80).Query(), 4)
	if len(matches) != 2 || matches[0].Tensor != (merkle.ID{1}) || matches[1].Tensor != (merkle.ID{2}) {
		t.Errorf("the matches are %v", matches)
	}
}

func TestEncodingRoundTrips(t *testing.T) {
	for _, dtype := range []string{"BF16", "F32"} {
		want, got := of(modeltest.New(1, 0, 4), dtype, 8), new(Sketch)
		if err := got.Decode(want.Encode()); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: %v", dtype, err)
		}
	}
}

func FuzzDecode(f *testing.F) {
	known := of(modeltest.New(1, 0, 4), "BF16", 8)
	f.Add(known.Encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		var s Sketch
		if s.Decode(data) != nil {
			return
		}
		s.Keys()
		if cost := s.Query().Cost(known); cost < 0 || new(Sketch).Decode(s.Encode()) != nil {
			t.Fatalf("it costs %v, or cannot be stored again", cost)
		}
	})
}
