package manifest

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"mstore/internal/lib/text"
	"mstore/merkle"
)

// DefaultChunkSize is where a sidecar cuts its file.
const DefaultChunkSize = 1 << 20

// MaxChunks bounds a sidecar, so that it stays under [MaxSize].
const MaxChunks = 1 << 20

// A Sidecar is the merkle-json format: one file, in chunks of a fixed size.
type Sidecar struct {
	Artifact   string    `json:"artifact"`
	Size       int64     `json:"size_bytes"`
	SHA256     merkle.ID `json:"sha256"`
	ChunkSize  int64     `json:"chunk_size_bytes"`
	ChunkCount int       `json:"chunk_count"`
	MerkleRoot merkle.ID `json:"merkle_root"`
	Chunks     []block   `json:"chunks"`
}

// A block is a sidecar's chunk, which has nothing to do with the tree's chunks.
type block struct {
	Index  int       `json:"index"`
	Offset int64     `json:"offset"`
	Size   int64     `json:"size"`
	SHA256 merkle.ID `json:"sha256"`
}

// CountChunks returns how many chunks a sidecar has for a file of the given size.
func CountChunks(size, chunkSize int64) int64 { return size/chunkSize + min(size%chunkSize, 1) }

// Encode returns the sidecar, indented and with its keys in their customary order.
func (s *Sidecar) Encode() ([]byte, error) {
	data, err := json.Marshal(s, jsontext.WithIndent("  "))
	return append(data, '\n'), err
}

// rootOf hashes blocks by the current rule, or by the older one that has no
// prefixes. An odd node is paired with itself, so a root does not fix the count.
func rootOf(blocks []block, prefixed bool) merkle.ID {
	if len(blocks) == 0 {
		return merkle.Sum(nil)
	}
	level := make([]merkle.ID, len(blocks))
	for i, b := range blocks {
		level[i] = b.SHA256
	}
	var parentPrefix []byte
	if prefixed {
		parentPrefix = []byte{1}
		for i, sum := range level {
			level[i] = merkle.Sum(append([]byte{0}, sum[:]...))
		}
	}
	for ; len(level) > 1; level = level[:(len(level)+1)/2] {
		for i := 0; i < len(level); i += 2 {
			level[i/2] = merkle.Sum(slices.Concat(parentPrefix, level[i][:], level[min(i+1, len(level)-1)][:]))
		}
	}
	return level[0]
}

func parseSidecar(data []byte) (*Claim, error) {
	s := &Sidecar{Size: -1}
	switch err := json.Unmarshal(data, s); {
	case err != nil:
		return nil, err
	case s.Size < 0 || s.ChunkSize <= 0 || s.SHA256.IsZero():
		return nil, errors.New("it lacks size_bytes, sha256 or chunk_size_bytes")
	case CountChunks(s.Size, s.ChunkSize) > MaxChunks:
		return nil, fmt.Errorf("it has over %s", text.Count(MaxChunks, "chunk"))
	}
	c := &Claim{Called: "the sidecar", sidecar: s}
	var err error
	c.Files, err = SortFiles([]File{{path.Base(strings.ReplaceAll(s.Artifact, `\`, "/")), s.Size, s.SHA256}})
	return c, err
}

// compareSidecar checks all that the sidecar says beyond the file's size and SHA-256.
func (r *Report) compareSidecar(want, got *Sidecar, name string, tensors []Tensor) {
	if want.SHA256 != got.SHA256 {
		r.changedBlocks(want, got, name, tensors)
		return
	}
	if want.ChunkCount != got.ChunkCount {
		r.problem(name, "", "the sidecar counts %s, and the file has %d", text.Count(want.ChunkCount, "chunk"), got.ChunkCount)
	}
	if want.Chunks != nil && !slices.Equal(want.Chunks, got.Chunks) {
		r.problem(name, "", "the sidecar's list of chunks does not fit the file that it describes")
	}
	switch want.MerkleRoot {
	case got.MerkleRoot:
		r.note("the Merkle root matches by the current rule, with prefixes")
	case rootOf(got.Chunks, false):
		r.note("the Merkle root matches by the older rule, without prefixes")
	default:
		r.problem(name, "", "the sidecar's Merkle root matches by neither rule")
	}
}

// changedBlocks reports each run of changed blocks, with the tensors that the file has there.
func (r *Report) changedBlocks(want, got *Sidecar, name string, tensors []Tensor) {
	n := min(len(want.Chunks), len(got.Chunks))
	// A last block of another size is left to the report of the file's size.
	same := func(i int) bool {
		return want.Chunks[i].SHA256 == got.Chunks[i].SHA256 || want.Chunks[i].Size != got.Chunks[i].Size
	}
	for i := 0; i < n; i++ {
		if same(i) {
			continue
		}
		first := i
		for i+1 < n && !same(i+1) {
			i++
		}
		start, end := got.Chunks[first].Offset, got.Chunks[i].Offset+got.Chunks[i].Size
		p := Problem{File: name, Chunk: &first, Reason: fmt.Sprintf("changed, within bytes %d to %d", start, end-1)}
		var there []string
		for _, t := range tensors {
			if t.Offset <= start && end <= t.Offset+t.Length {
				p.Tensor, there = t.Name, nil
				break
			} else if t.Offset < end && start < t.Offset+t.Length {
				there = append(there, t.Name)
			}
		}
		if len(there) > 0 {
			p.Reason += ", which reach into " + some(there)
		}
		r.Problems = append(r.Problems, p)
	}
}

// some lists the first few names.
func some(names []string) string {
	const most = 4
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
