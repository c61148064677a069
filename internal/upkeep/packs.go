package upkeep

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"mstore/internal/repo/pack"
	"mstore/merkle"
)

// A storedPack is a pack in an inventory.
type storedPack struct {
	name            pack.Name
	size, chunksEnd int64
	version         pack.Version // of its table
	damage          error        // of its table, or of the whole as a mark has it

	graph      *graph
	first      copyNumber
	objectsEnd uint32
	records    []copyRecord // nil if its table is unreadable
	states     []state
	older      []copyNumber // nil for as long as all are 0
	needLists  []serial     // each is a count, and so many needs
	prices     []float32    // see priceOf; nil or 0 until one is worked out

	listed  bool    // a gc is deleting it
	leaving bool    // this gc is copying it out
	claimed bool    // a writer needs it
	kept    int64   // the footprint of its kept copies
	useful  float64 // the share of it that is some copy of a needed object
}

func (s *storedPack) copyAt(i int) storedCopy { return storedCopy{&s.records[i], s, i} }

// copies yields them as they lie.
func (s *storedPack) copies(yield func(storedCopy) bool) {
	for i := 0; i < len(s.records) && yield(s.copyAt(i)); i++ {
	}
}

// unset takes some facts from all of its copies.
func (s *storedPack) unset(facts state) {
	for i := range s.states {
		s.states[i] &^= facts
	}
}

func (s *storedPack) hasBadCopy() bool {
	return slices.ContainsFunc(s.states, func(facts state) bool { return facts&bad != 0 })
}

func (s *storedPack) isDamaged() bool { return s.damage != nil || s.hasBadCopy() }

// addPack takes a table, and its sound nodes by offset.
func (inv *inventory) addPack(t *pack.Table, nodes map[int64]*merkle.Node) *storedPack {
	s := &storedPack{name: t.Name, size: t.Size, version: t.Version, graph: inv.graph, first: copyNumber(len(inv.runs) * copiesPerRun)}
	s.records, s.states = make([]copyRecord, len(t.Entries)), make([]state, len(t.Entries))
	for i := 0; i < len(t.Entries); i += copiesPerRun {
		inv.runs = append(inv.runs, s)
	}
	for cp := range s.copies {
		e := &t.Entries[cp.index]
		o := inv.object(e.Key)
		*cp.copyRecord = copyRecord{of: o.serial, offset: uint32(e.Offset), crc: e.CRC, dtype: e.Type, method: e.Method, depth: e.Depth, skip: e.Skip}
		inv.addNeeds(cp, e.Needs)
		cp.setOlder(o.newest)
		o.newest, s.objectsEnd = cp.number(), uint32(e.Offset)+uint32(e.Stored)
		switch {
		case e.Kind == pack.Chunk:
			o.detail, s.chunksEnd = uint32(e.Size), e.Offset+int64(e.Stored)
		case e.Kind == pack.Node && nodes[e.Offset] == nil:
			cp.set(bad)
		case e.Kind == pack.Node:
			inv.open(o, nodes[e.Offset])
		}
	}
	inv.packs[s.name] = s
	return s
}

func (inv *inventory) addNeeds(cp storedCopy, needs []merkle.ID) {
	if len(needs) == 1 {
		cp.need[0] = inv.object(pack.ChunkKey(needs[0])).serial
	} else if s := cp.pack; len(needs) > 1 {
		cp.set(manyNeeds)
		cp.need[0], s.needLists = serial(len(s.needLists)), append(s.needLists, serial(len(needs)))
		for _, id := range needs {
			s.needLists = append(s.needLists, inv.object(pack.ChunkKey(id)).serial)
		}
	}
}

// drop forgets a pack, of which only the name and the size stay in use. What was chosen before is out of date.
func (inv *inventory) drop(s *storedPack) {
	if inv.packs[s.name] != s {
		return
	}
	delete(inv.packs, s.name)
	for cp := range s.copies {
		o := cp.object()
		if o.newest == cp.number() {
			o.newest = cp.older()
			continue
		}
		for newer := range o.copies {
			if newer.older() == cp.number() {
				newer.setOlder(cp.older())
				break
			}
		}
	}
	*s = storedPack{name: s.name, size: s.size, version: s.version}
}

// at returns the copy at a place, or none.
func (inv *inventory) at(p pack.Place) storedCopy {
	if s := inv.packs[p.Pack]; s != nil {
		i, ok := slices.BinarySearchFunc(s.records, p.Offset, func(r copyRecord, offset int64) int { return cmp.Compare(int64(r.offset), offset) })
		if ok {
			return s.copyAt(i)
		}
	}
	return storedCopy{}
}

// sorted returns the packs that accept takes, by name.
func (inv *inventory) sorted(accept func(*storedPack) bool) (packs []*storedPack) {
	for _, s := range inv.packs {
		if accept(s) {
			packs = append(packs, s)
		}
	}
	slices.SortFunc(packs, compareNames)
	return packs
}

func compareNames(a, b *storedPack) int { return a.name.Compare(b.name) }

func totalSize(packs []*storedPack) (size int64) {
	for _, s := range packs {
		size += s.size
	}
	return size
}

// packBytes returns the size of all packs.
func (inv *inventory) packBytes() int64 { return totalSize(slices.Collect(maps.Values(inv.packs))) }

// table returns a pack's table as it is in the pack.
func (s *storedPack) table() *pack.Table {
	t := &pack.Table{Name: s.name, Size: s.size, Version: s.version, Entries: make([]pack.Entry, len(s.records))}
	for cp := range s.copies {
		t.Entries[cp.index] = cp.entry()
	}
	return t
}

// walk reads the copies in a pack that want accepts. See [pack.Walk].
func (inv *inventory) walk(s *storedPack, want func(storedCopy) bool, visit func(cp storedCopy, data []byte, damage error) error) error {
	if err := context.Cause(inv.ctx); err != nil {
		return err
	}
	t := s.table()
	copyOf := make(map[*pack.Entry]int, len(t.Entries))
	for i := range t.Entries {
		copyOf[&t.Entries[i]] = i
	}
	return pack.Walk(inv.ctx, inv.repo.Backend(), t, func(e *pack.Entry) bool { return want(s.copyAt(copyOf[e])) },
		func(e *pack.Entry, data []byte, damage error) error { return visit(s.copyAt(copyOf[e]), data, damage) })
}
