package sync

import (
	"cmp"
	"context"
	"slices"

	"mstore/internal/chunk"
	"mstore/internal/chunk/sketch"
	"mstore/internal/lib/work"
	"mstore/internal/net/wire"
	"mstore/internal/source"
	"mstore/merkle"
)

// A baseAdviser answers one side's part of the questions about bases, which bases.go asks.
type baseAdviser interface {
	survey(context.Context, surveyRequest) (surveyReply, error)
	sketches(context.Context, idList) (blobList, error)
	match(context.Context, matchRequest) (matchReply, error)
}

// A baseFinder is the baseAdviser of a source.
type baseFinder struct {
	src     source.Source
	history history
}

// survey has the sender choose a base for each tensor among the versions that both sides hold.
func (f baseFinder) survey(ctx context.Context, req surveyRequest) (reply surveyReply, err error) {
	if len(req.Roots) > 0 {
		if err := f.history.catchUp(ctx); err != nil {
			return reply, err
		}
	}
	seen := make(map[merkle.ID]bool, len(req.Tensors))
	for _, ref := range req.Tensors {
		if seen[ref.ID] {
			return reply, wire.Violation("it asks about a tensor twice") // each would be loaded anew
		}
		seen[ref.ID] = true
	}
	wanted, tensors := make([]source.Wanted, len(req.Tensors)), make([]*merkle.Tensor, len(req.Tensors))
	err = work.Each(ctx, len(wanted), func(_ *none, i int) error {
		ref := req.Tensors[i]
		t, err := merkle.LoadTensor(f.src, ref.ID)
		if err != nil {
			return err
		}
		s, err := f.src.Sketch(ref.ID)
		tensors[i], wanted[i] = t, source.Want(ref.Set, ref.Name, sketch.LabelOf("", t.DType, t.Shape), s)
		return err
	})
	if err != nil {
		return reply, err
	}
	common, err := f.closestRoots(req.Roots, wanted)
	if err != nil {
		return reply, err
	}
	reply.Tensors = make([]baseChoice, len(wanted))
	err = work.Each(ctx, len(wanted), func(_ *none, i int) (err error) {
		reply.Tensors[i], err = f.surveyTensor(tensors[i], wanted[i], common, len(req.Roots) > 0)
		return err
	})
	if err != nil || len(wanted) == 0 {
		return reply, err
	}
	most := 0
	for i, s := range reply.Tensors {
		if s.Saving > reply.Tensors[most].Saving {
			most = i
		}
	}
	if reply.Tensors[most].Saving > 0 {
		reply.Relative = f.history.nameOf(ctx, wanted[most].Set, wanted[most].Name, f.history.firstCopy(tensors[most]).Base())
	}
	return reply, nil
}

// closestRoots returns the few of the receiver's roots that the sender holds too
// and that are closest overall. One sketch cannot tell neighbouring training steps apart; many can.
func (f baseFinder) closestRoots(roots []merkle.ID, wanted []source.Wanted) (common []merkle.ID, err error) {
	const samples, kept = 48, 4
	total := map[merkle.ID]float64{}
	for _, root := range roots[:min(len(roots), maxRoots)] {
		if held, err := f.src.Holds(merkle.KindVersion, root); err != nil {
			return nil, err
		} else if !held {
			continue
		}
		common = append(common, root)
		for i := 0; i < len(wanted); i += len(wanted)/samples + 1 {
			base, err := source.Named(f.src, []merkle.ID{root}, wanted[i])
			if err != nil {
				return nil, err
			}
			if q := wanted[i].Query; q != nil && base.Tensor != nil {
				total[root] += base.Cost - q.Alone()
			}
		}
	}
	slices.SortStableFunc(common, func(a, b merkle.ID) int { return cmp.Compare(total[a], total[b]) })
	return common[:min(len(common), kept)], nil
}

