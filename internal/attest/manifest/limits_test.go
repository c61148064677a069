package manifest

import (
	"errors"
	"runtime"
	"strings"
	"testing"

	"mstore/internal/lib/fault"
	"mstore/merkle"
)

func allocatedBy(do func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	do()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestBloatedDocumentsAreRefusedInLittleMemory(t *testing.T) {
	const size = 4 << 20
	for name, text := range map[string]string{
		"rows":   `{"format":"mstore-manifest-1","tensors":[` + strings.Repeat("{},", size/3) + "{}]}",
		"chunks": `{"merkle_root":"","chunks":[` + strings.Repeat("null,", size/5) + "{}]}",
		"a line": strings.Repeat("a", size),
	} {
		path := put(t, t.TempDir(), "document", []byte(text))
		var err error
		used := allocatedBy(func() { _, err = Read(path) })
		if !errors.Is(err, fault.ErrCorrupt) || used > size*3/2 {
			t.Errorf("%s: allocated %d bytes; error: %v", name, used, err)
		}
	}
}

func TestDensestRealDocumentsAreRead(t *testing.T) {
	const rows = 30_000
	id := merkle.Sum(nil)
	m := &Manifest{Format: formatName, Scheme: merkle.Scheme, Root: id, Files: []File{{"a", 1, id}}}
	s := &Sidecar{Artifact: "a", Size: rows, SHA256: id, ChunkSize: 1, ChunkCount: rows, MerkleRoot: id}
	for range rows {
		m.Tensors = append(m.Tensors, Tensor{Set: "a", Name: "a", DType: "U8", Shape: []uint64{1, 1, 1, 1}, File: "a", SHA256: id})
		s.Chunks = append(s.Chunks, block{SHA256: id})
	}
	for _, data := range [][]byte{must(m.Encode()), []byte(strings.Join(strings.Fields(string(must(s.Encode()))), ""))} {
		if _, err := Parse(data); err != nil {
			t.Errorf("%.40s: %v", data, err)
		}
	}
}
