// Package lowrank codes a tensor that differs from its base by a matrix of low
// rank, as a merged LoRA does, in about the size of that matrix's two factors.
// docs/lowrank.md gives the method and the formats.
//
// The column factor is the tensor's basis, and is stored once. Each chunk's
// payload holds its own rows of the other factor, and then a codec payload for
// what the prediction gets wrong.
//
// Decoding is integer arithmetic, and gives the same bytes on every processor.
// Fitting and encoding use floats, so two processors may write different bases
// and payloads for one tensor.
package lowrank

import (
	"encoding/binary"
	"fmt"

	"mstore/internal/chunk/codec"
)

//go:generate go run mstore/gen/lowrank -out kernels_amd64.s -stubs kernels_amd64.go -pkg lowrank

// maxBasis is the length of the longest basis.
const maxBasis = 8 << 20

// FitMemory is about what each chunk of a sample takes during Fit, with its base.
const FitMemory = 16 * chunkLen

const (
	maxRank    = 128
	maxCols    = 1 << 17
	maxEntries = 1 << 22 // in a basis

	chunkLen  = 1 << 19 // elements in every chunk of a tensor but the last
	maxSample = 16      // chunks
)

var le = binary.LittleEndian

// A Pair is a chunk of a tensor and the chunk at the same place in its base.
// They may differ in length, and each may be BF16, F16 or F32.
type Pair struct {
	Plain, Base codec.Chunk
	Start       int64 // the index in the tensor of the chunk's first element
}

// shared returns how many elements of Plain have a base: none if p cannot be coded.
func (p Pair) shared() int {
	if !p.Plain.Type.IsFloat() || !p.Base.Type.IsFloat() || p.Start < 0 || len(p.Plain.Data) > codec.MaxChunk {
		return 0
	}
	return min(len(p.Plain.Data)/p.Plain.Type.Width(), len(p.Base.Data)/p.Base.Type.Width())
}

// Columns returns the width of a tensor as a matrix, with a row for each index of
// its first dimension, as adapters see it. It returns 0 if the tensor cannot have a basis.
func Columns(t codec.Type, shape []uint64) int {
	if !t.IsFloat() || len(shape) < 2 || shape[0] < minLines {
		return 0
	}
	cols := uint64(1)
	for _, dim := range shape[1:] {
		cols *= min(dim, maxCols+1)
		if cols > maxCols {
			return 0
		}
	}
	if cols < 2*minLines {
		return 0
	}
	return int(cols)
}

// SampleChunks returns the indexes of those of n chunks that Fit should see, in
// ascending order. They are evenly spread, and include the last, from which Fit
// learns how many rows share the basis.
func SampleChunks(n int) []int {
	sample := make([]int, min(n, maxSample))
	for i := 1; i < len(sample); i++ {
		sample[i] = i * (n - 1) / (len(sample) - 1)
	}
	return sample
}

// A Coder holds scratch memory, and the basis that it last parsed. The zero
// value is ready. A Coder is not safe for concurrent use, and must not be copied.
type Coder struct {
	portable bool // leave the vector kernels out

	basis      basis
	factors    factorCoder
	u          []int32 // the chunk's rows of the row factor, component by component
	strip      []int32
	prediction []byte // F32

	// For encoding only.
	v      matrix // the basis as floats; empty until Encode needs it
	ridge  []float64
	line   line
	solver solver
}

// simd runs the vector kernels if it is true, and their portable twins otherwise.
type simd bool

func (c *Coder) simd() simd { return simd(!c.portable && haveKernels()) }

func corrupt(what string) error { return fmt.Errorf("decode lowrank: %s: %w", what, codec.ErrCorrupt) }

// resize returns a slice of length n with arbitrary contents, in buf's memory if that will do.
func resize[T any](buf []T, n int) []T {
	if n > cap(buf) {
		return make([]T, n, n+n/16)
	}
	return buf[:n]
}

func roundUp(n, step int) int { return (n + step - 1) / step * step }

func appendNumbers(dst []byte, numbers ...int) []byte {
	for _, n := range numbers {
		dst = binary.AppendUvarint(dst, uint64(n))
	}
	return dst
}
