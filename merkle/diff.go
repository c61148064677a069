package merkle

import (
	"bytes"
	"cmp"
	"slices"
)

// A Diff says how version B differs from version A. When either has several
// weight sets, layers and tensors are written "set:name". Lists are sorted.
type Diff struct {
	ChangedLayers    []string         `json:"changed_layers"` // also those added or removed
	ChangedTensors   []string         `json:"changed_tensors"`
	UnchangedTensors []string         `json:"unchanged_tensors"`
	AddedTensors     []string         `json:"added_tensors"`
	RemovedTensors   []string         `json:"removed_tensors"`
	ChunkChanges     map[string][]int `json:"chunk_changes"` // for each changed tensor, B's chunks that differ

	ChangedFiles []string `json:"changed_files"`
	AddedFiles   []string `json:"added_files"`
	RemovedFiles []string `json:"removed_files"`

	TotalBytes       int64   `json:"total_bytes"`         // of B's tensors
	ChangedBytes     int64   `json:"total_changed_bytes"` // of B's changed chunks and added tensors
	ChangePercentage float64 `json:"change_percentage"`
	HashComparisons  int     `json:"hash_comparisons"`
}

// Identical reports whether A and B are the same files. Their roots are then
// equal, unless their schemes differ.
func (d *Diff) Identical() bool {
	return len(d.ChangedFiles)+len(d.AddedFiles)+len(d.RemovedFiles)+len(d.ChangedLayers) == 0
}

// Compare walks two trees from their roots, and compares hashes only beneath
// nodes that differ. Shared nodes are read just to name the unchanged tensors.
//
// Two schemes lay the same file out differently, so across schemes a file is
// compared by its SHA-256. If no file differs, all of B's tensors are unchanged.
func Compare(aNodes Nodes, a ID, bNodes Nodes, b ID) (*Diff, error) {
	c := comparer{nodes: [2]Nodes{aNodes, bNodes}, Diff: Diff{
		ChangedLayers: []string{}, ChangedTensors: []string{}, UnchangedTensors: []string{},
		AddedTensors: []string{}, RemovedTensors: []string{}, ChunkChanges: map[string][]int{},
		ChangedFiles: []string{}, AddedFiles: []string{}, RemovedFiles: []string{},
	}}
	aTop, err := openRoot(aNodes, a)
	if err != nil {
		return nil, err
	}
	bTop, err := openRoot(bNodes, b)
	if err != nil {
		return nil, err
	}
	same := c.equal(a, b)
	c.acrossSchemes = aTop.scheme != bTop.scheme
	if !same && !c.equal(aTop.files.ID, bTop.files.ID) {
		c.files(pair{a: aTop.files, b: bTop.files})
	}
	if c.acrossSchemes && c.Identical() {
		c.nodes[0], aTop, same = bNodes, bTop, true
	}
	c.sets(pair{aTop.sets, bTop.sets, same || c.equal(aTop.sets.ID, bTop.sets.ID)})
	if c.err != nil {
		return nil, c.err
	}
	for _, list := range [][]string{c.ChangedLayers, c.ChangedTensors, c.UnchangedTensors, c.AddedTensors, c.RemovedTensors} {
		slices.Sort(list)
	}
	c.TotalBytes = bTop.sets.Size
	if c.TotalBytes > 0 {
		c.ChangePercentage = 100 * float64(c.ChangedBytes) / float64(c.TotalBytes)
	}
	return &c.Diff, nil
}

// A pair is the entries of one name in A and B. A side that lacks it is zero.
type pair struct {
	a, b Entry
	same bool
}

func (p pair) added() bool   { return p.a.ID.IsZero() }
func (p pair) removed() bool { return p.b.ID.IsZero() }

func (p pair) key() string {
	if p.removed() {
		return p.a.Key
	}
	return p.b.Key
}

// A comparer keeps its first error, and sees empty lists from then on.
type comparer struct {
	Diff
	nodes         [2]Nodes
	acrossSchemes bool
	err           error
}

func (c *comparer) equal(a, b ID) bool {
	c.HashComparisons++
	return a == b
}

func (c *comparer) sets(lists pair) {
	sets := c.match(lists)
	// Lone sets are compared whatever they are called: model.safetensors and
	// pytorch_model.bin hold the same tensors.
	if len(sets) == 2 && sets[0].added() != sets[1].added() && sets[0].removed() != sets[1].removed() {
		if sets[0].added() {
			slices.Reverse(sets)
		}
		sets = []pair{{sets[0].a, sets[1].b, c.equal(sets[0].a.ID, sets[1].b.ID)}}
	}
	for _, set := range sets {
		prefix := ""
		if len(sets) > 1 {
			prefix = set.key() + ":"
		}
		for _, layer := range c.match(set) {
			if !layer.same {
				c.ChangedLayers = append(c.ChangedLayers, prefix+layer.key())
			}
			for _, tensor := range c.match(layer) {
				c.tensor(prefix+tensor.key(), tensor)
			}
		}
	}
}

