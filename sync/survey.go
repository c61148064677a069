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
	copies  storedCopies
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
	methods := listedMethods(req.Methods)
	reply.Tensors = make([]baseChoice, len(wanted))
	err = work.Each(ctx, len(wanted), func(_ *none, i int) (err error) {
		reply.Tensors[i], err = f.surveyTensor(tensors[i], wanted[i], common, len(req.Roots) > 0)
		f.weighSource(&reply.Tensors[i], tensors[i], wanted[i].Query, methods)
		return err
	})
	if err != nil || len(wanted) == 0 {
		return reply, err
	}
	reply.Relative = f.nameRelative(ctx, reply.Tensors, wanted, tensors)
	if len(req.Roots) == 0 || !readsDerived(methods) {
		return reply, nil
	}
	reply.Derives = len(common) > 0
	err = f.nameCopies(ctx, &reply, tensors, methods)
	return reply, err
}

// nameRelative returns the version that the greatest of the savings rests on, or "".
func (f baseFinder) nameRelative(ctx context.Context, choices []baseChoice, wanted []source.Wanted, tensors []*merkle.Tensor) string {
	most := 0
	for i, c := range choices {
		if c.Saving > choices[most].Saving {
			most = i
		}
	}
	if choices[most].Saving == 0 {
		return ""
	}
	first := f.history.firstCopy(tensors[most])
	if !chunk.Derived(first.Method) {
		return f.history.nameOf(ctx, wanted[most].Set, wanted[most].Name, first.Base())
	}
	// A source's tensors have other names, and its other copies share some of them.
	const samples = 16
	bases := map[merkle.ID]bool{first.Base(): true}
	for i := 0; i < len(tensors); i += len(tensors)/samples + 1 {
		if c := f.history.firstCopy(tensors[i]); chunk.Derived(c.Method) {
			bases[c.Base()] = true
		}
	}
	return f.history.nameOfHolder(ctx, bases)
}

// heldRoots returns those of the receiver's roots that src holds too.
func heldRoots(src source.Source, roots []merkle.ID) (common []merkle.ID, err error) {
	for _, root := range roots[:min(len(roots), maxRoots)] {
		held, err := src.Holds(merkle.KindVersion, root)
		if err != nil {
			return nil, err
		}
		if held {
			common = append(common, root)
		}
	}
	return common, nil
}

// closestRoots returns the few of the receiver's roots that the sender holds too
// and that are closest overall. One sketch cannot tell neighbouring training steps apart; many can.
func (f baseFinder) closestRoots(roots []merkle.ID, wanted []source.Wanted) (common []merkle.ID, err error) {
	const samples, kept = 48, 4
	total := map[merkle.ID]float64{}
	common, err = heldRoots(f.src, roots)
	if err != nil {
		return nil, err
	}
	for _, root := range common {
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

// weighSource says what the source of a tensor that is stored as a derived copy would save, if it has no good base.
func (f baseFinder) weighSource(choice *baseChoice, t *merkle.Tensor, q *sketch.Query, methods chunk.Methods) {
	if !choice.Poor && !choice.Base.IsZero() {
		return
	}
	c := f.history.firstCopy(t)
	if !chunk.Derived(c.Method) {
		return
	}
	choice.Poor, choice.Saving = true, 0
	if !methods.Allow(c.Method) {
		return
	}
	alone := t.Size * 9 / 10 // quantised values hardly shrink
	if q != nil && c.Type.IsFloat() {
		alone = saving(t, q.Alone())
	}
	choice.Saving = max(0, alone-int64(float64(t.Size)*float64(c.Stored)/float64(c.Size)))
}

// recipeBase returns the tensor that t is stored against, if that is by a
// recipe and it is not the chosen base already. No other base comes close to it.
func (f baseFinder) recipeBase(t *merkle.Tensor, w source.Wanted, chosen source.Base) []merkle.ID {
	const searched = 64
	c := f.history.firstCopy(t)
	if !chunk.HasRecipe(c.Method) || chunk.Derived(c.Method) || c.Base() == chosen.Chunk(0) {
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
