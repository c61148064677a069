package web

import (
	"cmp"
	"context"
	"slices"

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
	all := &storeUsage{Total: &byteCounts{u.LogicalBytes, u.StoredBytes}, Garbage: u.GarbageBytes, models: map[string]modelUsage{}, versions: map[versionKey]*versionUsage{}}
	var versions []*versionUsage
	for _, m := range u.Models {
		for _, v := range m.Versions {
			ref := v.Ref
			if ref == m.Name { // which means latest, and may move
				ref = refTo(m.Name, v.Root, nil)
			}
			own := &versionUsage{byteCounts: byteCounts{v.LogicalBytes, v.StoredBytes}, Model: m.Name, Ref: ref, Exclusive: v.ExclusiveBytes}
			own.Delta, own.Derived = v.DeltaBytes > 0, 2*v.DerivedBytes > v.DeltaBytes+v.NewBytes
			all.versions[versionKey{m.Name, v.Root}], versions = own, append(versions, own)
		}
	}
	for _, m := range u.Models {
		removed := &versionUsage{byteCounts: byteCounts{Stored: m.RetainedBaseBytes}, Model: m.Name, Ref: "removed versions", Removed: true}
		foreign := map[*versionUsage]int64{}
		for _, v := range m.Versions {
			own := all.ofVersion(m.Name, v.Root)
			all.linkToBases(own, v.BasedOn, removed)
			for _, b := range own.Bases {
				if b.Model != m.Name {
					foreign[b.versionUsage] += b.Bytes
				}
			}
		}
		all.models[m.Name] = modelUsage{byteCounts{m.LogicalBytes, m.StoredBytes}, largestFirst(foreign)}
		if len(removed.Dependents) > 0 {
			versions = append(versions, removed)
		}
	}
	all.Graph = newGraph(versions, nil)
	return all, nil
}

func largestFirst(taken map[*versionUsage]int64) (bases []base) {
	for v, size := range taken {
		bases = append(bases, base{v, size})
	}
	slices.SortFunc(bases, func(a, b base) int { return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Ref, b.Ref)) })
	return bases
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
