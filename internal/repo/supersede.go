package repo

import (
	"context"
	"slices"

	"mstore/internal/chunk/codec"
	"mstore/internal/lib/work"
	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
	"mstore/internal/source"
	"mstore/merkle"
)

// This file is what package optimize needs to replace the copies of stored chunks.

// The bounds that policy sets on a chain, for [LinkWork].
const (
	DenseWork = denseWork
	WorkLimit = workLimit
	MaxDepth  = maxDepth
)

// Chain returns the copies that Read goes through: the chunk's own first, and last one that is coded alone.
func (v *View) Chain(id merkle.ID) (chain []index.Copy, err error) {
	err = v.persist(func() (err error) {
		chain, err = v.chain(id)
		return err
	})
	return chain, err
}

// Peek is Read without the check against the ID, for bytes that only guide a choice.
func (v *View) Peek(s *source.Scratch, id merkle.ID, buf []byte) (c codec.Chunk, err error) {
	c.Data = buf
	err = v.persist(func() (err error) {
		c, _, err = v.restore(s, id, c.Data)
		return err
	})
	return c, err
}

// PutCopy stores one more copy of a chunk. The caller vouches that payload decodes to it.
func (w *Writer) PutCopy(e pack.Entry, payload []byte) error { return w.write(mainLane, e, payload) }

// A Choice tells one copy of a chunk from its others.
type Choice struct {
	CRC   uint32
	Depth uint8
}

// Supersede frees the other copies of the chosen chunks, wherever the choice
// leaves every version whole, and returns the bytes that the store has lost.
//
// gc alone would not do. It judges chunk by chunk, and when a base and a delta
// have changed places, each has a small copy that keeps the other's large one.
func (r *Repo) Supersede(ctx context.Context, chosen map[merkle.ID]Choice, progress work.Progress) (freed int64, err error) {
	c := &collector{inventory: r.newInventory(ctx), GCOptions: GCOptions{Progress: progress}}
	mark := func() error {
		for id, choice := range chosen {
			for _, h := range c.object(pack.Key{Kind: pack.Chunk, ID: id}).copies {
				h.superseded = Choice{h.crc, h.depth} != choice
			}
		}
		return nil
	}
	evict := func() error { return (&rewriter{collector: c}).run((*rewriter).evict) }
	for _, step := range []func() error{c.update, mark, c.plan, c.dropAbandoned, c.deleteDead, c.rewrite, evict, c.deleteDead} {
		if err := step(); err != nil {
			return 0, err
		}
	}
	return c.FreedBytes, nil
}

// evict rewrites the packs with superseded copies that gc would put up with. A
// later gc, which knows of no choice, might prefer those.
func (w *rewriter) evict() error {
	stale := func(h held) bool { return h.superseded && !h.keep }
	for _, s := range w.sorted(func(s *shelf) bool { return s.kept > 0 && !s.claimed && slices.ContainsFunc(s.copies, stale) }) {
		if err := w.copyOut(s); err != nil {
			return err
		}
	}
	return nil
}
