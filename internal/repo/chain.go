package repo

import (
	"cmp"
	"slices"

	"mstore/internal/chunk"
	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
	"mstore/merkle"
)

// This file finds the copies that decode to a chunk. It reads only the index.

// Chain returns the copies that Read goes through: the chunk's own first, then its
// base's, and last one that is coded alone. Their other needs are here too, though not in the list.
func (v *View) Chain(id merkle.ID) (chain []index.Copy, err error) {
	err = v.retryAfterReload(func() (err error) {
		chain, err = v.chain(id)
		return err
	})
	return chain, err
}

// chain is Chain with the index as it is. If there is no chain, [isUnusable] holds for the error.
func (v *View) chain(id merkle.ID) ([]index.Copy, error) {
	return v.chainBelow(id, chunk.AnyDepth, nil)
}

// chainBelow appends to chain a chain to id that starts under a depth.
func (v *View) chainBelow(id merkle.ID, depth int, chain []index.Copy) ([]index.Copy, error) {
	copies, err := v.copies(pack.ChunkKey(id))
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(copies, func(a, b index.Copy) int { return cmp.Or(cmp.Compare(a.Depth, b.Depth), a.Stored-b.Stored) })
	err = missing(pack.ChunkKey(id))
	for _, c := range copies {
		if int(c.Depth) >= depth {
			break
		}
		var whole []index.Copy
		whole, err = v.chainFrom(c, chain)
		if !isUnusable(err) {
			return whole, err
		}
	}
	return nil, err
}

// chainFrom appends to chain a copy, and a chain to its base.
func (v *View) chainFrom(c index.Copy, chain []index.Copy) ([]index.Copy, error) {
	if _, err := v.OtherNeeds(&c.Entry); err != nil {
		return nil, err
	}
	if c.Depth == 0 {
		return append(chain, c), nil
	}
	return v.chainBelow(c.Base(), c.NeedBelow(0), append(chain, c))
}

// OtherNeeds returns every copy that decoding e reads, apart from the chain to its first base.
// It fails if one of them is lacking, or if this release cannot decode e.
func (v *View) OtherNeeds(e *pack.Entry) (copies []index.Copy, err error) {
	if err := e.CheckKnown(e.ID); err != nil {
		return nil, err
	}
	for i := 1; i < len(e.Needs); i++ {
		whole, err := v.copiesBelow(e.Needs[i], e.NeedBelow(i))
		if err != nil {
			return nil, err
		}
		copies = append(copies, whole...)
	}
	return copies, nil
}

// copiesBelow returns every copy that restoring a chunk from under a depth reads, its own first.
func (v *View) copiesBelow(id merkle.ID, depth int) ([]index.Copy, error) {
	chain, err := v.chainBelow(id, depth, nil)
	if err != nil {
		return nil, err
	}
	return v.withOtherNeeds(chain)
}

// withOtherNeeds returns every copy that decoding a chain reads, the chain's own first.
func (v *View) withOtherNeeds(chain []index.Copy) ([]index.Copy, error) {
	all := slices.Clip(chain)
	for i := range chain {
		others, err := v.OtherNeeds(&chain[i].Entry)
		if err != nil {
			return nil, err
		}
		all = append(all, others...)
	}
	return all, nil
}

// Stored returns the smallest copy of a chunk that has base as its only base, or
// that is coded alone if base is zero. It returns nil if there is none.
// If the copy has a recipe, that is here too, and Stored with a zero base finds it.
func (v *View) Stored(id, base merkle.ID) (*index.Copy, error) {
	copies, err := v.copies(pack.ChunkKey(id))
	if ok, err := present(err); !ok {
		return nil, err
	}
	var best *index.Copy
	for i, c := range copies {
		if c.Base() != base || len(c.Bases()) > 1 || best != nil && c.Stored >= best.Stored {
			continue
		}
		if _, err := v.OtherNeeds(&c.Entry); err == nil {
			best = &copies[i]
		} else if !isUnusable(err) {
			return nil, err
		}
	}
	return best, nil
}

// Shallowest returns the copy that Read starts from.
func (v *View) Shallowest(id merkle.ID) (*index.Copy, error) {
	chain, err := v.chain(id)
	if err != nil {
		return nil, err
	}
	return &chain[0], nil
}
