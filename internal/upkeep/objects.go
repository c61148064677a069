package upkeep

import (
	"hash/maphash"

	"mstore/internal/repo/catalog"
	"mstore/internal/repo/pack"
	"mstore/merkle"
)

// An object is a chunk, node or sketch that is stored or mentioned.
type object struct {
	pack.Key
	live     bool
	users    int32  // how many chosen copies need it
	serial   uint32 // its place in the graph's objects
	copies   []*storedCopy
	children []*object   // of a node that has been read
	size     int64       // plain bytes in it, or beneath it
	chosen   *storedCopy // the copy to keep, if it is needed and whole
}

// A graph is a set of objects. A map would hold each key a second time, and take
// about as much as the objects do.
type graph struct {
	objects []*object
	slots   []uint32 // a hash table, at most half full, of serials plus one
	seed    maphash.Seed
}

func newGraph() graph { return graph{slots: make([]uint32, 64), seed: maphash.MakeSeed()} }

// slot returns the slot that has a key, or the empty one where it belongs.
func (g *graph) slot(key pack.Key) *uint32 {
	for i := maphash.Comparable(g.seed, key); ; i++ {
		if slot := &g.slots[i%uint64(len(g.slots))]; *slot == 0 || g.objects[*slot-1].Key == key {
			return slot
		}
	}
}

// find returns nil for a key that nothing has mentioned.
func (g *graph) find(key pack.Key) *object {
	if n := *g.slot(key); n > 0 {
		return g.objects[n-1]
	}
	return nil
}

// object returns the object with a key, which it first adds if need be.
func (g *graph) object(key pack.Key) *object {
	slot := g.slot(key)
	if *slot > 0 {
		return g.objects[*slot-1]
	}
	added := &object{Key: key, serial: uint32(len(g.objects))}
	g.objects, *slot = append(g.objects, added), added.serial+1
	if 2*len(g.objects) > len(g.slots) {
		g.slots = make([]uint32, 2*len(g.slots))
		for _, o := range g.objects {
			*g.slot(o.Key) = o.serial + 1
		}
	}
	return added
}

func (inv *inventory) root(v catalog.Version) *object {
	return inv.object(pack.NodeKey(v.Root))
}

// open links a node to its children.
func (inv *inventory) open(o *object, n *merkle.Node) {
	if o.children != nil {
		return
	}
	o.children, o.size = make([]*object, len(n.Entries)), n.Size()
	for i, e := range n.Entries {
		if e.Kind == merkle.KindChunk {
			o.children[i] = inv.object(pack.ChunkKey(e.ID))
			o.children[i].size = e.Size
		} else {
			o.children[i] = inv.object(pack.NodeKey(e.ID))
		}
	}
}

func (inv *inventory) markLive() {
	for _, o := range inv.live {
		o.live = false
	}
	inv.live = inv.live[:0]
	var visit func(*object)
	visit = func(o *object) {
		if o == nil || o.live {
			return
		}
		o.live, inv.live = true, append(inv.live, o)
		if o.Kind == pack.Node {
			visit(inv.find(pack.SketchKey(o.ID)))
		}
		for _, child := range o.children {
			visit(child)
		}
	}
	for _, m := range inv.models {
		for _, v := range m.Versions {
			visit(inv.root(v))
		}
	}
	for _, v := range inv.spared() {
		visit(inv.root(v))
	}
}