func (f baseFinder) surveyTensor(t *merkle.Tensor, w source.Wanted, common []merkle.ID, search bool) (s baseChoice, err error) {
	base, err := source.Named(f.src, common, w)
	if base.Tensor != nil {
		s.Base = base.Tensor.ID
	}
	if err != nil || w.Query == nil {
		return s, err
	}
	s.Poor = base.Tensor == nil || !w.Query.Related(base.Cost)
	if search {
		s.Better = f.recipeBase(t, w, base)
	}
	if s.Poor {
		// Of a store's many relatives, the one worth naming is the base that it uses itself.
		if c := f.history.firstCopy(t); c.Depth > 0 {
			s.Saving = saving(t, w.Query.Alone()-8*float64(c.Stored*c.Type.Width())/float64(c.Size))
		}
	}
	if !s.Poor && (!base.YieldsTo(0) || f.hasRecipeAgainst(t, base)) || !search && f.history.choseBases() {
		return s, nil
	}
	matches, err := f.src.Similar(w.Query, source.Shortlist+1)
	for _, m := range matches {
		if m.Tensor == t.ID || !base.YieldsTo(m.Cost) {
			continue
		}
		if search {
			s.Better = append(s.Better, m.Tensor)
		}
		if s.Poor && !f.history.choseBases() {
			s.Saving = max(s.Saving, saving(t, w.Query.Alone()-m.Cost))
		}
	}
	return s, err
}

// recipeBase returns the tensor that t is stored against, if that is by a
// recipe and it is not the chosen base already. No other base comes close to it.
func (f baseFinder) recipeBase(t *merkle.Tensor, w source.Wanted, chosen source.Base) []merkle.ID {
	const searched = 64
	c := f.history.firstCopy(t)
	if !chunk.HasRecipe(c.Method) || c.Base() == chosen.Chunk(0) {
		return nil
	}
	matches, _ := f.src.Similar(w.Query, searched)
	for _, m := range matches {
		if base, err := merkle.LoadTensor(f.src, m.Tensor); err == nil && (source.Base{Tensor: base}).Chunk(0) == c.Base() {
			return []merkle.ID{m.Tensor}
		}
	}
	return nil
}

// hasRecipeAgainst reports whether t is stored by a recipe against base.
func (f baseFinder) hasRecipeAgainst(t *merkle.Tensor, base source.Base) bool {
	c := f.history.firstCopy(t)
	return chunk.HasRecipe(c.Method) && c.Base() == base.Chunk(0)
}

// saving turns bits per value into bytes of a tensor.
func saving(t *merkle.Tensor, bits float64) int64 {
	values := 1.0
	for _, dim := range t.Shape {
		values *= float64(dim)
	}
	return int64(max(0, min(values*bits/8, float64(t.Size))))
}

func (f baseFinder) sketches(_ context.Context, req idList) (blobList, error) {
	return blobsOf(req.IDs, func(id merkle.ID) ([]byte, error) {
		s, err := f.src.Sketch(id)
		if s == nil {
			return nil, err
		}
		return s.Encode(), err
	})
}

// match has the receiver look for relatives of the sender's tensors.
func (f baseFinder) match(ctx context.Context, req matchRequest) (reply matchReply, err error) {
	reply.Tensors = make([]relatives, len(req.Sketches))
	err = work.Each(ctx, len(req.Sketches), func(s *sketch.Sketch, i int) error {
		if len(req.Sketches[i]) == 0 {
			return nil
		}
		if err := s.Decode(req.Sketches[i]); err != nil {
			return wire.Violation("%v", err)
		}
		q := s.Query()
		matches, err := f.src.Similar(q, source.Shortlist)
		for _, m := range matches {
			reply.Tensors[i].Relatives = append(reply.Tensors[i].Relatives, m.Tensor)
			reply.Tensors[i].Gain = float32(q.Alone() - matches[0].Cost)
		}
		return err
	})
	if err != nil || len(reply.Tensors) == 0 || len(reply.Tensors[0].Relatives) == 0 {
		return reply, err
	}
	if t, err := merkle.LoadTensor(f.src, reply.Tensors[0].Relatives[0]); err == nil {
		reply.Relative = f.history.nameOf(ctx, req.Set, req.Name, source.Base{Tensor: t}.Chunk(0))
	}
	return reply, nil
}
