package scan

import (
	"context"
	"io"
	"maps"
	"os"
	"sync"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/sketch"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/merkle"
)

// Hashed is a source.Source whose chunks stay in the plain files that they were
// found in. It holds every Listing that has been added to it.
type Hashed struct {
	*sketch.Table
	merkle.NodeMap
	chunks map[merkle.ID]extent
	bases  chunk.BaseCache
}

type extent struct {
	path   string
	memory io.ReaderAt // in place of the file at path
	offset int64
	size   int
	dtype  codec.Type
}

// NewHashed returns an empty source.
func NewHashed() *Hashed {
	return &Hashed{Table: sketch.NewTable(), NodeMap: merkle.NodeMap{}, chunks: map[merkle.ID]extent{}}
}

// Add hashes the files of l, which must be on disk or in memory. It must not run beside any other method.
func (h *Hashed) Add(ctx context.Context, l *Listing, progress work.Progress) (*merkle.Version, error) {
	var mu sync.Mutex
	scanned, err := l.Scan(ctx, Visitor{Piece: func(_ *chunk.Scratch, p *Piece) error {
		in, _, _ := l.Find(p.File)
		mu.Lock()
		defer mu.Unlock()
		h.chunks[p.ID] = extent{p.path, in.memory, p.Offset, len(p.Data), p.Type}
		return nil
	}}, progress.Start("hashing", l.Size()))
	if err != nil {
		return nil, err
	}
	maps.Copy(h.NodeMap, scanned.Nodes)
	for id, s := range scanned.Sketches {
		h.Insert(id, s)
	}
	return scanned.Version, nil
}

// BaseCache implements source.Source.
func (h *Hashed) BaseCache() *chunk.BaseCache { return &h.bases }

// Holds implements source.Source.
func (h *Hashed) Holds(kind merkle.Kind, id merkle.ID) (bool, error) {
	if kind == merkle.KindChunk {
		_, ok := h.chunks[id]
		return ok, nil
	}
	return h.NodeMap[id] != nil, nil
}

// Read implements source.Source.
func (h *Hashed) Read(s *chunk.Scratch, id merkle.ID, buf []byte) (codec.Chunk, error) {
	c, err := h.ReadUnchecked(s, id, buf)
	mayHaveChanged := h.chunks[id].memory == nil
	if err == nil && mayHaveChanged && merkle.Sum(c.Data) != id {
		err = changed(h.chunks[id].path)
	}
	return c, err
}

// ReadUnchecked implements source.Source.
func (h *Hashed) ReadUnchecked(_ *chunk.Scratch, id merkle.ID, buf []byte) (codec.Chunk, error) {
	e, ok := h.chunks[id]
	c := codec.Chunk{Type: e.dtype, Data: work.Sized(buf, e.size)}
	if !ok {
		return c, fault.Errorf(fault.ErrCorrupt, "chunk %s is in none of the files", id.Short())
	}
	if e.memory != nil {
		_, err := io.ReadFull(io.NewSectionReader(e.memory, e.offset, int64(e.size)), c.Data)
		return c, err
	}
	file, err := os.Open(e.path)
	if err != nil {
		return c, unreadable(e.path, err)
	}
	defer file.Close()
	if _, err := file.ReadAt(c.Data, e.offset); err != nil {
		return c, changed(e.path)
	}
	return c, nil
}
