package repo

import (
	"cmp"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo/backend"
	"mstore/internal/repo/catalog"
)

// staleRecords returns the records that no version has, and that no writer may yet give to one.
func (inv *inventory) staleRecords() (names []string) {
	cited, owners := map[string]bool{}, inv.owners()
	for _, m := range inv.models {
		for _, v := range m.Versions {
			cited[v.Record] = true
		}
	}
	for _, file := range inv.records {
		record := strings.TrimSuffix(file, backend.MendedSuffix)
		if _, owner, ok := catalog.ParseRecordName(record); ok && !cited[record] && !owners[owner] {
			names = append(names, catalog.RecordDir+"/"+file)
		}
	}
	return names
}

// An orphan is a record that was written for an entry beyond the end of its log.
// A writer that dies there leaves its claim too, so without one the log has lost its end.
type orphan struct {
	file string
	catalog.Record
}

func (o *orphan) damage() error {
	return fault.Errorf(fault.ErrCorrupt, "the log of %s has lost entry %d, which added %s", o.Name, o.Entry, o.Root.Short())
}

func (inv *inventory) orphans() ([]orphan, error) {
	entries := map[string]int{}
	for _, m := range inv.models {
		entries[m.Name] = m.Entries
	}
	stale, err := inv.readStale()
	return slices.DeleteFunc(stale, func(o orphan) bool { return o.Entry <= entries[o.Name] }), err
}

// readStale returns those of the stale records that are readable, by log entry.
func (inv *inventory) readStale() ([]orphan, error) {
	names := inv.staleRecords()
	stale := make([]orphan, len(names))
	err := work.Requests(inv.ctx, len(names), func(i int) error {
		name := strings.TrimSuffix(names[i], backend.MendedSuffix)
		if known, ok := inv.stale.Load(name); ok {
			stale[i] = known.(orphan)
			return nil
		}
		record, err := backend.ReadSealed[catalog.Record](inv.ctx, inv.repo.backend, name)
		if err == nil {
			record.Packs, record.BasePacks = nil, nil
			stale[i] = orphan{strings.TrimPrefix(name, catalog.RecordDir+"/"), record}
			inv.stale.Store(name, stale[i])
		} else if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fault.ErrCorrupt) {
			return err
		}
		return nil
	})
	stale = slices.DeleteFunc(stale, func(o orphan) bool { return o.Name == "" })
	slices.SortFunc(stale, func(a, b orphan) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Entry, b.Entry)) })
	return stale, err
}
