package repo

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"

	"mstore/internal/chunk/codec"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo/backend"
	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
	"mstore/internal/source"
	"mstore/merkle"
)

// fewPacks is how many names a delete list can have, and still fit in the reserve's room.
const fewPacks = 1024

// sweep deletes those of the doomed packs that prove unneeded, and returns them.
// It is the only place where a pack is deleted.
func (inv *inventory) sweep(doomed []*shelf) (deleted []*shelf, err error) {
	if len(doomed) == 0 {
		return nil, nil
	}
	var list deleteList
	for _, s := range doomed {
		list.Packs = append(list.Packs, s.name)
	}
	b, file := inv.repo.backend, rand.Text()
	takeBack := func() error { return b.Delete(context.WithoutCancel(inv.ctx), deleteDir+"/"+file) }
	err = inv.repo.makingRoom(inv.ctx, func() error {
		file = rand.Text()
		return backend.PutSealed(inv.ctx, b, deleteDir+"/"+file, list)
	})
	if backend.IsFull(err) && len(doomed) > fewPacks {
		slices.SortFunc(doomed, func(a, b *shelf) int { return cmp.Compare(b.size, a.size) })
		if deleted, err = inv.sweep(doomed[:fewPacks]); err != nil {
			return deleted, err
		}
		more, err := inv.sweep(doomed[fewPacks:])
		return append(deleted, more...), err
	}
	// From here on no writer starts to rely on these packs. The update finds those that already do.
	if err == nil {
		err = inv.update()
	}
	if err == nil {
		doomed, err = inv.unneeded(doomed, file)
	}
	if err == nil {
		err = inv.settle()
	}
	if err != nil {
		return nil, cmp.Or(err, takeBack())
	}
	// A delete that seems to fail may yet take effect, so the list then stays.
	err = work.Requests(inv.ctx, len(doomed), func(i int) error { return b.Delete(inv.ctx, doomed[i].name.Path()) })
	if err != nil {
		return nil, err
	}
	for _, s := range doomed {
		inv.drop(s)
	}
	delete(inv.lists, file)
	inv.noteOthers()
	return doomed, takeBack()
}

// settle makes durable what a deletion rests on. Otherwise a power cut could bring
// back a removed version, or take away a new pack, after the old one has gone.
func (inv *inventory) settle() error {
	return cmp.Or(inv.repo.backend.Settle(pack.Dir), work.Requests(inv.ctx, len(inv.models), func(i int) error {
		return inv.catalog.Settle(inv.models[i])
	}))
}

// unneeded returns the doomed packs that no claim covers, and without which every
// version is whole. No pack counts that any gc has listed, so two at once cannot
// each delete the copy that the other keeps.
func (inv *inventory) unneeded(doomed []*shelf, list string) ([]*shelf, error) {
	if _, ok := inv.lists[list]; !ok {
		return nil, nil // another gc has seen that all its packs are gone
	}
	var broken []*object
	for checked, sound := map[*held]bool{}, false; !sound; {
		broken = inv.choose(func(s *shelf) bool { return s.listed || s.damage != nil })
		var err error
		if sound, err = inv.checkSurvivors(checked); err != nil {
			return nil, err
		}
	}
	// What has no whole chain keeps every scrap that might still make one.
	spared := map[*shelf]bool{}
	for _, o := range reach(broken) {
		if o.Kind == pack.Node && o.children == nil {
			return nil, nil // there is no telling what lies beneath it
		}
		for _, h := range o.copies {
			spared[h.shelf] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(doomed), func(s *shelf) bool {
		return inv.shelves[s.name] != s || s.claimed || spared[s] || s.copies == nil && len(broken) > 0
	}), nil
}

// checkSurvivors restores each chosen chunk that is about to lose another way of
// being restored. It reports whether all were sound, and condemns those that were not.
func (inv *inventory) checkSurvivors(checked map[*held]bool) (sound bool, err error) {
	exposed := map[*held]bool{}
	var isExposed func(*held) bool
	isExposed = func(h *held) bool {
		is, known := exposed[h]
		if !known {
			is = h.shelf.listed
			for i, need := range h.needs {
				is = is || slices.ContainsFunc(need.copies, func(c *held) bool { return int(c.depth) < h.below(i) && isExposed(c) })
			}
			exposed[h] = is
		}
		return is
	}
	var survivors []*held
	for _, o := range inv.objects {
		if o.Kind == pack.Chunk && o.chosen != nil && len(o.copies) > 1 && !checked[o.chosen] && slices.ContainsFunc(o.copies, isExposed) {
			survivors = append(survivors, o.chosen)
		}
	}
	slices.SortFunc(survivors, compareHeld)
	view := inv.repo.View(inv.ctx)
	failed := make([]bool, len(survivors))
	err = work.Each(inv.ctx, len(survivors), func(s *source.Scratch, i int) error {
		c, err := restoreHeld(view, s, survivors[i], s.Plain)
		if s.Plain, failed[i] = c.Data, errors.Is(err, fault.ErrCorrupt); failed[i] {
			return nil
		}
		return err
	})
	explained := inv.heed(view)
	for i, h := range survivors {
		if checked[h] = !failed[i]; failed[i] && !explained {
			h.bad = true
		}
	}
	return !slices.Contains(failed, true), err
}

// heed takes over what a View has found damaged or gone, and reports whether any of that was news.
func (inv *inventory) heed(v *View) (news bool) {
	for p := range v.shunned() {
		if s, h := inv.shelves[p.pack], inv.at(p); h != nil {
			news, h.bad = news || !h.bad, true
		} else if s != nil && p.offset == 0 {
			inv.drop(s)
			news = true
		}
	}
	return news
}

// compareHeld orders copies as they lie.
func compareHeld(a, b *held) int {
	return cmp.Or(compareNames(a.shelf, b.shelf), cmp.Compare(a.offset, b.offset))
}

// chainOf returns a copy, and the chosen copies of its bases.
func chainOf(h *held) []*held {
	chain := []*held{h}
	for len(h.needs) > 0 {
		h = h.needs[0].chosen
		chain = append(chain, h)
	}
	return chain
}

// restoreHeld decodes a copy through the chosen ones beneath it, and checks the
// result against its ID. It takes buf over.
func restoreHeld(v *View, s *source.Scratch, h *held, buf []byte) (codec.Chunk, error) {
	var chain []index.Copy
	for _, link := range chainOf(h) {
		chain = append(chain, link.copy())
	}
	c, err := v.apply(s, chain, codec.Chunk{Data: buf[:0]})
	// Factors are found through the index, which may be behind another gc.
	if errors.Is(err, fault.ErrCorrupt) && slices.ContainsFunc(chain, func(link index.Copy) bool { return len(link.Needs) > 1 }) {
		err = v.persist(func() (err error) {
			c, err = v.apply(s, chain, codec.Chunk{Data: c.Data[:0]})
			return err
		})
	}
	if err == nil && merkle.Sum(c.Data) != h.ID {
		err = wrongCopy(h.shelf.name, h.ID)
		v.avoid(h.place(), err)
	}
	return c, err
}
