package web

import (
	"context"

	"mstore/store"
)

// A base counts from this share of a version on, so that a tokenizer in common makes no family.
const leastBaseShare = 0.05

// loadSizes measures the store, and links each version to its relatives.
func loadSizes(ctx context.Context, s *store.Store) (*sizes, error) {
	u, err := s.Usage(ctx, "")
	if err != nil {
		return nil, err
	}
	all := &sizes{Total: &footprint{u.LogicalBytes, u.StoredBytes}, Garbage: u.GarbageBytes, models: map[string]*footprint{}, versions: map[place]*sized{}}
	var versions []*sized
	for _, m := range u.Models {
		all.models[m.Name] = &footprint{m.LogicalBytes, m.StoredBytes}
		for _, v := range m.Versions {
			ref := v.Ref
			if ref == m.Name { // which means latest, and may move
				ref = refTo(m.Name, v.Root, nil)
			}
			own := &sized{footprint: footprint{v.LogicalBytes, v.StoredBytes}, Model: m.Name, Ref: ref, Exclusive: v.ExclusiveBytes}
			all.versions[place{m.Name, v.Root}], versions = own, append(versions, own)
		}
	}
	for _, m := range u.Models {
		removed := &sized{footprint: footprint{Stored: m.RetainedBaseBytes}, Model: m.Name, Ref: "removed versions", Removed: true}
		for _, v := range m.Versions {
			all.relate(all.ofVersion(m.Name, v.Root), v.BasedOn, removed)
		}
		if len(removed.Dependents) > 0 {
			versions = append(versions, removed)
		}
	}
	all.Graph = newGraph(versions, nil)
	return all, nil
}

// relate links v and its bases both ways. removed stands for those whose versions have gone.
func (s *sizes) relate(v *sized, bases []store.Base, removed *sized) {
	for _, b := range bases {
		to := removed
		if !b.Root.IsZero() {
			to = s.ofVersion(modelOf(b.Ref), b.Root)
		}
		if to != nil && float64(b.LogicalBytes) >= leastBaseShare*float64(v.Logical) {
			v.Bases, to.Dependents = append(v.Bases, base{to, b.LogicalBytes}), append(to.Dependents, v)
		}
	}
}
