// Package derive finds the stored version that a new one follows from.
//
// A fused, resharded or quantised copy keeps some of its source's tensors, such as norms and
// embeddings. Their sketches name a few stored versions, a trial picks one, and the predictors
// then plan the other tensors against that version alone. A stranger costs only the look-ups.
package derive

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/predict"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/source"
	"mstore/merkle"
)

// A Request asks for plans for some of a version's tensors.
type Request struct {
	Targets []*Tensor
	// Assess, if set, fills in the Targets' Need. It is called only if there is a version to try.
	Assess  func() error
	Hints   []merkle.ID // versions to try, whatever the sketches say
	Library *Library    // the versions to search by content, or nil for none
	Self    merkle.ID   // the version itself, if it is in the Library
	Methods chunk.Methods
}

// Find sets the Plan of each target that follows from one version of src, and returns that
// version's root. That is zero if there is none.
func Find(ctx context.Context, src source.Source, req Request) (merkle.ID, error) {
	f := &finder{Request: req, ctx: ctx, src: src, bases: source.NewBases(src)}
	f.scratches.New = func() any { return new(chunk.Scratch) }
	f.predictors = slices.DeleteFunc(chunk.Predictors(), func(p predict.Predictor) bool {
		return p.Derive == nil || !req.Methods.Allow(p.Method)
	})
	if len(f.predictors) == 0 {
		return merkle.ID{}, nil
	}
	candidates, err := f.candidates()
	if err != nil || len(candidates) == 0 {
		return merkle.ID{}, err
	}
	best := candidates[0]
	if len(candidates) > 1 || !best.related {
		best, err = f.bestOf(candidates)
	}
	if best == nil || err != nil {
		return merkle.ID{}, err
	}
	plans, err := f.plan(best, best.wanted, fullEffort)
	for t, plan := range plans {
		t.Plan = plan
	}
	if len(plans) == 0 {
		return merkle.ID{}, err
	}
	return best.Root, err
}

type finder struct {
	Request
	ctx        context.Context
	src        source.Source
	bases      *source.Bases
	predictors []predict.Predictor
	scratches  sync.Pool
}

// plan has each predictor look at the wanted tensors. The Targets stay as they are.
func (f *finder) plan(c *candidate, wanted []*Tensor, effort float64) (map[*Tensor]*predict.Plan, error) {
	job := &predict.Job{Source: c.Version, Read: f.read, Effort: effort}
	targets := make(map[*Tensor]*predict.Target, len(f.Targets))
	for _, t := range f.Targets {
		targets[t] = &predict.Target{Set: t.Set, Name: t.Name, DType: t.DType, Shape: t.Shape, Size: t.Size, Data: t.Data}
		job.Targets = append(job.Targets, targets[t])
	}
	for _, t := range wanted {
		targets[t].Wanted = true
	}
	for _, p := range f.predictors {
		// A damaged source explains what it has explained so far.
		if err := p.Derive(f.ctx, job); err != nil && !errors.Is(err, fault.ErrCorrupt) {
			return nil, err
		}
	}
	plans := map[*Tensor]*predict.Plan{}
	for _, t := range wanted {
		if plan := targets[t].Plan; plan != nil {
			plans[t] = plan
		}
	}
	return plans, nil
}

func (f *finder) read(id merkle.ID, buf []byte) ([]byte, error) {
	held, err := f.src.Holds(merkle.KindChunk, id)
	if err != nil {
		return buf, err
	} else if !held {
		return buf, fault.Errorf(fault.ErrCorrupt, "chunk %s cannot be read", id.Short())
	}
	s := f.scratches.Get().(*chunk.Scratch)
	defer f.scratches.Put(s)
	c, err := f.src.ReadUnchecked(s, id, buf)
	return c.Data, err
}

// bestOf tries each candidate on a few tensors. It returns nil if none explains any.
func (f *finder) bestOf(candidates []*candidate) (best *candidate, err error) {
	most := 0.0
	for _, c := range candidates {
		probes := spread(c.wanted, probeTensors)
		effort := 0.0
		if c.related || totalSize(f.Targets) < smallVersion {
			effort = fullEffort * float64(totalSize(c.wanted)) / float64(totalSize(probes))
		}
		plans, err := f.plan(c, probes, effort)
		if err != nil {
			return nil, err
		}
		saved, err := Saving(f.ctx, f.src, plans)
		if err != nil {
			return nil, err
		}
		// A sample is rough, so the likelier candidate stays unless it is clearly beaten.
		estimate := float64(saved) / float64(totalSize(probes)) * float64(totalSize(c.wanted))
		if estimate > 1.02*most {
			best, most = c, estimate
		}
	}
	return best, nil
}

// fullEffort lets a search read all of a source of which the targets are a shard, or a quantised copy.
const fullEffort = 24

// probeTensors is how many tensors tell two candidates apart.
const probeTensors = 4

// spread returns up to n of the tensors, evenly through their bytes.
func spread(tensors []*Tensor, n int) (picked []*Tensor) {
	step := totalSize(tensors)/int64(n) + 1
	sum, next := int64(0), step/2
	for _, t := range tensors {
		sum += t.Size
		if sum > next {
			picked = append(picked, t)
			next += (sum - next + step - 1) / step * step
		}
	}
	return picked
}

func totalSize(tensors []*Tensor) (sum int64) {
	for _, t := range tensors {
		sum += t.Size
	}
	return sum
}

// Saving estimates the bytes that plans save over coding their tensors alone, from one chunk each of a few of them.
func Saving(ctx context.Context, src source.Source, plans map[*Tensor]*predict.Plan) (int64, error) {
	const sampled = 8
	planned := slices.SortedFunc(maps.Keys(plans), func(a, b *Tensor) int { return cmp.Or(cmp.Compare(a.Set, b.Set), cmp.Compare(a.Name, b.Name)) })
	sample, bases := spread(planned, sampled), source.NewBases(src)
	saved := make([]float64, len(sample))
	err := work.Each(ctx, len(sample), func(s *chunk.Scratch, i int) error {
		t := sample[i]
		index := t.chunks() / 2
		plain, err := t.ReadChunk(index, s.Plain)
		s.Plain = plain.Data
		if err != nil {
			return err
		}
		payload, _, err := bases.Predict(s, plans[t], index, t.Start(index), plain)
		if payload == nil {
			return err
		}
		predicted := len(payload)
		s.Encoded = s.Coder.Encode(s.Encoded[:0], plain, codec.Chunk{})
		saved[i] = max(0, float64(len(s.Encoded)-predicted)) / float64(len(plain.Data)) * float64(t.Size)
		return nil
	})
	var sum float64
	for _, bytes := range saved {
		sum += bytes
	}
	return int64(sum / float64(max(totalSize(sample), 1)) * float64(totalSize(planned))), err
}
