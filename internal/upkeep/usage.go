package upkeep

import (
	"context"
	"runtime/debug"
	"slices"

	"mstore/internal/chunk"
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

// A versionNumber is a place in [Usage.Versions] plus one, or 0 for no version.
type versionNumber uint32

// A sharing says who needs an object, beside the first to do so.
type sharing uint8

const (
	byVersions sharing = 1 << iota // other versions
	byModels                       // other models
	asBase                         // a delta that is made against it
)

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
	roots := make([]object, len(u.Versions))
	for i, v := range u.Versions {
		roots[i] = inv.root(v.Version)
	}
	inv.slots = nil // nothing more is looked up by its key, and the counter needs the room
	if inv.isLarge() {
		debug.FreeOSMemory()
	}
	t := usageCounter{u, make([]versionNumber, inv.end), make([]versionNumber, inv.end), make([]sharing, inv.end)}
	for i, v := range u.Versions {
		root, n := roots[i], versionNumber(i+1)
		if files, ok := root.files(); ok {
			v.Logical = files.size()
			t.own(files, n, true)
			t.own(root, n, false)
			t.use(root, n)
		}
	}
	for o := range inv.objects {
		if t.users[o.serial] != 0 {
			t.count(o)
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

// A usageCounter knows who needs each object, by its serial.
type usageCounter struct {
	*Usage
	owners  []versionNumber // the first with it in its tree
	users   []versionNumber // the first to need it in any way
	sharing []sharing
}

func (t usageCounter) version(n versionNumber) *VersionUsage {
	if n == 0 {
		return nil
	}
	return t.Versions[n-1]
}

// own gives version n what is new beneath o. Only under its files does each byte count once.
func (t usageCounter) own(o object, n versionNumber, inFiles bool) {
	if owner := t.owners[o.serial]; owner != 0 {
		if inFiles && owner != n {
			t.version(n).Bases[t.version(owner)] += o.size()
		}
		return
	}
	t.owners[o.serial] = n
	for child := range o.children {
		t.own(child, n, inFiles)
	}
}

// use notes that version n needs o. It goes on only with news, so at most three times for each object.
func (t usageCounter) use(o object, n versionNumber) {
	user, shared := &t.users[o.serial], &t.sharing[o.serial]
	switch {
	case *user == 0:
		*user = n
	case t.version(*user).Model != t.version(n).Model && *shared&byModels == 0:
		*shared |= byVersions | byModels
	case *user != n && *shared&byVersions == 0:
		*shared |= byVersions
	default:
		return
	}
	for child := range o.children {
		t.use(child, n)
	}
	if cp := o.chosen(); cp.exists() {
		for base := range cp.bases {
			t.sharing[base.serial] |= asBase
		}
		for need := range cp.needs {
			t.use(need, n)
		}
	}
	if sketch, ok := o.sketch(); ok {
		t.use(sketch, n)
	}
}

func (t usageCounter) count(o object) {
	var size int64
	for cp := range o.copies {
		if cp.is(kept) {
			size += cp.footprint()
		}
	}
	user, shared := t.version(t.users[o.serial]), t.sharing[o.serial]
	if shared&byVersions == 0 {
		user.Exclusive += size
	}
	if shared&byModels == 0 {
		t.Alone[user.Model.Name] += size
	}
	v, cp := t.version(t.owners[o.serial]), o.chosen()
	switch {
	case v == nil && o.Kind == pack.Chunk && shared&asBase != 0:
		user.Retained += size
	case v == nil:
		user.Stored += size
	case o.Kind != pack.Chunk || !cp.exists():
		v.Stored += size
	case cp.depth == 0:
		v.Stored, v.New, v.NewStored = v.Stored+size, v.New+o.size(), v.NewStored+cp.footprint()
	default:
		v.Stored, v.Delta, v.DeltaStored = v.Stored+size, v.Delta+o.size(), v.DeltaStored+cp.footprint()
		if chunk.HasRecipe(cp.method) {
			v.Derived += o.size()
		}
		if base := t.version(t.owners[cp.base().serial]); base != v {
			v.Bases[base] += o.size()
		}
	}
}
