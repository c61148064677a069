package manifest

import (
	"context"
	"errors"
	"hash"
	"io"
	"os"
	"path"
	"slices"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/scan"
	"mstore/internal/scan/container"
	"mstore/merkle"
)

// Needs are the hashes that a Scan takes besides those of the tree.
type Needs struct {
	Tensors   bool   // each tensor's plain SHA-256
	Sidecar   string // the name of a file to cut into blocks, if any
	ChunkSize int64  // of those blocks
}

// A Reading is what one pass over a Listing has found.
type Reading struct {
	Manifest
	Scanned *scan.Scanned
	Sidecar *Sidecar // nil unless it was asked for, and the file is there

	listing *scan.Listing
}

// Scan reads every file once. visit sees the very bytes that all the figures come from.
func Scan(ctx context.Context, l *scan.Listing, needs Needs, visit scan.Visitor, meter *work.Meter) (*Reading, error) {
	hashers, inOrder := map[string]*hasher{}, false
	for _, in := range l.Inputs() {
		h := newHasher(l, in, needs)
		hashers[in.Name], inOrder = h, inOrder || h.tensor != nil || h.block != nil
	}
	if inOrder {
		visit.InOrder = func(p *scan.Piece) { hashers[p.File].take(p) }
	}
	scanned, err := l.Scan(ctx, visit, meter)
	if err != nil {
		return nil, err
	}
	m, err := Outline(l, scanned.Version)
	if err != nil {
		return nil, err
	}
	for i, t := range m.Tensors {
		if len(t.tree.Chunks) > 1 {
			m.Tensors[i].SHA256 = hashers[t.File].sums[t.Offset]
		}
	}
	r := &Reading{Manifest: *m, Scanned: scanned, listing: l}
	f, ok := m.File(needs.Sidecar)
	if ok && hashers[f.Path].block != nil {
		blocks := hashers[f.Path].blocks
		r.Sidecar = &Sidecar{
			Artifact: path.Base(f.Path), Size: f.Size, SHA256: f.SHA256,
			ChunkSize: needs.ChunkSize, ChunkCount: len(blocks), MerkleRoot: rootOf(blocks, true), Chunks: blocks,
		}
	}
	return r, nil
}

// Outline describes a version from its tree and its files' headers. It lacks
// the SHA-256 of tensors that have several chunks.
func Outline(l *scan.Listing, v *merkle.Version) (*Manifest, error) {
	m := &Manifest{Format: formatName, Scheme: v.Scheme, Root: v.Root}
	for _, s := range v.Sets {
		m.Weights = append(m.Weights, Set{s.Name, s.Digest})
	}
	for _, f := range v.Files {
		m.Files = append(m.Files, File{f.Path, f.Size, f.SHA256})
		_, parsed, _ := l.Find(f.Path)
		pieces := slices.DeleteFunc(slices.Clone(f.Layout), func(p merkle.Piece) bool { return p.Tensor == nil })
		if len(pieces) != len(parsed.Tensors) {
			return nil, fault.Errorf(fault.ErrCorrupt, "%s: the tree gives %q %d tensors, and it has %d", l.Origin(), f.Path, len(pieces), len(parsed.Tensors))
		}
		for i, c := range parsed.Tensors {
			t := Tensor{Set: parsed.Set, DType: c.DType, Shape: c.Shape, File: f.Path, Offset: c.Offset, Length: c.Size, tree: pieces[i].Tensor}
			switch len(t.tree.Chunks) {
			case 0:
				t.SHA256 = merkle.Sum(nil)
			case 1:
				t.SHA256 = t.tree.Chunks[0].ID
			}
			for _, t.Name = range c.Names {
				m.Tensors = append(m.Tensors, t)
			}
		}
	}
	return m, nil
}

// A hasher is given the pieces of one file, in order.
type hasher struct {
	tensor hash.Hash // nil if it is not needed
	rest   []container.Tensor
	sums   map[int64]merkle.ID // by offset

	block           hash.Hash // likewise
	blockSize, size int64
	blocks          []block
}

func newHasher(l *scan.Listing, in scan.Input, needs Needs) *hasher {
	h := &hasher{}
	_, parsed, _ := l.Find(in.Name)
	if needs.Tensors && len(parsed.Tensors) > 0 {
		h.rest, h.tensor, h.sums = parsed.Tensors, merkle.NewHash(), map[int64]merkle.ID{}
	}
	if in.Name == needs.Sidecar && CountChunks(in.Size, needs.ChunkSize) <= MaxChunks {
		h.block, h.blockSize, h.size = merkle.NewHash(), needs.ChunkSize, in.Size
	}
	return h
}

func (h *hasher) take(p *scan.Piece) {
	if h.tensor != nil && p.Tensor != nil {
		h.takeTensor(p.Offset, p.Data)
	}
	if h.block != nil {
		h.takeBlocks(p.Offset, p.Data)
	}
}

func (h *hasher) takeBlocks(offset int64, data []byte) {
	for len(data) > 0 {
		start := int64(len(h.blocks)) * h.blockSize
		size := min(h.blockSize, h.size-start)
		n := min(int64(len(data)), start+size-offset)
		h.block.Write(data[:n])
		offset, data = offset+n, data[n:]
		if offset == start+size {
			h.blocks = append(h.blocks, block{len(h.blocks), start, size, finish(h.block)})
		}
	}
}

func (h *hasher) takeTensor(offset int64, data []byte) {
	for h.rest[0].Offset+h.rest[0].Size <= offset {
		h.rest = h.rest[1:]
	}
	// The SHA-256 of a tensor with one chunk is that chunk's ID.
	if t := h.rest[0]; t.Size > int64(len(data)) {
		h.tensor.Write(data)
		if offset+int64(len(data)) == t.Offset+t.Size {
			h.sums[t.Offset] = finish(h.tensor)
		}
	}
}

func finish(h hash.Hash) merkle.ID {
	defer h.Reset()
	return merkle.ID(h.Sum(nil))
}

// SumFile returns the SHA-256 of a file that needs no parsing.
func SumFile(ctx context.Context, name string, meter *work.Meter) (merkle.ID, error) {
	file, err := os.Open(name)
	if err != nil {
		return merkle.ID{}, err
	}
	defer file.Close()
	h, buf := merkle.NewHash(), make([]byte, 256<<10)
	for ctx.Err() == nil {
		n, err := file.Read(buf)
		h.Write(buf[:n])
		meter.Add(int64(n))
		if errors.Is(err, io.EOF) {
			return finish(h), nil
		} else if err != nil {
			return merkle.ID{}, err
		}
	}
	return merkle.ID{}, context.Cause(ctx)
}
