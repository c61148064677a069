package merkle

import (
	"errors"
	"fmt"
	"io"
	"math/bits"
	"slices"
	"strings"
)

// ErrMismatch is wrapped by the error of a proof that does not hold.
var ErrMismatch = errors.New("the proof does not hold")

// A Proof binds a tensor's name, dtype, shape and bytes, or one chunk of them,
// to a root. Every field is either hashed or checked against one that is.
type Proof struct {
	Scheme int      `json:"scheme"`
	Root   ID       `json:"root"`
	Set    string   `json:"set"`
	Tensor string   `json:"tensor"`
	DType  string   `json:"dtype"`
	Shape  []uint64 `json:"shape"`
	Size   int64    `json:"size"`  // of the whole tensor
	Chunk  *int     `json:"chunk"` // nil if the whole tensor is proved
	ID     ID       `json:"id"`    // of that chunk, or else of the tensor
	Path   []Step   `json:"path"`  // upwards, from the node that lists ID to the root
}

// A Step is one node on the way from a proof's subject to the root.
type Step struct {
	Height uint8  `json:"height"`
	Count  int    `json:"count"` // of the node's entries
	Index  int    `json:"index"` // of the entry on the way
	Key    string `json:"key"`   // that entry's
	Size   int64  `json:"size"`  // that entry's
	// Siblings is the entry's RFC 6962 audit path, nearest first.
	Siblings []ID `json:"siblings,omitempty"`
	// Pages stands in for Siblings in a node that lists a tensor's pages. It is all
	// the other entries, because a chunk's index follows from their sizes.
	Pages []Page `json:"pages,omitempty"`
}

// A Page is a run of a tensor's chunks.
type Page struct {
	Size int64 `json:"size"`
	ID   ID    `json:"id"`
}

// Prove returns the proof of a tensor, or of one chunk of it if chunk is not nil.
func Prove(nodes Nodes, root ID, set, tensor string, chunk *int) (*Proof, error) {
	scheme, err := SchemeOf(nodes, root)
	if err != nil {
		return nil, err
	}
	p := &Proof{Scheme: scheme, Root: root, Set: set, Tensor: tensor}
	e, err := p.descend(nodes, Entry{Kind: KindVersion, ID: root}, func(*Node) int { return 0 })
	for _, key := range []string{set, Layer(tensor), tensor} {
		if err == nil {
			e, err = p.descend(nodes, e, func(n *Node) int { return n.indexOfKey(key) })
		}
	}
	if err != nil {
		return nil, fmt.Errorf("tensor %q of the set %q: %w", tensor, set, err)
	}
	t, err := LoadTensor(nodes, e.ID)
	if err != nil {
		return nil, err
	}
	p.DType, p.Shape, p.Size = t.DType, t.Shape, t.Size
	if chunk != nil {
		p.Chunk = new(*chunk)
		if *chunk < 0 || *chunk >= len(t.Chunks) {
			return nil, fmt.Errorf("tensor %q has no chunk %d: it has %d", tensor, *chunk, len(t.Chunks))
		}
		offset := int64(*chunk) * int64(ChunkSize(t.Shape, t.Size))
		e, err = p.descend(nodes, e, func(n *Node) (i int) {
			for ; i < len(n.Entries) && offset >= n.Entries[i].Size; i++ {
				offset -= n.Entries[i].Size
			}
			return i
		})
		if err != nil {
			return nil, fmt.Errorf("chunk %d of tensor %q: %w", *chunk, tensor, err)
		}
	}
	p.ID = e.ID
	slices.Reverse(p.Path)
	return p, nil
}

// indexOfKey returns the entry that has key, or the page that would. It is -1 if there is none.
func (n *Node) indexOfKey(key string) int {
	i, exact := slices.BinarySearchFunc(n.Entries, key, func(e Entry, key string) int { return strings.Compare(e.Key, key) })
	switch {
	case exact:
		return i
	case n.Height > 0:
		return i - 1
	}
	return -1
}

// descend records the steps through a list's pages to the entry that choose leads to.
func (p *Proof) descend(nodes Nodes, list Entry, choose func(*Node) int) (Entry, error) {
	for {
		n, err := fetch(nodes, list.ID, list.Kind)
		if err != nil {
			return Entry{}, err
		}
		i := choose(n)
		if i < 0 || i >= len(n.Entries) {
			return Entry{}, errors.New("it is not in the tree")
		}
		list = n.Entries[i]
		step := Step{Height: n.Height, Count: len(n.Entries), Index: i, Key: list.Key, Size: list.Size}
		if n.Kind == KindTensor && n.Height > 0 {
			for _, e := range slices.Concat(n.Entries[:i], n.Entries[i+1:]) {
				step.Pages = append(step.Pages, Page{e.Size, e.ID})
			}
		} else {
			step.Siblings = auditPath(n.Entries, i)
		}
		p.Path = append(p.Path, step)
		if n.Height == 0 {
			return list, nil
		}
	}
}

// splitOf returns how many of n entries, at least two, are in the left subtree.
func splitOf(n int) int { return 1 << (bits.Len(uint(n-1)) - 1) }

func auditPath(entries []Entry, i int) []ID {
	if len(entries) == 1 {
		return nil
	}
	split := splitOf(len(entries))
	if i < split {
		return append(auditPath(entries[:split], i), hashEntries(entries[split:]))
	}
	return append(auditPath(entries[split:], i-split), hashEntries(entries[:split]))
}

