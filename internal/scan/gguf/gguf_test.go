package gguf

import (
	"bytes"
	"encoding/binary"
	"errors"
	"reflect"
	"slices"
	"testing"
)

// encode writes numbers as they are typed, strings after their length, and
// lists of these in turn.
func encode(order binary.ByteOrder, fields ...any) (b []byte) {
	for _, field := range fields {
		switch field := field.(type) {
		case []any:
			b = append(b, encode(order, field...)...)
		case string:
			b = append(b, encode(order, uint64(len(field)), []byte(field))...)
		default:
			var err error
			if b, err = binary.Append(b, order, field); err != nil {
				panic(err)
			}
		}
	}
	return b
}

func tensor(name string, kind uint32, offset uint64, dims ...uint64) []any {
	return []any{name, uint32(len(dims)), dims, kind, offset}
}

type testFile struct {
	order         binary.ByteOrder
	version       uint32
	keys, tensors []any
	align, data   int
}

func (f testFile) bytes() []byte {
	if f.order == nil {
		f.order = binary.LittleEndian
	}
	if f.version == 0 {
		f.version = 3
	}
	if f.align == 0 {
		f.align = defaultAlignment
	}
	b := encode(f.order, []byte("GGUF"), f.version, uint64(len(f.tensors)), uint64(len(f.keys)), f.keys, f.tensors)
	return append(b, make([]byte, (f.align-len(b)%f.align)%f.align+f.data)...)
}

func read(b []byte) ([]Tensor, error) { return Read(bytes.NewReader(b), int64(len(b))) }

func sample() testFile {
	return testFile{
		keys: []any{
			[]any{"tokens", uint32(valueArray), uint32(valueString), uint64(2), "a", "bc"},
			[]any{"nested", uint32(valueArray), uint32(valueArray), uint64(1), uint32(2), uint64(2), []uint16{1, 2}},
			[]any{alignmentKey, uint32(valueUint32), uint32(24)},
		},
		tensors: []any{
			tensor("last", 24, 384, 5),
			tensor("q", 12, 0, 256, 2),
			tensor("new", 999, 288, 7),
			tensor("empty", 0, 288, 0, 3),
			tensor("scalar", 0, 360),
		},
		align: 24,
		data:  389,
	}
}

func TestRead(t *testing.T) {
	for order, suffix := range map[binary.ByteOrder]string{binary.LittleEndian: "", binary.BigEndian: "_BE"} {
		f := sample()
		f.order = order
		b := f.bytes()
		data := int64(len(b) - f.data)
		want := []Tensor{
			{"q", "Q4_K" + suffix, []uint64{2, 256}, data, 288},
			{"empty", "F32" + suffix, []uint64{3, 0}, data + 288, 0},
			{"new", "GGML_999" + suffix, []uint64{7}, data + 288, 72},
			{"scalar", "F32" + suffix, []uint64{}, data + 360, 4},
			{"last", "I8", []uint64{5}, data + 384, 5},
		}
		if got, err := read(b); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%v: got %v, %v\nwant %v", order, got, err, want)
		}
	}
}

func TestEveryCutIsTruncation(t *testing.T) {
	b := sample().bytes()
	for n := range b {
		if _, err := read(b[:n]); !errors.Is(err, ErrTruncated) {
			t.Fatalf("%d of %d bytes: %v", n, len(b), err)
		}
	}
}

func TestVerdicts(t *testing.T) {
	one := func(fields ...any) []any { return []any{fields} }
	deep := slices.Repeat([]any{uint32(valueArray), uint64(1)}, maxNesting)
	for name, c := range map[string]struct {
		file testFile
		want error
	}{
		"no tensors":         {testFile{version: 2}, nil},
		"unknown type, last": {testFile{tensors: one(tensor("a", 4, 0, 1)), data: 9}, nil},
		"version 1":          {testFile{version: 1}, ErrUnsupported},
		"version 4":          {testFile{version: 4}, ErrUnsupported},
		"rank 65":            {testFile{tensors: one(tensor("a", 0, 0, make([]uint64, 65)...))}, ErrUnsupported},
		"long name":          {testFile{tensors: one(tensor(string(make([]byte, maxName+1)), 0, 0, 0))}, ErrUnsupported},
		"deep arrays":        {testFile{keys: one("k", uint32(valueArray), deep, uint32(0), uint64(0))}, ErrUnsupported},
		"huge array":         {testFile{keys: one("k", uint32(valueArray), uint32(valueString), uint64(1<<62))}, ErrTruncated},
		"huge offset":        {testFile{tensors: one(tensor("a", 0, 1<<64-2, 1)), data: 4}, ErrTruncated},
		"unknown, no data":   {testFile{tensors: one(tensor("a", 4, 0, 1))}, ErrTruncated},
		"value type":         {testFile{keys: one("k", uint32(13), uint8(0))}, ErrFormat},
		"zero alignment":     {testFile{keys: one(alignmentKey, uint32(valueUint32), uint32(0))}, ErrFormat},
		"partial block":      {testFile{tensors: one(tensor("a", 2, 0, 16, 2)), data: 18}, ErrFormat},
		"overflow":           {testFile{tensors: one(tensor("a", 0, 0, 1<<31, 1<<31))}, ErrFormat},
		"repeated name":      {testFile{tensors: []any{tensor("a", 0, 0, 1), tensor("a", 0, 32, 1)}, data: 36}, ErrFormat},
		"overlap":            {testFile{tensors: []any{tensor("a", 0, 0, 9), tensor("b", 0, 32, 1)}, data: 36}, ErrFormat},
		"unknown overlap":    {testFile{tensors: []any{tensor("a", 4, 0, 1), tensor("b", 4, 0, 1)}, data: 36}, ErrFormat},
	} {
		if _, err := read(c.file.bytes()); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(sample().bytes())
	f.Fuzz(func(t *testing.T, b []byte) {
		tensors, err := read(b)
		if err != nil && !errors.Is(err, ErrFormat) && !errors.Is(err, ErrTruncated) && !errors.Is(err, ErrUnsupported) {
			t.Fatalf("unclassified error: %v", err)
		}
		var end int64
		for _, tensor := range tensors {
			if tensor.Offset < end || tensor.Size < 0 || tensor.Size > int64(len(b))-tensor.Offset {
				t.Fatalf("%+v after byte %d of %d", tensor, end, len(b))
			}
			end = tensor.Offset + tensor.Size
		}
	})
}
