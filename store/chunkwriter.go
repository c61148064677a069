package store

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"mstore/internal/chunk"
	"mstore/internal/repo"
	"mstore/internal/scan"
	"mstore/internal/source"
	"mstore/merkle"
)

// A chunkWriter stores the chunks that the scan of an add or an import finds, and counts how each was coded.
type chunkWriter struct {
	*repo.Writer
	hints        []merkle.ID
	counterparts map[tensorName][]merkle.ID // of a part's tensors
	planner      *planner
	delta, alone atomic.Int64
}

// newChunkWriter prepares to store the listing's files.
func newChunkWriter(ctx context.Context, w *repo.Writer, hints []merkle.ID, listing *scan.Listing) (a *chunkWriter, err error) {
	a = &chunkWriter{Writer: w, hints: hints, planner: newPlanner(ctx, w.View, hints, listing)}
	if listing.Partial {
		a.counterparts, err = counterparts(w.View, hints, listing)
	}
	return a, err
}

// count adds what the chunkWriter has stored to sum.
func (a *chunkWriter) count(sum *Added) {
	sum.StoredBytes += a.StoredBytes()
	sum.DeltaBytes += a.delta.Load()
	sum.NewBytes += a.alone.Load()
}

// describe completes sum, once v has been committed.
func (a *chunkWriter) describe(sum *Added, v *merkle.Version, notes []string) {
	sum.Root, sum.LogicalBytes, sum.IdenticalBytes = v.Root, v.Size(), max(0, v.Size()-sum.DeltaBytes-sum.NewBytes)
	sum.Complete = true
	sum.Notes = slices.Concat(notes, a.planner.notes(v), a.Notes(), a.Repo().Warnings())
}

// tensor arranges for a base to be sought when the first new chunk needs one.
func (a *chunkWriter) tensor(t *scan.Tensor) {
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

func (a *chunkWriter) piece(s *chunk.Scratch, p *scan.Piece) error {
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

func (a *chunkWriter) put(s *chunk.Scratch, p *scan.Piece) (delta bool, err error) {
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
