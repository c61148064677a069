package upkeep

import (
	"context"

	"mstore/internal/lib/work"
	"mstore/internal/repo"
	"mstore/internal/repo/pack"
	"mstore/merkle"
)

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
func Supersede(ctx context.Context, r *repo.Repo, chosen map[merkle.ID]Choice, progress work.Progress) (freed int64, err error) {
	c := &collector{inventory: newInventory(ctx, r), GCOptions: GCOptions{Progress: progress}}
	mark := func() error {
		for id, choice := range chosen {
			for cp := range c.object(pack.ChunkKey(id)).copies {
				if (Choice{cp.crc, cp.depth}) != choice {
					cp.set(superseded)
				}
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
	stale := func(cp storedCopy) bool { return cp.is(superseded) && !cp.is(kept) }
	for _, s := range w.sorted(func(s *storedPack) bool { return s.kept > 0 && !s.claimed && some(s.copies, stale) }) {
		if err := w.copyOut(s); err != nil {
			return err
		}
	}
	return nil
}
