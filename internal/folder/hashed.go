package folder

import (
	"context"
	"maps"
	"os"
	"sync"

	"mstore/internal/codec"
	"mstore/internal/fault"
	"mstore/internal/sketch"
	"mstore/internal/source"
	"mstore/internal/work"
	"mstore/merkle"
)

// Hashed is a source.Source whose chunks stay in the plain files that they were
// found in. It holds every Listing that has been added to it.
type Hashed struct {
	nodes    merkle.NodeMap
	chunks   map[merkle.ID]extent
	sketches map[merkle.ID]*sketch.Sketch
	byKey    map[uint64][]merkle.ID
}

type extent struct {
	path   string
	offset int64
	size   int
	dtype  codec.Type
}

// NewHashed returns an empty source.
func NewHashed() *Hashed {
	return &Hashed{merkle.NodeMap{}, map[merkle.ID]extent{}, map[merkle.ID]*sketch.Sketch{}, map[uint64][]merkle.ID{}}
}

// Add hashes the files of l. It must not run beside any other method.
func (h *Hashed) Add(ctx context.Context, l *Listing, progress work.Progress) (*merkle.Version, error) {
	var mu sync.Mutex
	scanned, err := l.Scan(ctx, Visitor{Piece: func(_ *source.Scratch, p *Piece) error {
		mu.Lock()
		defer mu.Unlock()
		h.chunks[p.ID] = extent{p.path, p.offset, len(p.Data), p.Type}
		return nil
	}}, progress.Start("hashing", l.Size()))
	if err != nil {
		return nil, err
	}
	maps.Copy(h.nodes, scanned.Nodes)
	for id, s := range scanned.Sketches {
		if h.sketches[id] == nil {
			h.sketches[id] = s
			for _, key := range s.Keys() {
				h.byKey[key] = append(h.byKey[key], id)
			}
		}
	}
	return scanned.Version, nil
}

// Node implements [merkle.Nodes].
func (h *Hashed) Node(id merkle.ID) (*merkle.Node, error) { return h.nodes.Node(id) }

// Holds implements source.Source.
func (h *Hashed) Holds(kind merkle.Kind, id merkle.ID) (bool, error) {
	if kind == merkle.KindChunk {
		_, ok := h.chunks[id]
		return ok, nil
	}
	return h.nodes[id] != nil, nil
}

// Read implements source.Source.
func (h *Hashed) Read(_ *source.Scratch, id merkle.ID, buf []byte) (codec.Chunk, error) {
	e, ok := h.chunks[id]
	c := codec.Chunk{Type: e.dtype, Data: work.Sized(buf, e.size)}
	if !ok {
		return c, fault.Errorf(fault.ErrCorrupt, "chunk %s is in none of the files", id.Short())
	}
	file, err := os.Open(e.path)
	if err != nil {
		return c, unreadable(e.path, err)
	}
	defer file.Close()
	if _, err := file.ReadAt(c.Data, e.offset); err != nil || merkle.Sum(c.Data) != id {
		return c, changed(e.path)
	}
	return c, nil
}

// Sketch implements source.Source.
func (h *Hashed) Sketch(tensor merkle.ID) (*sketch.Sketch, error) { return h.sketches[tensor], nil }

// Similar implements source.Source.
func (h *Hashed) Similar(q *sketch.Query, limit int) (best []sketch.Match, err error) {
	const perKey = 64 // so that many alike tensors do not take quadratic time
	for _, key := range q.Keys() {
		for _, id := range h.byKey[key][:min(perKey, len(h.byKey[key]))] {
			if cost := q.Cost(h.sketches[id]); q.Related(cost) {
				best = sketch.Keep(best, sketch.Match{Tensor: id, Cost: cost}, limit)
			}
		}
	}
	return best, nil
}
