package intake

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"mstore/internal/chunk"
	"mstore/internal/chunk/predict"
	"mstore/internal/derive"
	"mstore/internal/lib/text"
	"mstore/internal/lib/work"
	"mstore/internal/repo"
	"mstore/internal/scan"
	"mstore/internal/source"
	"mstore/merkle"
)

// A planner finds recipes during an add, once it has met tensors that have no ordinary base.
type planner struct {
	ctx     context.Context
	view    *repo.View
	hints   []merkle.ID
	listing *scan.Listing

	tensors     func() map[tensorName]*derive.Tensor
	ordered     []*derive.Tensor
	withoutBase atomic.Int64 // bytes
	search      func() error
	searched    atomic.Bool
}

type tensorName struct{ set, name string }

func newPlanner(ctx context.Context, view *repo.View, hints []merkle.ID, listing *scan.Listing) *planner {
	p := &planner{ctx: ctx, view: view, hints: hints, listing: listing}
	p.tensors, p.search = sync.OnceValue(p.listTensors), sync.OnceValue(p.findPlans)
	return p
}

func (p *planner) listTensors() map[tensorName]*derive.Tensor {
	byName := map[tensorName]*derive.Tensor{}
	for _, in := range p.listing.Inputs() {
		_, file, _ := p.listing.Find(in.Name)
		for _, t := range file.Tensors {
			data := in.Section(p.ctx, t.Offset, t.Size)
			target := &derive.Tensor{Target: predict.Target{Set: file.Set, Name: t.Names[0], DType: t.DType, Shape: t.Shape, Size: t.Size, Data: data}}
			byName[tensorName{file.Set, t.Names[0]}], p.ordered = target, append(p.ordered, target)
		}
	}
	return byName
}

// consider is told the ordinary base of each tensor that has new chunks. It may start the search, and waits for it.
func (p *planner) consider(w source.Wanted, base source.Base) error {
	if !p.listing.Local() {
		return nil // a search makes many small reads
	}
	if !p.searched.Load() {
		t := p.tensors()[tensorName{w.Set, w.Name}]
		if t != nil && derive.NeedOf(t, w.Query, base) == derive.HasNoBase {
			p.withoutBase.Add(t.Size)
		}
		if !derive.WorthASearch(p.withoutBase.Load(), p.listing.Size()) {
			return nil
		}
	}
	return p.search()
}

func (p *planner) findPlans() error {
	defer p.searched.Store(true)
	library := derive.NewLibrary(p.view, func() ([]merkle.ID, error) { return p.view.Repo().Roots(p.ctx) })
	request := derive.Request{Targets: p.ordered, Assess: p.assess, Hints: p.hints, Library: library, Methods: chunk.MethodsOf(chunk.Format)}
	_, err := derive.Find(p.ctx, p.view, request)
	return err
}

// assess seeks every tensor's ordinary base ahead of the scan.
func (p *planner) assess() error {
	return work.Each(p.ctx, len(p.ordered), func(s *chunk.Scratch, i int) error {
		t := p.ordered[i]
		sketch, err := t.Sketch(s)
		if err != nil {
			return err
		}
		wanted := source.Want(t.Set, t.Name, t.Label(), sketch)
		base, err := source.Find(p.view, p.hints, wanted)
		t.Need = derive.NeedOf(t, wanted.Query, base)
		if base.Tensor != nil {
			t.Base = base.Tensor.ID
		}
		return err
	})
}

// planned returns the tensor of this name if it has a plan that the store's format allows.
func (p *planner) planned(set, name string) *derive.Tensor {
	if !p.searched.Load() {
		return nil
	}
	t := p.tensors()[tensorName{set, name}]
	if t == nil || t.Plan == nil || chunk.FormatOf(t.Plan.Method) > p.view.Repo().Format() {
		return nil
	}
	return t
}

// notes says what the plans would have saved a store that is too old for them.
func (p *planner) notes(v *merkle.Version) []string {
	unused := map[*derive.Tensor]*predict.Plan{}
	for _, t := range p.ordered {
		if t.Plan != nil && p.planned(t.Set, t.Name) == nil {
			unused[t] = t.Plan
		}
	}
	saving, _ := derive.Saving(p.ctx, p.view, unused) // it is only advice
	if saving <= v.Size()/100 {
		return nil
	}
	const advice = "this follows from a stored version, and would take about %s less in a store of format %d; run `mstore upgrade`, then `mstore optimize`"
	return []string{fmt.Sprintf(advice, text.Bytes(saving), chunk.Format)}
}
