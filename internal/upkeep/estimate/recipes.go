package estimate

import (
	"strings"

	"mstore/internal/derive"
	"mstore/merkle"
)

// decideOnSearch marks the tensors that add would seek recipes for. Those that it stores before it starts its search get none.
func (a *addition) decideOnSearch() {
	var withoutBase int64
	for _, t := range a.tensors {
		if !t.repeats && t.Need == derive.HasNoBase {
			withoutBase += t.Size
		}
		t.mayDerive = derive.WorthASearch(withoutBase, a.listing.Size()) && !t.repeats && t.Need != derive.NoNeed
	}
}

// plan seeks recipes for those of the tensors that may have one, and have not been tried.
func (a *addition) plan(tensors []*tensor) error {
	largest := map[module]*tensor{}
	for _, t := range a.tensors {
		if other := largest[t.module()]; other == nil || other.Size < t.Size {
			largest[t.module()] = t
		}
	}
	wanted := map[*tensor]bool{}
	for _, t := range tensors {
		if !t.mayDerive || t.sought {
			continue
		}
		wanted[t] = true
		// A quantiser's scales get their recipe along with its codes.
		if codes := largest[t.module()]; codes.mayDerive && codes.Size > t.Size {
			wanted[codes] = true
		}
	}
	if len(wanted) == 0 {
		return nil
	}
	req := a.search
	req.Methods = a.methods
	if !a.source.IsZero() {
		req.Hints, req.Library = []merkle.ID{a.source}, nil
	}
	for _, t := range a.tensors {
		target := *t.Tensor
		if !wanted[t] {
			target.Need = derive.NoNeed
		}
		req.Targets = append(req.Targets, &target)
	}
	source, err := derive.Find(a.ctx, a.to, req)
	for i, t := range a.tensors {
		if wanted[t] {
			t.Plan, t.sought = req.Targets[i].Plan, true
		}
	}
	if !source.IsZero() {
		a.source = source
	}
	return err
}

// A module is what the names of a weight and of its scales have in common.
type module struct{ set, name string }

func (t *tensor) module() module {
	name, _, isWeight := strings.Cut(t.Name, ".weight")
	if dot := strings.LastIndexByte(name, '.'); !isWeight && dot > 0 {
		name = name[:dot]
	}
	return module{t.Set, name}
}
