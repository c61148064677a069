package estimate

import (
	"fmt"
	"slices"

	"mstore/internal/chunk"
	"mstore/internal/chunk/predict"
	"mstore/internal/chunk/sketch"
	"mstore/internal/derive"
	"mstore/internal/lib/work"
	"mstore/internal/repo/pack"
	"mstore/internal/source"
	"mstore/merkle"
)

// This file builds a listing's outline: a tree whose chunks have made-up IDs. Tensors that
// begin and end alike get the same ones, and the sample then checks that they are identical.
// One that begins as a tensor in a real store does takes that one's IDs.

// A tensor is one of a listing's.
type tensor struct {
	*derive.Tensor
	tree   *merkle.Tensor
	sketch *sketch.Sketch
	base   source.Base
	bits   float64 // a value, by its sketch

	repeats   bool    // it seems to be identical to a tensor that the target has, or to twin
	twin      *tensor // an earlier one of the same listing
	mayDerive bool    // add would seek a recipe for it
	sought    bool
	outcome   *outcome // of one of its chunks, or of a chunk like them
}

// The sorts of chunk that are sampled apart.
const (
	sortAlone = iota
	sortDelta
	sortDerived
	sortRepeated
	sortOther
	sortCount
)

func (t *tensor) sort() int {
	switch {
	case t.repeats:
		return sortRepeated
	case t.Plan != nil, t.mayDerive && !t.sought && t.Need == derive.HasNoBase:
		return sortDerived
	case t.Need != derive.HasNoBase && t.base.Tensor != nil:
		return sortDelta
	}
	return sortAlone
}

func (a *addition) outline() error {
	a.version = &merkle.Version{Scheme: a.listing.Scheme()}
	var stretches []*stretch
	for _, in := range a.listing.Inputs() {
		_, file, _ := a.listing.Find(in.Name)
		var offset int64
		for _, t := range file.Tensors {
			stretches = append(stretches, &stretch{Input: in, offset: offset, size: t.Offset - offset})
			offset = t.Offset + t.Size
			target := predict.Target{Set: file.Set, Name: t.Names[0], DType: t.DType, Shape: t.Shape, Size: t.Size, Data: in.Section(a.ctx, t.Offset, t.Size)}
			tree := &merkle.Tensor{DType: t.DType, Shape: t.Shape, Size: t.Size}
			a.tensors = append(a.tensors, &tensor{Tensor: &derive.Tensor{Target: target}, tree: tree})
			a.name(file.Set, t.Names, tree)
		}
		stretches = append(stretches, &stretch{Input: in, offset: offset, size: in.Size - offset})
	}
	err := work.Each(a.ctx, len(a.tensors), func(s *chunk.Scratch, i int) error { return a.inspect(s, a.tensors[i]) })
	if err != nil {
		return err
	}
	if a.nodes, err = merkle.Build(a.version); err != nil {
		return err
	}
	if err := a.findRepeats(); err != nil {
		return err
	}
	a.decideOnSearch()
	return a.cutOthers(stretches)
}

// name enters a tensor in its set.
func (a *addition) name(set string, names []string, tree *merkle.Tensor) {
	v := a.version
	i := slices.IndexFunc(v.Sets, func(s merkle.Set) bool { return s.Name == set })
	if i < 0 {
		i, v.Sets = len(v.Sets), append(v.Sets, merkle.Set{Name: set})
	}
	for _, name := range names {
		v.Sets[i].Tensors = append(v.Sets[i].Tensors, merkle.Named{Name: name, Tensor: tree})
	}
}

