package web

import (
	"context"

	"mstore/store"
)

// A base counts from this share of a version on, so that a tokenizer in common makes no family.
const leastBaseShare = 0.05

// measureStore measures the store, and links each version to its relatives.
func measureStore(ctx context.Context, s *store.Store) (*storeUsage, error) {
	u, err := s.Usage(ctx, "")
	if err != nil {
		return nil, err
	}
	all := &storeUsage{Total: &byteCounts{u.LogicalBytes, u.StoredBytes}, Garbage: u.GarbageBytes, models: map[string]*byteCounts{}, versions: map[versionKey]*versionUsage{}}
	var versions []*versionUsage
	for _, m := range u.Models {
		all.models[m.Name] = &byteCounts{m.LogicalBytes, m.StoredBytes}
		for _, v := range m.Versions {
			ref := v.Ref
			if ref == m.Name { // which means latest, and may move
				ref = refTo(m.Name, v.Root, nil)
			}
			own := &versionUsage{byteCounts: byteCounts{v.LogicalBytes, v.StoredBytes}, Model: m.Name, Ref: ref, Exclusive: v.ExclusiveBytes}
			all.versions[versionKey{m.Name, v.Root}], versions = own, append(versions, own)
		}
	}
	for _, m := range u.Models {
		removed := &versionUsage{byteCounts: byteCounts{Stored: m.RetainedBaseBytes}, Model: m.Name, Ref: "removed versions", Removed: true}
		for _, v := range m.Versions {
			all.linkToBases(all.ofVersion(m.Name, v.Root), v.BasedOn, removed)
		}
		if len(removed.Dependents) > 0 {
			versions = append(versions, removed)
		}
	}
	all.Graph = newGraph(versions, nil)
	return all, nil
}

// linkToBases links v and its bases both ways. removed stands for those whose versions have gone.
func (s *storeUsage) linkToBases(v *versionUsage, bases []store.Base, removed *versionUsage) {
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
