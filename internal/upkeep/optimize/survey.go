package optimize

import (
	"cmp"
	"slices"

	"mstore/internal/chunk"
	"mstore/internal/chunk/sketch"
	"mstore/internal/lib/work"
	"mstore/internal/repo/pack"
	"mstore/internal/source"
	"mstore/merkle"
)

type tensor struct {
	*merkle.Tensor
	version merkle.ID // one that has it
	named   bool      // it is in a version that the run works on
}

// A node is a chunk that begins some tensors, or that such a chunk rests on.
// Bases are planned for nodes, and the tensors' other chunks follow suit.
type node struct {
	entry   pack.Entry
	tensors []*tensor // none if its version has been removed
	named   bool      // one of them is
	was     *node     // its stored base, or nil
	parent  *node     // its planned one

	query      *sketch.Query // or nil
	relatives  []*node       // that might be a better base
	towardHead *node         // leads to the one node that stands for its family
}

// head returns the node that stands for n's family. With join, it is a union-find.
func (n *node) head() *node {
	for n.towardHead != nil {
		if n.towardHead.towardHead != nil {
			n.towardHead = n.towardHead.towardHead
		}
		n = n.towardHead
	}
	return n
}

func join(a, b *node) {
	a, b = a.head(), b.head()
	if a != b {
		a.towardHead = b
	}
}

// A family is nodes that rest on each other, or might. Families do not affect each other.
type family struct {
	nodes     []*node
	size      int64   // of its named tensors
	stored    float64 // about what those take
	standsFor float64 // how many families, in a dry run's sample
}

// A surveyor builds the graph of a store's nodes, from the index alone.
type surveyor struct {
	*run
	nodes    []*node
	byChunk  map[merkle.ID]*node
	byTensor map[merkle.ID]*node
}

// survey returns the families that have named tensors, the largest first.
func (x *run) survey(roots []merkle.ID) ([]*family, error) {
	s := surveyor{run: x, byChunk: map[merkle.ID]*node{}, byTensor: map[merkle.ID]*node{}}
	x.pinned = map[merkle.ID]bool{}
	for _, root := range roots {
		if err := s.addVersion(root); err != nil {
			return nil, err
		}
	}
	err := work.Each(x.ctx, len(s.nodes), func(_ *struct{}, i int) error { return s.findRelatives(s.nodes[i]) })
	if err != nil {
		return nil, err
	}
	return s.families(), nil
}

func (s *surveyor) addVersion(root merkle.ID) error {
	v, err := merkle.Load(s.view, root)
	if err != nil {
		return err
	}
	for _, set := range v.Sets {
		for _, t := range set.Tensors {
			if len(t.Chunks) == 0 {
				continue
			}
			n, err := s.node(t.Chunks[0].ID)
			if err != nil {
				return err
			}
			if s.byTensor[t.ID] == nil {
				if err := s.pinBases(t.Tensor); err != nil {
					return err
				}
				s.byTensor[t.ID], n.tensors = n, append(n.tensors, &tensor{Tensor: t.Tensor, version: root})
			}
			if s.Roots == nil || s.Roots[root] {
				at := slices.IndexFunc(n.tensors, func(known *tensor) bool { return known.ID == t.ID })
				n.tensors[at].named, n.named = true, true
			}
		}
	}
	return s.ctx.Err()
}

// pinBases notes what a tensor's derived chunks rest on. They may be in other families and columns, which a rebase does not see.
func (s *surveyor) pinBases(t *merkle.Tensor) error {
	for _, c := range t.Chunks {
		chain, err := s.view.Chain(c.ID)
		if err != nil {
			return err
		}
		for _, link := range chain {
			if !chunk.Derived(link.Method) {
				continue
			}
			for _, base := range link.Bases() {
				s.pinned[base] = true
			}
		}
	}
	return nil
}

func (s *surveyor) node(id merkle.ID) (*node, error) {
	if n := s.byChunk[id]; n != nil {
		return n, nil
	}
	chain, err := s.view.Chain(id)
	if err != nil {
		return nil, err
	}
	var base *node
	for _, link := range slices.Backward(chain) {
		n := s.byChunk[link.ID]
		if n == nil {
			n = &node{entry: link.Entry, was: base, parent: base, towardHead: base}
			s.byChunk[link.ID], s.nodes = n, append(s.nodes, n)
		}
		base = n
	}
	return base, nil
}

func (s *surveyor) findRelatives(n *node) error {
	if len(n.tensors) == 0 {
		return nil
	}
	own, err := s.view.Sketch(n.tensors[0].ID)
	if own == nil {
		return err
	}
	n.query = own.Query()
	if !n.named {
		return nil
	}
	matches, err := s.view.Similar(n.query, source.Shortlist+1) // it finds itself too
	for _, m := range matches {
		if other := s.byTensor[m.Tensor]; other != nil && other != n {
			n.relatives = append(n.relatives, other)
		}
	}
	return err
}

func (s *surveyor) families() (all []*family) {
	for _, n := range s.nodes {
		for _, other := range n.relatives {
			join(n, other)
		}
	}
	byHead := map[*node]*family{}
	for _, n := range s.nodes {
		f := byHead[n.head()]
		if f == nil {
			f = &family{standsFor: 1}
			byHead[n.head()], all = f, append(all, f)
		}
		f.nodes = append(f.nodes, n)
		for _, t := range n.tensors {
			if t.named {
				f.size += t.Size
				f.stored += float64(t.Size) * float64(n.entry.Stored) / float64(n.entry.Size)
			}
		}
	}
	all = slices.DeleteFunc(all, func(f *family) bool { return f.size == 0 })
	slices.SortStableFunc(all, func(a, b *family) int { return cmp.Compare(b.size, a.size) })
	return all
}
