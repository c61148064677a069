package modeltest

import (
	"encoding/binary"
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// A Quantiser returns the name and the bytes of a file with a model's matrices in 8 bits.
type Quantiser func(Model) (name string, data []byte)

// SaveQuantised writes a quantised copy of the model's BF16 values into dir.
func (m Model) SaveQuantised(dir string, quantise Quantiser) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	name, data := quantise(m.Rounded())
	return os.WriteFile(filepath.Join(dir, name), data, 0o666)
}

// QuantisedDir is SaveQuantised into a new temporary folder.
func (m Model) QuantisedDir(t testing.TB, quantise Quantiser) string {
	t.Helper()
	dir := t.TempDir()
	if err := m.SaveQuantised(dir, quantise); err != nil {
		t.Fatal(err)
	}
	return dir
}

// Int8 is the Quantiser to safetensors, with a tensor of scales for each matrix's rows.
func Int8(m Model) (string, []byte) {
	entries := map[string]any{}
	var data []byte
	put := func(name, dtype string, shape []int, bytes []byte) {
		entries[name] = map[string]any{"dtype": dtype, "shape": shape, "data_offsets": []int{len(data), len(data) + len(bytes)}}
		data = append(data, bytes...)
	}
	for _, t := range m {
		if len(t.Shape) != 2 {
			put(t.Name, "F32", t.Shape, appendF32(nil, t.Values...))
			continue
		}
		var codes, scales []byte
		for row := range slices.Chunk(t.Values, t.Shape[1]) {
			scale := scaleOf(row)
			scales = appendF32(scales, scale)
			for _, v := range row {
				codes = append(codes, byte(int8(math.RoundToEven(float64(v/scale)))))
			}
		}
		put(t.Name+"_scale", "F32", []int{t.Shape[0], 1}, scales)
		put(t.Name, "I8", t.Shape, codes)
	}
	header, _ := json.Marshal(entries) // strings and integers always marshal
	return "model.safetensors", slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header, data)
}

// Q8 is the Quantiser to GGUF's type Q8_0.
func Q8(m Model) (string, []byte) {
	const version, alignment, typeF32, typeQ8 = 3, 32, 0, 8
	le := binary.LittleEndian
	padded := func(b []byte) []byte { return append(b, make([]byte, -len(b)&(alignment-1))...) }
	header := le.AppendUint32([]byte("GGUF"), version)
	header = le.AppendUint64(le.AppendUint64(header, uint64(len(m))), 0) // the tensors, and no metadata
	var data []byte
	for _, t := range m {
		header = append(le.AppendUint64(header, uint64(len(t.Name))), t.Name...)
		header = le.AppendUint32(header, uint32(len(t.Shape)))
		for _, dim := range slices.Backward(t.Shape) {
			header = le.AppendUint64(header, uint64(dim))
		}
		dtype, bytes := uint32(typeF32), appendF32(nil, t.Values...)
		if len(t.Shape) == 2 {
			dtype, bytes = typeQ8, q8Blocks(t.Values)
		}
		header = le.AppendUint64(le.AppendUint32(header, dtype), uint64(len(data)))
		data = padded(append(data, bytes...))
	}
	return "model.gguf", append(padded(header), data...)
}

func q8Blocks(values []float32) (b []byte) {
	for block := range slices.Chunk(values, 32) {
		scale := scaleOf(block)
		b = binary.LittleEndian.AppendUint16(b, f16(scale))
		for _, v := range block {
			b = append(b, byte(int8(math.Round(float64(v*(1/scale))))))
		}
	}
	return b
}

func scaleOf(values []float32) float32 { return max(slices.Max(values), -slices.Min(values)) / 127 }

// f16 rounds a value that is positive and normal in F16.
func f16(v float32) uint16 {
	bits := math.Float32bits(v) - (127-15)<<23
	return uint16((bits + 0xFFF + bits>>13&1) >> 13)
}

func appendF32(b []byte, values ...float32) []byte {
	for _, v := range values {
		b = binary.LittleEndian.AppendUint32(b, math.Float32bits(v))
	}
	return b
}
