package upkeep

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
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/internal/repo/pack"
)

// packsScannedAtOnce is below the usual number of requests, since each reads a whole pack.
const packsScannedAtOnce = 8

// A Flaw is damage to one of a store's files.
type Flaw struct {
	Err error
	// Harmless means that it was known already, and a sound copy has been stored
	// since; or that nothing needs the file. Either holds only if every version is whole.
	Harmless bool
}

// Scrubbed is what reading all of a store's files has shown.
type Scrubbed struct {
	Models []*catalog.Model // as far as their logs are readable
	Flaws  []Flaw
	Notes  []string
	Bytes  int64 // of the packs
}

// Scrub reads every log, claim and pack against its checksums, and every record that no version has.
func Scrub(ctx context.Context, r *repo.Repo, progress work.Progress) (*Scrubbed, error) {
	out, inv := &Scrubbed{}, newInventory(ctx, r)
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
	names, err := r.Catalog().Names(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		audit, err := r.Catalog().Audit(ctx, name)
		if err == nil {
			inv.models = append(inv.models, audit.Model)
			out.Notes = append(out.Notes, lostChanges(audit)...)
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
	out.Models = inv.models
	if err != nil {
		return nil, err
	}
	if err := scrubPacks(ctx, r, out, inv.marks, progress); err != nil {
		return nil, err
	}
	flaws, err := parityFlaws(ctx, r)
	out.Flaws = append(out.Flaws, flaws...)
	return out, err
}

func scrubPacks(ctx context.Context, r *repo.Repo, out *Scrubbed, marks map[pack.Place]bool, progress work.Progress) error {
	found, size, err := scanPacks(ctx, r, progress)
	out.Bytes = size
	if err != nil {
		return err
	}
	if err := r.Refresh(ctx); err != nil {
		return err
	}
	sound := r.View(ctx)
	for _, d := range found {
		sound.NoteDamage(d.Place, d.err)
	}
	for _, d := range found {
		harmless := marks[d.Place]
		if d.WholePack() {
			_ = r.Mark(ctx, d.Place)
		} else if !sound.HasCopy(d.key) {
			harmless = false
		}
		out.Flaws = append(out.Flaws, Flaw{d.err, harmless})
	}
	return nil
}

// A defect is a copy that fails its checksum or, at offset 0, a pack whose header or table does.
type defect struct {
	pack.Place
	key pack.Key
	err error
}

// scanPacks reads every byte of every pack, and returns the defects in order.
func scanPacks(ctx context.Context, r *repo.Repo, progress work.Progress) (found []defect, total int64, err error) {
	sizes, err := r.ListPacks(ctx)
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
		table, err := pack.ReadTable(ctx, r.Backend(), name, sizes[name])
		// Nothing in a pack of a later release's may be taken for damage, so that is ruled out first.
		header := r.AsDamage(ctx, name, pack.CheckHeader(ctx, r.Backend(), name, table.Version))
		if errors.Is(header, fault.ErrTooNew) {
			return header
		}
		if err == nil {
			err = table.CheckKnown()
		}
		if err == nil {
			err = pack.Walk(ctx, r.Backend(), &table, func(*pack.Entry) bool { return true }, func(e *pack.Entry, _ []byte, damage error) error {
				if damage != nil {
					note(defect{pack.Place{Pack: name, Offset: e.Offset}, e.Key, damage})
				}
				return nil
			})
		}
		err = r.AsDamage(ctx, name, cmp.Or(err, header))
		if errors.Is(err, fault.ErrCorrupt) {
			note(defect{Place: pack.Place{Pack: name}, err: err})
		} else if !errors.Is(err, fs.ErrNotExist) { // as when gc has taken it
			return err
		}
		return nil
	})
	slices.SortFunc(found, func(a, b defect) int {
		return cmp.Or(a.Pack.Compare(b.Pack), cmp.Compare(a.Offset, b.Offset))
	})
	return found, total, err
}
