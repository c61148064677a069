// Package optimize stores chunks again in less space, against better bases or by
// a predictor. docs/optimize.md gives the method.
//
// It only adds copies, each of which has been decoded and compared. Deleting is
// left to gc, so no interruption and no other process can make it lose anything.
package optimize

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"sync"

	"mstore/internal/chunk"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo"
	"mstore/internal/upkeep"
	"mstore/merkle"
)

// A Stage is one kind of improvement. Each takes a run of its own, after which the old copies must be superseded.
type Stage int

// The stages, in the order in which to run them.
const (
	Bases   Stage = iota // better bases, and recipes that improve on a delta
	Sources              // recipes for the versions that follow from another
)

// Options are those of store.Optimize.
type Options struct {
	Stage    Stage
	Roots    map[merkle.ID]bool // the versions to work on; nil means all
	DryRun   bool
	Progress work.Progress
}

// A Result is what a run has done. In a dry run it is scaled up from a sample.
type Result struct {
	Saved                       int64 // by the new copies, once the old ones have gone
	Written                     int64
	Rebased, Predicted, Derived int                         // tensors
	Chosen                      map[merkle.ID]upkeep.Choice // the copies to keep, old or new
}

// drySample is about how many families a dry run works through.
const drySample = 32

// A run is what the jobs share.
type run struct {
	Options
	ctx     context.Context
	view    *repo.View
	sink    *sink // nil in a dry run
	meter   *work.Meter
	finders []finder
	pinned  map[merkle.ID]bool // the bases of derived chunks, which must get no deeper

	mu                        sync.Mutex
	saved, rebased, predicted float64
	derived                   int
	chosen                    map[merkle.ID]upkeep.Choice
}

// Run writes the better copies. Those that it has written stay even if it fails.
func Run(ctx context.Context, r *repo.Repo, opts Options) (_ *Result, err error) {
	x := &run{Options: opts, ctx: ctx, view: r.View(ctx), finders: newFinders(), chosen: map[merkle.ID]upkeep.Choice{}}
	if opts.DryRun {
		err = r.Refresh(ctx)
	} else {
		x.sink, err = newSink(ctx, r)
	}
	if err != nil {
		return nil, err
	}
	err = x.all()
	result := &Result{Saved: int64(x.saved), Rebased: int(math.Round(x.rebased)), Predicted: int(math.Round(x.predicted)), Derived: x.derived, Chosen: x.chosen}
	if x.sink != nil {
		written, closeErr := x.sink.close()
		result.Written, err = written, cmp.Or(err, closeErr)
	}
	if err != nil {
		return nil, err
	}
	return result, nil
}

// all starts again if data goes missing because a version has been removed meanwhile.
func (x *run) all() error {
	roots, err := x.view.Repo().Roots(x.ctx)
	for err == nil {
		err = x.pass(roots)
		if !errors.Is(err, fault.ErrCorrupt) {
			break
		}
		now, listErr := x.view.Repo().Roots(x.ctx)
		if listErr == nil && slices.ContainsFunc(roots, func(root merkle.ID) bool { return !slices.Contains(now, root) }) {
			roots, err = now, x.restart()
		}
	}
	return err
}

// restart keeps the next pass from counting the same gains again.
func (x *run) restart() error {
	if x.DryRun {
		x.saved, x.rebased, x.predicted, x.derived = 0, 0, 0, 0
		return nil
	}
	err := x.sink.writer.Seal()
	x.view = x.view.Repo().View(x.ctx)
	return err
}

func (x *run) pass(roots []merkle.ID) error {
	if x.Stage == Sources {
		return x.findSources(roots)
	}
	families, err := x.survey(roots)
	if err != nil {
		return err
	}
	phase := "optimizing"
	if x.DryRun {
		families, phase = sample(families), "sampling"
	}
	var total int64
	for _, f := range families {
		total += f.size
	}
	x.meter = x.Progress.Start(phase, total)
	return work.Each(x.ctx, len(families), func(s *chunk.Scratch, i int) error {
		j := newJob(x, families[i], s)
		if err := j.rebase(); err != nil {
			return err
		}
		if err := j.fitAll(); err != nil {
			return err
		}
		x.mu.Lock()
		defer x.mu.Unlock()
		x.saved += j.standsFor * float64(j.saved)
		x.rebased += j.standsFor * float64(j.rebased)
		x.predicted += j.standsFor * float64(j.fitted)
		maps.Insert(x.chosen, j.choices)
		return nil
	})
}

// sample picks families evenly by the space that they take, and notes how many each stands for.
func sample(families []*family) (picked []*family) {
	if len(families) <= drySample {
		return families
	}
	var total float64
	for _, f := range families {
		total += f.stored
	}
	step := total / drySample
	sum := step / 2
	for _, f := range families {
		sum += min(f.stored, step)
		if sum >= step {
			f.standsFor = max(step/f.stored, 1)
			picked, sum = append(picked, f), sum-step
		}
	}
	return picked
}
