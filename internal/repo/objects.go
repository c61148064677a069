package repo

import (
	"mstore/internal/catalog"
	"mstore/internal/pack"
	"mstore/merkle"
)

// An object is a chunk, node or sketch that is stored or mentioned.
type object struct {
	pack.Key
	copies   []*held
	children []*object // of a node that has been read
	size     int64     // plain bytes in it, or beneath it
	chosen   *held     // the copy to keep, if it is needed and whole
	users    int32     // how many chosen copies need it
	live     bool
}

func (inv *inventory) object(key pack.Key) *object {
	o := inv.objects[key]
	if o == nil {
		o = &object{Key: key}
		inv.objects[key] = o
	}
	return o
}

func (inv *inventory) root(v catalog.Version) *object {
	return inv.object(pack.Key{Kind: pack.Node, ID: v.Root})
}

// open links a node to its children.
func (inv *inventory) open(o *object, n *merkle.Node) {
	if o.children != nil {
		return
	}
	o.children, o.size = make([]*object, len(n.Entries)), n.Size()
	for i, e := range n.Entries {
		if e.Kind == merkle.KindChunk {
			o.children[i] = inv.object(pack.Key{Kind: pack.Chunk, ID: e.ID})
			o.children[i].size = e.Size
		} else {
			o.children[i] = inv.object(pack.Key{Kind: pack.Node, ID: e.ID})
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
			visit(inv.objects[pack.Key{Kind: pack.Sketch, ID: o.ID}])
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
}
