package optimize

import (
	"bytes"
	"slices"
	"sync"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/predict"
	"mstore/internal/derive"
	"mstore/internal/lib/work"
	"mstore/internal/repo/pack"
	"mstore/internal/upkeep"
	"mstore/merkle"
)

// This file finds the versions that follow from another, which add could not know of: it
// came later, or the version was imported or received, or the store had format 1.

// A sourceSearch goes through the versions, the newest first, so that older ones stay the sources.
type sourceSearch struct {
	*run
	library *derive.Library

	mu      sync.Mutex
	entries map[merkle.ID]pack.Entry // the copy of each chunk that is to stay
	users   map[merkle.ID]int        // how many of those have a chunk as a base
	fresh   map[merkle.ID]bool       // the chunks that this search has predicted
}

func (x *run) findSources(roots []merkle.ID) error {
	methods := chunk.MethodsOf(x.view.Repo().Format())
	if !slices.ContainsFunc(chunk.Predictors(), func(p predict.Predictor) bool { return p.Derive != nil && methods.Allow(p.Method) }) {
		return nil
	}
	s := &sourceSearch{run: x, entries: map[merkle.ID]pack.Entry{}, users: map[merkle.ID]int{}, fresh: map[merkle.ID]bool{}}
	s.library = derive.NewLibrary(x.view, func() ([]merkle.ID, error) { return roots, nil })
	var total int64
	for _, root := range roots {
		size, err := s.readCopies(root)
		if err != nil {
			return err
		}
		total += size
	}
	meter := x.Progress.Start("seeking sources", total)
	for _, root := range slices.Backward(roots) {
		if x.Roots != nil && !x.Roots[root] {
			continue
		}
		v, err := merkle.Load(x.view, root)
		if err == nil {
			err = s.improve(v, methods)
		}
		if err != nil {
			return err
		}
		meter.Add(v.Size())
	}
	return nil
}

// readCopies notes how a version's chunks are stored. It returns the version's size if the run works on it.
func (s *sourceSearch) readCopies(root merkle.ID) (size int64, err error) {
	v, err := merkle.Load(s.view, root)
	if err != nil {
		return 0, err
	}
	for _, f := range v.Files {
		for _, c := range f.Chunks() {
			if _, known := s.entries[c.ID]; known {
				continue
			}
			chain, err := s.view.Chain(c.ID)
			if err != nil {
				return 0, err
			}
			for _, link := range chain {
				if _, known := s.entries[link.ID]; !known {
					s.setEntry(link.Entry)
				}
			}
		}
	}
	if s.Roots != nil && !s.Roots[root] {
		return 0, s.ctx.Err()
	}
	return v.Size(), s.ctx.Err()
}

func (s *sourceSearch) setEntry(e pack.Entry) {
	old := s.entries[e.ID]
	for _, base := range old.Bases() {
		s.users[base]--
	}
	for _, base := range e.Bases() {
		s.users[base]++
	}
	s.entries[e.ID] = e
}

// open reports whether a chunk may get a predicted copy. That lies deeper, so nothing may rest on the chunk.
func (s *sourceSearch) open(id merkle.ID) bool {
	e := s.entries[id]
	return s.users[id] == 0 && !chunk.HasRecipe(e.Method) && (e.Depth == 0 || e.Work() == chunk.DenseWork)
}

func (s *sourceSearch) improve(v *merkle.Version, methods chunk.Methods) error {
	tensors := map[merkle.ID]*merkle.Tensor{}
	for _, set := range v.Sets {
		for _, t := range set.Tensors {
			tensors[t.ID] = t.Tensor
		}
	}
	targets := derive.TargetsOf(s.view, v)
	var open int64
	for _, t := range targets {
		t.Need = s.needOf(tensors[t.ID])
		if t.Need != derive.NoNeed {
			open += t.Size
		}
	}
	const worthASearch = 64 // one part in so many of the version
	if open <= v.Size()/worthASearch {
		return nil
	}
	source, err := derive.Find(s.ctx, s.view, derive.Request{Targets: targets, Library: s.library, Self: v.Root, Methods: methods})
	if err != nil || source.IsZero() {
		return err
	}
	return s.predictAll(slices.DeleteFunc(targets, func(t *derive.Tensor) bool { return t.Plan == nil }), tensors)
}

func (s *sourceSearch) needOf(t *merkle.Tensor) derive.Need {
	need := derive.NoNeed
	for _, c := range t.Chunks {
		if e := s.entries[c.ID]; !s.open(c.ID) {
			continue
		} else if e.Depth == 0 || !e.Type.IsFloat() {
			return derive.HasNoBase
		}
		need = derive.MayGain
	}
	return need
}

// predictAll writes the predicted copies that are smaller. A dry run tries the middle chunk of each tensor.
func (s *sourceSearch) predictAll(planned []*derive.Tensor, tensors map[merkle.ID]*merkle.Tensor) error {
	type part struct {
		*derive.Tensor
		index, standsFor int
	}
	var parts []part
	for _, t := range planned {
		chunks := len(tensors[t.ID].Chunks)
		if s.DryRun {
			parts = append(parts, part{t, chunks / 2, chunks})
			continue
		}
		for i := range chunks {
			parts = append(parts, part{t, i, 1})
		}
	}
	improved := map[*derive.Tensor]bool{}
	err := work.Each(s.ctx, len(parts), func(scratch *chunk.Scratch, i int) error {
		p := parts[i]
		d, err := s.draft(scratch, tensors[p.ID].Chunks[p.index].ID, p.Tensor, p.index)
		if d.payload == nil {
			return err
		}
		s.mu.Lock()
		gain := s.adopt(d.Entry)
		s.saved += float64(gain) * float64(p.standsFor)
		if gain > 0 {
			improved[p.Tensor] = true
		}
		s.mu.Unlock()
		if gain == 0 || s.DryRun {
			return nil
		}
		return s.sink.putPredicted(scratch, d, p.Plan.Recipe)
	})
	s.derived += len(improved)
	return err
}

// draft returns one without a payload if the chunk cannot be predicted.
func (s *sourceSearch) draft(scratch *chunk.Scratch, id merkle.ID, t *derive.Tensor, index int) (draft, error) {
	s.mu.Lock()
	open := s.open(id)
	s.mu.Unlock()
	if !open {
		return draft{}, nil
	}
	plain, err := s.view.Read(scratch, id, scratch.Plain)
	scratch.Plain = plain.Data
	if err != nil {
		return draft{}, err
	}
	plain.Type = codec.TypeOf(t.DType)
	e, payload, err := s.view.Predict(scratch, id, plain, t.Plan, index, t.Start(index))
	e.CRC = pack.Checksum(payload)
	return draft{e, bytes.Clone(payload)}, err
}

// adopt makes e the copy that is to stay, if it is clearly smaller, and returns what that saves.
// A base that has just been predicted itself will lie deeper than e says, so it is none.
func (s *sourceSearch) adopt(e pack.Entry) (gain int64) {
	old := s.entries[e.ID]
	unfit := func(base merkle.ID) bool { return base == e.ID || s.fresh[base] }
	if !s.open(e.ID) || slices.ContainsFunc(e.Bases(), unfit) || !chunk.WorthARecipe(e.Footprint(), old.Footprint()) {
		return 0
	}
	s.setEntry(e)
	s.fresh[e.ID], s.chosen[e.ID] = true, upkeep.Choice{CRC: e.CRC, Depth: e.Depth}
	return old.Footprint() - e.Footprint()
}
