package merkle

import (
	"fmt"
	"math"
	"slices"

	"mstore/internal/lib/varbuf"
)

// maxExpansion bounds the entries of a tree once shared nodes are written out.
// It allows about 16 TiB of tensors.
const maxExpansion = 1 << 24

// Load reads the whole tree under root. It is safe on hostile nodes, but does
// not check that they obey the scheme: [Check] does.
func Load(nodes Nodes, root ID) (*Version, error) {
	l := newLoader(nodes)
	if _, err := l.measure(root, KindVersion, maxHeight+1); err != nil {
		return nil, err
	}
	top, err := openRoot(l.nodes, root)
	if err != nil {
		return nil, err
	}
	v := &Version{Root: root, Scheme: top.scheme}
	for _, e := range l.leaves(top.sets.ID, nil) {
		s := Set{Name: e.Key, Digest: e.ID}
		for _, layer := range l.leaves(e.ID, nil) {
			for _, named := range l.leaves(layer.ID, nil) {
				t, err := l.tensor(named.ID)
				if err != nil {
					return nil, err
				}
				s.Tensors = append(s.Tensors, Named{named.Key, t})
			}
		}
		v.Sets = append(v.Sets, s)
	}
	for _, e := range l.leaves(top.files.ID, nil) {
		f, err := l.file(e)
		if err != nil {
			return nil, err
		}
		v.Files = append(v.Files, f)
	}
	return v, checkPaths(v.Files)
}

// Check is [Load] for a tree from elsewhere: it also builds the tree again and
// demands the same root, which holds it to every rule of the scheme that can be
// judged without the chunks. It returns exactly the tree's nodes.
func Check(nodes Nodes, root ID) (*Version, NodeMap, error) {
	v, err := Load(nodes, root)
	if err != nil {
		return nil, nil, err
	}
	rebuilt, err := Build(v)
	if err != nil {
		return nil, nil, err
	}
	if v.Root != root {
		return nil, nil, fmt.Errorf("tree %s is not in canonical form: %w", root.Short(), ErrInvalid)
	}
	return v, rebuilt, nil
}

// LoadTensor reads one tensor's description and chunk list.
func LoadTensor(nodes Nodes, id ID) (*Tensor, error) {
	l := newLoader(nodes)
	if _, err := l.measure(id, KindTensor, maxHeight+1); err != nil {
		return nil, err
	}
	return l.tensor(id)
}

// Lookup finds a tensor by name, reading only the nodes on the way to it. It
// tries the weight set called set first, then the others. The ID is zero if no
// set has the name.
func Lookup(nodes Nodes, root ID, set, name string) (ID, error) {
	top, err := openRoot(nodes, root)
	if err != nil {
		return ID{}, err
	}
	l := newLoader(nodes)
	candidates, err := l.shallowList(top.sets)
	if err != nil {
		return ID{}, err
	}
	if i := slices.IndexFunc(candidates, func(e Entry) bool { return e.Key == set }); i > 0 {
		candidates = append([]Entry{candidates[i]}, candidates...)
	}
	for _, e := range candidates {
		e, err = find(nodes, e, Layer(name))
		if err == nil && !e.ID.IsZero() {
			e, err = find(nodes, e, name)
		}
		if err != nil || !e.ID.IsZero() {
			return e.ID, err
		}
	}
	return ID{}, nil
}

// find returns the entry with the given key in a sorted list, or the zero Entry.
func find(nodes Nodes, list Entry, key string) (Entry, error) {
	for {
		n, err := fetch(nodes, list.ID, list.Kind)
		if err != nil {
			return Entry{}, err
		}
		i := n.indexOfKey(key)
		if i < 0 {
			return Entry{}, nil
		}
		list = n.Entries[i]
		if n.Height == 0 {
			return list, nil
		}
	}
}

// A rootNode is what the top node of a version says.
type rootNode struct {
	scheme      int
	sets, files Entry
}

func openRoot(nodes Nodes, root ID) (rootNode, error) {
	n, err := fetch(nodes, root, KindVersion)
	switch {
	case err != nil:
		return rootNode{}, err
	case len(n.Head) != 1 || n.Head[0] < Scheme:
		return rootNode{}, fmt.Errorf("version %s names no scheme: %w", root.Short(), ErrInvalid)
	case n.Head[0] > NewestScheme:
		return rootNode{}, laterScheme{root, n.Head[0]}
	case len(n.Entries) != 2 || n.Entries[0].Kind != KindSets || n.Entries[1].Kind != KindFiles:
		return rootNode{}, fmt.Errorf("version %s does not list weights and files: %w", root.Short(), ErrInvalid)
	}
	return rootNode{int(n.Head[0]), n.Entries[0], n.Entries[1]}, nil
}

