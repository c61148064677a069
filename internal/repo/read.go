package repo

import (
	"cmp"
	"errors"
	"io/fs"
	"math"
	"slices"

	"mstore/internal/chunk/codec"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
	"mstore/internal/source"
	"mstore/merkle"
)

// chain returns the copies that decode to a chunk: its own first, and last one
// that is coded alone. The factors of its low-rank links are here too, though not
// in the list. If there is no such chain, the error is ErrCorrupt.
func (v *View) chain(id merkle.ID) ([]index.Copy, error) {
	return v.chainBelow(id, math.MaxUint8+1, nil)
}

func (v *View) chainBelow(id merkle.ID, depth int, chain []index.Copy) ([]index.Copy, error) {
	copies, err := v.copies(pack.Key{Kind: pack.Chunk, ID: id})
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(copies, func(a, b index.Copy) int { return cmp.Or(cmp.Compare(a.Depth, b.Depth), a.Stored-b.Stored) })
	err = missing{pack.Chunk, id}
	for _, c := range copies {
		if int(c.Depth) >= depth {
			break
		}
		if c.Depth == 0 {
			return append(chain, c), nil
		}
		if _, err = v.FactorsCopy(&c.Entry); errors.Is(err, fault.ErrCorrupt) {
			continue
		} else if err != nil {
			return nil, err
		}
		var whole []index.Copy
		if whole, err = v.chainBelow(c.Base(), int(c.Depth), append(chain, c)); !errors.Is(err, fault.ErrCorrupt) {
			return whole, err
		}
	}
	return nil, err
}

// Read implements source.Source. It passes over damaged copies.
func (v *View) Read(s *source.Scratch, id merkle.ID, buf []byte) (c codec.Chunk, err error) {
	c.Data = buf
	err = v.persist(func() error {
		for {
			var chain []index.Copy
			if c, chain, err = v.restore(s, id, c.Data); err != nil || merkle.Sum(c.Data) == id {
				return err
			}
			top := chain[0]
			v.avoid(place{top.Pack, top.Offset}, wrongCopy(top.Pack, id))
		}
	})
	return c, err
}

// ReadUnchecked implements source.Source.
func (v *View) ReadUnchecked(s *source.Scratch, id merkle.ID, buf []byte) (codec.Chunk, error) {
	c, _, err := v.restore(s, id, buf)
	return c, err
}

// restore decodes a chunk on the strength of the stored checksums alone, and
// returns the chain that it used.
func (v *View) restore(s *source.Scratch, id merkle.ID, buf []byte) (codec.Chunk, []index.Copy, error) {
	for {
		chain, err := v.chain(id)
		if err != nil {
			return codec.Chunk{Data: buf}, nil, err
		}
		c, err := v.decode(s, chain, buf)
		if buf = c.Data; !errors.Is(err, fault.ErrCorrupt) {
			return c, chain, err
		}
	}
}

// decode returns the chunk at the top of a chain. It takes buf over.
func (v *View) decode(s *source.Scratch, chain []index.Copy, buf []byte) (codec.Chunk, error) {
	n, start := v.fromNearby(s, chain, buf)
	return v.apply(s, chain[:n], start)
}

// apply turns c, the base of the last link, into the chunk of the first. A copy
// that fails is avoided from then on.
func (v *View) apply(s *source.Scratch, chain []index.Copy, c codec.Chunk) (codec.Chunk, error) {
	for i := len(chain) - 1; i >= 0; i-- {
		link := &chain[i]
		factors, err := v.factors(s, FactorsOf(&link.Entry))
		if err != nil {
			return c, err
		}
		if s.Stored, err = v.readCopy(link, s.Stored); err != nil {
			return c, err
		}
		base := c.Data
		if link.Depth == 0 {
			base = nil
		}
		if !link.Method.InPlace() || link.Type != c.Type || link.Size != len(base) {
			c.Data, s.Spare = work.Sized(s.Spare, link.Size), c.Data
		}
		c.Type = link.Type
		if err := s.Expand(c.Data, s.Stored, base, factors); err != nil {
			err = fault.Errorf(fault.ErrCorrupt, "pack %s: chunk %s: %w", link.Pack, link.ID.Short(), err)
			v.avoid(place{link.Pack, link.Offset}, err)
			return c, err
		}
	}
	return c, nil
}

func (v *View) readCopy(c *index.Copy, buf []byte) ([]byte, error) {
	if blocks := v.repo.blocks; blocks != nil {
		if buf = work.Sized(buf, c.Stored); blocks.read(v.ctx, c, buf) {
			return buf, nil
		}
	}
	buf, err := pack.Read(v.ctx, v.repo.backend, c.Pack, &c.Entry, buf)
	if errors.Is(err, fs.ErrNotExist) {
		err = fault.Errorf(fault.ErrCorrupt, "pack %s is missing", c.Pack)
		v.avoid(place{pack: c.Pack}, err)
	} else if errors.Is(err, fault.ErrCorrupt) {
		v.avoid(place{c.Pack, c.Offset}, err)
	}
	return buf, err
}

// Stored returns the smallest copy of a chunk that is coded against base, or
// alone if base is zero. It returns nil if there is none.
//
// The copy may be low-rank, and is then of use only with the chunk that
// [FactorsOf] names. That chunk is here, and Stored with a zero base finds it.
func (v *View) Stored(id, base merkle.ID) (*index.Copy, error) {
	copies, err := v.copies(pack.Key{Kind: pack.Chunk, ID: id})
	if ok, err := present(err); !ok {
		return nil, err
	}
	var best *index.Copy
	for i, c := range copies {
		if c.Base() != base || best != nil && c.Stored >= best.Stored {
			continue
		}
		if _, err := v.FactorsCopy(&c.Entry); err == nil {
			best = &copies[i]
		} else if !errors.Is(err, fault.ErrCorrupt) {
			return nil, err
		}
	}
	return best, nil
}

// Payload returns the bytes of a copy, checked against their checksum.
func (v *View) Payload(c *index.Copy, buf []byte) ([]byte, error) { return v.readCopy(c, buf) }

// Shallowest returns the copy that Read starts from.
func (v *View) Shallowest(id merkle.ID) (*index.Copy, error) {
	chain, err := v.chain(id)
	if err != nil {
		return nil, err
	}
	return &chain[0], nil
}
