package scope

import (
	"context"
	"errors"
	"slices"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/sketch"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/internal/serve/tokens"
	"mstore/internal/source"
	"mstore/merkle"
)

// A Scope is what one request can see. It is safe for concurrent use. A nil Scope sees everything.
type Scope struct {
	registry *Registry
	grant    *tokens.Grant
	update   func() error // runs once, when the request first asks about an object
	reach    *reach       // which update sets
}

// check returns ErrCorrupt for a hidden object, as a store does for a missing one.
func (s *Scope) check(kind merkle.Kind, id merkle.ID) error {
	if s == nil || kind == merkle.KindChunk && s.registry.uploads.has(s.grant.Hash, id) {
		return nil
	}
	if err := s.update(); err != nil {
		return err
	}
	if found, err := s.reach.has(keyOf(kind, id)); found || err != nil {
		return err
	}
	return errHidden
}

var errHidden = fault.Errorf(fault.ErrCorrupt, "the request names an object that is in none of the token's models")

// Sees reports whether all the nodes, or with [merkle.KindChunk] the chunks, are visible.
// What the Registry has no room for is not, so that a push sends it again.
func (s *Scope) Sees(kind merkle.Kind, ids ...merkle.ID) (bool, error) {
	for _, id := range ids {
		err := s.check(kind, id)
		if errors.Is(err, errHidden) || errors.Is(err, errTooLarge) {
			return false, nil
		} else if err != nil {
			return false, err
		}
	}
	return true, nil
}

// NoteUpload makes a chunk visible to the request's token. The caller has checked that it
// follows from what the token sent and what it can see.
func (s *Scope) NoteUpload(id merkle.ID) {
	if s != nil {
		s.registry.uploads.add(s.grant.Hash, id)
	}
}

// Sample is [catalog.Catalog.Sample] among the models that may be read.
func (s *Scope) Sample(ctx context.Context, r *repo.Repo, near string, limit int) ([]*catalog.Model, error) {
	if s == nil {
		return r.Catalog().Sample(ctx, near, limit)
	}
	return readModels(ctx, r, s.grant.Scopes, near, limit)
}

// readModels reads no log outside the scopes.
func readModels(ctx context.Context, r *repo.Repo, scopes tokens.Scopes, near string, limit int) ([]*catalog.Model, error) {
	names, err := r.Catalog().Names(ctx)
	if err != nil {
		return nil, err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !scopes.May(tokens.Read, name) })
	at, _ := slices.BinarySearch(names, near)
	names = names[max(0, min(at-limit/2, len(names)-limit)):]
	models := make([]*catalog.Model, min(limit, len(names)))
	err = work.Requests(ctx, len(models), func(i int) (err error) {
		models[i], err = r.Catalog().Model(ctx, names[i])
		if errors.Is(err, fault.ErrCorrupt) || errors.Is(err, fault.ErrTooNew) {
			return nil // the other models can do without it
		}
		return err
	})
	models = slices.DeleteFunc(models, func(m *catalog.Model) bool { return m == nil || len(m.Versions) == 0 })
	slices.SortStableFunc(models, func(a, b *catalog.Model) int { return b.Updated().Compare(a.Updated()) })
	return models, err
}

// Source returns the visible part of src.
func (s *Scope) Source(src source.Source) source.Source {
	if s == nil {
		return src
	}
	return visible{s, src}
}

// visible does not embed its Source, so that a new method cannot pass unchecked.
type visible struct {
	scope *Scope
	all   source.Source
}

func (v visible) Node(id merkle.ID) (*merkle.Node, error) {
	if err := v.scope.check(merkle.KindVersion, id); err != nil {
		return nil, err
	}
	return v.all.Node(id)
}

func (v visible) Holds(kind merkle.Kind, id merkle.ID) (bool, error) {
	if seen, err := v.scope.Sees(kind, id); !seen {
		return false, err
	}
	return v.all.Holds(kind, id)
}

func (v visible) Read(s *chunk.Scratch, id merkle.ID, buf []byte) (codec.Chunk, error) {
	if err := v.scope.check(merkle.KindChunk, id); err != nil {
		return codec.Chunk{Data: buf}, err
	}
	return v.all.Read(s, id, buf)
}

func (v visible) ReadUnchecked(s *chunk.Scratch, id merkle.ID, buf []byte) (codec.Chunk, error) {
	if err := v.scope.check(merkle.KindChunk, id); err != nil {
		return codec.Chunk{Data: buf}, err
	}
	return v.all.ReadUnchecked(s, id, buf)
}

// BaseCache is the whole store's. Its users take their IDs from visible trees, or check them first.
func (v visible) BaseCache() *chunk.BaseCache { return v.all.BaseCache() }

func (v visible) Sketch(tensor merkle.ID) (*sketch.Sketch, error) {
	if seen, err := v.scope.Sees(merkle.KindTensor, tensor); !seen {
		return nil, err
	}
	return v.all.Sketch(tensor)
}

// Similar works each cost out again, because a store adds to it for the bases beneath a tensor.
func (v visible) Similar(q *sketch.Query, limit int) (best []sketch.Match, err error) {
	const searched = 64 // hidden relatives may be the closest
	matches, err := v.all.Similar(q, max(limit, searched))
	if err != nil {
		return nil, err
	}
	for _, m := range matches {
		theirs, err := v.Sketch(m.Tensor)
		if err != nil {
			return nil, err
		}
		if theirs != nil {
			best = sketch.Keep(best, sketch.Match{Tensor: m.Tensor, Cost: q.Cost(theirs)}, limit)
		}
	}
	return best, nil
}
