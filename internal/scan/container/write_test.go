package container

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"mstore/merkle"
)

// folder is the contents of a version, by path.
type folder map[string]string

type memoryFile struct{ *strings.Reader }

func (memoryFile) Close() error { return nil }

func (f folder) inputs() []Input {
	var inputs []Input
	for _, name := range slices.Sorted(maps.Keys(f)) {
		open := func() (ReaderAtCloser, error) { return memoryFile{strings.NewReader(f[name])}, nil }
		inputs = append(inputs, Input{Path: name, Size: int64(len(f[name])), Open: open})
	}
	return inputs
}

func (f folder) inspect(t *testing.T, excluded func(string) bool) Report {
	t.Helper()
	report, err := Inspect(t.Context(), f.inputs(), merkle.NewestScheme, excluded)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func le64(n int) string    { return string(binary.LittleEndian.AppendUint64(nil, uint64(n))) }
func zeros(n int) string   { return string(make([]byte, n)) }
func half(s string) string { return s[:len(s)/2] }

func withHeader(header, data string) string { return le64(len(header)) + header + data }

// filled returns a safetensors file in which each tensor holds data.
func filled(data string, names ...string) string {
	var entries []string
	for i, name := range names {
		entries = append(entries, fmt.Sprintf(`%q:["U8",[%d],[%d,%d]]`, name, len(data), i*len(data), (i+1)*len(data)))
	}
	return withHeader("{"+strings.Join(entries, ",")+"}", strings.Repeat(data, len(names)))
}

func safe(names ...string) string { return filled(strings.Repeat("data", 64), names...) }

func indexOf(shards ...string) string {
	var entries []string
	for i, shard := range shards {
		entries = append(entries, fmt.Sprintf(`"t%d":%q`, i, shard))
	}
	return `{"weight_map":{` + strings.Join(entries, ",") + "}}"
}

// ggufOf returns a file with one tensor of 64 F32.
func ggufOf(name string) string {
	header := "GGUF\x03\x00\x00\x00" + le64(1) + le64(0) + le64(len(name)) + name + "\x01\x00\x00\x00" + le64(64) + zeros(4+8)
	return header + zeros(-len(header)&31) + strings.Repeat("data", 64)
}

func zipOf(t testing.TB, method uint16, pairs ...string) string {
	t.Helper()
	var buf bytes.Buffer
	z := zip.NewWriter(&buf)
	for pair := range slices.Chunk(pairs, 2) {
		w, err := z.CreateHeader(&zip.FileHeader{Name: pair[0], Method: method})
		if err == nil {
			_, err = w.Write([]byte(pair[1]))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	if err := z.Close(); err != nil {
		t.Fatal(err)
	}
	return buf.String()
}

func pickled(s string) string { return "\x8d" + le64(len(s)) + s }

// stateDict pickles {name: a tensor of one F32 in the storage "0"}.
func stateDict(name string) string {
	storage := "(" + pickled("storage") + "ctorch\nFloatStorage\n" + pickled("0") + "NK\x01tQ"
	return "}" + pickled(name) + "ctorch._utils\n_rebuild_tensor_v2\n(" + storage + "K\x00))tRs."
}

func torchOf(t testing.TB, method uint16, name string) string {
	return zipOf(t, method, "a/data.pkl", stateDict(name), "a/data/0", "data", "a/version", "3")
}

func legacyOf(name string) string {
	const start = "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.M\xe9\x03.}."
	return start + stateDict(name) + pickled("0") + "\x85." + le64(1) + "data"
}

// metadataOf pickles a .metadata that places the item "key" in file.
func metadataOf(file string, offset, length int) string {
	object := func(fields ...string) string {
		s := "cm\nC\n)\x81}("
		for pair := range slices.Chunk(fields, 2) {
			s += pickled(pair[0]) + pair[1]
		}
		return s + "ub"
	}
	place := object("relative_path", pickled(file), "offset", "\x8a\x08"+le64(offset), "length", "\x8a\x08"+le64(length))
	return object("storage_data", "}"+object("fqn", pickled("key"))+place+"s") + "."
}
