package upkeep

import (
	"fmt"
	"slices"

	"mstore/internal/repo/catalog"
)

// This file repairs the logs of a store that a sync tool has merged from two copies. Where both
// wrote an entry of one number, the tool kept one, and dropped or renamed the other.

// restoreDisplaced adds again each version whose entry lost its place.
func (r *repairer) restoreDisplaced() error {
	if err := r.readNames(); err != nil {
		return err
	}
	orphans, err := r.orphans()
	if err != nil {
		return err
	}
	for _, o := range orphans {
		if err := r.addAgain(o.unusedRecord); err != nil {
			return err
		}
	}
	return nil
}

// addAgain gives the version those of its tags that are free. latest stays where it is.
func (r *repairer) addAgain(record unusedRecord) error {
	var taken []string
	err := r.repo.Append(r.ctx, record.Name, func(m *catalog.Model) (*catalog.Entry, error) {
		var free []string
		taken = nil
		for _, tag := range slices.DeleteFunc(slices.Clone(record.tags()), func(tag string) bool { return tag == catalog.Latest }) {
			if m.CheckTags(record.Root, []string{tag}, false) == nil {
				free = append(free, tag)
			} else {
				taken = append(taken, tag)
			}
		}
		e := record.entry(free)
		return &e, nil
	})
	if err != nil {
		return err
	}
	r.Files++
	r.Restored = append(r.Restored, catalog.Ref{Name: record.Name, Root: record.Root.Short()}.String())
	for _, tag := range taken {
		r.Losses = append(r.Losses, fmt.Sprintf("%s@%s is back without its tag %s, which names other content", record.Name, record.Root.Short(), tag))
	}
	return nil
}

// lostChanges describes the tags, removals and edits that are only in a sync tool's renamed copies of entries.
// They are not applied: the other side may have built on what they would take away.
func lostChanges(a *catalog.Audit) (notes []string) {
	for _, rival := range a.Rivals {
		what := map[catalog.Op]string{catalog.OpTag: "tag", catalog.OpRemove: "removal"}[rival.Op]
		if rival.Op.IsEdit() {
			what = "change (" + string(rival.Op) + ")"
		}
		if what != "" {
			notes = append(notes, fmt.Sprintf("the store's file %s has a %s from another copy of the store, which has not taken effect here; repeat it if you want it, and delete that file", rival.File, what))
		}
	}
	return notes
}
