package upkeep

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
	"mstore/internal/repo"
	"mstore/internal/repo/backend"
	"mstore/internal/repo/claim"
	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
)

// fewPacks is how many names a delete list can have, and still fit in the reserve's room.
const fewPacks = 1024

// sweep deletes those of the candidates packs that prove unneeded, and returns them.
// It is the only place where a pack is deleted.
func (inv *inventory) sweep(candidates []*storedPack) (deleted []*storedPack, err error) {
	if len(candidates) == 0 {
		return nil, nil
	}
	if err := inv.checkNotTooNew(candidates); err != nil {
		return nil, err
	}
	var list claim.DeleteList
	for _, s := range candidates {
		list.Packs = append(list.Packs, s.name)
	}
	b, file := inv.repo.Backend(), ""
	takeBack := func() error { return b.Delete(context.WithoutCancel(inv.ctx), claim.DeleteDir+"/"+file) }
	err = inv.repo.MakingRoom(inv.ctx, func() error {
		file = claim.NewDeleteListName()
		return backend.PutSealed(inv.ctx, b, claim.DeleteDir+"/"+file, list)
	})
	if backend.IsFull(err) && len(candidates) > fewPacks {
		slices.SortFunc(candidates, func(a, b *storedPack) int { return cmp.Compare(b.size, a.size) })
		if deleted, err = inv.sweep(candidates[:fewPacks]); err != nil {
			return deleted, err
		}
		more, err := inv.sweep(candidates[fewPacks:])
		return append(deleted, more...), err
	}
	// From here on no writer starts to rely on these packs. The update finds those that already do.
	if err == nil {
		err = inv.update()
	}
	if err == nil {
		candidates, err = inv.unneeded(candidates, file)
	}
	if err == nil {
		err = inv.settle()
	}
	if err != nil {
		return nil, cmp.Or(err, takeBack())
	}
	// A delete that seems to fail may yet take effect, so the list then stays.
	err = work.Requests(inv.ctx, len(candidates), func(i int) error { return b.Delete(inv.ctx, candidates[i].name.Path()) })
	if err != nil {
		return nil, err
	}
	for _, s := range candidates {
		inv.drop(s)
	}
	delete(inv.lists, file)
	inv.noteOthers()
	return candidates, takeBack()
}

// checkNotTooNew reads the headers of packs. A later release may have written one whose table reads as ever.
func (inv *inventory) checkNotTooNew(packs []*storedPack) error {
	return work.Requests(inv.ctx, len(packs), func(i int) error {
		err := pack.CheckHeader(inv.ctx, inv.repo.Backend(), packs[i].name, packs[i].version)
		if repo.IsLoss(inv.repo.AsDamage(inv.ctx, packs[i].name, err)) {
			return nil
		}
		return err
	})
}

// settle makes durable what a deletion rests on. Otherwise a power cut could bring
// back a removed version, or take away a new pack, after the old one has gone.
func (inv *inventory) settle() error {
	return cmp.Or(inv.repo.Backend().Settle(pack.Dir), work.Requests(inv.ctx, len(inv.models), func(i int) error {
		return inv.catalog.Settle(inv.models[i])
	}))
}

// unneeded returns the candidates packs that no claim covers, and without which every
// version is whole. No pack counts that any gc has listed, so two at once cannot
// each delete the copy that the other keeps.
func (inv *inventory) unneeded(candidates []*storedPack, list string) ([]*storedPack, error) {
	if _, ok := inv.lists[list]; !ok {
		return nil, nil // another gc has seen that all its packs are gone
	}
	if len(inv.spared()) > 0 && len(inv.choose(noPack)) > 0 {
		inv.dropBrokenRemovals()
	}
	for _, s := range inv.packs {
		s.unset(restored)
	}
	var broken []object
	for sound := false; !sound; {
		broken = inv.choose(func(s *storedPack) bool { return s.listed || s.damage != nil })
		var err error
		if sound, err = inv.checkSurvivors(); err != nil {
			return nil, err
		}
	}
	// What has no whole chain keeps every piece that might still make one.
	spared := map[*storedPack]bool{}
	for _, o := range reach(broken) {
		if o.Kind == pack.Node && !o.isOpen() {
			return nil, nil // there is no telling what lies beneath it
		}
		for cp := range o.copies {
			spared[cp.pack] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(candidates), func(s *storedPack) bool {
		return inv.packs[s.name] != s || s.claimed || spared[s] || s.records == nil && len(broken) > 0
	}), nil
}

// isExposed reports whether a copy lies in a listed pack, or can be restored through one that does.
func isExposed(cp storedCopy) bool {
	if cp.is(traced) {
		return cp.is(exposed)
	}
	is := cp.pack.listed
	for need, below := range cp.needs {
		for other := range need.copies {
			is = is || int(other.depth) < below && isExposed(other)
		}
	}
	cp.set(traced)
	if is {
		cp.set(exposed)
	}
	return is
}

// checkSurvivors restores each chosen chunk that is about to lose another way of
// being restored. It reports whether all were sound, and condemns those that were not.
func (inv *inventory) checkSurvivors() (sound bool, err error) {
	packs := inv.sorted(func(*storedPack) bool { return true })
	for _, s := range packs {
		s.unset(traced | exposed)
	}
	var survivors []copyNumber
	for _, s := range packs {
		for cp := range s.copies {
			if o := cp.object(); cp.is(chosen) && !cp.is(restored) && o.Kind == pack.Chunk && o.hasRivals() && some(o.copies, isExposed) {
				survivors = append(survivors, cp.number())
			}
		}
	}
	view := inv.repo.View(inv.ctx)
	failed := make([]bool, len(survivors))
	err = work.Each(inv.ctx, len(survivors), func(s *chunk.Scratch, i int) error {
		c, err := restoreCopy(view, s, inv.copyAt(survivors[i]), s.Plain)
		s.Plain, failed[i] = c.Data, errors.Is(err, fault.ErrCorrupt)
		if failed[i] {
			return nil
		}
		return err
	})
	if err != nil {
		return false, err
	}
	for i, n := range survivors {
		if !failed[i] {
			inv.copyAt(n).set(restored)
		}
	}
	// Where the View has found a cause, the copy that failed may itself be sound.
	if explained := inv.adoptDamage(view); !explained {
		for i, n := range survivors {
			if failed[i] {
				inv.copyAt(n).set(bad)
			}
		}
	}
	return !slices.Contains(failed, true), nil
}

// adoptDamage takes over what a View has found damaged or gone, and reports whether any of that was news.
func (inv *inventory) adoptDamage(v *repo.View) (news bool) {
	for p := range v.Skipped() {
		if s, cp := inv.packs[p.Pack], inv.at(p); cp.exists() {
			news = news || !cp.is(bad)
			cp.set(bad)
		} else if s != nil && p.WholePack() {
			inv.drop(s)
			news = true
		}
	}
	return news
}

// restoreCopy decodes a copy through the chosen ones beneath it, and checks the
// result against its ID. It takes buf over.
func restoreCopy(v *repo.View, s *chunk.Scratch, cp storedCopy, buf []byte) (codec.Chunk, error) {
	chain := []index.Copy{cp.copy()}
	for cp.depth > 0 {
		cp = cp.base().chosen()
		chain = append(chain, cp.copy())
	}
	return v.ReadChain(s, chain, buf)
}
