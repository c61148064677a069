package optimize

import (
	"cmp"
	"slices"

	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/predict/lowrank"
	"mstore/internal/repo/pack"
	"mstore/internal/source"
	"mstore/merkle"
)

const (
	fitMemory = 512 << 20 // for all the fits that run at once

	// A low-rank delta is slower to decode, so it must save one byte in this many.
	lowRankYield = 16
	// A delta under one part in this many of its chunk is not worth a probe.
	tinyDelta = 200
)

// fitAll tries low-rank deltas for the named tensors, bases before what rests on them.
func (j *job) fitAll() error {
	tensors, err := j.tensorsByDepth()
	if err != nil {
		return err
	}
	seen := map[merkle.ID]bool{}
	for _, t := range tensors {
		f := fitting{job: j, tensor: t, cols: lowrank.Columns(t.dtype(), t.Shape), left: t.Size}
		for i, c := range t.Chunks {
			// A chunk that a base has too is no part of the difference.
			e := j.entries[c.ID]
			if !seen[c.ID] && e.Depth > 0 && e.Method != codec.LowRank && e.Stored*tinyDelta > e.Size {
				f.own = append(f.own, i)
			}
			seen[c.ID] = true
		}
		if !t.named {
			continue
		}
		if f.cols > 0 && len(f.own) > 0 {
			before := f.footprint()
			if err := f.improve(); err != nil {
				return err
			} else if f.tried {
				j.letdown.note(f.likeness(), f.footprint() < before/2)
			}
		}
		j.meter.Add(f.left)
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

// A fitting turns one tensor's deltas into low-rank ones.
type fitting struct {
	*job
	*tensor
	cols int
	own  []int // the indexes of the chunks in question
	left int64 // the bytes not yet counted as done

	tried bool // Fit has run
}

// A predictor gives a tensor from the chunks so many links below its own, and factors.
type predictor struct {
	links   int
	factors []byte
}

func (f *fitting) likeness() likeness { return likeness{f.version, f.Size, f.cols} }

func (f *fitting) footprint() (sum int) {
	for _, i := range f.own {
		sum += f.entries[f.Chunks[i].ID].Stored
	}
	return sum
}

// improve fits a predictor, and keeps the deltas that it makes smaller.
func (f *fitting) improve() error {
	best, err := f.fit(1)
	if err != nil {
		return err
	}
	// Two checkpoints of one adapter are close, but each is simplest from the weights that it was merged into.
	if base, err := f.below(f.own[0], 1); err != nil {
		return err
	} else if base.Method == codec.LowRank {
		rival, err := f.fit(2)
		if err == nil {
			best, err = f.better(best, rival)
		}
		if err != nil {
			return err
		}
	}
	if best.factors == nil {
		return nil
	}
	return f.encode(best)
}

// below returns the copy so many links below chunk i's, or else the end of its chain.
func (f *fitting) below(i, links int) (e pack.Entry, err error) {
	for e = f.entries[f.Chunks[i].ID]; err == nil && links > 0 && e.Depth > 0; links-- {
		e, err = f.entry(e.Base())
	}
	return e, err
}

type reading func(*source.Scratch, merkle.ID, []byte) (codec.Chunk, error)

// pair reads chunk i and its base into the memory of into.
func (f *fitting) pair(read reading, i, links int, into lowrank.Pair) (p lowrank.Pair, err error) {
	base, err := f.below(i, links)
	if err = cmp.Or(err, f.ctx.Err()); err != nil {
		return p, err
	}
	if p.Plain, err = read(f.scratch, f.Chunks[i].ID, into.Plain.Data); err != nil {
		return p, err
	}
	p.Plain.Type = f.dtype()
	p.Start = int64(i) * int64(f.Chunks[0].Size/p.Plain.Type.Width())
	p.Base, err = read(f.scratch, base.ID, into.Base.Data)
	return p, err
}

// fit returns a predictor without factors if the difference is not of low rank.
func (f *fitting) fit(links int) (predictor, error) {
	picks := lowrank.SampleChunks(len(f.own))
	memory := min(int64(len(picks))*lowrank.FitMemory, fitMemory)
	if err := f.memory.Acquire(f.ctx, memory); err != nil {
		return predictor{}, err
	}
	defer f.memory.Release(memory)

	// Most tensors fail the probe, so the first pair lives in memory that is used again.
	sample, into := make([]lowrank.Pair, 0, len(picks)), f.buffers()
	read := func(n int) error {
		for len(sample) < min(n, len(picks)) {
			p, err := f.pair(f.view.Peek, f.own[picks[len(sample)]], links, into)
			if err != nil {
				f.release(lowrank.Pair{})
				return err
			}
			sample, into = append(sample, p), lowrank.Pair{}
		}
		f.release(sample[0])
		return nil
	}
	if err := read(lowrank.ProbeChunks(f.cols)); err != nil {
		return predictor{}, err
	}
	if lowrank.Probe(f.cols, sample) < f.letdown.bar(f.likeness()) {
		return predictor{}, nil
	}
	if err := read(len(picks)); err != nil {
		return predictor{}, err
	}
	f.tried = true
	return predictor{links, f.scratch.LowRank.Fit(f.cols, sample)}, nil
}

// buffers returns the Scratch's memory for a pair, and release gives it back.
func (j *job) buffers() lowrank.Pair {
	return lowrank.Pair{Plain: codec.Chunk{Data: j.scratch.Plain}, Base: codec.Chunk{Data: j.scratch.Base}}
}

func (j *job) release(p lowrank.Pair) { j.scratch.Plain, j.scratch.Base = p.Plain.Data, p.Base.Data }

// better judges two predictors by the tensor's first chunk.
func (f *fitting) better(a, b predictor) (predictor, error) {
	switch {
	case a.factors == nil:
		return b, nil
	case b.factors == nil:
		return a, nil
	}
	var sizes [2]int
	for i, m := range [...]predictor{a, b} {
		d, err := f.draft(f.own[0], m)
		if err != nil {
			return predictor{}, err
		}
		sizes[i] = len(m.factors) + len(f.own)*cmp.Or(d.Stored, f.Chunks[0].Size)
	}
	if sizes[0] < sizes[1] {
		return a, nil
	}
	return b, nil
}

// draft returns one without a payload if chunk i cannot be coded with m. Needs lacks the factors.
func (f *fitting) draft(i int, m predictor) (draft, error) {
	p, err := f.pair(f.view.Read, i, m.links, f.buffers())
	if f.release(p); err != nil {
		return draft{}, err
	}
	payload, err := f.scratch.EncodeLowRank(p, m.factors)
	if payload == nil {
		return draft{}, err
	}
	base, err := f.below(i, m.links)
	return newDraft(f.Chunks[i].ID, p.Plain, payload, &base), err
}

// encode holds drafts back until they have paid for the factors.
func (f *fitting) encode(m predictor) error {
	plain := codec.Chunk{Type: codec.Bytes, Data: m.factors}
	payload, err := f.scratch.Encode(plain, codec.Chunk{})
	if err != nil {
		return err
	}
	factors := newDraft(merkle.Sum(m.factors), plain, payload, nil)
	waiting, paid := []draft{factors}, false
	for _, i := range f.own {
		d, err := f.draft(i, m)
		if err != nil {
			return err
		}
		f.meter.Add(int64(f.Chunks[i].Size))
		f.left -= int64(f.Chunks[i].Size)

		old := f.entries[f.Chunks[i].ID]
		d.Needs, d.Skip = append(d.Needs, factors.Key), old.Skip
		least := int64(old.Stored / lowRankYield)
		if d.payload == nil || d.Depth > old.Depth || f.gain(d) <= least {
			continue
		}
		if waiting = append(waiting, d); paid || f.gain(waiting...) > least {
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
