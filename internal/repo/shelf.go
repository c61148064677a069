package repo

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"mstore/internal/chunk/codec"
	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
	"mstore/merkle"
)

// A shelf is a pack in an inventory.
type shelf struct {
	name            pack.Name
	size, chunksEnd int64
	copies          []held
	damage          error // of its table, or of the whole as a mark has it

	listed  bool    // a gc is deleting it
	leaving bool    // this gc is copying it out
	claimed bool    // a writer needs it
	kept    int64   // the footprint of its chosen copies
	useful  float64 // the share of it that is some copy of a needed object
}

// A held is one stored copy.
type held struct {
	*object
	shelf *shelf
	needs []*object // its base, then any factors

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

func (h *held) place() place { return place{h.shelf.name, int64(h.offset)} }

func (h *held) entry() pack.Entry {
	e := pack.Entry{Key: h.Key, Offset: int64(h.offset), Stored: int(h.stored), CRC: h.crc}
	if h.Kind == pack.Chunk {
		e.Size, e.Type, e.Method, e.Depth, e.Skip = int(h.size), h.dtype, h.method, h.depth, h.skip
	}
	for _, need := range h.needs {
		e.Needs = append(e.Needs, need.Key)
	}
	return e
}

func (h *held) copy() index.Copy {
	return index.Copy{Pack: h.shelf.name, Entry: h.entry(), ChunksEnd: h.shelf.chunksEnd}
}

// below returns the depth that a copy of its need i must stay under. Factors are coded alone.
func (h *held) below(i int) int {
	if i > 0 {
		return 1
	}
	return int(h.depth)
}

func (inv *inventory) shelve(t *pack.Table, nodes map[int64]*merkle.Node) *shelf {
	s := &shelf{name: t.Name, size: t.Size, copies: make([]held, len(t.Entries))}
	for i := range t.Entries {
		e, h := &t.Entries[i], &s.copies[i]
		*h = held{
			object: inv.object(e.Key), shelf: s, offset: uint32(e.Offset), stored: uint32(e.Stored), crc: e.CRC,
			footprint: int32(e.Footprint()), dtype: e.Type, method: e.Method, depth: e.Depth, skip: e.Skip,
		}
		for _, need := range e.Needs {
			h.needs = append(h.needs, inv.object(need))
		}
		switch h.copies = append(h.copies, h); e.Kind {
		case pack.Chunk:
			h.size, s.chunksEnd = int64(e.Size), e.Offset+int64(e.Stored)
		case pack.Node:
			if h.bad = nodes[e.Offset] == nil; !h.bad {
				inv.open(h.object, nodes[e.Offset])
			}
		}
	}
	inv.shelves[s.name] = s
	return s
}

func (inv *inventory) drop(s *shelf) {
	delete(inv.shelves, s.name)
	for i := range s.copies {
		o := s.copies[i].object
		o.copies = slices.DeleteFunc(o.copies, func(h *held) bool { return h.shelf == s })
	}
}

// at returns the copy at a place, or nil.
func (inv *inventory) at(p place) *held {
	if s := inv.shelves[p.pack]; s != nil {
		if i, ok := slices.BinarySearchFunc(s.copies, p.offset, func(h held, offset int64) int { return cmp.Compare(int64(h.offset), offset) }); ok {
			return &s.copies[i]
		}
	}
	return nil
}

// sorted returns the shelves that accept takes, by name.
func (inv *inventory) sorted(accept func(*shelf) bool) (shelves []*shelf) {
	for _, s := range inv.shelves {
		if accept(s) {
			shelves = append(shelves, s)
		}
	}
	slices.SortFunc(shelves, compareNames)
	return shelves
}

func compareNames(a, b *shelf) int { return slices.Compare(a.name[:], b.name[:]) }

func totalSize(shelves []*shelf) (size int64) {
	for _, s := range shelves {
		size += s.size
	}
	return size
}

// packBytes returns the size of all packs.
func (inv *inventory) packBytes() int64 { return totalSize(slices.Collect(maps.Values(inv.shelves))) }

// table returns a shelf's table as it is in the pack.
func (s *shelf) table() *pack.Table {
	t := &pack.Table{Name: s.name, Size: s.size, Entries: make([]pack.Entry, len(s.copies))}
	for i := range s.copies {
		t.Entries[i] = s.copies[i].entry()
	}
	return t
}

// walk reads the copies on a shelf that want accepts. See [pack.Walk].
func (inv *inventory) walk(s *shelf, want func(*held) bool, visit func(h *held, data []byte, damage error) error) error {
	if err := context.Cause(inv.ctx); err != nil {
		return err
	}
	t := s.table()
	heldAt := make(map[*pack.Entry]*held, len(t.Entries))
	for i := range t.Entries {
		heldAt[&t.Entries[i]] = &s.copies[i]
	}
	return pack.Walk(inv.ctx, inv.repo.backend, t, func(e *pack.Entry) bool { return want(heldAt[e]) },
		func(e *pack.Entry, data []byte, damage error) error { return visit(heldAt[e], data, damage) })
}
