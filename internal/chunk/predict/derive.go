package predict

import (
	"io"

	"mstore/internal/chunk/codec"
	"mstore/merkle"
)

// MaxBases bounds the bases of one chunk, and MaxBaseBytes their plain size together.
// A chunk that would need more is not predicted.
const (
	MaxBases     = 254
	MaxBaseBytes = 240 << 20
)

// A Job asks which tensors of a new version follow from one stored version, its source.
type Job struct {
	Targets []*Target // all of the new version's tensors, in the order of their files
	Source  *merkle.Version
	// Read returns one of the source's chunks, which may not have been checked against its ID. It
	// takes buf over. It is safe for concurrent use, and costs about as much as hashing the chunk twice.
	Read func(id merkle.ID, buf []byte) ([]byte, error)
	// Effort is how many bytes of the source a search may read in vain, for each byte of the wanted targets.
	Effort float64
}

// A Target is a tensor of the new version.
type Target struct {
	Set, Name, DType string
	Shape            []uint64
	Size             int64
	Data             io.ReaderAt // its bytes, for samples; safe for concurrent use
	// Wanted means that it has no good base, so a Plan is welcome. The others may serve as hints.
	Wanted bool
	Plan   *Plan // nil until a predictor has found one
}

// A Plan says how to predict a tensor's chunks.
type Plan struct {
	Method codec.Method
	Recipe []byte // it holds no ID, so that tensors which are made alike share it
	// Bases returns the source's chunks that chunk i follows from, in the order in which the Coder
	// wants them, or nil to code it without. It is safe for concurrent use.
	Bases func(i int) []merkle.ID
}
