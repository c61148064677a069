package repo

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"slices"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
	"mstore/merkle"
)

// This file decodes chunks. Every way of doing so ends in decodeChain, and every stored byte comes through Payload.

// Read implements source.Source. It passes over damaged copies.
func (v *View) Read(s *chunk.Scratch, id merkle.ID, buf []byte) (c codec.Chunk, err error) {
	c.Data = buf
	err = v.retryAfterReload(func() (err error) {
		c, err = v.readBelow(s, id, chunk.AnyDepth, c.Data)
		return err
	})
	return c, err
}

// ReadUnchecked implements source.Source.
func (v *View) ReadUnchecked(s *chunk.Scratch, id merkle.ID, buf []byte) (c codec.Chunk, err error) {
	c.Data = buf
	err = v.retryAfterReload(func() (err error) {
		c, _, err = v.restore(s, id, c.Data)
		return err
	})
	return c, err
}

// readBelow is Read from a copy under a depth, with the index as it is.
func (v *View) readBelow(s *chunk.Scratch, id merkle.ID, depth int, buf []byte) (codec.Chunk, error) {
	for {
		c, chain, err := v.restoreBelow(s, id, depth, buf)
		if err != nil || v.checkID(&chain[0], c.Data) == nil {
			return c, err
		}
		buf = c.Data
	}
}

// restore decodes a chunk on the strength of the stored checksums alone, and returns the chain that it used.
func (v *View) restore(s *chunk.Scratch, id merkle.ID, buf []byte) (codec.Chunk, []index.Copy, error) {
	return v.restoreBelow(s, id, chunk.AnyDepth, buf)
}

func (v *View) restoreBelow(s *chunk.Scratch, id merkle.ID, depth int, buf []byte) (codec.Chunk, []index.Copy, error) {
	for {
		chain, err := v.chainBelow(id, depth, nil)
		if err != nil {
			return codec.Chunk{Data: buf}, nil, err
		}
		c, err := v.decodeFromNearby(s, chain, buf)
		if !errors.Is(err, fault.ErrCorrupt) {
			return c, chain, err
		}
		buf = c.Data
	}
}

// ReadChain is Read through these very copies, the chunk's own first. It takes buf over.
func (v *View) ReadChain(s *chunk.Scratch, chain []index.Copy, buf []byte) (c codec.Chunk, err error) {
	c.Data = buf
	decode := func() (err error) {
		c, err = v.decodeChain(s, chain, codec.Chunk{Data: c.Data[:0]})
		return err
	}
	// Other needs are found through the index, which may be behind a gc.
	if slices.ContainsFunc(chain, func(link index.Copy) bool { return len(link.Needs) > 1 }) {
		err = v.retryAfterReload(decode)
	} else {
		err = decode()
	}
	if err != nil {
		return c, err
	}
	return c, v.checkID(&chain[0], c.Data)
}

// checkID does without a copy from now on if it has decoded to the wrong bytes.
func (v *View) checkID(c *index.Copy, plain []byte) error {
	if merkle.Sum(plain) == c.ID {
		return nil
	}
	err := fault.Errorf(fault.ErrCorrupt, "pack %s has a wrong copy of chunk %s", c.Pack, c.ID.Short())
	v.NoteDamage(c.Place(), err)
	return err
}

// decodeChain turns c, the base of the last link, into the chunk of the first. A copy
// that fails is passed over from then on.
func (v *View) decodeChain(s *chunk.Scratch, chain []index.Copy, c codec.Chunk) (codec.Chunk, error) {
	// A derived chunk takes all its bases from the cache, where its neighbours find them too.
	if i := slices.IndexFunc(chain, func(link index.Copy) bool { return chunk.Derived(link.Method) }); i >= 0 {
		chain = chain[:i+1]
	}
	for i := len(chain) - 1; i >= 0; i-- {
		link := &chain[i]
		err := v.withNeeds(s, &link.Entry, c.Data, func(needs [][]byte) (err error) {
			s.Stored, err = v.Payload(link, s.Stored)
			if err != nil {
				return err
			}
			inPlace := link.Depth > 0 && link.Method.InPlace() && link.Type == c.Type && link.Size == len(c.Data)
			if !inPlace {
				c.Data, s.Spare = work.Sized(s.Spare, link.Size), c.Data
			}
			c.Type = link.Type
			return s.Expand(c.Data, s.Stored, needs...)
		})
		if errors.Is(err, codec.ErrCorrupt) && !errors.Is(err, fault.ErrCorrupt) {
			err = fault.Errorf(fault.ErrCorrupt, "pack %s: chunk %s: %w", link.Pack, link.ID.Short(), err)
			v.NoteDamage(link.Place(), err)
		}
		if err != nil {
			return c, err
		}
	}
	return c, nil
}

