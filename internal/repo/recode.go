package repo

import (
	"cmp"
	"errors"
	"slices"
	"sync/atomic"

	"mstore/internal/chunk/codec"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo/pack"
	"mstore/internal/source"
)

// A removed version's chunks stay for as long as others are deltas against them.
// gc lets such a base go when its heirs, coded without it, take less room than
// they and it do now. No heir gets deeper, so what rests on the heirs stays valid.

const (
	// maxHeirs bounds the memory of one trial. A base that serves more is cheap for each.
	maxHeirs = 12
	// Recoding must save at least one byte for this many that it writes.
	recodeYield = 32
)

// An estate is a removed base, with the removed bases that rest on it.
type estate struct {
	base     *held
	children []*estate
	heirs    []*held // the live chunks that are deltas against any of it; one more than maxHeirs at most
	bytes    int64   // that it and its heirs take
}

// estates returns those that rest on no other, in the order of their packs.
func (inv *inventory) estates() (tops []*estate) {
	var removed []*held
	users, pinned := map[*object][]*held{}, map[*object]bool{}
	for _, o := range inv.objects {
		if h := o.chosen; h != nil {
			if !o.live {
				removed = append(removed, h)
			}
			for i, need := range h.needs {
				if i > 0 || h.shelf.claimed { // factors, or the base of a copy that has to stay
					pinned[need] = true
				} else if !need.live {
					users[need] = append(users[need], h)
				}
			}
		}
	}
	free := func(o *object) bool { return !o.live && !pinned[o] && !o.chosen.shelf.claimed }
	var gather func(*held) *estate
	gather = func(base *held) *estate {
		e := &estate{base: base, bytes: int64(base.footprint)}
		for _, h := range users[base.object] {
			if free(h.object) {
				child := gather(h)
				e.children, e.heirs, e.bytes = append(e.children, child), append(e.heirs, child.heirs...), e.bytes+child.bytes
			} else {
				e.heirs, e.bytes = append(e.heirs, h), e.bytes+int64(h.footprint)
			}
			e.heirs = e.heirs[:min(len(e.heirs), maxHeirs+1)]
		}
		return e
	}
	slices.SortFunc(removed, compareHeld)
	for _, h := range removed {
		if free(h.object) && (len(h.needs) == 0 || !free(h.needs[0])) {
			tops = append(tops, gather(h))
		}
	}
	return tops
}

// recode lets go of the removed bases that cost more than they save.
func (w *rewriter) recode() error {
	estates := w.estates()
	var total int64
	for _, e := range estates {
		total += e.bytes
	}
	meter, view := w.Progress.Start("recoding", total), w.repo.View(w.ctx)
	var recoded atomic.Int64
	var settle func(*trial, *estate) error
	settle = func(t *trial, e *estate) error {
		worthwhile, err := t.run(view, e)
		if err != nil && !errors.Is(err, fault.ErrCorrupt) {
			return err
		}
		for i := 0; worthwhile && i < len(e.heirs); i++ {
			if err := w.put(mainLane, t.entries[i], t.payloads[i]); err != nil {
				return err
			}
			e.heirs[i].superseded = true
			recoded.Add(1)
		}
		for i := 0; !worthwhile && i < len(e.children); i++ {
			if err := settle(t, e.children[i]); err != nil {
				return err
			}
		}
		return nil
	}
	err := work.Each(w.ctx, len(estates), func(t *trial, i int) error {
		defer meter.Add(estates[i].bytes)
		return settle(t, estates[i])
	})
	w.RecodedChunks += int(recoded.Load())
	w.heed(view)
	return err
}

// A trial codes an estate's heirs without it. Each goroutine reuses one.
type trial struct {
	source.Scratch
	anchor, first, previous, plain relative
	entries                        [maxHeirs]pack.Entry
	payloads                       [maxHeirs][]byte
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

func (r *relative) read(v *View, s *source.Scratch, h *held) (err error) {
	r.Chunk, err = restoreHeld(v, s, h, r.Data)
	r.key, r.depth = h.Key, int(h.depth)
	return err
}

// run reports whether letting the estate go saves enough. If so, t has the heirs' new copies.
func (t *trial) run(v *View, e *estate) (worthwhile bool, err error) {
	if len(e.heirs) > maxHeirs {
		return false, nil
	}
	slices.SortFunc(e.heirs, func(a, b *held) int {
		return cmp.Or(cmp.Compare(a.depth, b.depth), cmp.Compare(a.stored, b.stored), a.ID.Compare(b.ID))
	})
	anchor := &relative{depth: -1}
	if len(e.base.needs) > 0 {
		anchor, err = &t.anchor, t.anchor.read(v, &t.Scratch, e.base.needs[0].chosen)
	}
	var written int64
	for i, h := range e.heirs {
		if err = cmp.Or(err, t.plain.read(v, &t.Scratch, h)); err != nil {
			return false, err
		}
		bases := []*relative{anchor}
		if i > 0 && t.previous.depth < int(h.depth) {
			bases = append(bases, &t.previous)
		} else if i > 0 {
			bases = append(bases, &t.first)
		}
		if i > 0 && anchor.Data == nil {
			bases = bases[1:] // the codec tries the chunk alone by itself
		}
		if err := t.encode(i, h, bases); err != nil {
			return false, err
		}
		if written += t.entries[i].Footprint(); written+written/recodeYield > e.bytes {
			return false, nil
		}
		if t.plain.depth = int(t.entries[i].Depth); i == 0 {
			t.first.set(&t.plain)
		}
		t.previous, t.plain = t.plain, t.previous
	}
	return true, nil
}

// encode codes heir i against the best of bases.
func (t *trial) encode(i int, h *held, bases []*relative) error {
	for n, base := range bases {
		payload, err := t.Encode(t.plain.Chunk, base.Chunk)
		if err != nil {
			return err
		} else if n > 0 && len(payload) >= len(t.payloads[i]) {
			continue
		}
		t.payloads[i] = append(t.payloads[i][:0], payload...)
		e := pack.Entry{Key: h.Key, Stored: len(payload), Size: len(t.plain.Data), Type: t.plain.Type, Method: codec.MethodOf(payload)}
		if e.Method.UsesBase() {
			e.Depth, e.Skip, e.Needs = uint8(base.depth+1), h.skip, []pack.Key{base.key}
		}
		t.entries[i] = e
	}
	return nil
}
