package upkeep

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"mstore/internal/chunk"
	"mstore/internal/repo"
	"mstore/internal/repo/pack"
)

// This file decides which copies to keep: for every live object, the one that
// makes the cheapest whole chain.

const (
	// lastResort is added to the price of a copy that is kept only if no other will do.
	lastResort = 1 << 26
	// recentVersions is how many of a model's newest versions keep their spare copies.
	recentVersions = 12
)

// A chooser is one round of choosing.
type chooser struct {
	*inventory
	barred func(*storedPack) bool
}

// choose picks a copy of each needed object, from the packs that are not barred.
// It returns the live chunks and nodes that have no whole chain there.
func (inv *inventory) choose(barred func(*storedPack) bool) (broken []object) {
	c := chooser{inv, barred}
	rivals, removedBases := false, false
	for o := range inv.objects {
		o.users, rivals = 0, rivals || o.hasRivals()
	}
	for _, s := range inv.packs {
		s.unset(judged | whole)
		for cp := range s.copies {
			for need := range cp.needs {
				need.addUser()
				removedBases = removedBases || !need.live
			}
		}
	}
	// What a removed base costs each of its users depends on how many stay with
	// it, so prices take a few rounds to settle.
	for round := 0; round == 0 || rivals && removedBases && round < 3; round++ {
		broken = c.round()
	}
	if inv.repo.Distant() {
		c.keepSpares()
	}
	return broken
}

func noPack(*storedPack) bool { return false }

func (c chooser) round() (broken []object) {
	packs := slices.Collect(maps.Values(c.packs))
	for _, s := range packs {
		var useful int64
		for cp := range s.copies {
			if o := cp.object(); o.live || o.users > 0 {
				useful += cp.footprint()
			}
		}
		s.unset(cheapest | chosen | kept)
		s.kept, s.useful = 0, float64(useful)/float64(s.size-pack.Overhead)
	}
	var byDepth [chunk.AnyDepth][]*storedPack // those with a cheapest copy of that depth
	for o := range c.objects {
		if !o.live {
			continue
		}
		if cp := c.cheapest(o, chunk.AnyDepth); cp.exists() {
			cp.set(cheapest)
		} else if o.Kind != pack.Sketch {
			broken = append(broken, o)
		}
	}
	for _, s := range packs {
		for cp := range s.copies {
			if at := byDepth[cp.depth]; cp.is(cheapest) && (len(at) == 0 || at[len(at)-1] != s) {
				byDepth[cp.depth] = append(at, s)
			}
		}
	}
	// The deepest go first: the copies that they force on their bases then cost nothing more.
	for depth, at := range slices.Backward(byDepth[:]) {
		for _, s := range at {
			for cp := range s.copies {
				if int(cp.depth) == depth && cp.is(cheapest) && !cp.object().chosen().exists() {
					c.take(cp)
				}
			}
		}
	}
	c.keepChosen(packs)
	return broken
}

// keepChosen keeps the chosen copies that are still needed, and counts their users.
func (c chooser) keepChosen(packs []*storedPack) {
	for o := range c.objects {
		o.users = 0
	}
	for _, s := range packs {
		for cp := range s.copies {
			if cp.is(chosen) && cp.object().live {
				keep(cp)
			}
		}
	}
	for _, s := range packs {
		s.prices = nil
		for cp := range s.copies {
			if !cp.is(kept) {
				cp.unset(chosen)
			}
		}
	}
}

// take chooses a whole copy. It may displace a deeper one, and serves all that did.
func (c chooser) take(cp storedCopy) {
	cp.set(chosen)
	for need, below := range cp.needs {
		if taken := need.chosen(); taken.exists() && int(taken.depth) < below {
			continue
		} else if taken.exists() {
			taken.unset(chosen)
		}
		c.take(c.cheapest(need, below))
	}
}

func keep(cp storedCopy) {
	if cp.is(kept) {
		return
	}
	cp.set(kept)
	cp.pack.kept += cp.footprint()
	for need := range cp.needs {
		need.addUser()
		keep(need.chosen())
	}
}

// isWhole reports whether a copy, and a copy of all that it needs, can be read.
func (c chooser) isWhole(cp storedCopy) bool {
	if cp.is(judged) {
		return cp.is(whole)
	}
	cp.set(judged)
	if cp.is(bad) || c.barred(cp.pack) {
		return false
	}
	for need, below := range cp.needs {
		if !c.hasWhole(need, below) {
			return false
		}
	}
	cp.set(whole)
	return true
}

// hasWhole reports whether o has a whole copy under a depth.
func (c chooser) hasWhole(o object, below int) bool {
	for cp := range o.copies {
		if int(cp.depth) < below && c.isWhole(cp) {
			return true
		}
	}
	return false
}