func (c *comparer) tensor(name string, p pair) {
	switch {
	case p.same:
		c.UnchangedTensors = append(c.UnchangedTensors, name)
	case p.added():
		c.AddedTensors = append(c.AddedTensors, name)
		c.ChangedBytes += p.b.Size
	case p.removed():
		c.RemovedTensors = append(c.RemovedTensors, name)
	default:
		c.ChangedTensors = append(c.ChangedTensors, name)
		changed := []int{}
		for i, chunk := range c.match(p) {
			if !chunk.same && !chunk.removed() {
				changed = append(changed, i)
				c.ChangedBytes += chunk.b.Size
			}
		}
		c.ChunkChanges[name] = changed
	}
}

func (c *comparer) files(lists pair) {
	for _, p := range c.match(lists) {
		switch {
		case p.added():
			c.AddedFiles = append(c.AddedFiles, p.key())
		case p.removed():
			c.RemovedFiles = append(c.RemovedFiles, p.key())
		case p.same, c.acrossSchemes && c.sameBytes(p):
		default:
			c.ChangedFiles = append(c.ChangedFiles, p.key())
		}
	}
}

// sameBytes reports whether two files have the same size and SHA-256.
func (c *comparer) sameBytes(files pair) bool {
	a, aErr := fetch(c.nodes[0], files.a.ID, KindFile)
	b, bErr := fetch(c.nodes[1], files.b.ID, KindFile)
	c.err = cmp.Or(c.err, aErr, bErr)
	c.HashComparisons++
	return c.err == nil && files.a.Size == files.b.Size && bytes.Equal(a.Head, b.Head)
}

// A slot is an entry on its way down through the pages of a list.
type slot struct {
	Entry
	offset int64 // of its first byte within the list
	shared bool  // it lies under a page that both lists have
}

// match pairs the entries of two lists: by key, or for chunks by position.
// Both descend a level of pages at a time, and a page that both have spares
// every comparison beneath it.
func (c *comparer) match(lists pair) []pair {
	a, aHeight := c.top(0, lists.a, lists.same)
	b, bHeight := c.top(1, lists.b, lists.same)
	ordered := lists.a.Kind == KindTensor
	for height := max(aHeight, bHeight); height > 0; height-- {
		if height <= min(aHeight, bHeight) {
			c.markShared(a, b, ordered)
		}
		if height <= aHeight {
			a = c.descend(0, a)
		}
		if height <= bHeight {
			b = c.descend(1, b)
		}
	}
	var pairs []pair
	for len(a) > 0 || len(b) > 0 {
		switch {
		case len(b) == 0 || len(a) > 0 && a[0].Key < b[0].Key:
			pairs, a = append(pairs, pair{a: a[0].Entry}), a[1:]
		case len(a) == 0 || b[0].Key < a[0].Key:
			pairs, b = append(pairs, pair{b: b[0].Entry}), b[1:]
		default:
			same := a[0].shared && b[0].shared && a[0].ID == b[0].ID || c.equal(a[0].ID, b[0].ID)
			pairs, a, b = append(pairs, pair{a[0].Entry, b[0].Entry, same}), a[1:], b[1:]
		}
	}
	return pairs
}

// markShared compares the pages that start at the same place in both lists.
func (c *comparer) markShared(a, b []slot, ordered bool) {
	type place struct {
		key    string
		offset int64
	}
	placeOf := func(s slot) place {
		if ordered {
			return place{offset: s.offset}
		}
		return place{key: s.Key}
	}
	open := map[place]*slot{}
	for i := range a {
		if !a[i].shared {
			open[placeOf(a[i])] = &a[i]
		}
	}
	for i := range b {
		if twin := open[placeOf(b[i])]; twin != nil && !b[i].shared && c.equal(twin.ID, b[i].ID) {
			twin.shared, b[i].shared = true, true
		}
	}
}

// top returns the entries of a list's top node, and that node's height.
func (c *comparer) top(side int, list Entry, shared bool) ([]slot, uint8) {
	if list.ID.IsZero() {
		return nil, 0
	}
	return c.children(side, slot{Entry: list, shared: shared}, nil)
}

func (c *comparer) descend(side int, pages []slot) (out []slot) {
	for _, page := range pages {
		out, _ = c.children(side, page, out)
	}
	return out
}

func (c *comparer) children(side int, parent slot, out []slot) ([]slot, uint8) {
	if c.err != nil {
		return nil, 0
	}
	n, err := fetch(c.nodes[side], parent.ID, parent.Kind)
	c.err = err
	if err != nil {
		return nil, 0
	}
	offset := parent.offset
	for _, e := range n.Entries {
		out = append(out, slot{e, offset, parent.shared})
		offset += e.Size
	}
	return out, n.Height
}
