package upkeep

import (
	"cmp"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/repo/index"
	"mstore/internal/repo/pack"
)

// A copyNumber names a copy in its graph, or none if it is 0. Those of one pack are consecutive.
type copyNumber uint32

// copiesPerRun is the unit in which packs take numbers, so that a short table leads from a number to its pack.
const copiesPerRun = 32

// A copyRecord is what a pack's table says of a copy, less what follows from its neighbours and its object.
type copyRecord struct {
	of          serial
	need        [1]serial // its only need; with manyNeeds, a place in its pack's needLists
	offset, crc uint32
	dtype       codec.Type
	method      codec.Method
	depth, skip uint8
}

// A state is a set of facts about a copy. Only one goroutine may be at work while any is changed.
type state uint16

const (
	manyNeeds  state = 1 << iota
	bad              // damaged
	superseded       // gc has written a better one

	// These belong to one round of choosing.
	judged   // whole is up to date
	whole    // it and all that it needs can be read
	cheapest // of the copies of a live object
	chosen   // others are decoded through it
	kept     // it is chosen, or a spare that stays

	// These belong to one sweep.
	traced   // exposed is up to date
	exposed  // it may rest on a pack that is about to go
	restored // it has given the right bytes
)

// A storedCopy is one copy of an object. The zero value is none.
type storedCopy struct {
	*copyRecord
	pack  *storedPack
	index int // in its pack
}

func (g *graph) copyAt(n copyNumber) storedCopy {
	s := g.runs[n/copiesPerRun]
	return s.copyAt(int(n - s.first))
}

func (cp storedCopy) exists() bool       { return cp.pack != nil }
func (cp storedCopy) number() copyNumber { return cp.pack.first + copyNumber(cp.index) }
func (cp storedCopy) object() object     { return cp.pack.graph.objectAt(cp.of) }

// is reports whether any of some facts holds.
func (cp storedCopy) is(s state) bool { return cp.pack.states[cp.index]&s != 0 }
func (cp storedCopy) set(s state)     { cp.pack.states[cp.index] |= s }
func (cp storedCopy) unset(s state)   { cp.pack.states[cp.index] &^= s }

// older returns the next in its object's list of copies.
func (cp storedCopy) older() copyNumber {
	if cp.pack.older == nil {
		return 0
	}
	return cp.pack.older[cp.index]
}

func (cp storedCopy) setOlder(n copyNumber) {
	if n == cp.older() {
		return
	}
	if cp.pack.older == nil {
		cp.pack.older = make([]copyNumber, len(cp.pack.records))
	}
	cp.pack.older[cp.index] = n
}

// stored returns its bytes in the pack.
func (cp storedCopy) stored() int {
	if next := cp.index + 1; next < len(cp.pack.records) {
		return int(cp.pack.records[next].offset - cp.offset)
	}
	return int(cp.pack.objectsEnd - cp.offset)
}

// footprint is [pack.Entry.Footprint].
func (cp storedCopy) footprint() int64 {
	o := cp.object()
	return pack.Footprint(o.Kind, cp.stored(), int(o.detail), len(cp.needSerials()))
}

func (cp storedCopy) needSerials() []serial {
	switch {
	case cp.depth == 0:
		return nil
	case cp.is(manyNeeds):
		list := cp.pack.needLists[cp.need[0]:]
		return list[1:][:list[0]]
	}
	return cp.need[:]
}

// needs yields what it needs, in the order of its entry, each with the depth that a copy of it must stay under.
func (cp storedCopy) needs(yield func(need object, below int) bool) {
	needs := cp.needSerials()
	for i, n := range needs {
		if !yield(cp.pack.graph.objectAt(n), chunk.NeedBelow(cp.method, cp.depth, len(needs), i)) {
			return
		}
	}
}

// bases yields those of its needs that are chunks of other tensors.
func (cp storedCopy) bases(yield func(object) bool) {
	needs := cp.needSerials()
	for _, n := range needs[:chunk.CountBases(cp.method, len(needs))] {
		if !yield(cp.pack.graph.objectAt(n)) {
			return
		}
	}
}

// base returns the first base of a copy that is not coded alone.
func (cp storedCopy) base() object { return cp.pack.graph.objectAt(cp.needSerials()[0]) }

func (cp storedCopy) place() pack.Place {
	return pack.Place{Pack: cp.pack.name, Offset: int64(cp.offset)}
}

func (cp storedCopy) entry() pack.Entry {
	o := cp.object()
	e := pack.Entry{Key: o.Key, Offset: int64(cp.offset), Stored: cp.stored(), CRC: cp.crc}
	if o.Kind == pack.Chunk {
		e.Size, e.Type, e.Method, e.Depth, e.Skip = int(o.size()), cp.dtype, cp.method, cp.depth, cp.skip
	}
	for need := range cp.needs {
		e.Needs = append(e.Needs, need.ID)
	}
	return e
}

func (cp storedCopy) copy() index.Copy {
	return index.Copy{Pack: cp.pack.name, Entry: cp.entry(), ChunksEnd: cp.pack.chunksEnd}
}

// compareCopies orders copies as they lie.
func compareCopies(a, b storedCopy) int {
	return cmp.Or(compareNames(a.pack, b.pack), cmp.Compare(a.index, b.index))
}