// cheapest returns the whole copy of o under a depth that costs least, or none.
func (c chooser) cheapest(o object, below int) (best storedCopy) {
	for cp := range o.copies {
		if int(cp.depth) >= below || !c.isWhole(cp) {
			continue
		}
		if !best.exists() || cmp.Or(cmp.Compare(c.priceOf(cp), c.priceOf(best)), compareEquals(cp, best)) < 0 {
			best = cp
		}
	}
	return best
}

// compareEquals settles a tie, so that whole packs die and an interrupted repack is not wasted.
func compareEquals(a, b storedCopy) int {
	if aGoes, bGoes := a.pack.listed || a.pack.leaving, b.pack.listed || b.pack.leaving; aGoes && !bGoes {
		return 1
	} else if bGoes && !aGoes {
		return -1
	}
	return cmp.Or(cmp.Compare(b.pack.useful, a.pack.useful), cmp.Compare(b.pack.size, a.pack.size), compareCopies(a, b))
}

// priceOf returns the bytes that keeping a whole copy costs: its own, and its share of
// what would not be kept without it.
func (c chooser) priceOf(cp storedCopy) float32 {
	s := cp.pack
	if s.prices != nil && s.prices[cp.index] != 0 {
		return s.prices[cp.index]
	}
	price := float32(cp.footprint())
	if cp.is(superseded) || c.isSpare(cp) {
		price += lastResort
	}
	for need, below := range cp.needs {
		if need.live {
			price += c.surcharge(need, below)
		} else {
			price += c.priceOf(c.cheapest(need, below)) / float32(max(need.users, 1))
		}
	}
	// Only the price of a removed chunk goes into those of others, and so is worth its memory.
	if !cp.object().live {
		if s.prices == nil {
			s.prices = make([]float32, len(s.records))
		}
		s.prices[cp.index] = price
	}
	return price
}

// surcharge returns what it costs to keep a whole copy of a live object under a depth, over its smallest copy.
func (c chooser) surcharge(o object, below int) float32 {
	if !o.hasRivals() {
		return 0
	}
	fitting, smallest := int64(math.MaxInt64), int64(math.MaxInt64)
	for cp := range o.copies {
		if int(cp.depth) < below && c.isWhole(cp) {
			fitting = min(fitting, cp.footprint())
		}
		if !cp.is(bad | superseded) {
			smallest = min(smallest, cp.footprint())
		}
	}
	return float32(max(fitting-smallest, 0))
}

// isSpare reports whether a copy is a single step that lies beside a skip. It is
// the smaller, but keeping it alone would let chains grow without bound. A catch-up delta is a spare too.
func (inv *inventory) isSpare(cp storedCopy) bool {
	if cp.skip == repo.CatchUpLevel {
		return some(cp.object().copies, func(main storedCopy) bool { return main.depth < cp.depth && !main.is(superseded) })
	}
	if !inv.repo.Distant() || cp.skip > 0 || len(cp.needSerials()) != 1 || chunk.DeltaWork(cp.stored(), int(cp.object().size())) >= chunk.DenseWork {
		return false
	}
	return some(cp.object().copies, func(main storedCopy) bool {
		return main.depth < cp.depth && main.skip > 0 && main.skip != repo.CatchUpLevel && !main.is(superseded)
	})
}

// keepSpares adds the spare copies of each model's newest versions, where they need nothing more.
func (c chooser) keepSpares() {
	seen := make([]bool, c.end)
	var visit func(object)
	visit = func(o object) {
		if seen[o.serial] || !o.chosen().exists() {
			return
		}
		seen[o.serial] = true
		for child := range o.children {
			visit(child)
		}
		for _, catchUp := range []bool{false, true} {
			if spare := c.bestSpare(o, catchUp); spare.exists() {
				keep(spare)
			}
		}
	}
	for _, m := range c.models {
		for _, v := range m.Versions[max(0, len(m.Versions)-recentVersions):] {
			visit(c.root(v))
		}
	}
}

func (c chooser) bestSpare(o object, catchUp bool) (best storedCopy) {
	for cp := range o.copies {
		if cp.is(bad) || c.barred(cp.pack) || c.isSpare(o.chosen()) || !c.isSpare(cp) || catchUp != (cp.skip == repo.CatchUpLevel) {
			continue
		}
		base := cp.base().chosen()
		if cp.base().live && base.exists() && base.depth < cp.depth && (!best.exists() || compareEquals(cp, best) < 0) {
			best = cp
		}
	}
	return best
}

// reach returns the objects, and all that any of their copies needs.
func reach(objects []object) []object {
	objects = slices.Clone(objects)
	seen := map[serial]bool{}
	for _, o := range objects {
		seen[o.serial] = true
	}
	for i := 0; i < len(objects); i++ {
		for cp := range objects[i].copies {
			for need := range cp.needs {
				if !seen[need.serial] {
					seen[need.serial], objects = true, append(objects, need)
				}
			}
		}
	}
	return objects
}
