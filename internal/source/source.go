// Package source defines what mstore reads versions from, a store or a hashed
// folder, and finds the best base for a tensor in one.
package source

import (
	"bytes"
	"fmt"

	"mstore/internal/codec"
	"mstore/internal/sketch"
	"mstore/internal/work"
	"mstore/merkle"
)

// A Source has trees, and their chunks by ID. It is safe for concurrent use.
type Source interface {
	merkle.Nodes
	// Holds reports whether the node, or with merkle.KindChunk the chunk, is here.
	Holds(kind merkle.Kind, id merkle.ID) (bool, error)
	// Read returns a chunk, checked against its ID. It takes buf over, and the
	// result's Data is the caller's to keep or to pass in again.
	Read(s *Scratch, id merkle.ID, buf []byte) (codec.Chunk, error)
	// Sketch returns a tensor's sketch, or nil if it has none.
	Sketch(tensor merkle.ID) (*sketch.Sketch, error)
	// Similar returns up to limit relatives of a tensor, the most suitable base first.
	Similar(q *sketch.Query, limit int) ([]sketch.Match, error)
}

// Scratch is one goroutine's buffers for coding chunks. The zero value is ready.
type Scratch struct {
	Coder   codec.Coder
	Plain   []byte // for the caller's chunk
	Base    []byte // for its base
	Encoded []byte // for the caller's payload
	Stored  []byte // a Source's, during Read
	Spare   []byte // a Source's during Read, and Encode's
}

// Encode codes plain into s.Encoded, and decodes it again to be sure.
func (s *Scratch) Encode(plain, base codec.Chunk) ([]byte, error) {
	s.Encoded = s.Coder.Encode(s.Encoded[:0], plain, base)
	s.Spare = work.Sized(s.Spare, len(plain.Data))
	if err := s.Coder.Decode(s.Spare, s.Encoded, base.Data); err != nil || !bytes.Equal(s.Spare, plain.Data) {
		return nil, fmt.Errorf("a chunk coded as %s did not decode to itself: this is a bug in mstore, or faulty memory", codec.MethodOf(s.Encoded))
	}
	return s.Encoded, nil
}
