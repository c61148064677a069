package upkeep

import (
	"context"
	"slices"

	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/internal/repo/pack"
)

// Usage says where a store's bytes are. Each object counts for the version that
// was first to need it, so the versions' shares add up.
type Usage struct {
	Packs    int64 // the size of all packs
	Garbage  int64 // of that, what no version needs
	Parity   int64 // beside the packs
	Versions []*VersionUsage
	Alone    map[string]int64 // by model: what no other model needs
}

// VersionUsage is one version's share.
type VersionUsage struct {
	Model *catalog.Model
	catalog.Version
	Logical                int64
	Delta, New             int64 // of Logical, by how it is stored; earlier versions had the rest
	Derived                int64 // of Delta, what recipes predict
	DeltaStored, NewStored int64 // what Delta and New take
	Stored                 int64 // those, and its tree, recipes and spare copies
	Exclusive              int64 // what no other version needs
	Retained               int64 // the chunks of removed versions that it was first to need
	// Bases counts the logical bytes that are shared with, or deltas against,
	// each other version. Removed versions are nil.
	Bases map[*VersionUsage]int64
}

// A share is who needs an object.
type share struct {
	owner        *VersionUsage // the first with it in its tree
	user         *VersionUsage // the first to need it in any way
	many, models bool          // other versions, or other models, need it too
	base         bool          // a delta is made against it
}

// Measure reads every pack's table and nodes, and no chunk.
func Measure(ctx context.Context, r *repo.Repo) (*Usage, error) {
	u := &Usage{Alone: map[string]int64{}}
	if ok, err := r.ExistsOrIsEmpty(ctx); !ok {
		return u, err
	}
	inv := newInventory(ctx, r)
	if err := inv.update(); err != nil {
		return nil, err
	}
	parity, err := listParity(ctx, r, false)
	if err != nil {
		return nil, err
	}
	u.Parity = parity.bytes()
	inv.choose(noPack)
	for _, m := range inv.models {
		for _, v := range m.Versions {
			u.Versions = append(u.Versions, &VersionUsage{Model: m, Version: v, Bases: map[*VersionUsage]int64{}})
		}
	}
	slices.SortStableFunc(u.Versions, func(a, b *VersionUsage) int { return a.Added.Compare(b.Added) })
	t := usageCounter{inv, make([]share, len(inv.objects))}
	for _, v := range u.Versions {
		if root := inv.root(v.Version); len(root.children) == 2 {
			files := root.children[1]
			v.Logical = files.size
			t.own(files, v, true)
			t.own(root, v, false)
			t.use(root, v)
		}
	}
	for _, o := range inv.objects {
		if s := t.share(o); s.user != nil {
			t.count(u, o, s)
		}
	}
	for _, s := range inv.packs {
		u.Packs, u.Garbage = u.Packs+s.size, u.Garbage+s.size
		if s.kept > 0 {
			u.Garbage -= s.kept + pack.Overhead
		}
	}
	return u, nil
}

type usageCounter struct {
	*inventory
	shares []share // by serial
}

func (t usageCounter) share(o *object) *share { return &t.shares[o.serial] }

// own gives v what is new beneath o. Only under its files does each byte count once.
func (t usageCounter) own(o *object, v *VersionUsage, inFiles bool) {
	s := t.share(o)
	if s.owner != nil {
		if inFiles && s.owner != v {
			v.Bases[s.owner] += o.size
		}
		return
	}
	s.owner = v
	for _, child := range o.children {
		t.own(child, v, inFiles)
	}
}

// use notes that v needs o. It goes on only with news, so at most three times for each object.
func (t usageCounter) use(o *object, v *VersionUsage) {
	s := t.share(o)
	before := *s
	if s.user == nil {
		s.user = v
	}
	s.many, s.models = s.many || s.user != v, s.models || s.user.Model != v.Model
	if *s == before {
		return
	}
	for _, child := range o.children {
		t.use(child, v)
	}
	if o.chosen != nil {
		for i, need := range o.chosen.needs {
			t.share(need).base = t.share(need).base || i < len(o.chosen.bases())
			t.use(need, v)
		}
	}
	if o.Kind == pack.Node {
		if sketch := t.find(pack.SketchKey(o.ID)); sketch != nil {
			t.use(sketch, v)
		}
	}
}

func (t usageCounter) count(u *Usage, o *object, s *share) {
	var size int64
	for _, cp := range o.copies {
		if cp.keep {
			size += int64(cp.footprint)
		}
	}
	if !s.many {
		s.user.Exclusive += size
	}
	if !s.models {
		u.Alone[s.user.Model.Name] += size
	}
	v, cp := s.owner, o.chosen
	switch {
	case v == nil && o.Kind == pack.Chunk && s.base:
		s.user.Retained += size
	case v == nil:
		s.user.Stored += size
	case o.Kind != pack.Chunk || cp == nil:
		v.Stored += size
	case cp.depth == 0:
		v.Stored, v.New, v.NewStored = v.Stored+size, v.New+o.size, v.NewStored+int64(cp.footprint)
	default:
		v.Stored, v.Delta, v.DeltaStored = v.Stored+size, v.Delta+o.size, v.DeltaStored+int64(cp.footprint)
		if len(cp.needs) > len(cp.bases()) { // the rest is a recipe
			v.Derived += o.size
		}
		if base := t.share(cp.needs[0]).owner; base != v {
			v.Bases[base] += o.size
		}
	}
}
