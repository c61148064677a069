package lowrank

import (
	"context"
	"sync"

	"golang.org/x/sync/semaphore"

	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/predict"
	"mstore/merkle"
)

const (
	fitBudget = 512 << 20 // the memory of all the fits that run at once
	tinyDelta = 200       // a delta under one part in this many of its chunk is not worth a probe

	// Much of a slight full fine-tune passes the probe as Possible, and each such tensor would
	// cost a fit. So after maxFailures fits in a group have come to little, only Likely will do.
	maxFailures   = 2
	successWeight = 8 // how many failures one success makes up for
)

// A finder is the [predict.Finder] of low-rank deltas.
type finder struct {
	memory     *semaphore.Weighted
	workspaces sync.Pool

	mu       sync.Mutex
	failures map[group]int
}

// A group is the tensors of one shape in one version, which were trained alike.
type group struct {
	version merkle.ID
	size    int64
	cols    int
}

// A workspace is the memory that one fit after another uses. Most tensors fail the probe, which needs one pair.
type workspace struct {
	coder Coder
	first Pair
}

func newFinder() *finder {
	f := &finder{memory: semaphore.NewWeighted(fitBudget), failures: map[group]int{}}
	f.workspaces.New = func() any { return new(workspace) }
	return f
}

func groupOf(t predict.Tensor) group {
	return group{t.Version, t.Size, Columns(codec.TypeOf(t.DType), t.Shape)}
}

// Learn implements [predict.Finder].
func (f *finder) Learn(t predict.Tensor, halved bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if halved {
		f.failures[groupOf(t)] -= successWeight
	} else {
		f.failures[groupOf(t)]++
	}
}

// leastVerdict returns what the probe must say of a tensor for it to get a fit.
func (f *finder) leastVerdict(t predict.Tensor) Verdict {
	f.mu.Lock()
	defer f.mu.Unlock()
	if t.Obvious || f.failures[groupOf(t)] >= maxFailures {
		return Likely
	}
	return Possible
}

// Find implements [predict.Finder]. It fits the tensor to the bases that its chunks have now.
func (f *finder) Find(ctx context.Context, t predict.Tensor, store predict.Store) (proposals []predict.Proposal, err error) {
	if groupOf(t).cols == 0 {
		return nil, nil
	}
	deltas, err := denseDeltas(t, store)
	if err != nil || len(deltas) == 0 {
		return nil, err
	}
	choices := [][]predict.Predicted{deltas}
	base, err := store.Stored(deltas[0].Bases[0])
	if err != nil {
		return nil, err
	}
	// Two checkpoints of one adapter are close, but each is simplest from the weights that it was merged into.
	if base.Method == Method {
		deeper, err := oneLinkDown(deltas, store)
		if err != nil {
			return nil, err
		}
		choices = append(choices, deeper)
	}
	anyFitted := false
	for _, chunks := range choices {
		basis, fitted, err := f.fit(ctx, t, chunks, store)
		if err != nil {
			return nil, err
		}
		anyFitted = anyFitted || fitted
		if basis != nil {
			proposals = append(proposals, predict.Proposal{Recipe: basis, Chunks: chunks})
		}
	}
	if anyFitted && len(proposals) == 0 {
		f.Learn(t, false)
	}
	return proposals, nil
}

// denseDeltas returns the tensor's own chunks that are plain deltas of some size, with their bases.
func denseDeltas(t predict.Tensor, store predict.Store) (deltas []predict.Predicted, err error) {
	for _, i := range t.Own {
		stored, err := store.Stored(t.Chunks[i].ID)
		if err != nil {
			return nil, err
		}
		if stored.Method != Method && !stored.Base.IsZero() && stored.Bytes*tinyDelta > t.Chunks[i].Size {
			deltas = append(deltas, predict.Predicted{Index: i, Bases: []merkle.ID{stored.Base}})
		}
	}
	return deltas, nil
}

// oneLinkDown replaces each chunk's base with that base's own, if it has one.
func oneLinkDown(chunks []predict.Predicted, store predict.Store) (deeper []predict.Predicted, err error) {
	for _, c := range chunks {
		base, err := store.Stored(c.Bases[0])
		if err != nil {
			return nil, err
		}
		if !base.Base.IsZero() {
			c.Bases = []merkle.ID{base.Base}
		}
		deeper = append(deeper, c)
	}
	return deeper, nil
}

// fit returns a basis, or nil if the difference is not of low rank. It reports whether it got past the probe.
func (f *finder) fit(ctx context.Context, t predict.Tensor, chunks []predict.Predicted, store predict.Store) (basis []byte, fitted bool, err error) {
	picks, cols := SampleChunks(len(chunks)), groupOf(t).cols
	memory := min(int64(len(picks))*FitMemory, fitBudget)
	if err := f.memory.Acquire(ctx, memory); err != nil {
		return nil, false, err
	}
	defer f.memory.Release(memory)
	w := f.workspaces.Get().(*workspace)
	defer f.workspaces.Put(w)

	sample := make([]Pair, len(picks))
	sample[0] = w.first
	defer func() { w.first = sample[0] }()
	probed := min(ProbeChunks(cols), len(picks))
	for i, pick := range picks {
		if err := context.Cause(ctx); err != nil {
			return nil, false, err
		}
		if err := sample[i].read(t, chunks[pick], store); err != nil {
			return nil, false, err
		}
		if i+1 == probed && Probe(cols, sample[:probed]) < f.leastVerdict(t) {
			return nil, false, nil
		}
	}
	return w.coder.Fit(cols, sample), true, nil
}

// read fills the pair with a chunk and its base, in the memory that it has.
func (p *Pair) read(t predict.Tensor, c predict.Predicted, store predict.Store) (err error) {
	p.Plain, err = store.Read(t.Chunks[c.Index].ID, p.Plain.Data)
	if err != nil {
		return err
	}
	p.Plain.Type, p.Start = codec.TypeOf(t.DType), t.Start(c.Index)
	p.Base, err = store.Read(c.Bases[0], p.Base.Data)
	return err
}
