package safetensors_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"mstore/safetensors"
)

func file(header string, data int) []byte {
	b := binary.LittleEndian.AppendUint64(nil, uint64(len(header)))
	return append(append(b, header...), make([]byte, data)...)
}

func read(b []byte) (*safetensors.Header, error) {
	return safetensors.ReadHeader(bytes.NewReader(b), int64(len(b)))
}

type headerCase struct {
	verdict, name string
	file          []byte
}

func headerCases(t testing.TB) []headerCase {
	table, err := os.ReadFile("testdata/headers.txt")
	if err != nil {
		t.Fatal(err)
	}
	var cases []headerCase
	for line := range strings.Lines(string(table)) {
		if strings.HasPrefix(line, "#") {
			continue
		}
		fields := strings.SplitN(strings.TrimSpace(line), " | ", 4)
		data, dataErr := strconv.Atoi(fields[2])
		header, headerErr := strconv.Unquote(fields[3])
		if err := errors.Join(dataErr, headerErr); err != nil {
			t.Fatalf("%s: %v", line, err)
		}
		cases = append(cases, headerCase{fields[0], fields[1], file(header, data)})
	}
	return cases
}

func TestVerdicts(t *testing.T) {
	for _, c := range headerCases(t) {
		_, err := read(c.file)
		wantOK := c.verdict == "accept" || c.verdict == "future"
		if (err == nil) != wantOK || errors.Is(err, safetensors.ErrFormat) == wantOK ||
			errors.Is(err, safetensors.ErrTruncated) != (c.verdict == "truncated") {
			t.Errorf("%s: want %s, got %v", c.name, c.verdict, err)
		}
	}
}

func TestHeaderContent(t *testing.T) {
	const header = `{"b":["I8",[9],[0,9]],"__metadata__":{"k":"1","k":"\u00e9"},"b":["BF16",[1,2],[4,8]],` +
		`"z":["NEW",[0],[4,4]],"y":["U8",[0],[4,4]],"a":["F32",[],[0,4]]}`
	data := int64(8 + len(header))
	want := &safetensors.Header{
		DataOffset: data,
		Metadata:   map[string]string{"k": "é"},
		Repeated:   []string{"b"},
		Tensors: []safetensors.Tensor{
			{Name: "a", DType: "F32", Shape: []uint64{}, Offset: data, Size: 4},
			{Name: "y", DType: "U8", Shape: []uint64{0}, Offset: data + 4},
			{Name: "z", DType: "NEW", Shape: []uint64{0}, Offset: data + 4},
			{Name: "b", DType: "BF16", Shape: []uint64{1, 2}, Offset: data + 4, Size: 4},
		},
	}
	if got, err := read(file(header, 8)); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
}

func TestErrorsSayWhy(t *testing.T) {
	for want, b := range map[string][]byte{
		"truncated: the file has 0 bytes":                   nil,
		"truncated: the header claims 2 bytes, but only 1":  file("{}", 0)[:9],
		"describes 4 bytes of data, but only 3 follow":      file(`{"a":["F32",[],[0,4]]}`, 3),
		"claims 100000001 bytes, over the limit":            binary.LittleEndian.AppendUint64(nil, 100_000_001),
		"the header is not JSON":                            file("<html>", 0),
		`tensor "b" overlaps tensor "a"`:                    file(`{"a":["F32",[],[0,4]],"b":["F32",[],[2,6]]}`, 6),
		`tensor "a": shape is missing`:                      file(`{"a":{"dtype":"U8"}}`, 0),
		`tensor "a" has 4 bytes, but its 2 F32 values need`: file(`{"a":["F32",[2],[0,4]]}`, 4),
	} {
		if _, err := read(b); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// failAfter is a file whose bytes past n cannot be read.
type failAfter struct {
	b []byte
	n int
}

func (f failAfter) ReadAt(p []byte, off int64) (int, error) {
	if int(off)+len(p) > f.n {
		return 0, os.ErrPermission
	}
	return copy(p, f.b[off:]), nil
}

func TestReadFailureIsNotBadFormat(t *testing.T) {
	b := file(`{"a":["F32",[],[0,4]]}`, 4)
	for _, n := range []int{0, 8} {
		_, err := safetensors.ReadHeader(failAfter{b, n}, int64(len(b)))
		if !errors.Is(err, os.ErrPermission) || errors.Is(err, safetensors.ErrFormat) {
			t.Errorf("header failing after %d bytes: %v", n, err)
		}
	}
	_, err := safetensors.ReadIndex(io.NewSectionReader(failAfter{}, 0, 100))
	if !errors.Is(err, os.ErrPermission) || errors.Is(err, safetensors.ErrFormat) {
		t.Errorf("index: %v", err)
	}
}

func FuzzReadHeader(f *testing.F) {
	for _, c := range headerCases(f) {
		f.Add(c.file)
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		h, err := read(b)
		if err != nil {
			if !errors.Is(err, safetensors.ErrFormat) {
				t.Fatalf("unclassified error: %v", err)
			}
			return
		}
		end := h.DataOffset
		for _, tensor := range h.Tensors {
			if tensor.Offset != end || tensor.Size < 0 {
				t.Fatalf("%+v does not start at %d", tensor, end)
			}
			end += tensor.Size
		}
		if end != int64(len(b)) || !json.Valid(b[8:h.DataOffset]) {
			t.Fatalf("accepted bad JSON, or tensors that end at %d of %d", end, len(b))
		}
	})
}

func BenchmarkHeaderOf250000Tensors(b *testing.B) {
	const count = 250_000
	entries := make([]string, count)
	for i := range entries {
		entries[i] = fmt.Sprintf(`"model.layers.%d.mlp.experts.%d.up_proj.weight":{"dtype":"BF16","shape":[2,4],"data_offsets":[%d,%d]}`,
			i/1000, i%1000, 16*i, 16*i+16)
	}
	header := "{" + strings.Join(entries, ",") + "}"
	content := file(header, 16*count)
	b.Run("ReadHeader", func(b *testing.B) {
		for b.Loop() {
			if _, err := read(content); err != nil {
				b.Fatal(err)
			}
		}
	})
	b.Run("encoding-json", func(b *testing.B) {
		for b.Loop() {
			var tensors map[string]struct {
				DType   string    `json:"dtype"`
				Shape   []uint64  `json:"shape"`
				Offsets [2]uint64 `json:"data_offsets"`
			}
			if err := json.Unmarshal(content[8:8+len(header)], &tensors); err != nil {
				b.Fatal(err)
			}
		}
	})
}
