// Package source defines what mstore reads versions from, a store or a hashed
// folder, and finds the best base for a tensor in one.
package source

import (
	"bytes"
	"fmt"

	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/predict/lowrank"
	"mstore/internal/chunk/sketch"
	"mstore/internal/lib/fault"
	"mstore/internal/lib/work"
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
	// ReadUnchecked is Read for a caller that hashes the result, and turns to Read
	// if that is wrong or the error is ErrCorrupt.
	ReadUnchecked(s *Scratch, id merkle.ID, buf []byte) (codec.Chunk, error)
	// Sketch returns a tensor's sketch, or nil if it has none.
	Sketch(tensor merkle.ID) (*sketch.Sketch, error)
	// Similar returns up to limit relatives of a tensor, the most suitable base first.
	Similar(q *sketch.Query, limit int) ([]sketch.Match, error)
}

// Scratch is one goroutine's buffers for coding chunks. The zero value is ready.
type Scratch struct {
	Coder   codec.Coder
	LowRank lowrank.Coder
	Plain   []byte // for the caller's chunk
	Base    []byte // for its base
	Encoded []byte // for the caller's payload
	Stored  []byte // a Source's, during Read
	Spare   []byte // a Source's during Read, and Encode's

	factors [2]keptFactors // the most recently used first
}

// Encode codes plain into s.Encoded, and decodes it again to be sure.
func (s *Scratch) Encode(plain, base codec.Chunk) ([]byte, error) {
	s.Encoded = s.Coder.Encode(s.Encoded[:0], plain, base)
	return s.checked(plain.Data, base.Data, nil)
}

// checked returns s.Encoded if that decodes to plain.
func (s *Scratch) checked(plain, base, factors []byte) ([]byte, error) {
	s.Spare = work.Sized(s.Spare, len(plain))
	if err := s.Expand(s.Spare, s.Encoded, base, factors); err != nil || !bytes.Equal(s.Spare, plain) {
		return nil, fmt.Errorf("a chunk coded as %s did not decode to itself: this is a bug in mstore, or faulty memory", codec.MethodOf(s.Encoded))
	}
	return s.Encoded, nil
}

// Encoded is a chunk on its way between two sources. None of it can be trusted.
//
// A payload of the method [codec.LowRank] needs Factors as well as Base. They are
// an ordinary chunk of type [codec.Bytes] that is coded alone, that the chunks of
// one tensor share, and that no tree mentions.
type Encoded struct {
	merkle.Chunk
	Type    codec.Type
	Base    merkle.ID // zero if it is coded alone
	Factors *Encoded  // nil unless it is low-rank; never changed
	Payload []byte
}

// Decode decodes c into s.Plain, and checks the result against its ID.
func (s *Scratch) Decode(c *Encoded, base []byte) (codec.Chunk, error) {
	factors, err := s.FactorsFrom(c.Factors)
	if err != nil {
		return codec.Chunk{}, err
	}
	s.Plain = work.Sized(s.Plain, c.Size)
	if s.Expand(s.Plain, c.Payload, base, factors) != nil || merkle.Sum(s.Plain) != c.ID {
		return codec.Chunk{}, fault.Errorf(fault.ErrCorrupt, "chunk %s does not decode to its ID", c.ID.Short())
	}
	return codec.Chunk{Type: c.Type, Data: s.Plain}, nil
}

// A Pool lends out a fixed number of Scratches, which bounds the memory and the
// cores that any number of transfers use together.
type Pool chan *Scratch

// NewPool returns a Pool with one Scratch for each worker.
func NewPool() Pool {
	p := make(Pool, work.Workers())
	for range cap(p) {
		p <- new(Scratch)
	}
	return p
}

// With runs fn with a Scratch. fn must not wait for another user of the Pool.
func (p Pool) With(fn func(*Scratch) error) error {
	s := <-p
	defer func() { p <- s }()
	return fn(s)
}
