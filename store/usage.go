package store

import (
	"cmp"
	"context"
	"slices"

	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/internal/upkeep"
	"mstore/merkle"
)

// Sizes say what some versions hold, and what that takes. Data that several
// versions share counts as stored for the one that was added first.
type Sizes struct {
	LogicalBytes int64 `json:"logical_bytes"` // the size of the files, which the next three split
	// IdenticalBytes were stored already, DeltaBytes are coded against a relative,
	// and NewBytes are coded alone.
	IdenticalBytes   int64 `json:"identical_bytes"`
	DeltaBytes       int64 `json:"delta_bytes"`
	NewBytes         int64 `json:"new_bytes"`
	DeltaStoredBytes int64 `json:"delta_stored_bytes"`
	NewStoredBytes   int64 `json:"new_stored_bytes"`

	StoredBytes       int64 `json:"stored_bytes"`        // in packs, with trees and retained bases
	RetainedBaseBytes int64 `json:"retained_base_bytes"` // chunks of removed versions that deltas still need
	ExclusiveBytes    int64 `json:"exclusive_bytes"`     // that nothing else needs, and removing these would free
}

func (s *Sizes) add(v *upkeep.VersionUsage) {
	s.LogicalBytes += v.Logical
	s.IdenticalBytes += v.Logical - v.Delta - v.New
	s.DeltaBytes += v.Delta
	s.NewBytes += v.New
	s.DeltaStoredBytes += v.DeltaStored
	s.NewStoredBytes += v.NewStored
	s.StoredBytes += v.Stored + v.Retained
	s.RetainedBaseBytes += v.Retained
}

// Usage says where the bytes of a store, or of one model, are. For a whole store
// StoredBytes is the size of its packs.
type Usage struct {
	Sizes
	GarbageBytes int64        `json:"garbage_bytes"`          // in the store's packs, and needed by no version
	ParityBytes  int64        `json:"parity_bytes,omitempty"` // beside the store's packs, and not in StoredBytes
	Models       []ModelUsage `json:"models"`                 // by name
}

// ModelUsage is one model's part of a [Usage].
type ModelUsage struct {
	Name string `json:"name"`
	Sizes
	BasedOn  []Base         `json:"based_on"` // versions of other models, the largest first
	Versions []VersionUsage `json:"versions"` // the oldest first
}

// VersionUsage is one version's part of a [Usage].
type VersionUsage struct {
	Ref  string    `json:"ref"`
	Root merkle.ID `json:"root"`
	Sizes
	BasedOn []Base `json:"based_on"` // the largest first
	// DerivedBytes are those of DeltaBytes that recipes predict, as in a quantised or fused copy.
	DerivedBytes int64 `json:"derived_bytes,omitempty"`
}

// A Base is a version that another shares chunks with, or is a delta against.
type Base struct {
	Ref          string    `json:"ref"` // empty for versions that have been removed
	Root         merkle.ID `json:"root,omitzero"`
	LogicalBytes int64     `json:"logical_bytes"` // of the other, that rest on it
}

// Usage measures one model or, if name is empty, the store. It reads every pack's
// table and tree nodes, and no weights.
func (s *Store) Usage(ctx context.Context, name string) (*Usage, error) {
	if name != "" {
		if _, err := s.repo().Model(ctx, name); err != nil {
			return nil, err
		}
	}
	var all *upkeep.Usage
	measure := func(r *repo.Repo) (err error) {
		all, err = upkeep.Measure(ctx, r)
		return err
	}
	if !s.repo().Preview(ctx, measure) {
		if err := measure(s.repo()); err != nil {
			return nil, err
		}
	}
	tags := map[*catalog.Model]map[merkle.ID][]string{}
	refTo := func(v *upkeep.VersionUsage) string {
		if tags[v.Model] == nil {
			tags[v.Model] = v.Model.TagsByRoot()
		}
		return catalog.RefAmong(v.Model.Name, v.Root, tags[v.Model][v.Root]).String()
	}
	foreign := map[string]map[*upkeep.VersionUsage]int64{} // each model's bases
	u := &Usage{GarbageBytes: all.Garbage, ParityBytes: all.Parity, Models: []ModelUsage{}}
	slices.SortStableFunc(all.Versions, func(a, b *upkeep.VersionUsage) int { return cmp.Compare(a.Model.Name, b.Model.Name) })
	for _, v := range all.Versions {
		if name != "" && v.Model.Name != name {
			continue
		}
		if n := len(u.Models); n == 0 || u.Models[n-1].Name != v.Model.Name {
			u.Models = append(u.Models, ModelUsage{Name: v.Model.Name, Sizes: Sizes{ExclusiveBytes: all.Alone[v.Model.Name]}})
		}
		m := &u.Models[len(u.Models)-1]
		version := VersionUsage{refTo(v), v.Root, Sizes{ExclusiveBytes: v.Exclusive}, basesOf(v.Bases, refTo), v.Derived}
		version.add(v)
		m.add(v)
		u.add(v)
		m.Versions = append(m.Versions, version)
		if foreign[m.Name] == nil {
			foreign[m.Name] = map[*upkeep.VersionUsage]int64{}
		}
		for base, size := range v.Bases {
			if base == nil || base.Model != v.Model {
				foreign[m.Name][base] += size
			}
		}
	}
	for i, m := range u.Models {
		u.Models[i].BasedOn = basesOf(foreign[m.Name], refTo)
	}
	u.ExclusiveBytes = all.Alone[name]
	if name == "" {
		u.StoredBytes, u.ExclusiveBytes = all.Packs, all.Packs-all.Garbage
	}
	return u, nil
}

func basesOf(sizes map[*upkeep.VersionUsage]int64, refTo func(*upkeep.VersionUsage) string) []Base {
	bases := []Base{}
	for base, size := range sizes {
		if base == nil {
			bases = append(bases, Base{LogicalBytes: size})
		} else {
			bases = append(bases, Base{refTo(base), base.Root, size})
		}
	}
	slices.SortFunc(bases, func(a, b Base) int {
		return cmp.Or(cmp.Compare(b.LogicalBytes, a.LogicalBytes), cmp.Compare(a.Ref, b.Ref))
	})
	return bases
}
