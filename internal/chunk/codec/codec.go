// Package codec codes chunks of tensors losslessly, alone or as numeric deltas
// from a base chunk. docs/codec.md gives the payload formats and the reasons
// for them.
//
// A payload does not depend on the processor that wrote it: every choice is
// made in integer arithmetic, and every vector kernel has a portable twin.
package codec

import (
	"errors"
	"fmt"
)

//go:generate go run mstore/gen/codec -out kernels_amd64.s -stubs kernels_amd64.go -pkg codec
//go:generate go run mstore/gen/codec -avx512 -out wide_amd64.s -stubs wide_amd64.go -pkg codec
//go:generate go run mstore/gen/neon -out kernels_arm64.s -stubs kernels_arm64.go

// MaxChunk is the length of the longest plain chunk.
const MaxChunk = 8 << 20

// blockLen is how many values go through all the stages at a time, so that
// what one stage writes is still in the first-level cache for the next.
const blockLen = 2048

// ErrCorrupt is wrapped by every error of Decode.
var ErrCorrupt = errors.New("corrupt payload")

func corrupt(what string) error { return fmt.Errorf("%s: %w", what, ErrCorrupt) }

// Chunk is a run of a tensor's or a file's bytes.
type Chunk struct {
	Type Type
	Data []byte
}

// MaxEncodedLen bounds the payload of a chunk of n bytes.
func MaxEncodedLen(n int) int { return n + 1 }

// A Coder holds the scratch memory for encoding and decoding, which grows to
// fit the chunks that it meets and is then reused. The zero value is ready.
// A Coder is not safe for concurrent use, and must not be copied.
type Coder struct {
	stepsDown simd // from the processor's best kernels, so that tests reach the others

	// Methods nest, so every level has buffers of its own.
	narrow, base []byte    // the chunk and its base in the type that is coded
	sample       [2][]byte // of the chunk and of its base
	rivals       [2][]byte // candidate payloads
	sparse       sparseScratch
	dense        denseScratch
	levelMap     levelMap
	plane        []byte
	bytes        bytesScratch

	// These serve one stream of symbols at a time.
	syms         []byte // on their way to the encoder, each with its class
	hist         histogram
	encoder      symbolEncoder
	decoder      symbolDecoder
	work         workspace
	portableGrid portableGrid
}

// simd is a set of vector kernels. Each of its methods does as much of a job as
// whole vectors cover, and leaves the rest to the portable twin.
type simd int

// portable is no kernels. Each architecture numbers its own sets upwards from it.
const portable simd = 0

func (c *Coder) simd() simd { return bestKernels - c.stepsDown }

// resize returns a slice of length n with arbitrary contents, in buf's memory if that will do.
func resize[T any](buf []T, n int) []T {
	if n > cap(buf) {
		return make([]T, n, n+n/16)
	}
	return buf[:n]
}
