package upkeep

import (
	"cmp"
	"math"
	"slices"

	"mstore/internal/chunk"
	"mstore/internal/repo/pack"
)

// This file decides which copies to keep: for every live object, the one that
// makes the cheapest whole chain.

const (
	// lastResort is added to the price of a copy that is kept only if no other will do.
	lastResort = 1 << 26
	// recentVersions is how many of a model's newest versions keep their spare copies.
	recentVersions = 8
)

// A chooser is one round of choosing.
type chooser struct {
	*inventory
	barred func(*storedPack) bool
}

// choose picks a copy of each needed object, from the packs that are not barred.
// It returns the live chunks and nodes that have no whole chain there.
func (inv *inventory) choose(barred func(*storedPack) bool) (broken []*object) {
	c := chooser{inv, barred}
	rivals := false
	for _, o := range inv.objects {
		o.users, rivals = 0, rivals || len(o.copies) > 1
	}
	for _, s := range inv.packs {
		for i := range s.copies {
			for _, need := range s.copies[i].needs {
				need.users++
			}
		}
	}
	// What a removed base costs each of its users depends on how many stay with
	// it, so prices take a few rounds to settle.
	for round := 0; round == 0 || rivals && round < 3; round++ {
		broken = c.round()
	}
	if inv.repo.Distant() {
		c.keepSpares()
	}
	return broken
}

func noPack(*storedPack) bool { return false }

func (c chooser) round() (broken []*object) {
	for _, s := range c.packs {
		var useful int64
		for i := range s.copies {
			cp := &s.copies[i]
			cp.price, cp.keep = 0, false
			if cp.live || cp.users > 0 {
				useful += int64(cp.footprint)
			}
		}
		s.kept, s.useful = 0, float64(useful)/float64(s.size-pack.Overhead)
	}
	for _, o := range c.objects {
		o.chosen = nil
	}
	// The deepest go first: the copies that they force on their bases then cost nothing more.
	var byDepth [chunk.AnyDepth][]*storedCopy
	for _, o := range c.live {
		if cp, _ := c.cheapest(o, chunk.AnyDepth, c.priceOf); cp != nil {
			byDepth[cp.depth] = append(byDepth[cp.depth], cp)
		} else if o.Kind != pack.Sketch {
			broken = append(broken, o)
		}
	}
	for _, copies := range slices.Backward(byDepth[:]) {
		for _, cp := range copies {
			if cp.chosen == nil {
				c.take(cp)
			}
		}
	}
	for _, o := range c.objects {
		o.users = 0
	}
	for _, o := range c.live {
		if o.chosen != nil {
			keep(o.chosen)
		}
	}
	for _, o := range c.objects {
		if o.chosen != nil && !o.chosen.keep {
			o.chosen = nil
		}
	}
	return broken
}

// take chooses a whole copy. It may displace a deeper one, and serves all that did.
func (c chooser) take(cp *storedCopy) {
	cp.chosen = cp
	for i, need := range cp.needs {
		if need.chosen == nil || int(need.chosen.depth) >= cp.below(i) {
			next, _ := c.cheapest(need, cp.below(i), c.priceOf)
			c.take(next)
		}
	}
}

func keep(cp *storedCopy) {
	if cp.keep {
		return
	}
	cp.keep = true
	cp.pack.kept += int64(cp.footprint)
	for _, need := range cp.needs {
		need.users++
		keep(need.chosen)
	}
}

// cheapest returns the whole copy of o under a depth that costs least, or nil.
func (c chooser) cheapest(o *object, below int, cost func(*storedCopy) float64) (best *storedCopy, least float64) {
	least = math.Inf(1)
	for _, cp := range o.copies {
		if int(cp.depth) >= below || math.IsInf(c.priceOf(cp), 1) {
			continue
		}
		if price := cost(cp); price < least || price == least && better(cp, best) {
			best, least = cp, price
		}
	}
	return best, least
}

// better settles a tie, so that whole packs die and an interrupted repack is not wasted.
func better(a, b *storedCopy) bool {
	if aGoes, bGoes := a.pack.listed || a.pack.leaving, b.pack.listed || b.pack.leaving; aGoes != bGoes {
		return bGoes
	}
	return cmp.Or(cmp.Compare(b.pack.useful, a.pack.useful), cmp.Compare(b.pack.size, a.pack.size), compareNames(a.pack, b.pack)) < 0
}

// priceOf returns the bytes that keeping a copy costs: its own, and its share of
// what would not be kept without it. It is infinite unless the copy is whole.
func (c chooser) priceOf(cp *storedCopy) float64 {
	if cp.price != 0 {
		return float64(cp.price)
	}
	price := float64(cp.footprint)
	if cp.bad || c.barred(cp.pack) {
		price = math.Inf(1)
	} else if cp.superseded || c.isSpare(cp) {
		price += lastResort
	}
	for i, need := range cp.needs {
		if need.live {
			_, least := c.cheapest(need, cp.below(i), surcharge)
			price += least
		} else {
			_, least := c.cheapest(need, cp.below(i), c.priceOf)
			price += least / float64(max(need.users, 1))
		}
	}
	cp.price = float32(price)
	return float64(cp.price)
}

// surcharge returns what it costs to keep this copy of a live object, over its smallest.
func surcharge(cp *storedCopy) float64 {
	extra := int32(0)
	for _, other := range cp.copies {
		if !other.bad && !other.superseded {
			extra = max(extra, cp.footprint-other.footprint)
		}
	}
	return float64(extra)
}

// isSpare reports whether a copy is a single step that lies beside a skip. It is
// the smaller, but keeping it alone would let chains grow without bound.
func (inv *inventory) isSpare(cp *storedCopy) bool {
	return inv.repo.Distant() && cp.skip == 0 && len(cp.needs) == 1 && chunk.DeltaWork(int(cp.stored), int(cp.size)) < chunk.DenseWork &&
		slices.ContainsFunc(cp.copies, func(main *storedCopy) bool { return main.depth < cp.depth && main.skip > 0 })
}

// keepSpares adds the spare copies of each model's newest versions, where they need nothing more.
func (c chooser) keepSpares() {
	seen := map[*object]bool{}
	var visit func(*object)
	visit = func(o *object) {
		if seen[o] || o.chosen == nil {
			return
		}
		seen[o] = true
		for _, child := range o.children {
			visit(child)
		}
		var best *storedCopy
		for _, cp := range o.copies {
			if cp.bad || c.barred(cp.pack) || c.isSpare(o.chosen) || !c.isSpare(cp) {
				continue
			}
			base := cp.needs[0]
			if base.live && base.chosen != nil && base.chosen.depth < cp.depth && (best == nil || better(cp, best)) {
				best = cp
			}
		}
		if best != nil {
			keep(best)
		}
	}
	for _, m := range c.models {
		for _, v := range m.Versions[max(0, len(m.Versions)-recentVersions):] {
			visit(c.root(v))
		}
	}
}

// reach returns the objects, and all that any of their copies needs.
func reach(objects []*object) []*object {
	objects = slices.Clone(objects)
	seen := map[*object]bool{}
	for _, o := range objects {
		seen[o] = true
	}
	for i := 0; i < len(objects); i++ {
		for _, cp := range objects[i].copies {
			for _, need := range cp.needs {
				if !seen[need] {
					seen[need], objects = true, append(objects, need)
				}
			}
		}
	}
	return objects
}
