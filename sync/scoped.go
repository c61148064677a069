package sync

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"mstore/internal/chunk"
	"mstore/internal/lib/fault"
	"mstore/internal/repo"
	"mstore/internal/repo/catalog"
	"mstore/internal/repo/group"
	"mstore/internal/repo/index"
	"mstore/internal/serve/scope"
	"mstore/internal/serve/tokens"
	"mstore/merkle"
	"mstore/store"
)

// This file has what a storePeer does for a token that may not read every model,
// beyond reading through [scope.Scope.Source].

// visibleCopies are the stored copies that tell nothing of hidden models. Those with a
// recipe are left out: a recipe describes the whole tensor that it was made for, which
// may be a hidden one that has only this chunk in common with a visible one.
type visibleCopies struct {
	scope *scope.Scope
	all   storedCopies
}

func (v visibleCopies) Predicted(merkle.ID) ([]index.Copy, error) { return nil, nil }

func (v visibleCopies) Payload(c *index.Copy, buf []byte) ([]byte, error) {
	return v.all.Payload(c, buf)
}

func (v visibleCopies) Stored(id, base merkle.ID) (*index.Copy, error) {
	if seen, err := seesChunks(v.scope, id, base); !seen {
		return nil, err
	}
	c, err := v.all.Stored(id, base)
	if c == nil || chunk.HasRecipe(c.Method) {
		return nil, err
	}
	return c, nil
}

// Shallowest gives nothing but the chunk's size for a copy that is left out.
func (v visibleCopies) Shallowest(id merkle.ID) (*index.Copy, error) {
	if seen, err := seesChunks(v.scope, id); err != nil {
		return nil, err
	} else if !seen {
		return nil, fault.Errorf(fault.ErrCorrupt, "chunk %s is in none of the token's models", id.Short())
	}
	c, err := v.all.Shallowest(id)
	if err != nil {
		return nil, err
	}
	seen, err := seesChunks(v.scope, c.Base())
	if !seen || chunk.HasRecipe(c.Method) {
		bare := new(index.Copy)
		bare.Size, bare.Stored = c.Size, c.Size
		return bare, err
	}
	return c, nil
}

// seesChunks takes the zero ID for no chunk.
func seesChunks(s *scope.Scope, ids ...merkle.ID) (bool, error) {
	return s.Sees(merkle.KindChunk, slices.DeleteFunc(ids, merkle.ID.IsZero)...)
}

// A needsCheck makes sure that a chunk which decodes proves that its sender has its bytes.
// It is for one run of frames, and is safe for concurrent use.
type needsCheck struct {
	scope      *scope.Scope
	lastRecipe atomic.Pointer[chunk.Encoded] // that was sound
}

// check returns ErrCorrupt, as a store does, if the chunk rests on something that the sender has not got.
func (n *needsCheck) check(s *chunk.Scratch, c *chunk.Encoded) error {
	if n.scope == nil {
		return nil
	}
	if seen, err := seesChunks(n.scope, c.Bases()...); err != nil {
		return err
	} else if !seen {
		return fault.Errorf(fault.ErrCorrupt, "chunk %s has a base that is in none of the token's models", c.ID.Short())
	}
	if c.Recipe == nil || c.Recipe == n.lastRecipe.Load() {
		return nil
	}
	// s remembers the recipes of other requests by their IDs, and would not look at this one's payload.
	plain := make([]byte, c.Recipe.Size)
	if s.Coder.Decode(plain, c.Recipe.Payload, nil) != nil || merkle.Sum(plain) != c.Recipe.ID {
		return fault.Errorf(fault.ErrCorrupt, "the recipe %s does not decode to its ID", c.Recipe.ID.Short())
	}
	n.lastRecipe.Store(c.Recipe)
	return nil
}

// checkChunksVisible returns errAbsent for a tree that claims a hidden chunk.
func checkChunksVisible(s *scope.Scope, tree merkle.NodeMap) error {
	if s == nil {
		return nil
	}
	for _, n := range tree {
		for _, e := range n.Entries {
			if e.Kind != merkle.KindChunk {
				continue
			}
			if seen, err := s.Sees(e.Kind, e.ID); err != nil {
				return err
			} else if !seen {
				return errAbsent
			}
		}
	}
	return nil
}

// keepReadable drops the items whose ref is of a model that the request may not read.
func keepReadable[T any](ctx context.Context, items []T, refOf func(T) string) []T {
	grant := tokens.From(ctx)
	if grant.MayAll(tokens.Read) {
		return items
	}
	return append([]T{}, slices.DeleteFunc(items, func(item T) bool {
		ref, err := catalog.ParseRef(refOf(item))
		return err != nil || !grant.May(tokens.Read, ref.Name)
	})...)
}

// hideOtherGroup rewords a conflict with a group that is for a hidden model. Groups' IDs are the whole store's.
func hideOtherGroup(ctx context.Context, r *repo.Repo, id string, err error) error {
	if scope.From(ctx) == nil || !errors.Is(err, fault.ErrConflict) {
		return err
	}
	state, _ := group.Read(ctx, r.Backend(), id)
	if state != nil && len(keepReadable(ctx, []string{state.Ref}, func(ref string) string { return ref })) > 0 {
		return err
	}
	return fault.WithHint(fault.Errorf(fault.ErrConflict, "the group ID %q is in use", id), "choose another")
}

// hideReasons takes out of a verdict what may name the bases of a damaged chunk.
func hideReasons(ctx context.Context, v *store.Verdict) {
	if scope.From(ctx) == nil {
		return
	}
	for i := range v.Problems {
		v.Problems[i].Reason = "it is damaged; a token that may read every model is told how"
	}
	v.Notes = nil
}
