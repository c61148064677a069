package repo

import (
	"errors"
	"maps"
	"slices"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/sketch"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
	"mstore/merkle"
)

// This file finds the packs that a commit rests on, and stores what is in none.

// needOrRescueChunks looks twice. The index may be behind, and a chunk whose only
// pack gc is deleting can be stored again for as long as that pack is there.
func (c *commit) needOrRescueChunks() error {
	var incomplete *IncompleteError
	if err := c.needChunks(); !errors.As(err, &incomplete) {
		return err
	}
	if err := c.repo.Refresh(c.ctx); err != nil {
		return err
	}
	all := c.repo.View(c.ctx)
	err := work.Each(c.ctx, len(incomplete.Chunks), func(s *chunk.Scratch, i int) error {
		id := incomplete.Chunks[i]
		if held, err := c.Holds(merkle.KindChunk, id); held || err != nil {
			return err
		}
		plain, chain, err := all.restore(s, id, s.Plain)
		s.Plain = plain.Data
		if ok, err := present(err); !ok || merkle.Sum(plain.Data) != id {
			return err
		}
		_, err = c.Put(s, id, plain, chain[0].Base())
		return err
	})
	if err != nil {
		return err
	}
	return c.needChunks()
}

// needChunks never infers a child from its parent: it follows every chunk down its chain.
func (c *commit) needChunks() error {
	var lacking []merkle.ID
	seen := map[merkle.Entry]bool{}
	for _, n := range c.nodes {
		for _, e := range n.Entries {
			if e.Kind != merkle.KindChunk || seen[e] {
				continue
			}
			seen[e] = true
			copies, err := c.copiesToRestore(e.ID)
			if ok, err := present(err); err != nil {
				return err
			} else if !ok {
				lacking = append(lacking, e.ID)
				c.forget(e.ID)
				continue
			}
			if int64(copies[0].Size) != e.Size {
				return fault.Errorf(fault.ErrCorrupt, "the tree gives chunk %s %d bytes, and it has %d", e.ID.Short(), e.Size, copies[0].Size)
			}
			for _, needed := range copies {
				c.needed[needed.Pack] = 0
			}
			if err := c.noteDirect(copies[0]); err != nil {
				return err
			}
		}
	}
	if len(lacking) > 0 {
		return &IncompleteError{lacking}
	}
	return nil
}

// forget lets a chunk, and any recipe of it, be put again.
func (w *Writer) forget(id merkle.ID) {
	if own := w.written[pack.ChunkKey(id)]; own != nil && w.own(pack.ChunkKey(own.Recipe())) == nil {
		delete(w.written, pack.ChunkKey(own.Recipe()))
	}
	delete(w.written, pack.ChunkKey(id))
}

// noteDirect notes the packs with a copy of one of the version's chunks. On a
// distant store that includes spare copies, which readers need to hear of.
func (c *commit) noteDirect(top index.Copy) error {
	c.direct[top.Pack] = true
	if top.Depth == 0 || !c.repo.Distant() {
		return nil
	}
	copies, err := c.copies(top.Key)
	copies = slices.DeleteFunc(copies, func(other index.Copy) bool { return top.Skip == 0 && other.Skip != CatchUpLevel })
	if spare, ok := c.spares[top.ID]; ok && !c.skipsPack(spare) {
		copies = append(copies, index.Copy{Pack: spare})
	}
	for _, spare := range copies {
		c.needed[spare.Pack], c.direct[spare.Pack] = 0, true
	}
	_, err = present(err)
	return err
}

// copiesToRestore returns every copy that restoring a chunk reads, its own first. The Writer's copies count too.
func (w *Writer) copiesToRestore(id merkle.ID) ([]index.Copy, error) {
	if own := w.own(pack.ChunkKey(id)); own != nil {
		copies, err := w.withNeedsOf(own)
		if !isUnusable(err) {
			return copies, err
		}
	}
	return w.copiesBelow(id, chunk.AnyDepth)
}

// withNeedsOf returns one of the Writer's copies, and all that it rests on. Only its recipe may be as new as it is.
func (w *Writer) withNeedsOf(own *index.Copy) ([]index.Copy, error) {
	copies := []index.Copy{*own}
	for i, id := range own.Needs {
		if recipe := w.own(pack.ChunkKey(id)); id == own.Recipe() && recipe != nil && recipe.Depth == 0 {
			copies = append(copies, *recipe)
			continue
		}
		whole, err := w.copiesBelow(id, own.NeedBelow(i))
		if err != nil {
			return nil, err
		}
		copies = append(copies, whole...)
	}
	return copies, nil
}

func (c *commit) needNodes() error {
	for _, id := range slices.SortedFunc(maps.Keys(c.nodes), merkle.ID.Compare) {
		if err := c.need(pack.NodeKey(id), func() ([]byte, error) { return c.nodes[id].Encode(), nil }); err != nil {
			return err
		}
	}
	return nil
}

func (c *commit) needSketches() error {
	var s chunk.Scratch
	for _, set := range c.version.Sets {
		for _, t := range set.Tensors {
			dtype := codec.TypeOf(t.DType)
			if len(t.Chunks) == 0 || !sketch.Worthwhile(dtype, t.Chunks[0].Size) {
				continue
			}
			err := c.need(pack.SketchKey(t.ID), func() ([]byte, error) {
				if given := c.sketches[t.ID]; given != nil {
					return given.Encode(), nil
				}
				first, _, err := c.restore(&s, t.Chunks[0].ID, s.Plain)
				s.Plain, first.Type = first.Data, dtype
				if err != nil {
					return nil, err
				}
				return sketch.New(sketch.LabelOf(t.Name, t.DType, t.Shape), first).Encode(), nil
			})
			if _, err := present(err); err != nil { // a version is whole without its sketches
				return err
			}
		}
	}
	return nil
}

// need notes the pack of a node or sketch, which it first stores if there is none.
func (c *commit) need(key pack.Key, encode func() ([]byte, error)) error {
	found, err := c.find(key)
	if err != nil {
		return err
	}
	if found == nil {
		data, err := encode()
		if err != nil {
			return err
		}
		if err := c.PutCopy(pack.Entry{Key: key}, data); err != nil {
			return err
		}
		found = c.written[key]
	}
	c.needed[found.Pack], c.direct[found.Pack] = 0, true
	return nil
}
