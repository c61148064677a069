package source

import (
	"errors"
	"math"

	"mstore/internal/chunk/sketch"
	"mstore/internal/lib/fault"
	"mstore/merkle"
)

// Shortlist is how many relatives of a tensor are considered as its base.
const Shortlist = 4

// A Wanted is a tensor in need of a base.
type Wanted struct {
	Set, Name string
	Label     sketch.Label
	Query     *sketch.Query // nil if the tensor is too small for a sketch
	// Counterparts are tensors to try if no version has one of the same name.
	Counterparts []merkle.ID
}

// Want describes a tensor, whose sketch may be nil.
func Want(set, name string, label sketch.Label, s *sketch.Sketch) Wanted {
	w := Wanted{Set: set, Name: name, Label: label}
	if s != nil {
		w.Query = s.Query()
	}
	return w
}

// A Base is a tensor to make deltas against. The zero Base means none.
type Base struct {
	Tensor *merkle.Tensor
	Cost   float64 // estimated bits per value
}

// Chunk returns the base of a tensor's chunk i, or the zero ID.
func (b Base) Chunk(i int) merkle.ID {
	if b.Tensor == nil || i >= len(b.Tensor.Chunks) {
		return merkle.ID{}
	}
	return b.Tensor.Chunks[i].ID
}

// YieldsTo reports whether a candidate of the given cost should replace b. A sketch
// is a small sample, so a base that was named first stays unless clearly beaten.
func (b Base) YieldsTo(cost float64) bool { return b.Tensor == nil || cost < 0.98*b.Cost-0.08 }

// Named returns the best of the tensors that have w's name in the given
// versions, favouring the earlier ones. Versions that cannot be read are passed over.
func Named(src Source, roots []merkle.ID, w Wanted) (best Base, err error) {
	unreadable := func(err error) bool { return errors.Is(err, fault.ErrCorrupt) || errors.Is(err, fault.ErrTooNew) }
	var candidates []merkle.ID
	for _, root := range roots {
		id, err := merkle.Lookup(src, root, w.Set, w.Name)
		if err != nil && !unreadable(err) {
			return Base{}, err
		}
		if err == nil && !id.IsZero() {
			candidates = append(candidates, id)
		}
	}
	if candidates == nil {
		candidates = w.Counterparts
	}
	for _, id := range candidates {
		found, err := weigh(src, id, w)
		if err != nil && !unreadable(err) {
			return Base{}, err
		}
		if found.Tensor != nil && best.YieldsTo(found.Cost) {
			best = found
		}
	}
	return best, nil
}

// weigh returns the tensor as a base for w, if their shapes and dtypes go together.
func weigh(src Source, id merkle.ID, w Wanted) (Base, error) {
	t, err := merkle.LoadTensor(src, id)
	if err != nil || sketch.LabelOf("", t.DType, t.Shape).Class != w.Label.Class {
		return Base{}, err
	}
	if w.Query == nil {
		return Base{Tensor: t}, nil
	}
	s, err := src.Sketch(id)
	cost := math.Inf(1)
	if s != nil {
		cost = w.Query.Cost(s)
	}
	// Even a poor base is worth the codec's trial, which sees more than a sketch does.
	return Base{t, min(cost, w.Query.Alone())}, err
}

// Find returns the best base for w: by name in the hinted versions, or by
// content anywhere in src.
func Find(src Source, hints []merkle.ID, w Wanted) (Base, error) {
	best, err := Named(src, hints, w)
	if err != nil || w.Query == nil || !best.YieldsTo(0) {
		return best, err
	}
	matches, err := src.Similar(w.Query, Shortlist)
	if err != nil || len(matches) == 0 || !best.YieldsTo(matches[0].Cost) {
		return best, err
	}
	t, err := merkle.LoadTensor(src, matches[0].Tensor)
	if errors.Is(err, fault.ErrCorrupt) {
		return best, nil
	}
	return Base{t, matches[0].Cost}, err
}
