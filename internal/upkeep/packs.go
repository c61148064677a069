package upkeep

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
	"mstore/merkle"
)

// A storedPack is a pack in an inventory.
type storedPack struct {
	name            pack.Name
	size, chunksEnd int64
	version         pack.Version // of its table
	copies          []storedCopy
	damage          error // of its table, or of the whole as a mark has it

	listed  bool    // a gc is deleting it
	leaving bool    // this gc is copying it out
	claimed bool    // a writer needs it
	kept    int64   // the footprint of its chosen copies
	useful  float64 // the share of it that is some copy of a needed object
}

// A storedCopy is one copy of an object.
type storedCopy struct {
	*object
	pack  *storedPack
	needs []*object // in the order of its entry

	offset, stored, crc uint32
	footprint           int32
	price               float32 // see priceOf; 0 until it is worked out
	dtype               codec.Type
	method              codec.Method
	depth, skip         uint8

	bad        bool // damaged
	superseded bool // gc has written a better one
	keep       bool
}

func (cp *storedCopy) place() pack.Place {
	return pack.Place{Pack: cp.pack.name, Offset: int64(cp.offset)}
}

func (cp *storedCopy) entry() pack.Entry {
	e := pack.Entry{Key: cp.Key, Offset: int64(cp.offset), Stored: int(cp.stored), CRC: cp.crc}
	if cp.Kind == pack.Chunk {
		e.Size, e.Type, e.Method, e.Depth, e.Skip = int(cp.size), cp.dtype, cp.method, cp.depth, cp.skip
	}
	for _, need := range cp.needs {
		e.Needs = append(e.Needs, need.ID)
	}
	return e
}

func (cp *storedCopy) copy() index.Copy {
	return index.Copy{Pack: cp.pack.name, Entry: cp.entry(), ChunksEnd: cp.pack.chunksEnd}
}

// below returns the depth that a copy of its need i must stay under.
func (cp *storedCopy) below(i int) int { return chunk.NeedBelow(cp.method, cp.depth, len(cp.needs), i) }

// bases returns those of its needs that are chunks of other tensors.
func (cp *storedCopy) bases() []*object { return cp.needs[:chunk.CountBases(cp.method, len(cp.needs))] }

func (s *storedPack) isDamaged() bool {
	return s.damage != nil || slices.ContainsFunc(s.copies, func(cp storedCopy) bool { return cp.bad })
}

func (inv *inventory) addPack(t *pack.Table, nodes map[int64]*merkle.Node) *storedPack {
	s := &storedPack{name: t.Name, size: t.Size, version: t.Version, copies: make([]storedCopy, len(t.Entries))}
	for i := range t.Entries {
		e, cp := &t.Entries[i], &s.copies[i]
		*cp = storedCopy{
			object: inv.object(e.Key), pack: s, offset: uint32(e.Offset), stored: uint32(e.Stored), crc: e.CRC,
			footprint: int32(e.Footprint()), dtype: e.Type, method: e.Method, depth: e.Depth, skip: e.Skip,
		}
		for _, need := range e.Needs {
			cp.needs = append(cp.needs, inv.object(pack.ChunkKey(need)))
		}
		switch cp.copies = append(cp.copies, cp); e.Kind {
		case pack.Chunk:
			cp.size, s.chunksEnd = int64(e.Size), e.Offset+int64(e.Stored)
		case pack.Node:
			cp.bad = nodes[e.Offset] == nil
			if !cp.bad {
				inv.open(cp.object, nodes[e.Offset])
			}
		}
	}
	inv.packs[s.name] = s
	return s
}

func (inv *inventory) drop(s *storedPack) {
	delete(inv.packs, s.name)
	for i := range s.copies {
		o := s.copies[i].object
		o.copies = slices.DeleteFunc(o.copies, func(cp *storedCopy) bool { return cp.pack == s })
	}
}

// at returns the copy at a place, or nil.
func (inv *inventory) at(p pack.Place) *storedCopy {
	if s := inv.packs[p.Pack]; s != nil {
		i, ok := slices.BinarySearchFunc(s.copies, p.Offset, func(cp storedCopy, offset int64) int { return cmp.Compare(int64(cp.offset), offset) })
		if ok {
			return &s.copies[i]
		}
	}
	return nil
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
	t := &pack.Table{Name: s.name, Size: s.size, Version: s.version, Entries: make([]pack.Entry, len(s.copies))}
	for i := range s.copies {
		t.Entries[i] = s.copies[i].entry()
	}
	return t
}

// walk reads the copies in a pack that want accepts. See [pack.Walk].
func (inv *inventory) walk(s *storedPack, want func(*storedCopy) bool, visit func(cp *storedCopy, data []byte, damage error) error) error {
	if err := context.Cause(inv.ctx); err != nil {
		return err
	}
	t := s.table()
	copyOf := make(map[*pack.Entry]*storedCopy, len(t.Entries))
	for i := range t.Entries {
		copyOf[&t.Entries[i]] = &s.copies[i]
	}
	return pack.Walk(inv.ctx, inv.repo.Backend(), t, func(e *pack.Entry) bool { return want(copyOf[e]) },
		func(e *pack.Entry, data []byte, damage error) error { return visit(copyOf[e], data, damage) })
}
