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

// An chunkWriter stores the chunks that a scan finds, and counts how each was coded.
// A chunkWriter stores the chunks of an add or an import, as the scan finds them.
type chunkWriter struct {
	*repo.Writer
	hints        []merkle.ID
	delta, alone atomic.Int64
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
	sum.Notes = slices.Concat(notes, a.Notes(), a.Repo().Warnings())
}

// tensor arranges for a base to be sought when the first new chunk needs one.
func (a *chunkWriter) tensor(t *scan.Tensor) {
	t.Base = sync.OnceValues(func() (source.Base, error) {
		return source.Find(a, a.hints, source.Want(t.Set, t.Name, t.Label, t.Sketch))
	})
}

func (a *chunkWriter) piece(s *chunk.Scratch, p *scan.Piece) error {
	fresh, err := a.Reserve(p.ID)
	if !fresh {
		return err
	}
	var base source.Base
	if p.Tensor != nil {
		if base, err = p.Tensor.Base(); err != nil {
			return err
		}
	}
	delta, err := a.Put(s, p.ID, p.Chunk, base.Chunk(p.Index))
	if delta {
		a.delta.Add(int64(len(p.Data)))
	} else {
		a.alone.Add(int64(len(p.Data)))
	}
	return err
}

// newChunkWriter prepares to store the listing's files.
func newChunkWriter(ctx context.Context, w *repo.Writer, hints []merkle.ID, listing *scan.Listing) (*chunkWriter, error) {
	return &chunkWriter{Writer: w, hints: hints}, nil
}
