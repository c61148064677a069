package repo

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo/catalog"
	"mstore/merkle"
)

// maxHinted keeps a server that runs for long from gathering the names of packs for ever.
const maxHinted = 1 << 16

// Found is a version, as a ref resolves to it.
type Found struct {
	Model *catalog.Model
	*catalog.Record
}

// Tags returns the version's tags, sorted.
func (f Found) Tags() []string { return f.Model.TagsOf(f.Root) }

// Resolve finds the version that ref names, and readies the index for reading it.
func (r *Repo) Resolve(ctx context.Context, ref catalog.Ref) (Found, error) {
	var record *catalog.Record
	m, err := r.WithModel(ctx, ref.Name, func(m *catalog.Model) error {
		v, err := m.Resolve(ref)
		if err != nil {
			return fmt.Errorf("%w in %s", err, r.location)
		}
		if record, err = r.catalog.Record(ctx, v); err != nil {
			return fmt.Errorf("%s: %w", ref, err)
		}
		return nil
	})
	if err != nil {
		return Found{}, err
	}
	if r.Distant() {
		r.noteEarlier(m, record.Root)
	}
	r.mu.Lock()
	if len(r.hinted) > maxHinted {
		clear(r.hinted) // a refresh finds them too
	}
	maps.Copy(r.hinted, record.BasePacks)
	r.mu.Unlock()
	return Found{m, record}, r.learn(ctx, record.Packs)
}

// WithModel runs read on a model that has versions. If read finds damage and the
// log has moved on, gc may have taken what it was after, so it runs again.
func (r *Repo) WithModel(ctx context.Context, name string, read func(*catalog.Model) error) (*catalog.Model, error) {
	var damage error
	for entries := 0; ; {
		m, err := r.Model(ctx, name)
		if err != nil {
			return nil, err
		} else if m.Entries == entries {
			return nil, damage
		}
		entries, damage = m.Entries, read(m)
		if !errors.Is(damage, fault.ErrCorrupt) {
			return m, damage
		}
	}
}

// Model returns a model that has versions, or ErrNotFound.
func (r *Repo) Model(ctx context.Context, name string) (*catalog.Model, error) {
	if ok, err := r.Exists(ctx); err != nil {
		return nil, err
	} else if !ok {
		if err := r.CheckIsStore(ctx); errors.Is(err, fault.ErrCorrupt) {
			return nil, err
		}
		return nil, fault.Errorf(fault.ErrNotFound, "there is no model called %s: there is no store in %s", name, r.location)
	}
	m, err := r.catalog.Model(ctx, name)
	if err == nil && len(m.Versions) == 0 {
		return nil, fault.Errorf(fault.ErrNotFound, "there is no model called %s in %s", name, r.location)
	}
	return m, err
}

// Records reads the record of each of a model's versions, without its pack hints.
// For one that is missing or damaged it has an error in damage instead.
func (r *Repo) Records(ctx context.Context, m *catalog.Model) (records []*catalog.Record, damage []error, err error) {
	records, damage = make([]*catalog.Record, len(m.Versions)), make([]error, len(m.Versions))
	return records, damage, work.Requests(ctx, len(records), func(i int) error {
		record, err := r.catalog.Record(ctx, &m.Versions[i])
		if errors.Is(err, fault.ErrCorrupt) {
			damage[i] = err
			return nil
		} else if err == nil {
			record.Packs, record.BasePacks, records[i] = nil, nil, record
		}
		return err
	})
}

// Roots returns the root of every version whose log can be read, the oldest first. One may come more than once.
func (r *Repo) Roots(ctx context.Context) (roots []merkle.ID, err error) {
	models, err := r.catalog.Sample(ctx, "", math.MaxInt32)
	var versions []catalog.Version
	for _, m := range models {
		versions = append(versions, m.Versions...)
	}
	slices.SortStableFunc(versions, func(a, b catalog.Version) int { return a.Added.Compare(b.Added) })
	for _, v := range versions {
		roots = append(roots, v.Root)
	}
	return roots, err
}