// inspect reads a tensor's first chunk, finds its base, and gives its chunks their IDs.
func (a *addition) inspect(s *chunk.Scratch, t *tensor) error {
	defer a.meter.Add(t.Size)
	if t.Size == 0 {
		return nil
	}
	first, err := t.ReadChunk(0, s.Plain)
	s.Plain = first.Data
	if err != nil {
		return err
	}
	t.sketch = sketch.New(t.Label(), first)
	wanted := source.Want(t.Set, t.Name, t.Label(), t.sketch)
	if t.base, err = source.Find(a.to, a.hints, wanted); err != nil {
		return err
	}
	t.Need = derive.NeedOf(t.Tensor, wanted.Query, t.base)
	if t.base.Tensor != nil {
		t.Base, t.bits = t.base.Tensor.ID, t.base.Cost
	} else if wanted.Query != nil {
		t.bits = wanted.Query.Alone()
	}
	if _, madeUp := a.to.(*unwritten); !madeUp {
		t.tree.Chunks, err = a.storedChunks(t, wanted.Query, merkle.Chunk{ID: merkle.Sum(first.Data), Size: len(first.Data)})
	}
	if t.tree.Chunks != nil || err != nil {
		return err
	}
	return t.makeUpIDs(first.Data)
}

// storedChunks returns the chunks of a real store's tensor that has t's shape and first chunk, or nil.
func (a *addition) storedChunks(t *tensor, q *sketch.Query, first merkle.Chunk) ([]merkle.Chunk, error) {
	held, err := a.to.Holds(merkle.KindChunk, first.ID)
	if !held {
		return nil, err
	}
	if int64(first.Size) == t.Size {
		return []merkle.Chunk{first}, nil
	}
	matches, err := a.to.Similar(q, source.Shortlist)
	for _, m := range append([]sketch.Match{{Tensor: t.Base}}, matches...) {
		if m.Tensor.IsZero() {
			continue
		}
		stored, err := merkle.LoadTensor(a.to, m.Tensor)
		if err == nil && stored.Size == t.Size && slices.Equal(stored.Shape, t.Shape) && stored.Chunks[0] == first {
			return stored.Chunks, nil
		}
	}
	return nil, err
}

func (t *tensor) makeUpIDs(first []byte) error {
	const tailSize = 4 << 10
	tail := make([]byte, min(tailSize, t.Size-int64(len(first))))
	if len(tail) > 0 {
		if n, err := t.Data.ReadAt(tail, t.Size-int64(len(tail))); n < len(tail) {
			return err
		}
	}
	fingerprint := fmt.Sprint(t.DType, t.Shape, pack.Checksum(first), pack.Checksum(tail))
	cut := int64(len(first))
	for offset := int64(0); offset < t.Size; offset += cut {
		id := merkle.Sum(fmt.Append(nil, fingerprint, "+", offset))
		t.tree.Chunks = append(t.tree.Chunks, merkle.Chunk{ID: id, Size: int(min(cut, t.Size-offset))})
	}
	return nil
}

func (a *addition) findRepeats() (err error) {
	seen := map[merkle.ID]*tensor{}
	for _, t := range a.tensors {
		t.repeats, err = a.to.Holds(merkle.KindTensor, t.tree.ID)
		if err != nil {
			return err
		}
		if t.twin = seen[t.tree.ID]; t.twin != nil {
			t.repeats = true
		} else {
			seen[t.tree.ID] = t
		}
	}
	return nil
}

// countTree adds the new nodes and sketches, and each tensor's entry in its file's node, which an outline lacks.
func (a *addition) countTree() error {
	const fileEntry = 40
	footprint := func(key pack.Key, data []byte) float64 {
		return float64((&pack.Entry{Key: key, Stored: len(data)}).Footprint())
	}
	for id, n := range a.nodes {
		held, err := a.to.Holds(n.Kind, id)
		if err != nil {
			return err
		}
		if !held && n.Kind != merkle.KindVersion && len(n.Entries) > 0 {
			a.stored += footprint(pack.NodeKey(id), n.Encode())
		}
	}
	for _, t := range a.tensors {
		if !t.repeats && t.sketch != nil {
			a.stored += footprint(pack.SketchKey(t.tree.ID), t.sketch.Encode())
		}
	}
	if a.stored > 0 {
		a.stored += float64(fileEntry * len(a.tensors))
	}
	return nil
}
