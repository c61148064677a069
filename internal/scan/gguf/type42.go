package gguf

import (
	"fmt"
	"slices"

	"mstore/internal/chunk/ggml"
)

var errOtherType42 = fmt.Errorf("%w: its type 42 takes 34 bytes for 128 weights, as in PrismML's fork of llama.cpp, "+
	"and ggml's type 42 takes 18 for 64", ErrUnsupported)

// usesOtherType42 reports whether the tensors fill the file exactly once type 42
// is given the size that it has in that fork. Such a file is sound, but the table
// of types is part of the hash scheme, so its tensors cannot be used. The
// records are sorted by their start.
func usesOtherType42(records []record, data, alignment, size uint64) bool {
	ours, theirs := ggml.ByID(42), ggml.Type{Elements: 128, Bytes: 34}
	records = slices.Clone(records)
	for i, rec := range records {
		if rec.DType != ours.Name {
			continue
		}
		length, ok := byteLength(theirs, rec.Shape)
		if !ok {
			return false
		}
		records[i].length = length
	}
	tensors, err := place(records, data, size)
	if err != nil {
		return false
	}
	next := int64(size)
	for _, t := range slices.Backward(tensors) {
		if uint64(next-t.Offset-t.Size) >= alignment {
			return false
		}
		next = t.Offset
	}
	return true
}
