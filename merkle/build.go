package merkle

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"mstore/internal/lib/varbuf"
)

// A long list is cut after an entry whose hash starts with a byte below
// pageOdds, once the page has minPage entries. Pages hold about 80.
const (
	minPage  = 16
	pageOdds = 4
)

// Build returns the nodes of v's tree. It sorts v's lists, and fills in its
// Root, a Scheme of zero, the sets' Digests and the tensors' IDs.
func Build(v *Version) (NodeMap, error) {
	v.Scheme = cmp.Or(v.Scheme, Scheme)
	if !knownScheme(v.Scheme) {
		return nil, fmt.Errorf("there is no scheme %d: %w", v.Scheme, ErrInvalid)
	}
	b := builder{nodes: NodeMap{}, built: map[*Tensor]bool{}}
	slices.SortFunc(v.Files, func(x, y File) int { return strings.Compare(x.Path, y.Path) })
	slices.SortFunc(v.Sets, func(x, y Set) int { return strings.Compare(x.Name, y.Name) })
	if err := checkPaths(v.Files); err != nil {
		return nil, err
	}
	sets := make([]Entry, len(v.Sets))
	for i := range v.Sets {
		sets[i] = b.set(&v.Sets[i])
	}
	files := make([]Entry, len(v.Files))
	for i := range v.Files {
		files[i] = b.file(&v.Files[i])
	}
	v.Root = b.list(KindVersion, "", []byte{byte(v.Scheme)}, []Entry{b.named(KindSets, "", sets), b.named(KindFiles, "", files)}).ID
	if b.err != nil {
		return nil, b.err
	}
	return b.nodes, nil
}

// A builder keeps its first error, and carries on so that its callers stay flat.
type builder struct {
	nodes NodeMap
	built map[*Tensor]bool
	err   error
}

func (b *builder) refuse(why string) {
	if b.err == nil {
		b.err = fmt.Errorf("%s: %w", why, ErrInvalid)
	}
}

func (b *builder) set(s *Set) Entry {
	type member struct {
		layer string
		Named
	}
	members := make([]member, len(s.Tensors))
	for i, t := range s.Tensors {
		members[i] = member{Layer(t.Name), t}
	}
	slices.SortFunc(members, func(x, y member) int {
		return cmp.Or(strings.Compare(x.layer, y.layer), strings.Compare(x.Name, y.Name))
	})
	var layers, tensors []Entry
	for i, m := range members {
		s.Tensors[i] = m.Named
		tensors = append(tensors, b.tensor(m.Name, m.Tensor))
		if i+1 == len(members) || members[i+1].layer != m.layer {
			layers, tensors = append(layers, b.named(KindLayer, m.layer, tensors)), nil
		}
	}
	e := b.named(KindSet, s.Name, layers)
	s.Digest = e.ID
	return e
}

func (b *builder) tensor(name string, t *Tensor) Entry {
	if !b.built[t] {
		b.built[t] = true
		if len(t.DType) > maxDType || len(t.Shape) > maxRank {
			b.refuse(fmt.Sprintf("tensor %q has too long a dtype or shape", name))
		}
		cut, left := int64(ChunkSize(t.Shape, t.Size)), t.Size
		chunks := make([]Entry, len(t.Chunks))
		for i, c := range t.Chunks {
			if int64(c.Size) != min(cut, left) {
				b.refuse(fmt.Sprintf("chunk %d of tensor %q is cut at the wrong place", i, name))
			}
			chunks[i] = b.chunk(c)
			left -= int64(c.Size)
		}
		if left != 0 {
			b.refuse(fmt.Sprintf("the chunks of tensor %q do not add up to its size", name))
		}
		t.ID = b.list(KindTensor, "", tensorHead(t.DType, t.Shape), chunks).ID
	}
	return Entry{KindTensor, name, t.Size, t.ID}
}

func tensorHead(dtype string, shape []uint64) []byte {
	head := binary.AppendUvarint(varbuf.AppendString(nil, dtype), uint64(len(shape)))
	for _, dim := range shape {
		head = binary.AppendUvarint(head, dim)
	}
	return head
}

func (b *builder) chunk(c Chunk) Entry {
	if c.Size <= 0 || c.Size > MaxChunkSize {
		b.refuse(fmt.Sprintf("chunk %s has %d bytes", c.ID.Short(), c.Size))
	}
	return Entry{KindChunk, "", int64(c.Size), c.ID}
}

func (b *builder) file(f *File) Entry {
	pieces := make([]Entry, len(f.Layout))
	for i, p := range f.Layout {
		if p.Tensor != nil {
			pieces[i] = b.tensor("", p.Tensor)
		} else {
			pieces[i] = b.chunk(p.Chunk)
		}
	}
	e := b.list(KindFile, f.Path, slices.Clone(f.SHA256[:]), pieces)
	if e.Size != f.Size {
		b.refuse(fmt.Sprintf("the layout of %q does not add up to its size", f.Path))
	}
	return e
}

// named is list for entries that are sorted by key.
func (b *builder) named(kind Kind, key string, entries []Entry) Entry {
	for i, e := range entries {
		if len(e.Key) > maxKey {
			b.refuse(fmt.Sprintf("the name %.40q... is longer than %d bytes", e.Key, maxKey))
		}
		if i > 0 && e.Key == entries[i-1].Key {
			b.refuse(fmt.Sprintf("the name %q occurs twice", e.Key))
		}
	}
	return b.list(kind, key, nil, entries)
}

// list stores entries, in pages if they are many, and returns an entry for the whole.
func (b *builder) list(kind Kind, key string, head []byte, entries []Entry) Entry {
	var height uint8
	for ; len(entries) > maxEntries; height++ {
		var pages []Entry
		start := 0
		for i, e := range entries {
			n := i + 1 - start
			if n == maxEntries || i+1 == len(entries) || n >= minPage && e.hash()[0] < pageOdds {
				page := &Node{Kind: kind, Height: height, Entries: entries[start : i+1]}
				pages, start = append(pages, b.node(entries[start].Key, page)), i+1
			}
		}
		entries = pages
	}
	return b.node(key, &Node{kind, height, head, entries})
}

func (b *builder) node(key string, n *Node) Entry {
	e := Entry{n.Kind, key, n.Size(), n.ID()}
	if e.Size > maxSize {
		b.refuse("the version is larger than 16 PiB")
		e.Size = maxSize
	}
	b.nodes[e.ID] = n
	return e
}
