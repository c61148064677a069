package store

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"mstore/internal/lib/fault"
	"mstore/internal/repo/catalog"
)

// UndoOptions adjust [Store.Undo].
type UndoOptions struct {
	// Entry is a number from [Store.Log]. Zero means the newest removal,
	// prune, slim or moved tag that has not been taken back.
	Entry int
}

// Undone describes a run of [Store.Undo].
type Undone struct {
	Entry    int              `json:"entry"` // that was taken back
	Op       string           `json:"op"`    // that entry's
	Restored []RemovedVersion `json:"restored"`
	Retagged []string         `json:"retagged"` // NAME:TAG, of versions that had stayed
	Notes    []string         `json:"notes,omitempty"`
}

// Undo takes back one entry of a model's log, with a new entry. Removed versions return to their places, with their
// tags and labels. A tag that has been given to another version since stays there, with a note. If gc has made any of
// the removals final, the error is [ErrNotFound] and nothing changes. The store must have format 2.
func (s *Store) Undo(ctx context.Context, name string, opts UndoOptions) (*Undone, error) {
	if err := catalog.CheckName(name); err != nil {
		return nil, err
	}
	if err := s.checkEdits(ctx, "undo"); err != nil {
		return nil, err
	}
	log, err := s.readLog(ctx, name)
	if err != nil {
		return nil, err
	}
	u, err := newUndoPlan(name, log, opts.Entry)
	if err != nil {
		return nil, err
	}
	w, err := s.repo().NewWriter(ctx)
	if err != nil {
		return nil, err
	}
	defer w.Close()
	edit := w.NewEdit(name)
	err = edit.Append(func(now *catalog.Model) (*catalog.Entry, error) {
		e, err := u.decide(now)
		for i := 0; err == nil && i < len(u.returning); i++ {
			err = u.asFinal(ctx, u.returning[i], s.secureAgain(ctx, edit, u.returning[i]))
		}
		return e, err
	})
	if err != nil {
		return nil, err
	}
	u.Notes = append(u.Notes, s.warningNotes()...)
	return &u.Undone, nil
}

// An undoPlan works out what takes one entry back.
type undoPlan struct {
	Undone
	before, after *catalog.Model    // that entry
	returning     []catalog.Version // with their old records
}

func newUndoPlan(name string, log []catalog.Entry, number int) (*undoPlan, error) {
	if number < 0 || number > len(log) {
		err := fault.Errorf(ErrNotFound, "the log of %s has no entry %d", name, number)
		return nil, fault.WithHint(err, "`mstore log "+name+"` lists the entries")
	}
	var takers []int // the entries that took something away, and have not been taken back
	var moves bool   // the entry asked for moved a tag
	err := catalog.Walk(name, log, func(before *catalog.Model, e *catalog.Entry) {
		moved := (e.Op == catalog.OpAdd || e.Op == catalog.OpTag) && len(movedTags(before, e)) > 0
		mirroredRemoval := e.Op == catalog.OpMirror && len(e.Roots) > 0
		if moved || mirroredRemoval || slices.Contains([]catalog.Op{catalog.OpRemove, catalog.OpPrune, catalog.OpSlim, catalog.OpMoveOut}, e.Op) {
			takers = append(takers, before.Entries+1)
		}
		if e.Op == catalog.OpUndo {
			takers = slices.DeleteFunc(takers, func(n int) bool { return n == e.Undoes })
		}
		if e.Op == catalog.OpMoveIn { // what came before was another model's
			takers = nil
		}
		moves = moves || moved && before.Entries+1 == number
	})
	if err != nil {
		return nil, err
	}
	if number == 0 && len(takers) == 0 {
		err := fault.Errorf(ErrNotFound, "the log of %s has no removal or moved tag to take back", name)
		return nil, fault.WithHint(err, "`mstore log "+name+"` lists the entries")
	} else if number == 0 {
		number, moves = takers[len(takers)-1], true
	}
	if err := checkUndoable(name, number, &log[number-1], moves); err != nil {
		return nil, err
	}
	before, errBefore := catalog.Replay(name, log[:number-1])
	after, errAfter := catalog.Replay(name, log[:number])
	return &undoPlan{Undone: Undone{Entry: number, Op: string(log[number-1].Op)}, before: before, after: after}, errors.Join(errBefore, errAfter)
}

