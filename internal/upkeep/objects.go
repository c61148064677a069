package upkeep

import (
	"hash/maphash"
	"iter"
	"math"

	"mstore/internal/repo/catalog"
	"mstore/internal/repo/pack"
	"mstore/merkle"
)

// A store may have hundreds of millions of objects. So each is a small record without pointers,
// which names others by number, and which the garbage collector never has to scan. The types
// object and storedCopy are made from those records for the moment of use.

// A serial is the number of an object in its graph. The first is 1.
type serial uint32

// An objectRecord is what a graph keeps of an object.
type objectRecord struct {
	pack.Key
	live  bool   // it is in the tree of a version, or is the sketch of a tensor that is
	users uint16 // how many chosen copies need it, as far as that fits

	newest copyNumber // its copies are a list from here
	detail uint32     // a chunk's plain bytes; for a node that has been read, its place in the graph's nodes
}

// An object is a chunk, node or sketch that is stored or mentioned.
type object struct {
	*objectRecord
	graph  *graph
	serial serial
}

// An openNode is a node that has been read.
type openNode struct {
	children []serial
	size     int64
	sketch   serial // as markLive has found it, or 0
}

// objectsPerPage makes a page a multiple of 8 KiB, to which the allocator would round it.
const objectsPerPage = 1 << 11

// A graph is a set of objects, and their copies.
type graph struct {
	pages []*[objectsPerPage]objectRecord // records never move, and growing copies none
	end   serial                          // one more than the last
	slots []serial                        // a hash table; a map would hold each key a second time
	seed  maphash.Seed
	nodes []openNode    // the first stands for all that have not been read
	runs  []*storedPack // the pack of each copiesPerRun copy numbers
}

func newGraph() *graph {
	return &graph{end: 1, slots: make([]serial, 64), seed: maphash.MakeSeed(), nodes: make([]openNode, 1), runs: make([]*storedPack, 1)}
}

func (g *graph) objectAt(n serial) object {
	return object{&g.pages[n/objectsPerPage][n%objectsPerPage], g, n}
}

// objects yields all, in no useful order.
func (g *graph) objects(yield func(object) bool) {
	for n := serial(1); n < g.end && yield(g.objectAt(n)); n++ {
	}
}

// home returns the first slot to try for a key.
func (g *graph) home(key pack.Key) int {
	return int(maphash.Comparable(g.seed, key) % uint64(len(g.slots)))
}

func (g *graph) after(slot int) int {
	if slot+1 == len(g.slots) {
		return 0
	}
	return slot + 1
}

// slot returns the slot that has a key, or the empty one where it belongs.
func (g *graph) slot(key pack.Key) *serial {
	i := g.home(key)
	for g.slots[i] != 0 && g.objectAt(g.slots[i]).Key != key {
		i = g.after(i)
	}
	return &g.slots[i]
}

// find reports false for a key that nothing has mentioned.
func (g *graph) find(key pack.Key) (object, bool) {
	if n := *g.slot(key); n > 0 {
		return g.objectAt(n), true
	}
	return object{}, false
}

// object returns the object with a key, which it first adds if need be.
func (g *graph) object(key pack.Key) object {
	slot := g.slot(key)
	if *slot > 0 {
		return g.objectAt(*slot)
	}
	if int(g.end/objectsPerPage) == len(g.pages) {
		g.pages = append(g.pages, new([objectsPerPage]objectRecord))
	}
	added := g.objectAt(g.end)
	added.Key, *slot = key, g.end
	g.end++
	if int(g.end) > len(g.slots)/5*4 {
		g.grow()
	}
	return added
}

// grow makes the hash table a third larger. It needs nothing of the old one, which can thus be freed first.
func (g *graph) grow() {
	size := len(g.slots) / 3 * 4
	g.slots = nil
	g.slots = make([]serial, size)
	for o := range g.objects {
		i := g.home(o.Key)
		for g.slots[i] != 0 {
			i = g.after(i)
		}
		g.slots[i] = o.serial
	}
}