// withNeeds calls use with the plain bytes of all that a copy needs, which it must not change.
// base is the first of them, unless the copy is derived.
func (v *View) withNeeds(s *chunk.Scratch, e *pack.Entry, base []byte, use func(needs [][]byte) error) error {
	if err := e.CheckKnown(e.ID); err != nil {
		return err
	}
	if e.Depth == 0 {
		return use(nil)
	} else if e.Recipe().IsZero() {
		return use([][]byte{base})
	}
	recipe, err := v.readRecipe(s, e.Recipe())
	if err != nil {
		return err
	} else if !chunk.Derived(e.Method) {
		return use([][]byte{base, recipe})
	}
	load := func(id merkle.ID, buf []byte) (codec.Chunk, error) {
		c, _, err := v.restoreBelow(s, id, e.NeedBelow(0), buf)
		return c, err
	}
	return v.repo.bases.With(s, e.Bases(), load, func(bases []codec.Chunk) error { return use(append(chunk.DataOf(bases), recipe)) })
}

// readRecipe returns a recipe's plain bytes, checked against its ID.
func (v *View) readRecipe(s *chunk.Scratch, id merkle.ID) ([]byte, error) {
	// It must be in this store, also when s has its bytes from another.
	if _, err := v.chainBelow(id, 1, nil); err != nil {
		return nil, err
	}
	return s.Recent(id, func() ([]byte, error) {
		c, err := v.readBelow(s, id, 1, nil)
		plain := bytes.Clone(c.Data)
		s.Spare = c.Data // it has probably come from there
		return plain, err
	})
}

// Payload returns the stored bytes of a copy, checked against their checksum.
func (v *View) Payload(c *index.Copy, buf []byte) ([]byte, error) {
	if blocks := v.repo.blocks; blocks != nil {
		buf = work.Sized(buf, c.Stored)
		if blocks.read(v.ctx, c, buf) {
			return buf, nil
		}
	}
	buf, healed, err := v.repo.ReadCopy(v.ctx, c, buf)
	if healed != nil {
		v.noteHealed(c.Place(), healed)
	} else if errors.Is(err, fs.ErrNotExist) {
		err = fault.Errorf(fault.ErrCorrupt, "pack %s is missing", c.Pack)
		v.NoteDamage(pack.Place{Pack: c.Pack}, err)
	} else if errors.Is(err, fault.ErrCorrupt) {
		v.NoteDamage(c.Place(), err)
	}
	return buf, err
}

// Decodes reports whether a payload gives the chunk of e. ErrCorrupt means that what it needs is unreadable.
func (v *View) Decodes(s *chunk.Scratch, e *pack.Entry, payload []byte) (bool, error) {
	var base codec.Chunk
	if e.Depth > 0 {
		var err error
		base, err = v.readBelow(s, e.Base(), chunk.AnyDepth, s.Base)
		s.Base = base.Data
		if err != nil {
			return false, err
		}
	}
	sound := false
	err := v.withNeeds(s, e, base.Data, func(needs [][]byte) error {
		s.Plain = work.Sized(s.Plain, e.Size)
		sound = s.Expand(s.Plain, payload, needs...) == nil && merkle.Sum(s.Plain) == e.ID
		return nil
	})
	return sound, err
}

// Unreadable reads chunks, and returns why each that fails does.
func (v *View) Unreadable(ids []merkle.ID) (map[merkle.ID]error, error) {
	// Beside gc, a second try with a fresh index finds what has moved.
	for {
		if err := v.repo.Refresh(v.ctx); err != nil {
			return nil, err
		}
		errs := make([]error, len(ids))
		err := work.Each(v.ctx, len(ids), func(s *chunk.Scratch, i int) error {
			c, err := v.readBelow(s, ids[i], chunk.AnyDepth, s.Plain)
			s.Plain, errs[i] = c.Data, err
			if errors.Is(err, fault.ErrCorrupt) {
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
