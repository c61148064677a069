package source

import (
	"context"

	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/sketch"
	"mstore/internal/lib/fault"
	"mstore/merkle"
)

// A Fetcher is a Source at the far end of a link, where each Read costs a round trip.
type Fetcher interface {
	Source
	// Fetch is [Reader.AnyOrder] in one round trip, and stops at the first failure. Each chunk must be
	// asked for once. It may travel as a delta against what held has. Fetch returns the bytes that crossed the link.
	Fetch(ctx context.Context, requests []Request, held Source, use func(id merkle.ID, data []byte) error) (moved int64, err error)
}

// A Request asks a [Fetcher] for a chunk.
type Request struct {
	merkle.Chunk
	Type codec.Type
	Base merkle.ID // a similar chunk that is held, or zero
}

// Empty is a Source that has nothing. A Source that lacks trees or sketches embeds it.
type Empty struct{ bases chunk.BaseCache }

// Node implements [merkle.Nodes].
func (*Empty) Node(id merkle.ID) (*merkle.Node, error) {
	return nil, fault.Errorf(fault.ErrCorrupt, "node %s is not here", id.Short())
}

// Holds implements [Source].
func (*Empty) Holds(merkle.Kind, merkle.ID) (bool, error) { return false, nil }

// Read implements [Source].
func (*Empty) Read(_ *chunk.Scratch, id merkle.ID, buf []byte) (codec.Chunk, error) {
	return codec.Chunk{Data: buf}, fault.Errorf(fault.ErrCorrupt, "chunk %s is not here", id.Short())
}

// ReadUnchecked implements [Source].
func (e *Empty) ReadUnchecked(s *chunk.Scratch, id merkle.ID, buf []byte) (codec.Chunk, error) {
	return e.Read(s, id, buf)
}

// BaseCache implements [Source].
func (e *Empty) BaseCache() *chunk.BaseCache { return &e.bases }

// Sketch implements [Source].
func (*Empty) Sketch(merkle.ID) (*sketch.Sketch, error) { return nil, nil }

// Similar implements [Source].
func (*Empty) Similar(*sketch.Query, int) ([]sketch.Match, error) { return nil, nil }
