// Package predict says what a predictor must do.
//
// A predictor guesses a chunk from other stored chunks, its bases, by a recipe that
// is stored once for the tensor. The codec then codes what the guess gets wrong. So a
// poor recipe costs space, never data. Each predictor has a package beneath this one,
// and a line in the table in package chunk.
package predict

import (
	"context"

	"mstore/internal/chunk/codec"
	"mstore/merkle"
)

// A Predictor is one kind of recipe.
type Predictor struct {
	Method codec.Method // starts each of its payloads
	Format int          // the first store format that may hold them
	// Aligned means that a chunk has one base, at the same place in a relative, as a delta has.
	Aligned  bool
	Finds    string // what it is good for, in advice to a user: "a merged LoRA"
	NewCoder func() Coder

	// A predictor has one of these two ways to find recipes.

	// Derive is for what follows from another version's tensors, and is quick enough for every add.
	// It gives a Plan to those wanted Targets that have none, and that it can predict.
	Derive func(ctx context.Context, job *Job) error
	// NewFinder is for what improves on a stored delta, and takes the time that optimize has.
	NewFinder func() Finder
}

// A Coder codes chunks by a recipe. It is used by one goroutine at a time.
type Coder interface {
	// Encode appends a payload of at most [codec.MaxEncodedLen] bytes to dst. It returns nil if the recipe does not fit.
	Encode(c *codec.Coder, dst []byte, in Input, recipe []byte) []byte
	// Decode fills dst, which overlaps no other argument. None of them can be trusted.
	// The result must be the same on every processor.
	Decode(c *codec.Coder, dst, payload []byte, bases [][]byte, recipe []byte) error
}

// An Input is a chunk to encode.
type Input struct {
	Plain codec.Chunk
	Start int64 // the chunk's offset in the tensor, in units of its [codec.Type.Width]
	Bases []codec.Chunk
}

// A Finder looks for recipes during one operation. It is safe for concurrent use.
type Finder interface {
	// Find returns the recipes that are worth a trial. It must be quick to return none.
	Find(ctx context.Context, t Tensor, store Store) ([]Proposal, error)
	// Learn is told whether the proposals for a tensor have halved its chunks' size.
	Learn(t Tensor, halved bool)
}

// A Tensor is a stored tensor that might take less space.
type Tensor struct {
	*merkle.Tensor
	Version merkle.ID // one that has it
	Own     []int     // the indexes of the chunks that it does not share with its bases
	Obvious bool      // the caller is in a hurry, and wants only what is sure to pay
}

// Start returns the index of chunk i's first element.
func (t Tensor) Start(i int) int64 {
	return int64(i) * int64(t.Chunks[0].Size/codec.TypeOf(t.DType).Width())
}

// A Store is what a Finder may ask about any chunk.
type Store interface {
	Stored(id merkle.ID) (Stored, error)
	// Read returns a chunk, which may not have been checked against its ID. It takes buf over.
	Read(id merkle.ID, buf []byte) (codec.Chunk, error)
}

// Stored says how a chunk is kept now.
type Stored struct {
	Method codec.Method
	Base   merkle.ID // zero if it is coded alone
	Bytes  int
}

// A Proposal is a recipe, with the chunks to use it for.
type Proposal struct {
	Recipe []byte
	Chunks []Predicted // at least one
}

// Predicted names one chunk of the tensor, and what it follows from.
type Predicted struct {
	Index int
	Bases []merkle.ID // at least one
}
