package upkeep

import (
	"cmp"
	"slices"

	"mstore/internal/chunk"
	"mstore/internal/repo/catalog"
	"mstore/internal/repo/pack"
)

// A family is a chunk that is no delta, its founder, with the chosen copies of all whose chains
// lead to it. A derived copy founds one too, since beneath it lies another layout. In a training
// run, a family is the same chunk of every step.

// families lists those in which some removed chunk could go.
type families struct {
	*inventory
	founders []serial

	// These two are by serial.
	next     []serial // a ring from each founder through the chunks that must stay, the newest first
	ceilings []uint8  // the depth to stay under, for the sake of a copy that cannot change; 0 for none
}

// findFamilies follows choose. To purge, it lets no removed derived copy hold on to its source.
func (inv *inventory) findFamilies(purge bool) *families {
	f := &families{inventory: inv}
	if !some(inv.chosenChunks, func(cp storedCopy) bool { return !cp.object().live }) {
		return f
	}
	f.next, f.ceilings = make([]serial, inv.end), make([]uint8, inv.end)
	for cp := range inv.chosenChunks {
		if cp.pack.claimed || !purge || cp.object().live {
			f.setCeilings(cp)
		}
	}
	for cp := range inv.chosenChunks {
		if !f.canGo(cp) {
			continue
		}
		if n := founderOf(cp).of; f.next[n] == 0 {
			f.next[n], f.founders = n, append(f.founders, n)
		}
	}
	if len(f.founders) == 0 {
		return f
	}
	for _, v := range inv.versionsInSeries() {
		f.enrolTree(inv.root(v))
	}
	for cp := range inv.chosenChunks {
		f.enrol(cp)
	}
	return f
}

// chosenChunks yields the chosen copies of chunks, as they lie.
func (inv *inventory) chosenChunks(yield func(storedCopy) bool) {
	for _, s := range inv.sorted(func(s *storedPack) bool { return s.kept > 0 }) {
		for cp := range s.copies {
			if cp.is(chosen) && cp.object().Kind == pack.Chunk && !yield(cp) {
				return
			}
		}
	}
}

// versionsInSeries returns the live versions: model by model, and each model's as they were added.
func (inv *inventory) versionsInSeries() []catalog.Version {
	var series [][]catalog.Version
	files := inv.recordFiles()
	for _, m := range inv.models {
		versions := slices.Clone(m.Versions)
		for _, r := range undoable(m, files) {
			if inv.spares(r) {
				versions = append(versions, r.Version)
			}
		}
		slices.SortStableFunc(versions, func(a, b catalog.Version) int { return cmp.Compare(a.Order, b.Order) })
		if len(versions) > 0 {
			series = append(series, versions)
		}
	}
	slices.SortStableFunc(series, func(a, b []catalog.Version) int { return a[0].Added.Compare(b[0].Added) })
	return slices.Concat(series...)
}

func isFounder(cp storedCopy) bool { return cp.depth == 0 || chunk.Derived(cp.method) }

func founderOf(cp storedCopy) storedCopy {
	for !isFounder(cp) {
		cp = cp.base().chosen()
	}
	return cp
}

// setCeilings holds the needs of a copy in place, except for a base that recoding can replace.
func (f *families) setCeilings(cp storedCopy) {
	replaceable := !cp.pack.claimed && !isFounder(cp)
	for need, below := range cp.needs {
		if ceiling := &f.ceilings[need.serial]; !replaceable && (*ceiling == 0 || below < int(*ceiling)) {
			*ceiling = uint8(below)
		}
		replaceable = false
	}
}

// canGo reports whether a chosen copy is needed only as the base of deltas that can be coded anew.
func (f *families) canGo(cp storedCopy) bool {
	return !cp.object().live && !cp.pack.claimed && f.ceilings[cp.of] == 0
}

func (f *families) enrolTree(o object) {
	if f.next[o.serial] != 0 && o.Kind == pack.Node {
		return
	} else if o.Kind == pack.Node {
		f.next[o.serial] = o.serial // only to visit it once
		for child := range o.children {
			f.enrolTree(child)
		}
		return
	}
	cp := o.chosen()
	f.enrol(cp)
	if chunk.Derived(cp.method) {
		for source := range cp.bases {
			f.enrol(source.chosen())
		}
	}
}

// enrol adds a chunk that must stay to its family's ring, if there is one.
func (f *families) enrol(cp storedCopy) {
	if f.next[cp.of] != 0 || f.canGo(cp) {
		return
	}
	if founder := founderOf(cp).of; f.next[founder] != 0 {
		f.next[cp.of], f.next[founder] = f.next[founder], cp.of
	}
}

// A member is one chunk of a family, as it is stored now.
type member struct {
	storedCopy
	parent   *member // its base, or nil for the founder
	children int
	canGo    bool
	ceiling  int // the depth to stay under

	recoding
}

// A family has the founder first, and then its members as they were added. Each comes after its base.
type family []*member

func (f *families) load(founder serial) (all family) {
	members := map[serial]*member{}
	var load func(storedCopy) *member
	load = func(cp storedCopy) *member {
		if m := members[cp.of]; m != nil {
			return m
		}
		m := &member{storedCopy: cp, canGo: f.canGo(cp), ceiling: cmp.Or(int(f.ceilings[cp.of]), chunk.AnyDepth)}
		if !isFounder(cp) {
			m.parent = load(cp.base().chosen())
			m.parent.children++
		}
		members[cp.of], all = m, append(all, m)
		return m
	}
	ring := []serial{}
	for n := f.next[founder]; n != founder; n = f.next[n] {
		ring = append(ring, n)
	}
	for _, n := range slices.Backward(append(ring, founder)) {
		load(f.objectAt(n).chosen())
	}
	return all
}

// An extent says which of a family's removed chunks go.
type extent int

const (
	allButShared  extent = iota // all but the bases of very many deltas
	allButFounder               // the founder stays too, which saves coding another chunk alone
	allButForks                 // and so does each base of several deltas
	extents                     // how many of them are worth comparing

	everything extent = -1
)

// manyChildren is how many deltas make a base so cheap for each that it is not worth a trial.
const manyChildren = 12

// goes reports whether a member goes. It is false for nil.
func (e extent) goes(m *member) bool {
	switch {
	case m == nil || !m.canGo:
		return false
	case e == allButShared:
		return m.children <= manyChildren
	case e == allButFounder:
		return m.parent != nil && m.children <= manyChildren
	case e == allButForks:
		return m.parent != nil && m.children == 1
	}
	return true
}

// frees reports whether a member's copy becomes garbage, because it goes or its base does.
func (e extent) frees(m *member) bool { return e.goes(m) || e.goes(m.parent) }

// freedBy returns the bytes that become garbage.
func (f family) freedBy(e extent) (bytes int64) {
	for _, m := range f {
		if e.frees(m) {
			bytes += m.footprint()
		}
	}
	return bytes
}
