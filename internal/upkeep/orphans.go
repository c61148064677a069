package upkeep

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
	"mstore/internal/repo/claim"
)

// This file finds the versions whose add succeeded, and whose log entry has since been lost.

// An unusedRecord is a record that no version has, and that no writer may yet give to one.
type unusedRecord struct {
	file string
	catalog.Record
}

// entry returns a log entry that lists the record's version as the first one was to, with the given tags.
func (r *unusedRecord) entry(tags []string) catalog.Entry {
	if r.Listing == nil {
		return catalog.Entry{Op: catalog.OpAdd, Root: r.Root, Record: r.file, Tags: tags, Time: r.Created}
	}
	e := catalog.Entry{Op: catalog.OpRepair, Time: r.Created}
	r.listIn(&e, tags)
	return e
}

// listIn adds the version of a record that an edit wrote to another edit.
func (r *unusedRecord) listIn(e *catalog.Entry, tags []string) {
	v := r.Listing.Version
	v.Record = r.file
	e.Versions = append(e.Versions, v)
	for _, tag := range tags {
		e.SetTag(tag, r.Root)
	}
}

// tags returns those that the record's entry was to give its version.
func (r *unusedRecord) tags() []string {
	if r.Listing == nil {
		return r.EntryTags
	}
	return r.Listing.Tags
}

// unusedRecords returns the backend's names for them.
func (inv *inventory) unusedRecords() (names []string) {
	used, owners := map[string]bool{}, inv.owners()
	for _, m := range inv.models {
		for _, v := range m.Versions {
			used[v.Record] = true
		}
	}
	for _, v := range inv.spared() {
		used[v.Record] = true
	}
	for _, file := range inv.records {
		record := strings.TrimSuffix(file, backend.MendedSuffix)
		if !used[record] && !owners[catalog.RecordOwner(record)] {
			names = append(names, catalog.RecordDir+"/"+file)
		}
	}
	return names
}

// readUnused returns those of the unused records that are readable, by log entry.
func (inv *inventory) readUnused() ([]unusedRecord, error) {
	names := inv.unusedRecords()
	records := make([]unusedRecord, len(names))
	err := work.Requests(inv.ctx, len(names), func(i int) error {
		name := strings.TrimSuffix(names[i], backend.MendedSuffix)
		if known, ok := inv.unused.Load(name); ok {
			records[i] = known.(unusedRecord)
			return nil
		}
		record, err := backend.ReadSealed[catalog.Record](inv.ctx, inv.repo.Backend(), name)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fault.ErrCorrupt) {
			return nil
		} else if err != nil {
			return err
		}
		record.Packs, record.BasePacks = nil, nil
		records[i] = unusedRecord{strings.TrimPrefix(name, catalog.RecordDir+"/"), record}
		inv.unused.Store(name, records[i])
		return nil
	})
	records = slices.DeleteFunc(records, func(r unusedRecord) bool { return catalog.CheckName(r.Name) != nil })
	slices.SortFunc(records, func(a, b unusedRecord) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Entry, b.Entry), cmp.Compare(a.file, b.file))
	})
	return slices.CompactFunc(records, func(a, b unusedRecord) bool { return a.file == b.file }), err
}

// An orphan is an unused record that its log does not account for. A writer that gives up deletes
// its record, and one that dies leaves its claim until gc notes that in the log. So either the
// log has lost its end, or two copies of the store were merged and the other's entry won.
type orphan struct {
	unusedRecord
	displaced bool // another entry has its number
}

func (o *orphan) damage() error {
	if o.displaced {
		return fault.Repairable("version %s was added to %s, but another entry has taken its place %d in the log, as when two copies of a store are merged",
			o.Root.Short(), o.Name, o.Entry)
	}
	return fault.Errorf(fault.ErrCorrupt, "the log of %s has lost entry %d, which added %s", o.Name, o.Entry, o.Root.Short())
}

func (inv *inventory) orphans() ([]orphan, error) {
	records, err := inv.readUnused()
	if err != nil {
		return nil, err
	}
	models := map[string]*catalog.Model{}
	for _, m := range inv.models {
		models[m.Name] = m
	}
	found := make([]orphan, len(records))
	err = work.Requests(inv.ctx, len(records), func(i int) error {
		r, m := records[i], models[records[i].Name]
		if m == nil || r.Entry > m.Entries {
			found[i] = orphan{unusedRecord: r}
			return nil
		}
		accounted, err := inv.accountsFor(m, r)
		if !accounted {
			found[i] = orphan{unusedRecord: r, displaced: true}
		}
		return err
	})
	return slices.DeleteFunc(found, func(o orphan) bool { return o.file == "" }), err
}

// accountsFor reports whether the log shows why no version has the record: its add never
// finished, was overtaken by the same add elsewhere, or was replaced or removed later.
func (inv *inventory) accountsFor(m *catalog.Model, r unusedRecord) (bool, error) {
	if _, known := inv.accounted.Load(r.file); known {
		return true, nil
	}
	fenced := slices.ContainsFunc(m.Fenced, func(file string) bool { return claim.OwnerOf(file) == catalog.RecordOwner(r.file) })
	lastingTags := slices.DeleteFunc(slices.Clone(r.tags()), func(tag string) bool { return tag == catalog.Latest })
	if fenced || m.Version(r.Root) != nil && m.Tagged(r.Root, lastingTags) {
		return true, nil
	}
	// It is nearly always the first: only a writer that lost a race got a later entry than it meant to.
	for n := max(r.Entry, 1); n <= m.Entries; n++ {
		e, err := inv.catalog.Entry(inv.ctx, m.Name, n)
		if errors.Is(err, fault.ErrCorrupt) {
			return true, nil // the gap is damage enough
		} else if err != nil {
			return false, err
		}
		if slices.Contains(e.Records(), r.file) || slices.Contains(e.Roots, r.Root) {
			inv.accounted.Store(r.file, true)
			return true, nil
		}
	}
	return false, nil
}

// damagedRecords returns the unused records that are damaged.
func (inv *inventory) damagedRecords() (names []string, err error) {
	if _, err := inv.readUnused(); err != nil {
		return nil, err
	}
	for _, name := range inv.unusedRecords() {
		if _, read := inv.unused.Load(name); read {
			continue
		}
		_, err := backend.ReadSealed[catalog.Record](inv.ctx, inv.repo.Backend(), name)
		if errors.Is(err, fault.ErrCorrupt) {
			names = append(names, name)
		}
	}
	return names, nil
}
