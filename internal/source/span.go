package source

import (
	"iter"

	"mstore/internal/lib/fault"
	"mstore/merkle"
)

// A Span is the bytes of a chunk from Start up to End.
type Span struct {
	Chunk      merkle.Chunk
	Start, End int
}

// Spans yields spans in order. An error ends them.
type Spans = iter.Seq2[Span, error]

// Range returns the spans from offset up to end of the bytes under a node. It
// reads only the nodes on the way to them, each when its spans are due.
func Range(nodes merkle.Nodes, node merkle.ID, offset, end int64) Spans {
	return func(yield func(Span, error) bool) { walkRange(nodes, node, offset, end, yield) }
}

// walkRange reports whether to go on.
func walkRange(nodes merkle.Nodes, node merkle.ID, offset, end int64, yield func(Span, error) bool) bool {
	n, err := nodes.Node(node)
	if err != nil {
		yield(Span{}, err)
		return false
	}
	for _, e := range n.Entries {
		from, to, more := max(offset, 0), min(end, e.Size), true
		switch {
		case from >= to:
		case e.Kind != merkle.KindChunk:
			more = walkRange(nodes, e.ID, from, to, yield)
		case e.Size > merkle.MaxChunkSize:
			yield(Span{}, fault.Errorf(fault.ErrCorrupt, "the tree gives chunk %s %d bytes, which no chunk has", e.ID.Short(), e.Size))
			return false
		default:
			more = yield(Span{merkle.Chunk{ID: e.ID, Size: int(e.Size)}, int(from), int(to)}, nil)
		}
		if !more {
			return false
		}
		offset, end = offset-e.Size, end-e.Size
	}
	return true
}
