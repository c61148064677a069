package repo

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"mstore/internal/chunk/codec"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo/pack"
	"mstore/internal/source"
	"mstore/merkle"
)

// This file tells which chunks a View cannot restore, and why.

// Unreadable restores chunks, and returns why each that fails does.
func (v *View) Unreadable(ids []merkle.ID) (map[merkle.ID]error, error) {
	// Beside gc, a second try with a fresh index finds what has moved.
	for {
		if err := v.repo.Refresh(v.ctx); err != nil {
			return nil, err
		}
		errs := make([]error, len(ids))
		err := work.Each(v.ctx, len(ids), func(s *source.Scratch, i int) error {
			c, err := v.readOnce(s, ids[i], s.Plain)
			if s.Plain, errs[i] = c.Data, err; errors.Is(err, fault.ErrCorrupt) {
				return nil
			}
			return err
		})
		failed := map[merkle.ID]error{}
		for i, err := range errs {
			if err != nil {
				failed[ids[i]] = err
			}
		}
		if err != nil || len(failed) == len(ids) {
			return failed, err
		}
		ids = slices.Collect(maps.Keys(failed))
	}
}

// readOnce is Read with the index as it is.
func (v *View) readOnce(s *source.Scratch, id merkle.ID, buf []byte) (codec.Chunk, error) {
	for {
		c, chain, err := v.restore(s, id, buf)
		if buf = c.Data; err != nil || merkle.Sum(c.Data) == id {
			return c, err
		}
		v.avoid(place{chain[0].Pack, chain[0].Offset}, wrongCopy(chain[0].Pack, id))
	}
}

func wrongCopy(in pack.Name, id merkle.ID) error {
	return fault.Errorf(fault.ErrCorrupt, "pack %s has a wrong copy of chunk %s", in, id.Short())
}

// Damage returns what the View has found wrong with the copies that it has passed over.
func (v *View) Damage() (errs []error) {
	for p, err := range v.shunned() {
		if p.offset != 0 {
			errs = append(errs, err)
		}
	}
	slices.SortFunc(errs, func(a, b error) int { return cmp.Compare(a.Error(), b.Error()) })
	return errs
}
