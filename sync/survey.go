package sync

import (
	"cmp"
	"context"
	"slices"

	"mstore/internal/chunk"
	"mstore/internal/chunk/sketch"
	"mstore/internal/lib/work"
	"mstore/internal/net/wire"
	"mstore/internal/repo/index"
	"mstore/internal/source"
	"mstore/merkle"
)

// This file has each side's answers about bases. bases.go asks the questions.

// survey has the sender choose a base for each tensor among the versions that both sides hold.
func (p *peer) survey(ctx context.Context, req surveyRequest) (reply surveyReply, err error) {
	if p.repo != nil && len(req.Roots) > 0 {
		if err := p.repo.Catchup(ctx); err != nil {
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
		t, err := merkle.LoadTensor(p.src, ref.ID)
		if err != nil {
			return err
		}
		s, err := p.src.Sketch(ref.ID)
		tensors[i], wanted[i] = t, source.Want(ref.Set, ref.Name, sketch.LabelOf("", t.DType, t.Shape), s)
		return err
	})
	if err != nil {
		return reply, err
	}
	common, err := p.closestRoots(req.Roots, wanted)
	if err != nil {
		return reply, err
	}
	reply.Tensors = make([]baseChoice, len(wanted))
	err = work.Each(ctx, len(wanted), func(_ *none, i int) (err error) {
		reply.Tensors[i], err = p.surveyTensor(tensors[i], wanted[i], common, len(req.Roots) > 0)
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
		reply.Relative = p.nameOf(ctx, wanted[most].Set, wanted[most].Name, p.firstCopy(tensors[most]).Base())
	}
	return reply, nil
}

// closestRoots returns the few of the receiver's roots that the sender holds too
// and that are closest overall. One sketch cannot tell neighbouring training steps apart; many can.
func (p *peer) closestRoots(roots []merkle.ID, wanted []source.Wanted) (common []merkle.ID, err error) {
	const samples, kept = 48, 4
	total := map[merkle.ID]float64{}
	for _, root := range roots[:min(len(roots), maxRoots)] {
		if held, err := p.src.Holds(merkle.KindVersion, root); err != nil {
			return nil, err
		} else if !held {
			continue
		}
		common = append(common, root)
		for i := 0; i < len(wanted); i += len(wanted)/samples + 1 {
			base, err := source.Named(p.src, []merkle.ID{root}, wanted[i])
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

func (p *peer) surveyTensor(t *merkle.Tensor, w source.Wanted, common []merkle.ID, search bool) (s baseChoice, err error) {
	base, err := source.Named(p.src, common, w)
	if base.Tensor != nil {
		s.Base = base.Tensor.ID
	}
	if err != nil || w.Query == nil {
		return s, err
	}
	s.Poor = base.Tensor == nil || !w.Query.Related(base.Cost)
	if search {
		s.Better = p.recipeBase(t, w, base)
	}
	if s.Poor {
		// Of a store's many relatives, the one worth naming is the base that it uses itself.
		if c := p.firstCopy(t); c.Depth > 0 {
			s.Saving = saving(t, w.Query.Alone()-8*float64(c.Stored*c.Type.Width())/float64(c.Size))
		}
	}
	if !s.Poor && (!base.YieldsTo(0) || p.hasRecipeAgainst(t, base)) || !search && p.view != nil {
		return s, nil
	}
	matches, err := p.src.Similar(w.Query, source.Shortlist+1)
	for _, m := range matches {
		if m.Tensor == t.ID || !base.YieldsTo(m.Cost) {
			continue
		}
		if search {
			s.Better = append(s.Better, m.Tensor)
		}
		if s.Poor && p.view == nil {
			s.Saving = max(s.Saving, saving(t, w.Query.Alone()-m.Cost))
		}
	}
	return s, err
}

// recipeBase returns the tensor that t is stored against, if that is by a
// recipe and it is not the chosen base already. No other base comes close to it.
func (p *peer) recipeBase(t *merkle.Tensor, w source.Wanted, chosen source.Base) []merkle.ID {
	const searched = 64
	c := p.firstCopy(t)
	if !chunk.HasRecipe(c.Method) || c.Base() == chosen.Chunk(0) {
		return nil
	}
	matches, _ := p.src.Similar(w.Query, searched)
	for _, m := range matches {
		if base, err := merkle.LoadTensor(p.src, m.Tensor); err == nil && (source.Base{Tensor: base}).Chunk(0) == c.Base() {
			return []merkle.ID{m.Tensor}
		}
	}
	return nil
}

// hasRecipeAgainst reports whether t is stored by a recipe against base.
func (p *peer) hasRecipeAgainst(t *merkle.Tensor, base source.Base) bool {
	c := p.firstCopy(t)
	return chunk.HasRecipe(c.Method) && c.Base() == base.Chunk(0)
}

// firstCopy returns how a store keeps the tensor's first chunk, or a zero Copy.
func (p *peer) firstCopy(t *merkle.Tensor) *index.Copy {
	if p.view == nil {
		return &index.Copy{}
	}
	c, err := p.view.Shallowest(source.Base{Tensor: t}.Chunk(0))
	if err != nil {
		return &index.Copy{}
	}
	return c
}

// saving turns bits per value into bytes of a tensor.
func saving(t *merkle.Tensor, bits float64) int64 {
	values := 1.0
	for _, dim := range t.Shape {
		values *= float64(dim)
	}
	return int64(max(0, min(values*bits/8, float64(t.Size))))
}

func (p *peer) sketches(_ context.Context, req idList) (blobList, error) {
	return blobsOf(req.IDs, func(id merkle.ID) ([]byte, error) {
		s, err := p.src.Sketch(id)
		if s == nil {
			return nil, err
		}
		return s.Encode(), err
	})
}

// match has the receiver look for relatives of the sender's tensors.
func (p *peer) match(ctx context.Context, req matchRequest) (reply matchReply, err error) {
	reply.Tensors = make([]relatives, len(req.Sketches))
	err = work.Each(ctx, len(req.Sketches), func(s *sketch.Sketch, i int) error {
		if len(req.Sketches[i]) == 0 {
			return nil
		}
		if err := s.Decode(req.Sketches[i]); err != nil {
			return wire.Violation("%v", err)
		}
		q := s.Query()
		matches, err := p.src.Similar(q, source.Shortlist)
		for _, m := range matches {
			reply.Tensors[i].Relatives = append(reply.Tensors[i].Relatives, m.Tensor)
			reply.Tensors[i].Gain = float32(q.Alone() - matches[0].Cost)
		}
		return err
	})
	if err != nil || len(reply.Tensors) == 0 || len(reply.Tensors[0].Relatives) == 0 {
		return reply, err
	}
	if t, err := merkle.LoadTensor(p.src, reply.Tensors[0].Relatives[0]); err == nil {
		reply.Relative = p.nameOf(ctx, req.Set, req.Name, source.Base{Tensor: t}.Chunk(0))
	}
	return reply, nil
}
