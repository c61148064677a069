package upkeep

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"mstore/internal/repo/backend"
	"mstore/internal/repo/catalog"
	"mstore/internal/repo/pack"
)

// This file decides which removals gc makes final. A removal can be undone while its record and its data are there.

// undoable returns a model's removed versions whose records are among files, in the model's order.
func undoable(m *catalog.Model, files map[string]bool) []catalog.Removal {
	removals := slices.DeleteFunc(slices.Collect(maps.Values(m.Removed)), func(r catalog.Removal) bool { return !files[r.Record] })
	slices.SortFunc(removals, func(a, b catalog.Removal) int { return cmp.Or(cmp.Compare(a.Order, b.Order), a.Root.Compare(b.Root)) })
	return removals
}

func (inv *inventory) recordFiles() map[string]bool {
	files := map[string]bool{}
	for _, file := range inv.records {
		files[strings.TrimSuffix(file, backend.MendedSuffix)] = true
	}
	return files
}

func (inv *inventory) spares(r catalog.Removal) bool {
	return !inv.spareSince.IsZero() && r.Time.After(inv.spareSince) && !inv.unsparable[r.Record] && !inv.neverSpared[r.Record]
}

// spared returns the removed versions that count as live.
func (inv *inventory) spared() (versions []catalog.Version) {
	if inv.spareSince.IsZero() {
		return nil
	}
	files := inv.recordFiles()
	for _, m := range inv.models {
		for _, r := range undoable(m, files) {
			if inv.spares(r) {
				versions = append(versions, r.Version)
			}
		}
	}
	return versions
}

// dropBrokenRemovals stops sparing the removed versions that are no longer whole, as after a gc
// that spared none was interrupted. It follows choose, and reports whether there were any.
func (inv *inventory) dropBrokenRemovals() (dropped bool) {
	broken := map[serial]bool{}
	var isBroken func(object) bool
	isBroken = func(o object) bool {
		if o.Kind != pack.Node {
			return !o.chosen().exists()
		}
		is, known := broken[o.serial]
		if !known {
			is = !o.chosen().exists() || some(o.children, isBroken)
			broken[o.serial] = is
		}
		return is
	}
	for _, v := range inv.spared() {
		if isBroken(inv.root(v)) {
			inv.unsparable[v.Record], dropped = true, true
		}
	}
	if dropped {
		inv.markLive()
	}
	return dropped
}

// reportRemovals says which removals this run makes final, and how many it leaves to be undone.
func (c *collector) reportRemovals() error {
	files := c.recordFiles()
	for _, m := range c.models {
		for _, r := range undoable(m, files) {
			if c.spares(r) {
				c.KeptRemoved++
			} else {
				c.Final = append(c.Final, catalog.Ref{Name: m.Name, Root: r.Root.Short()}.String())
			}
		}
	}
	return nil
}