// A loader first fetches and measures a tree, and only then expands it, so that
// a few nodes that repeat each other cannot claim all memory.
type loader struct {
	source   Nodes
	nodes    NodeMap
	expanded map[ID]int
	tensors  map[ID]*Tensor
	shallow  bool // measure stops at the entries of the first list
}

func newLoader(source Nodes) *loader {
	return &loader{source: source, nodes: NodeMap{}, expanded: map[ID]int{}, tensors: map[ID]*Tensor{}}
}

// measure fetches the node, which must be lower than above, and all beneath it.
// It returns how many entries they expand to.
func (l *loader) measure(id ID, kind Kind, above uint8) (int, error) {
	n, seen := l.nodes[id]
	if !seen {
		var err error
		if n, err = l.source.Node(id); err != nil {
			return 0, err
		}
	}
	if n.Kind != kind || n.Height >= above {
		return 0, fmt.Errorf("node %s is not what its parent says: %w", id.Short(), ErrInvalid)
	}
	if seen {
		return l.expanded[id], nil
	}
	total := len(n.Entries)
	for _, e := range n.Entries {
		limit := uint8(maxHeight + 1)
		if n.Height > 0 {
			limit = n.Height
		} else if e.Kind == KindChunk || l.shallow {
			continue
		}
		_, shared := l.nodes[e.ID]
		count, err := l.measure(e.ID, e.Kind, limit)
		if err != nil {
			return 0, err
		}
		if shared && e.Kind == KindTensor && n.Kind != KindTensor {
			continue // a whole tensor is expanded once, however many names it has
		}
		total += count
		if total > maxExpansion {
			return 0, fmt.Errorf("tree expands to more than %d entries: %w", maxExpansion, ErrInvalid)
		}
	}
	l.nodes[id], l.expanded[id] = n, total
	return total, nil
}

// shallowList returns the entries of one list without visiting their children.
func (l *loader) shallowList(list Entry) ([]Entry, error) {
	l.shallow = true
	if _, err := l.measure(list.ID, list.Kind, maxHeight+1); err != nil {
		return nil, err
	}
	return l.leaves(list.ID, nil), nil
}

// leaves appends the entries of a measured list, through its pages.
func (l *loader) leaves(id ID, out []Entry) []Entry {
	n := l.nodes[id]
	if n.Height == 0 {
		return append(out, n.Entries...)
	}
	for _, page := range n.Entries {
		out = l.leaves(page.ID, out)
	}
	return out
}

func (l *loader) tensor(id ID) (*Tensor, error) {
	if t, ok := l.tensors[id]; ok {
		return t, nil
	}
	r := varbuf.NewReader(l.nodes[id].Head)
	t := &Tensor{ID: id, DType: string(r.String(maxDType))}
	t.Shape = make([]uint64, r.Uint(maxRank))
	for i := range t.Shape {
		t.Shape[i] = r.Uint(math.MaxUint64)
	}
	if err := r.End(); err != nil {
		return nil, fmt.Errorf("tensor %s: %w: %w", id.Short(), err, ErrInvalid)
	}
	for _, e := range l.leaves(id, nil) {
		c, err := chunkOf(e)
		if err != nil {
			return nil, err
		}
		t.Chunks = append(t.Chunks, c)
		t.Size += e.Size
	}
	l.tensors[id] = t
	return t, nil
}

func (l *loader) file(e Entry) (f File, err error) {
	head := l.nodes[e.ID].Head
	if len(head) != len(ID{}) {
		return f, fmt.Errorf("file %q has no SHA-256: %w", e.Key, ErrInvalid)
	}
	f = File{Path: e.Key, Size: e.Size, SHA256: ID(head)}
	for _, piece := range l.leaves(e.ID, nil) {
		var p Piece
		if piece.Kind == KindTensor {
			p.Tensor, err = l.tensor(piece.ID)
		} else {
			p.Chunk, err = chunkOf(piece)
		}
		if err != nil {
			return f, err
		}
		f.Layout = append(f.Layout, p)
	}
	return f, nil
}

func chunkOf(e Entry) (Chunk, error) {
	if e.Size <= 0 || e.Size > MaxChunkSize {
		return Chunk{}, fmt.Errorf("chunk %s claims %d bytes: %w", e.ID.Short(), e.Size, ErrInvalid)
	}
	return Chunk{e.ID, int(e.Size)}, nil
}