// isLarge reports whether the graph is worth a collection of its own, once some of it is free.
func (g *graph) isLarge() bool { return g.end > 1<<20 }

// hasRoom reports whether the graph's numbers are sure to last for one more pack.
func (g *graph) hasRoom() bool {
	const limit = math.MaxUint32 - 1<<26
	return g.end < limit && uint64(len(g.runs))*copiesPerRun < limit
}

// open links a node to its children.
func (g *graph) open(o object, n *merkle.Node) {
	if o.isOpen() {
		return
	}
	children := make([]serial, len(n.Entries))
	for i, e := range n.Entries {
		if e.Kind != merkle.KindChunk {
			children[i] = g.object(pack.NodeKey(e.ID)).serial
			continue
		}
		child := g.object(pack.ChunkKey(e.ID))
		if child.newest == 0 { // a table knows better
			child.detail = uint32(e.Size)
		}
		children[i] = child.serial
	}
	o.detail, g.nodes = uint32(len(g.nodes)), append(g.nodes, openNode{children: children, size: n.Size()})
}

func (o object) isOpen() bool { return o.Kind == pack.Node && o.detail > 0 }

// size returns the plain bytes in the object, or beneath it.
func (o object) size() int64 {
	if o.Kind == pack.Node {
		return o.graph.nodes[o.detail].size
	}
	return int64(o.detail)
}

// children yields those of a node that has been read.
func (o object) children(yield func(object) bool) {
	if o.Kind != pack.Node {
		return
	}
	for _, n := range o.graph.nodes[o.detail].children {
		if !yield(o.graph.objectAt(n)) {
			return
		}
	}
}

// files returns the node with all files of a root, if the root has been read.
func (o object) files() (object, bool) {
	if children := o.graph.nodes[o.detail].children; len(children) == 2 {
		return o.graph.objectAt(children[1]), true
	}
	return object{}, false
}

// sketch returns that of a live tensor's node, if it has one.
func (o object) sketch() (object, bool) {
	if !o.isOpen() || o.graph.nodes[o.detail].sketch == 0 {
		return object{}, false
	}
	return o.graph.objectAt(o.graph.nodes[o.detail].sketch), true
}

// copies yields the object's copies, the last that was added first.
func (o object) copies(yield func(storedCopy) bool) {
	for n := o.newest; n != 0; {
		cp := o.graph.copyAt(n)
		n = cp.older()
		if !yield(cp) {
			return
		}
	}
}

// hasRivals reports whether the object has several copies.
func (o object) hasRivals() bool { return o.newest != 0 && o.graph.copyAt(o.newest).older() != 0 }

// chosen returns the copy to keep. There is one if the object is needed and whole.
func (o object) chosen() storedCopy {
	for cp := range o.copies {
		if cp.is(chosen) {
			return cp
		}
	}
	return storedCopy{}
}

func (o object) addUser() {
	if o.users < math.MaxUint16 {
		o.users++
	}
}

// some reports whether any of a sequence passes a test.
func some[T any](all iter.Seq[T], test func(T) bool) bool {
	for one := range all {
		if test(one) {
			return true
		}
	}
	return false
}

func (inv *inventory) root(v catalog.Version) object {
	return inv.object(pack.NodeKey(v.Root))
}

func (inv *inventory) markLive() {
	for o := range inv.objects {
		o.live = false
	}
	for _, m := range inv.models {
		for _, v := range m.Versions {
			inv.root(v).markLive()
		}
	}
	for _, v := range inv.spared() {
		inv.root(v).markLive()
	}
}

func (o object) markLive() {
	if o.live {
		return
	}
	o.live = true
	if o.Kind != pack.Node {
		return
	}
	if sketch, ok := o.graph.find(pack.SketchKey(o.ID)); ok {
		sketch.live = true
		if o.isOpen() {
			o.graph.nodes[o.detail].sketch = sketch.serial
		}
	}
	for child := range o.children {
		child.markLive()
	}
}
