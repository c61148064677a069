// Package source defines what mstore reads versions from, a store or a hashed
// folder, and finds the best base for a tensor in one.
package source

import (
	"mstore/internal/chunk"
	"mstore/internal/chunk/codec"
	"mstore/internal/chunk/sketch"
	"mstore/merkle"
)

// A Source has trees, and their chunks by ID. It is safe for concurrent use.
type Source interface {
	merkle.Nodes
	// Holds reports whether the node, or with merkle.KindChunk the chunk, is here.
	Holds(kind merkle.Kind, id merkle.ID) (bool, error)
	// Read returns a chunk, checked against its ID. It takes buf over, and the
	// result's Data is the caller's to keep or to pass in again.
	Read(s *chunk.Scratch, id merkle.ID, buf []byte) (codec.Chunk, error)
	// ReadUnchecked is Read for a caller that hashes the result, and turns to Read
	// if that is wrong or the error is ErrCorrupt.
	ReadUnchecked(s *chunk.Scratch, id merkle.ID, buf []byte) (codec.Chunk, error)
	// BaseCache returns where the bases of predicted chunks are kept.
	BaseCache() *chunk.BaseCache
	// Sketch returns a tensor's sketch, or nil if it has none.
	Sketch(tensor merkle.ID) (*sketch.Sketch, error)
	// Similar returns up to limit relatives of a tensor, the most suitable base first.
	Similar(q *sketch.Query, limit int) ([]sketch.Match, error)
}
