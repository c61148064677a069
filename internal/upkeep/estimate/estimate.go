// Package estimate says what adding files would store, from a sample of their chunks.
//
// It reads the first chunk of each tensor, and so chooses bases as add does. It then sorts all
// chunks by how they would be stored, and codes a few of each sort. It writes nothing.
package estimate

import (
	"cmp"
	"context"
	"slices"

	"mstore/internal/chunk"
	"mstore/internal/derive"
	"mstore/internal/lib/sample"
	"mstore/internal/lib/work"
	"mstore/internal/repo"
	"mstore/internal/repo/index"
	"mstore/internal/scan"
	"mstore/internal/source"
	"mstore/merkle"
)

// A Cost is what adding one listing would do. Delta and Alone are sizes before coding.
type Cost struct {
	Stored, Delta, Alone int64
	// BasedOn is the index of the earlier listing that most of this one rests on, or -1.
	BasedOn int
}

// A target is the store that is added to: a real one, or the files that a new one would hold.
type target interface {
	source.Source
	Chain(id merkle.ID) ([]index.Copy, error)
}

// A precision says how large the samples are.
type precision struct {
	first   int  // chunks of each sort in the first round
	planAll bool // recipes are sought for all tensors, and not just for those in the sample
	// A sample is enough once its standard error is under any of these shares.
	ofStored, ofSize, ofEarlier float64
}

var (
	// One tensor without a recipe may take more than all the rest of a derived copy, so none can be passed over.
	forOne = precision{first: 32, planAll: true, ofStored: 0.015, ofSize: 0.0001}
	// The errors of many listings tend to cancel out.
	forMany = precision{first: 8, ofStored: 0.04, ofSize: 0.0005, ofEarlier: 0.01}
)

// Add estimates an add of l to the store that view reads. hints are the versions to try first for bases.
func Add(ctx context.Context, view *repo.View, hints []merkle.ID, l *scan.Listing, meter *work.Meter) (Cost, error) {
	a := &addition{ctx: ctx, listing: l, to: view, hints: hints, precision: forOne, meter: meter}
	a.methods = chunk.MethodsOf(view.Repo().Format())
	a.search = derive.Request{Hints: hints, Library: derive.NewLibrary(view, func() ([]merkle.ID, error) { return view.Repo().Roots(ctx) })}
	err := a.run()
	return a.cost(), err
}

// Together estimates adding the listings to a new store, one after another.
func Together(ctx context.Context, listings []*scan.Listing, meter *work.Meter) ([]Cost, error) {
	store := newUnwritten()
	defer store.BaseCache().Clear()
	costs, earlier := make([]Cost, len(listings)), 0.0
	for i, l := range listings {
		a := &addition{ctx: ctx, listing: l, to: store, precision: forMany, earlier: earlier, meter: meter}
		a.methods, a.hints = chunk.MethodsOf(chunk.Format), store.roots[max(0, i-1):]
		a.search.Library = derive.NewLibrary(store, func() ([]merkle.ID, error) { return store.roots, nil })
		if err := a.run(); err != nil {
			return nil, err
		}
		costs[i] = a.cost()
		costs[i].BasedOn = store.basisOf(a)
		store.add(a)
		earlier += a.stored
	}
	return costs, nil
}

// An addition is the estimate for one listing.
type addition struct {
	precision
	ctx     context.Context
	listing *scan.Listing
	to      target
	hints   []merkle.ID
	methods chunk.Methods
	search  derive.Request // where to look for a source
	earlier float64        // what the listings before this one take
	meter   *work.Meter

	tensors    []*tensor
	others     []*item // the new chunks outside tensors
	heldOthers []*item // those that the target has
	version    *merkle.Version
	nodes      merkle.NodeMap
	source     merkle.ID // the version that its recipes rest on

	stored, delta, alone float64
}

func (a *addition) cost() Cost {
	return Cost{Stored: int64(a.stored), Delta: int64(a.delta), Alone: int64(a.alone), BasedOn: -1}
}

func (a *addition) run() error {
	if err := a.outline(); err != nil {
		return err
	}
	if a.planAll {
		if err := a.plan(a.tensors); err != nil {
			return err
		}
	}
	sorts := [sortCount][]*item{sortOther: a.others}
	for _, t := range a.tensors {
		for i, c := range t.tree.Chunks {
			sorts[t.sort()] = append(sorts[t.sort()], &item{Chunk: c, tensor: t, index: i, weight: float64(c.Size)})
		}
	}
	for _, items := range sorts {
		if err := a.count(items); err != nil {
			return err
		}
	}
	return a.countTree()
}

// count adds chunks of one sort to the sums.
func (a *addition) count(items []*item) error {
	slices.SortStableFunc(items, compareItems)
	if len(items) <= a.first {
		err := a.price(items)
		for _, it := range items {
			a.tally(it, it.weight)
		}
		return err
	}
	req := sample.Request{First: a.first, Enough: a.enough, Ratio: func(i int) float64 { return items[i].ratio }}
	for _, it := range items {
		req.Sizes = append(req.Sizes, it.weight)
	}
	req.Measure = func(picks []int) error {
		var picked []*item
		for _, i := range picks {
			picked = append(picked, items[i])
		}
		return a.price(picked)
	}
	picks, stretch, err := sample.Take(req)
	if err != nil {
		return err
	}
	for _, i := range picks {
		a.tally(items[i], stretch)
	}
	// Later listings need to know how each tensor would be stored. Its neighbour in the sample tells.
	for i, it := range items {
		if it.tensor != nil && it.tensor.outcome == nil {
			next, _ := slices.BinarySearch(picks, i)
			it.tensor.outcome = &items[picks[min(next, len(picks)-1)]].outcome
		}
	}
	return nil
}

func (a *addition) enough(sum, stdErr float64) bool {
	return stdErr <= max(a.ofStored*(a.stored+sum), a.ofSize*float64(a.listing.Size()), a.ofEarlier*a.earlier)
}

// tally lets a priced chunk stand for so many bytes.
func (a *addition) tally(it *item, bytes float64) {
	a.stored += bytes * it.ratio
	switch {
	case it.ratio == 0:
	case chunk.UsesBase(it.method):
		a.delta += bytes
	default:
		a.alone += bytes
	}
	if it.tensor != nil {
		it.tensor.outcome = &it.outcome
	}
}

// compareItems puts chunks side by side that tend to shrink alike.
func compareItems(a, b *item) int {
	if a.tensor == nil {
		return 0
	}
	return cmp.Or(cmp.Compare(a.tensor.DType, b.tensor.DType), cmp.Compare(a.tensor.bits, b.tensor.bits))
}
