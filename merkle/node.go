package merkle

import (
	"encoding/binary"
	"errors"
	"fmt"

	"mstore/internal/lib/varbuf"
)

// ErrTooNew is wrapped, beside [ErrInvalid], by the error about a tree of a later scheme.
var ErrTooNew = errors.New("written by a later release")

// ErrInvalid is wrapped by every error about a tree that breaks the scheme.
var ErrInvalid = errors.New("invalid tree")

// MaxNodeSize bounds the encoding of a node.
const MaxNodeSize = 16 + maxHead + maxEntries*(maxKey+48)

const (
	maxEntries = 256
	maxKey     = 4096
	maxHead    = 1024
	maxHeight  = 8
	maxSize    = 1 << 54 // so that the sum over a node cannot overflow
)

// Prefixes keep the three kinds of hash input apart.
const (
	prefixEntry = iota
	prefixPair
	prefixNode
)

// A Kind says what a node lists, or that an entry points to a chunk.
type Kind uint8

// The kinds, which are the same in every scheme.
const (
	KindChunk   Kind = iota // not a node: plain bytes
	KindVersion             // one KindSets and one KindFiles
	KindSets                // weight sets by name
	KindSet                 // layers by name
	KindLayer               // tensors by name
	KindTensor              // chunks in order
	KindFiles               // files by path
	KindFile                // tensors and chunks in order
)

// An Entry points from a node to a child.
type Entry struct {
	Kind Kind
	Key  string // the child's name or path; for a page, that of its first entry
	Size int64  // plain bytes beneath the child
	ID   ID
}

// A Node is a list of entries. A list too long for one node is a node of
// Height above 0, whose entries point to pages of the same Kind.
type Node struct {
	Kind    Kind
	Height  uint8
	Head    []byte // facts of the whole list, such as a tensor's shape; empty in pages
	Entries []Entry
}

// Nodes gives access to the nodes of trees. Callers do not modify what it returns.
type Nodes interface {
	Node(id ID) (*Node, error)
}

// NodeMap holds nodes in memory.
type NodeMap map[ID]*Node

// Node implements [Nodes].
func (m NodeMap) Node(id ID) (*Node, error) {
	if n, ok := m[id]; ok {
		return n, nil
	}
	return nil, fmt.Errorf("node %s is absent: %w", id.Short(), ErrInvalid)
}

// ID hashes the node. Its entries enter as an RFC 6962 tree, so that one of
// them can be proved without showing the others.
func (n *Node) ID() ID { return n.idOf(len(n.Entries), hashEntries(n.Entries)) }

// idOf is ID for a node of whose entries only the count and the hash are known.
func (n *Node) idOf(count int, entries ID) ID {
	var scratch [128]byte
	return Sum(append(n.appendPreamble(append(scratch[:0], prefixNode), count), entries[:]...))
}

func hashEntries(entries []Entry) ID {
	switch len(entries) {
	case 0:
		return Sum(nil)
	case 1:
		return entries[0].hash()
	}
	split := splitOf(len(entries))
	return hashPair(hashEntries(entries[:split]), hashEntries(entries[split:]))
}

func hashPair(left, right ID) ID {
	var scratch [65]byte
	return Sum(append(append(append(scratch[:0], prefixPair), left[:]...), right[:]...))
}

func (e Entry) hash() ID {
	var scratch [160]byte
	return Sum(e.appendTo(append(scratch[:0], prefixEntry)))
}

func (e Entry) appendTo(b []byte) []byte {
	b = varbuf.AppendString(append(b, byte(e.Kind)), e.Key)
	return append(binary.AppendUvarint(b, uint64(e.Size)), e.ID[:]...)
}

func (n *Node) appendPreamble(b []byte, count int) []byte {
	b = varbuf.AppendString(append(b, byte(n.Kind), n.Height), n.Head)
	return binary.AppendUvarint(b, uint64(count))
}

// Encode returns the node's one canonical encoding.
func (n *Node) Encode() []byte {
	b := n.appendPreamble(make([]byte, 0, 8+len(n.Head)+40*len(n.Entries)), len(n.Entries))
	for _, e := range n.Entries {
		b = e.appendTo(b)
	}
	return b
}

// DecodeNode parses the result of [Node.Encode] and refuses any other bytes.
// The node does not refer to data.
func DecodeNode(data []byte) (*Node, error) {
	r := varbuf.NewReader(data)
	n := &Node{Kind: Kind(r.Byte()), Height: r.Byte()}
	n.Head = append(n.Head, r.String(maxHead)...)
	n.Entries = make([]Entry, r.Uint(maxEntries))
	for i := range n.Entries {
		n.Entries[i] = Entry{Kind(r.Byte()), string(r.String(maxKey)), int64(r.Uint(maxSize)), ID(r.Fixed(len(ID{})))}
	}
	if err := r.End(); err != nil {
		return nil, fmt.Errorf("node: %w: %w", err, ErrInvalid)
	}
	if n.Kind == KindChunk || n.Kind > KindFile || n.Height > maxHeight {
		return nil, fmt.Errorf("node of kind %d and height %d: %w", n.Kind, n.Height, ErrInvalid)
	}
	for _, e := range n.Entries {
		if !n.mayList(e.Kind) {
			return nil, fmt.Errorf("node of kind %d lists kind %d: %w", n.Kind, e.Kind, ErrInvalid)
		}
	}
	return n, nil
}

func (n *Node) mayList(child Kind) bool {
	switch {
	case n.Height > 0:
		return child == n.Kind && n.Kind != KindVersion
	case n.Kind == KindVersion:
		return child == KindSets || child == KindFiles
	case n.Kind == KindTensor:
		return child == KindChunk
	case n.Kind == KindFile:
		return child == KindChunk || child == KindTensor
	default:
		return child == n.Kind+1
	}
}

// Size returns the number of plain bytes beneath the node.
func (n *Node) Size() (size int64) {
	for _, e := range n.Entries {
		size += e.Size
	}
	return size
}

// fetch returns the node that an entry promises.
func fetch(nodes Nodes, id ID, kind Kind) (*Node, error) {
	n, err := nodes.Node(id)
	if err == nil && n.Kind != kind {
		return nil, fmt.Errorf("node %s is of kind %d, not %d: %w", id.Short(), n.Kind, kind, ErrInvalid)
	}
	return n, err
}
