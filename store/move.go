package store

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"mstore/internal/lib/fault"
	"mstore/internal/repo/catalog"
)

// Moved describes a run of [Store.Move].
type Moved struct {
	From     string `json:"from"`
	To       string `json:"to"`
	Versions int    `json:"version_count"`
}

// errChanged means that another writer has changed a model since it was read.
var errChanged = errors.New("the model has changed")

// Move gives a model another name, with its order, tags and labels. It reads no chunk. It refuses a name
// that has versions, and a model with a protected tag. If it is interrupted the versions may have both names,
// and a second call finishes the job. The store must have format 2. See also [Store.Warnings].
func (s *Store) Move(ctx context.Context, name, newName string) (*Moved, error) {
	if err := errors.Join(catalog.CheckName(name), catalog.CheckName(newName)); err != nil {
		return nil, err
	}
	if name == newName {
		return nil, fault.Errorf(ErrUsage, "%s has that name already", name)
	}
	if err := s.checkEdits(ctx, "mv"); err != nil {
		return nil, err
	}
	for {
		// The new name comes first, so a crash leaves the versions with one name or both, never none.
		from, err := s.repo().WithModel(ctx, name, func(from *catalog.Model) error { return s.moveIn(ctx, from, newName) })
		if err == nil {
			err = s.moveOut(ctx, from, newName)
		}
		if err == nil {
			return &Moved{name, newName, len(from.Versions)}, nil
		} else if !errors.Is(err, errChanged) {
			return nil, err
		}
	}
}

func moveOutEntry(from *catalog.Model, newName string) *catalog.Entry {
	return &catalog.Entry{Op: catalog.OpMoveOut, Other: newName, Roots: rootsOf(from.Versions)}
}

// moveIn makes the model called newName the same as from.
func (s *Store) moveIn(ctx context.Context, from *catalog.Model, newName string) error {
	if err := from.CheckProtected(moveOutEntry(from, newName)); err != nil {
		return err
	}
	// The new log cites from's length, which a power cut must not take back.
	if err := s.repo().Catalog().Settle(from); err != nil {
		return err
	}
	w, err := s.repo().NewWriter(ctx)
	if err != nil {
		return err
	}
	defer w.Close()
	edit, sources := w.NewEdit(newName), from.ByRoot()
	return edit.Append(func(to *catalog.Model) (*catalog.Entry, error) {
		if err := s.checkFreeFor(ctx, from, to); err != nil {
			return nil, err
		}
		e := to.EditTo(from, catalog.OpMoveIn)
		if e == nil {
			return nil, nil
		}
		e.Other, e.OtherEntries = from.Name, from.Entries
		for i, v := range e.Versions {
			if err := s.secureAgain(ctx, edit, sources[v.Root]); err != nil {
				return nil, fmt.Errorf("%s: %w", from.RefTo(v.Root), err)
			}
			e.Versions[i].Record = ""
		}
		return e, nil
	})
}

// checkFreeFor accepts a model with no versions, and one that has only what an unfinished move from from put there.
func (s *Store) checkFreeFor(ctx context.Context, from, to *catalog.Model) error {
	if len(to.Versions) == 0 {
		return nil
	}
	toLog, errTo := s.repo().Catalog().Log(ctx, to)
	fromLog, errFrom := s.repo().Catalog().Log(ctx, from)
	if err := errors.Join(errTo, errFrom); err != nil {
		return err
	}
	changes := slices.DeleteFunc(toLog, func(e catalog.Entry) bool { return e.Op == catalog.OpFence || e.Op == catalog.OpLost })
	last, sources := changes[len(changes)-1], from.ByRoot()
	began := last.Op == catalog.OpMoveIn && last.Other == from.Name && last.OtherEntries <= len(fromLog)
	ended := began && slices.ContainsFunc(fromLog[last.OtherEntries:], func(e catalog.Entry) bool { return e.Op == catalog.OpMoveOut })
	hasMore := slices.ContainsFunc(to.Versions, func(v catalog.Version) bool { return sources[v.Root].Root.IsZero() })
	if began && !ended && !hasMore {
		return nil
	}
	err := fault.Errorf(ErrConflict, "there is a model called %s already", to.Name)
	return fault.WithHint(err, "choose another name, or remove that model with `mstore rm --all "+to.Name+"`")
}

// moveOut takes the old name away, unless the model is no longer as it was copied.
func (s *Store) moveOut(ctx context.Context, copied *catalog.Model, newName string) error {
	return s.repo().Append(ctx, copied.Name, func(m *catalog.Model) (*catalog.Entry, error) {
		if m.EditTo(copied, catalog.OpMoveIn) != nil {
			return nil, errChanged
		}
		return moveOutEntry(m, newName), nil
	})
}
