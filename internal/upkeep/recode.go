package upkeep

import (
	"cmp"
	"errors"
	"slices"
	"sync/atomic"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo"
	"mstore/internal/repo/pack"
)

// A removed version's chunks stay for as long as others are deltas against them.
// gc lets such a base go when its dependents, coded without it, take less room than
// they and it do now. No dependent gets deeper, so what rests on the dependents stays valid.

const (
	// maxDependents bounds the memory of one trial. A base that serves more is cheap for each.
	maxDependents = 12
	// Recoding must save at least one byte for this many that it writes.
	recodeYield = 32
)

// A removedBase is a removed base, with the removed bases that rest on it.
type removedBase struct {
	base       *storedCopy
	children   []*removedBase
	dependents []*storedCopy // the live chunks that are deltas against any of it; one more than maxDependents at most
	bytes      int64         // that it and its dependents take
}

// removedBases returns those that rest on no other, in the order of their packs.
func (inv *inventory) removedBases() (tops []*removedBase) {
	var removed []*storedCopy
	users, pinned := map[*object][]*storedCopy{}, map[*object]bool{}
	for _, o := range inv.objects {
		if cp := o.chosen; cp != nil {
			if !o.live {
				removed = append(removed, cp)
			}
			for i, need := range cp.needs {
				if i > 0 || cp.pack.claimed || chunk.Derived(cp.method) { // no chain runs through it, or the copy has to stay
					pinned[need] = true
				} else if !need.live {
					users[need] = append(users[need], cp)
				}
			}
		}
	}
	free := func(o *object) bool { return !o.live && !pinned[o] && !o.chosen.pack.claimed }
	var gather func(*storedCopy) *removedBase
	gather = func(base *storedCopy) *removedBase {
		e := &removedBase{base: base, bytes: int64(base.footprint)}
		for _, cp := range users[base.object] {
			if free(cp.object) {
				child := gather(cp)
				e.children, e.dependents, e.bytes = append(e.children, child), append(e.dependents, child.dependents...), e.bytes+child.bytes
			} else {
				e.dependents, e.bytes = append(e.dependents, cp), e.bytes+int64(cp.footprint)
			}
			e.dependents = e.dependents[:min(len(e.dependents), maxDependents+1)]
		}
		return e
	}
	slices.SortFunc(removed, compareCopies)
	for _, cp := range removed {
		if free(cp.object) && (len(cp.needs) == 0 || !free(cp.needs[0])) {
			tops = append(tops, gather(cp))
		}
	}
	return tops
}

// recode lets go of the removed bases that cost more than they save.
func (w *rewriter) recode() error {
	removedBases := w.removedBases()
	var total int64
	for _, e := range removedBases {
		total += e.bytes
	}
	meter, view := w.Progress.Start("recoding", total), w.repo.View(w.ctx)
	var recoded atomic.Int64
	var settle func(*trial, *removedBase) error
	settle = func(t *trial, e *removedBase) error {
		worthwhile, err := t.run(view, e)
		if err != nil && !errors.Is(err, fault.ErrCorrupt) {
			return err
		}
		for i := 0; worthwhile && i < len(e.dependents); i++ {
			if err := w.put(false, t.entries[i], t.payloads[i]); err != nil {
				return err
			}
			e.dependents[i].superseded = true
			recoded.Add(1)
		}
		for i := 0; !worthwhile && i < len(e.children); i++ {
			if err := settle(t, e.children[i]); err != nil {
				return err
			}
		}
		return nil
	}
	err := work.Each(w.ctx, len(removedBases), func(t *trial, i int) error {
		defer meter.Add(removedBases[i].bytes)
		return settle(t, removedBases[i])
	})
	w.RecodedChunks += int(recoded.Load())
	w.adoptDamage(view)
	return err
}

// A trial codes a removed base's dependents without it. Each goroutine reuses one.
type trial struct {
	chunk.Scratch
	below, first, previous, plain relative
	entries                       [maxDependents]pack.Entry
	payloads                      [maxDependents][]byte
}

// A relative is a chunk to code against, with the depth that it will have. Without a key it is nothing.
type relative struct {
	codec.Chunk
	key   pack.Key
	depth int
}

func (r *relative) set(from *relative) {
	data := append(r.Data[:0], from.Data...)
	*r = *from
	r.Data = data
}

func (r *relative) read(v *repo.View, s *chunk.Scratch, cp *storedCopy) (err error) {
	r.Chunk, err = restoreCopy(v, s, cp, r.Data)
	r.key, r.depth = cp.Key, int(cp.depth)
	return err
}

// run reports whether letting the base go saves enough. If so, t has the dependents' new copies.
func (t *trial) run(v *repo.View, e *removedBase) (worthwhile bool, err error) {
	if len(e.dependents) > maxDependents {
		return false, nil
	}
	slices.SortFunc(e.dependents, func(a, b *storedCopy) int {
		return cmp.Or(cmp.Compare(a.depth, b.depth), cmp.Compare(a.stored, b.stored), a.ID.Compare(b.ID))
	})
	below := &relative{}
	if len(e.base.needs) > 0 {
		below, err = &t.below, t.below.read(v, &t.Scratch, e.base.needs[0].chosen)
	}
	var written int64
	for i, cp := range e.dependents {
		if err = cmp.Or(err, t.plain.read(v, &t.Scratch, cp)); err != nil {
			return false, err
		}
		bases := []*relative{below}
		if i > 0 && t.previous.depth < int(cp.depth) {
			bases = append(bases, &t.previous)
		} else if i > 0 {
			bases = append(bases, &t.first)
		}
		if i > 0 && below.Data == nil {
			bases = bases[1:] // the codec tries the chunk alone by itself
		}
		if err := t.encode(i, cp, bases); err != nil {
			return false, err
		}
		written += t.entries[i].Footprint()
		if written+written/recodeYield > e.bytes {
			return false, nil
		}
		t.plain.depth = int(t.entries[i].Depth)
		if i == 0 {
			t.first.set(&t.plain)
		}
		t.previous, t.plain = t.plain, t.previous
	}
	return true, nil
}

// encode codes dependent i against the best of bases.
func (t *trial) encode(i int, cp *storedCopy, bases []*relative) error {
	for n, base := range bases {
		payload, err := t.Encode(t.plain.Chunk, base.Chunk)
		if err != nil {
			return err
		} else if n > 0 && len(payload) >= len(t.payloads[i]) {
			continue
		}
		t.payloads[i] = append(t.payloads[i][:0], payload...)
		e := pack.ChunkEntry(cp.ID, t.plain.Chunk, payload, chunk.Need{ID: base.key.ID, Depth: uint8(base.depth)})
		if e.Depth > 0 {
			e.Skip = cp.skip
		}
		t.entries[i] = e
	}
	return nil
}
