// Package intake stores the chunks that a scan finds, each against its best relative or by a recipe.
package intake

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"mstore/internal/chunk"
	"mstore/internal/lib/fault"
	"mstore/internal/repo"
	"mstore/internal/scan"
	"mstore/internal/source"
	"mstore/merkle"
)

// A Writer stores the chunks of one listing, and counts how each was coded.
type Writer struct {
	*repo.Writer
	hints        []merkle.ID
	counterparts map[tensorName][]merkle.ID // of a part's tensors
	planner      *planner
	delta, alone atomic.Int64
}

// NewWriter prepares to store the listing's files.
func NewWriter(ctx context.Context, w *repo.Writer, hints []merkle.ID, listing *scan.Listing) (a *Writer, err error) {
	a = &Writer{Writer: w, hints: hints, planner: newPlanner(ctx, w.View, hints, listing)}
	if listing.Partial {
		a.counterparts, err = counterparts(w.View, hints, listing)
	}
	return a, err
}

// Visitor returns what a scan of the listing must call.
func (a *Writer) Visitor() scan.Visitor { return scan.Visitor{Tensor: a.tensor, Piece: a.piece} }

// Coded returns how many plain bytes have been stored against a relative, and how many alone.
func (a *Writer) Coded() (delta, alone int64) { return a.delta.Load(), a.alone.Load() }

// NotesOn returns what a user should know once v has been committed.
func (a *Writer) NotesOn(v *merkle.Version) []string {
	return slices.Concat(a.planner.notes(v), a.Notes(), a.Repo().Warnings())
}

// tensor arranges for a base to be sought when the first new chunk needs one.
func (a *Writer) tensor(t *scan.Tensor) {
	t.Base = sync.OnceValues(func() (source.Base, error) {
		wanted := source.Want(t.Set, t.Name, t.Label, t.Sketch)
		wanted.Counterparts = a.counterparts[tensorName{t.Set, t.Name}]
		base, err := source.Find(a, a.hints, wanted)
		if err != nil {
			return base, err
		}
		return base, a.planner.consider(wanted, base)
	})
}

func (a *Writer) piece(s *chunk.Scratch, p *scan.Piece) error {
	fresh, err := a.Reserve(p.ID)
	if !fresh {
		return err
	}
	delta, err := a.put(s, p)
	if delta {
		a.delta.Add(int64(len(p.Data)))
	} else {
		a.alone.Add(int64(len(p.Data)))
	}
	return err
}

func (a *Writer) put(s *chunk.Scratch, p *scan.Piece) (delta bool, err error) {
	if p.Tensor == nil {
		return a.Put(s, p.ID, p.Chunk, merkle.ID{})
	}
	base, err := p.Tensor.Base()
	if err != nil {
		return false, err
	}
	if t := a.planner.planned(p.Tensor.Set, p.Tensor.Name); t != nil {
		return a.PutPlanned(s, p.ID, p.Chunk, base.Chunk(p.Index), t.Plan, p.Index, t.Start(p.Index))
	}
	return a.Put(s, p.ID, p.Chunk, base.Chunk(p.Index))
}

// counterparts returns, for each tensor of a part, those at its place in the same file of the hinted
// versions. Names will not find them, since another part may hold what names the tensors and their set.
func counterparts(view *repo.View, hints []merkle.ID, l *scan.Listing) (map[tensorName][]merkle.ID, error) {
	found := map[tensorName][]merkle.ID{}
	for _, in := range l.Inputs() {
		_, file, _ := l.Find(in.Name)
		for _, root := range hints {
			ids, err := view.TensorsIn(root, in.Name)
			if err != nil && !errors.Is(err, fault.ErrCorrupt) && !errors.Is(err, fault.ErrTooNew) {
				return nil, err
			}
			for i, t := range file.Tensors[:min(len(ids), len(file.Tensors))] {
				name := tensorName{file.Set, t.Names[0]}
				found[name] = append(found[name], ids[i])
			}
		}
	}
	return found, nil
}
