package optimize

import (
	"cmp"
	"slices"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/predict"
	"mstore/merkle"
)

// A finder is a predictor during one run.
type finder struct {
	predict.Predictor
	predict.Finder
}

func newFinders() (finders []finder) {
	for _, p := range chunk.Predictors() {
		if p.NewFinder != nil {
			finders = append(finders, finder{p, p.NewFinder()})
		}
	}
	return finders
}

// fitAll tries each predictor on the named tensors, bases before what rests on them.
func (j *job) fitAll() error {
	tensors, err := j.tensorsByDepth()
	if err != nil {
		return err
	}
	seen := map[merkle.ID]bool{}
	for _, t := range tensors {
		target := predict.Tensor{Tensor: t.Tensor, Version: t.version}
		for i, c := range t.Chunks {
			if !seen[c.ID] {
				target.Own = append(target.Own, i)
			}
			seen[c.ID] = true
		}
		if !t.named {
			continue
		}
		for _, f := range j.finders {
			if err := (fitting{j, f, target}).improve(); err != nil {
				return err
			}
		}
		j.meter.Add(t.Size)
	}
	return nil
}

// tensorsByDepth returns the family's tensors, the shallowest first. It puts all their chunks in j.entries.
func (j *job) tensorsByDepth() (tensors []*tensor, _ error) {
	depths := map[*tensor]int{}
	for _, n := range j.nodes {
		for _, t := range n.tensors {
			tensors = append(tensors, t)
			for _, c := range t.Chunks {
				e, err := j.entry(c.ID)
				if err != nil {
					return nil, err
				}
				depths[t] += int(e.Depth)
			}
		}
	}
	slices.SortStableFunc(tensors, func(a, b *tensor) int { return cmp.Compare(depths[a], depths[b]) })
	return tensors, nil
}

// Stored implements [predict.Store].
func (j *job) Stored(id merkle.ID) (predict.Stored, error) {
	e, err := j.entry(id)
	return e.ForFinder(e.Stored), err
}

// Read implements [predict.Store].
func (j *job) Read(id merkle.ID, buf []byte) (codec.Chunk, error) {
	return j.view.ReadUnchecked(j.scratch, id, buf)
}

// A fitting tries one predictor on one tensor.
type fitting struct {
	*job
	finder finder
	tensor predict.Tensor
}

// improve keeps the copies that the predictor's best proposal makes smaller.
func (f fitting) improve() error {
	proposals, err := f.finder.Find(f.ctx, f.tensor, f.job)
	if err != nil || len(proposals) == 0 {
		return err
	}
	best, err := f.best(proposals)
	if err != nil {
		return err
	}
	before := f.storedBytes(best)
	if err := f.encode(best); err != nil {
		return err
	}
	f.finder.Learn(f.tensor, f.storedBytes(best) < before/2)
	return nil
}

func (f fitting) storedBytes(p predict.Proposal) (sum int) {
	for _, c := range p.Chunks {
		sum += f.entries[f.tensor.Chunks[c.Index].ID].Stored
	}
	return sum
}

// best judges proposals by their first chunk.
func (f fitting) best(proposals []predict.Proposal) (best predict.Proposal, err error) {
	if len(proposals) == 1 {
		return proposals[0], nil
	}
	least := 0
	for i, p := range proposals {
		d, err := f.draft(p, p.Chunks[0])
		if err != nil {
			return best, err
		}
		size := len(p.Recipe) + len(p.Chunks)*cmp.Or(d.Stored, f.tensor.Chunks[0].Size)
		if i == 0 || size <= least {
			best, least = p, size
		}
	}
	return best, nil
}

// draft returns one without a payload if the recipe does not fit the chunk.
func (f fitting) draft(p predict.Proposal, c predict.Predicted) (draft, error) {
	if err := f.ctx.Err(); err != nil {
		return draft{}, err
	}
	var needs []chunk.Need
	for _, id := range c.Bases {
		base, err := f.entry(id)
		if err != nil {
			return draft{}, err
		}
		needs = append(needs, base.AsNeed())
	}
	read := func(id merkle.ID, buf []byte) (codec.Chunk, error) { return f.view.Read(f.scratch, id, buf) }
	in, err := f.scratch.ReadInput(f.tensor, c, read)
	if err != nil {
		return draft{}, err
	}
	payload, err := f.scratch.Predict(f.finder.Method, in, p.Recipe)
	if payload == nil {
		return draft{}, err
	}
	needs = append(needs, chunk.Need{ID: merkle.Sum(p.Recipe)})
	return newDraft(f.tensor.Chunks[c.Index].ID, in.Plain, payload, needs...), nil
}

// encode holds drafts back until they have paid for the recipe.
func (f fitting) encode(p predict.Proposal) error {
	recipe := codec.Chunk{Type: codec.Bytes, Data: p.Recipe}
	payload, err := f.scratch.Encode(recipe, codec.Chunk{})
	if err != nil {
		return err
	}
	waiting, paid := []draft{newDraft(merkle.Sum(p.Recipe), recipe, payload)}, false
	for _, c := range p.Chunks {
		d, err := f.draft(p, c)
		if err != nil {
			return err
		}
		old := f.entries[f.tensor.Chunks[c.Index].ID]
		d.Skip = old.Skip
		least := int64(old.Stored / chunk.RecipeYield)
		if d.payload == nil || d.Depth > old.Depth || f.gain(d) <= least {
			continue
		}
		waiting = append(waiting, d)
		if paid || f.gain(waiting...) > least {
			if err := f.keep(waiting); err != nil {
				return err
			}
			waiting, paid = nil, true
		}
	}
	if paid {
		f.fitted++
	}
	return nil
}
