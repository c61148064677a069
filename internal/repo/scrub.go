package repo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"sync"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo/backend"
	"mstore/internal/repo/catalog"
	"mstore/internal/repo/pack"
)

// packsScannedAtOnce is below the usual number of requests, since each reads a whole pack.
const packsScannedAtOnce = 8

// A Flaw is damage to one of a store's files.
type Flaw struct {
	Err error
	// Made good means that it was known already, and a sound copy has been stored
	// since; or that nothing needs the file. Either holds only if every version is whole.
	MadeGood bool
}

// Scrubbed is what reading all of a store's files has shown.
type Scrubbed struct {
	Models []*catalog.Model // as far as their logs are readable
	Flaws  []Flaw
	Bytes  int64 // of the packs
}

// Scrub reads every log, claim and pack against its checksums, and every record that no version has.
func (r *Repo) Scrub(ctx context.Context, progress work.Progress) (*Scrubbed, error) {
	out, inv := &Scrubbed{}, r.newInventory(ctx)
	note := func(err error) error {
		if errors.Is(err, fault.ErrCorrupt) {
			out.Flaws = append(out.Flaws, Flaw{Err: err})
			return nil
		}
		return err
	}
	if err := cmp.Or(inv.readRecords(), note(inv.readClaims())); err != nil {
		return nil, err
	}
	names, err := r.catalog.Names(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		audit, err := r.catalog.Audit(ctx, name)
		if err == nil {
			inv.models = append(inv.models, audit.Model)
			for _, n := range audit.GapNumbers() {
				_ = note(fmt.Errorf("the log of %s: %w", name, audit.Gaps[n]))
			}
		} else if err := note(err); err != nil {
			return nil, err
		}
	}
	orphans, err := inv.orphans()
	for _, o := range orphans {
		_ = note(o.damage())
	}
	if err := cmp.Or(err, note(inv.readLists())); err != nil {
		return nil, err
	}
	damaged, err := inv.damagedRecords()
	for _, name := range damaged {
		out.Flaws = append(out.Flaws, Flaw{fmt.Errorf("the store's file %s, which no version uses, is damaged", name), true})
	}
	if out.Models = inv.models; err != nil {
		return nil, err
	}
	return out, r.scrubPacks(ctx, out, inv.marks, progress)
}

func (r *Repo) scrubPacks(ctx context.Context, out *Scrubbed, marks map[place]bool, progress work.Progress) error {
	found, size, err := r.scanPacks(ctx, progress)
	if out.Bytes = size; err != nil {
		return err
	}
	if err := r.Refresh(ctx); err != nil {
		return err
	}
	sound := r.View(ctx)
	for _, d := range found {
		sound.avoid(d.place, d.err)
	}
	for _, d := range found {
		madeGood := marks[d.place]
		if d.offset == 0 {
			_ = r.mark(ctx, d.place)
		} else if _, err := sound.copies(d.key); err != nil {
			madeGood = false
		}
		out.Flaws = append(out.Flaws, Flaw{d.err, madeGood})
	}
	return nil
}

// A defect is a copy that fails its checksum or, at offset 0, a pack whose header or table does.
type defect struct {
	place
	key pack.Key
	err error
}

// scanPacks reads every byte of every pack, and returns the defects in order.
func (r *Repo) scanPacks(ctx context.Context, progress work.Progress) (found []defect, total int64, err error) {
	sizes, err := r.listPacks(ctx)
	if err != nil {
		return nil, 0, err
	}
	for _, size := range sizes {
		total += size
	}
	var mu sync.Mutex
	note := func(d defect) {
		mu.Lock()
		defer mu.Unlock()
		found = append(found, d)
	}
	names, meter := slices.Collect(maps.Keys(sizes)), progress.Start("reading packs", total)
	err = work.EachOn(ctx, packsScannedAtOnce, len(names), func(_ *struct{}, i int) error {
		name := names[i]
		defer meter.Add(sizes[name])
		table, err := pack.ReadTable(ctx, r.backend, name, sizes[name])
		if err == nil {
			err = pack.Walk(ctx, r.backend, &table, func(*pack.Entry) bool { return true }, func(e *pack.Entry, _ []byte, damage error) error {
				if damage != nil {
					note(defect{place{name, e.Offset}, e.Key, damage})
				}
				return nil
			})
		}
		if err == nil {
			err = pack.CheckHeader(ctx, r.backend, name)
		}
		if errors.Is(err, fault.ErrCorrupt) {
			note(defect{place: place{pack: name}, err: err})
		} else if !errors.Is(err, fs.ErrNotExist) { // as when gc has taken it
			return err
		}
		return nil
	})
	slices.SortFunc(found, func(a, b defect) int {
		return cmp.Or(slices.Compare(a.pack[:], b.pack[:]), cmp.Compare(a.offset, b.offset))
	})
	return found, total, err
}

// damagedRecords returns the stale records that are damaged.
func (inv *inventory) damagedRecords() (names []string, err error) {
	if _, err := inv.readStale(); err != nil {
		return nil, err
	}
	for _, name := range inv.staleRecords() {
		if _, read := inv.stale.Load(name); !read {
			if _, err := backend.ReadSealed[catalog.Record](inv.ctx, inv.repo.backend, name); errors.Is(err, fault.ErrCorrupt) {
				names = append(names, name)
			}
		}
	}
	return names, nil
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