func checkUndoable(name string, number int, e *catalog.Entry, movesTag bool) error {
	hint := "`mstore log " + name + "` lists the entries"
	switch e.Op {
	case catalog.OpRemove, catalog.OpPrune, catalog.OpSlim, catalog.OpUndo, catalog.OpMirror:
		return nil
	case catalog.OpAdd, catalog.OpTag:
		if movesTag {
			return nil
		}
		hint = "`mstore rm` removes a version or a tag"
	case catalog.OpMoveOut:
		if e.Other != "" {
			hint = fmt.Sprintf("`mstore mv %s %s` moves the model back", e.Other, name)
		}
	}
	return fault.WithHint(fault.Errorf(ErrUsage, "entry %d of %s (%s) is no removal and moved no tag", number, name, e.Op), hint)
}

// decide returns the entry for the model as it is now, or nil if all is as it was before.
func (u *undoPlan) decide(now *catalog.Model) (*catalog.Entry, error) {
	u.Restored, u.Retagged, u.Notes, u.returning = []RemovedVersion{}, []string{}, nil, nil
	e := &catalog.Entry{Op: catalog.OpUndo, Undoes: u.Entry}
	u.restoreVersions(now, e)
	if err := u.restoreTags(now, e); err != nil {
		return nil, err
	}
	tags := (&catalog.Model{Tags: e.Point}).TagsByRoot()
	for _, v := range u.returning {
		u.Restored = append(u.Restored, RemovedVersion{lastingRef(now.Name, v.Root, tags[v.Root]), v.Root, append([]string{}, tags[v.Root]...)})
		delete(tags, v.Root)
	}
	for _, tag := range slices.Sorted(maps.Keys(e.Point)) {
		if tags[e.Point[tag]] != nil {
			u.Retagged = append(u.Retagged, now.Name+":"+tag)
		}
	}
	return e.OrNil(), now.CheckProtected(e)
}

// restoreVersions lists what the entry removed. A version that took the place
// of such a one goes again, and hands over the tags and notes that it has now.
func (u *undoPlan) restoreVersions(now *catalog.Model, e *catalog.Entry) {
	had, stayed, has, tags := u.before.ByRoot(), u.after.ByRoot(), now.ByRoot(), now.TagsByRoot()
	successors := map[int]catalog.Version{} // by order
	for _, v := range now.Versions {
		if had[v.Root].Root.IsZero() && stayed[v.Root].Order == v.Order {
			successors[v.Order] = v
		}
	}
	for _, v := range u.before.Versions {
		if !stayed[v.Root].Root.IsZero() || !has[v.Root].Root.IsZero() {
			continue
		}
		u.returning = append(u.returning, v)
		if successor, ok := successors[v.Order]; ok {
			e.Roots, v.Notes = append(e.Roots, successor.Root), successor.Notes
			for _, tag := range tags[successor.Root] {
				e.SetTag(tag, v.Root)
			}
		}
		v.Record = ""
		e.Versions = append(e.Versions, v)
	}
}

// restoreTags points back each tag that the entry removed or moved, unless it has moved on since.
func (u *undoPlan) restoreTags(now *catalog.Model, e *catalog.Entry) error {
	listed := now.ByRoot()
	for _, v := range e.Versions {
		listed[v.Root] = v
	}
	for _, tag := range slices.Sorted(maps.Keys(u.before.Tags)) {
		old, present := u.before.Tags[tag], now.Tags[tag]
		switch {
		case u.after.Tags[tag] == old || present == old || e.Point[tag] == old:
		case !present.IsZero() && present != u.after.Tags[tag]:
			if tag != catalog.Latest {
				u.Notes = append(u.Notes, fmt.Sprintf("%s:%s has since been given to %s, and stays there; it named %s", now.Name, tag, present.Short(), old.Short()))
			}
		case !listed[old].Root.IsZero():
			e.SetTag(tag, old)
		case tag != catalog.Latest || len(e.Versions) == 0 && u.Op == string(catalog.OpTag):
			err := fault.Errorf(ErrNotFound, "%s:%s named %s, which has since been removed", now.Name, tag, old.Short())
			return fault.WithHint(err, "undo that removal first; `mstore log "+now.Name+"` shows it")
		}
	}
	return nil
}

// asFinal explains why a removed version's record, tree or chunks are missing.
func (u *undoPlan) asFinal(ctx context.Context, v catalog.Version, err error) error {
	if !errors.Is(err, ErrCorrupt) {
		return err
	}
	ref := lastingRef(u.before.Name, v.Root, u.before.TagsOf(v.Root))
	final := fault.Errorf(ErrNotFound, "entry %d cannot be taken back, because gc has made the removal of %s final", u.Entry, ref)
	if catalog.Hidden(ctx) == nil { // the cause may name a base in another model
		final = fmt.Errorf("%w (%s)", final, err.Error())
	}
	return fault.WithHint(final, "pull or add "+v.Root.Short()+" again; `mstore gc --keep-removed 7d` leaves time to undo")
}