// foldPath is the inverse of auditPath. It fails unless there are just enough siblings.
func foldPath(leaf ID, i, n int, siblings []ID) (ID, bool) {
	if n == 1 || len(siblings) == 0 {
		return leaf, n == 1 && len(siblings) == 0
	}
	split, last := splitOf(n), len(siblings)-1
	if i < split {
		left, ok := foldPath(leaf, i, split, siblings[:last])
		return hashPair(left, siblings[last]), ok
	}
	right, ok := foldPath(leaf, i-split, n-split, siblings[:last])
	return hashPair(siblings[last], right), ok
}

type mismatch string

func (m mismatch) Error() string { return string(m) }
func (m mismatch) Unwrap() error { return ErrMismatch }

func mismatchf(format string, args ...any) error { return mismatch(fmt.Sprintf(format, args...)) }

// Verify checks that data is what the proof says it is, in the version with the
// given root. An error wraps [ErrMismatch], unless it is data's own.
func (p *Proof) Verify(root ID, data io.Reader) error {
	switch {
	case !knownScheme(p.Scheme):
		return mismatchf("the proof uses scheme %d, and this mstore knows only up to scheme %d", p.Scheme, NewestScheme)
	case p.Root != root:
		return mismatchf("the proof is for another root, %s", p.Root)
	case p.Size < 0 || p.Size > maxSize || len(p.DType) > maxDType || len(p.Shape) > maxRank:
		return mismatchf("the proof describes an impossible tensor")
	}
	if top, ok := p.climb(); !ok || top != root {
		return mismatchf("the proof does not lead to the root")
	}
	return p.checkData(data)
}

// climb returns the root that the path leads to, if it is the path of what the proof claims.
func (p *Proof) climb() (ID, bool) {
	type list struct {
		kind, child Kind
		key         string
		head        []byte
	}
	lists := []list{
		{KindTensor, KindChunk, "", tensorHead(p.DType, p.Shape)},
		{KindLayer, KindTensor, p.Tensor, nil},
		{KindSet, KindLayer, Layer(p.Tensor), nil},
		{KindSets, KindSet, p.Set, nil},
		{KindVersion, KindSets, "", []byte{byte(p.Scheme)}},
	}
	if p.Chunk == nil {
		lists = lists[1:]
	}
	id, rest := p.ID, p.Path
	for _, l := range lists {
		n := 1
		for n < len(rest) && rest[n].Height > 0 {
			n++
		}
		if len(rest) == 0 || rest[0].Key != l.key || l.kind == KindLayer && rest[0].Size != p.Size {
			return id, false
		}
		if l.kind == KindTensor && !p.leadsToChunk(rest[:n]) {
			return id, false
		}
		for height, step := range rest[:n] {
			node, child := Node{Kind: l.kind, Height: step.Height}, l.kind
			if height == 0 {
				child = l.child
			}
			if height == n-1 {
				node.Head = l.head
			}
			entries, ok := step.hashEntries(Entry{child, step.Key, step.Size, id})
			if !ok || int(step.Height) != height {
				return id, false
			}
			id = node.idOf(step.Count, entries)
		}
		rest = rest[n:]
	}
	return id, len(rest) == 0
}

// hashEntries hashes the step's list, given the entry on the way.
func (s *Step) hashEntries(e Entry) (ID, bool) {
	if s.Index < 0 || s.Index >= s.Count || s.Count > maxEntries {
		return ID{}, false
	}
	if e.Kind != KindTensor || s.Height == 0 {
		id, ok := foldPath(e.hash(), s.Index, s.Count, s.Siblings)
		return id, ok && len(s.Pages) == 0
	}
	if len(s.Pages) != s.Count-1 || len(s.Siblings) > 0 {
		return ID{}, false
	}
	entries := make([]Entry, len(s.Pages))
	for i, page := range s.Pages {
		entries[i] = Entry{KindTensor, "", page.Size, page.ID}
	}
	return hashEntries(slices.Insert(entries, s.Index, e)), true
}

// leadsToChunk reports whether the steps within the tensor start at the chunk that is claimed.
func (p *Proof) leadsToChunk(steps []Step) bool {
	cut := int64(ChunkSize(p.Shape, p.Size))
	offset := int64(steps[0].Index) * cut
	for _, step := range steps[1:] {
		for i, page := range step.Pages {
			if i < step.Index {
				offset += page.Size
			}
		}
	}
	return offset >= 0 && offset < p.Size && offset%cut == 0 && offset/cut == int64(*p.Chunk) && steps[0].Size == min(cut, p.Size-offset)
}

// checkData runs after climb, so the sizes are the tree's own.
func (p *Proof) checkData(data io.Reader) error {
	t := &Tensor{DType: p.DType, Shape: p.Shape}
	want, buf := p.Path[0].Size, make([]byte, ChunkSize(p.Shape, p.Size))
	for data = io.LimitReader(data, want+1); ; {
		n, err := io.ReadFull(data, buf)
		if n > 0 {
			t.Chunks, t.Size = append(t.Chunks, Chunk{Sum(buf[:n]), n}), t.Size+int64(n)
		}
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			break
		} else if err != nil {
			return err
		}
	}
	switch {
	case t.Size > want:
		return mismatchf("the data has more than the %d bytes that are proved", want)
	case t.Size < want:
		return mismatchf("the data has %d bytes instead of %d", t.Size, want)
	case p.Chunk != nil:
		t.ID = t.Chunks[0].ID
	default:
		(&builder{nodes: NodeMap{}, built: map[*Tensor]bool{}}).tensor(p.Tensor, t)
	}
	if t.ID != p.ID {
		return mismatchf("the proof is sound, but the data differs")
	}
	return nil
}
