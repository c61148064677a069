package estimate

import (
	"maps"
	"slices"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/sketch"
	"mstore/internal/lib/fault"
	"mstore/internal/repo"
	"mstore/internal/repo/index"
	"mstore/merkle"
)

// unwritten is the target that stands for a new store. It has the outlines of the listings so
// far, and reads chunks from their files. As the IDs are made up, it checks none.
type unwritten struct {
	*sketch.Table
	merkle.NodeMap
	roots  []merkle.ID // of each listing
	chunks map[merkle.ID]place
	bases  chunk.BaseCache
}

// A place is where a chunk was first seen, and how it would be stored.
type place struct {
	listing int
	tensor  *tensor // nil for other bytes
	index   int
	base    merkle.ID
	depth   uint8
	level   uint8
}

func newUnwritten() *unwritten {
	return &unwritten{Table: sketch.NewTable(), NodeMap: merkle.NodeMap{}, chunks: map[merkle.ID]place{}}
}

// add takes in a listing that has been estimated.
func (u *unwritten) add(a *addition) {
	listing := len(u.roots)
	u.roots = append(u.roots, a.version.Root)
	maps.Copy(u.NodeMap, a.nodes)
	for _, it := range a.others {
		u.chunks[it.ID] = place{listing: listing}
	}
	for _, t := range a.tensors {
		if t.repeats {
			continue
		}
		t.Plan = nil // it holds on to the search's cache
		u.Insert(t.tree.ID, t.sketch)
		for i, c := range t.tree.Chunks {
			p := place{listing: listing, tensor: t, index: i}
			u.link(&p)
			u.chunks[c.ID] = p
		}
	}
}

// link chooses the chunk's base as a store's policy would. A chain ends at a derived copy here.
func (u *unwritten) link(p *place) {
	t := p.tensor
	chain, _ := u.Chain(t.base.Chunk(p.index))
	if chain == nil || !chunk.UsesBase(t.outcome.method) || chunk.Derived(t.outcome.method) {
		return
	}
	size := t.tree.Chunks[p.index].Size
	back, level := repo.Skip(chain, int(t.outcome.near*float64(size)), size)
	p.base, p.depth, p.level = chain[back].ID, chain[back].Depth+1, level
}

// Chain is as [repo.View.Chain], with estimated sizes. It is nil for a chunk that is of no tensor.
func (u *unwritten) Chain(id merkle.ID) (chain []index.Copy, err error) {
	for p := u.chunks[id]; p.tensor != nil; p = u.chunks[p.base] {
		var c index.Copy
		c.ID, c.Size = p.tensor.tree.Chunks[p.index].ID, p.tensor.tree.Chunks[p.index].Size
		c.Stored, c.Method = int(p.tensor.outcome.ratio*float64(c.Size)), p.tensor.outcome.method
		c.Depth, c.Skip = p.depth, p.level
		chain = append(chain, c)
	}
	return chain, nil
}

// basisOf returns the listing that most of an addition rests on, or -1 if under a tenth rests on any.
func (u *unwritten) basisOf(a *addition) int {
	if len(u.roots) == 0 {
		return -1
	}
	bytes := make([]int64, len(u.roots))
	for _, it := range a.heldOthers {
		bytes[u.chunks[it.ID].listing] += int64(it.weight)
	}
	for _, t := range a.tensors {
		switch {
		case t.Size == 0 || t.twin != nil:
		case t.repeats:
			bytes[u.chunks[t.tree.Chunks[0].ID].listing] += t.Size
		case chunk.Derived(t.outcome.method):
			bytes[slices.Index(u.roots, a.source)] += t.Size
		case chunk.UsesBase(t.outcome.method) && t.base.Tensor != nil:
			bytes[u.chunks[t.base.Chunk(0)].listing] += t.Size
		}
	}
	most := slices.Max(bytes)
	if most <= a.listing.Size()/10 {
		return -1
	}
	return slices.Index(bytes, most)
}

// BaseCache implements source.Source.
func (u *unwritten) BaseCache() *chunk.BaseCache { return &u.bases }

// Holds implements source.Source.
func (u *unwritten) Holds(kind merkle.Kind, id merkle.ID) (bool, error) {
	if kind == merkle.KindChunk {
		_, ok := u.chunks[id]
		return ok, nil
	}
	return u.NodeMap[id] != nil, nil
}

// Read implements source.Source.
func (u *unwritten) Read(s *chunk.Scratch, id merkle.ID, buf []byte) (codec.Chunk, error) {
	return u.ReadUnchecked(s, id, buf)
}

// ReadUnchecked implements source.Source.
func (u *unwritten) ReadUnchecked(_ *chunk.Scratch, id merkle.ID, buf []byte) (codec.Chunk, error) {
	p := u.chunks[id]
	if p.tensor == nil {
		return codec.Chunk{Data: buf[:0]}, fault.Errorf(fault.ErrCorrupt, "chunk %s is in none of the tensors", id.Short())
	}
	return p.tensor.ReadChunk(p.index, buf)
}
