// Package torch locates the tensors in PyTorch's files: zip archives, the
// legacy format and distributed checkpoints. Pickles are read as inert data.
//
// All three formats hold storages, which are runs of bytes, and a pickle whose
// tensors are views of them. Each reader finds where the storages lie; the rest
// is shared.
package torch

import "errors"

// Limits on one file.
const (
	maxViews     = 1 << 20
	maxViewBytes = 128 << 20 // all names and shapes together
	maxDepth     = 256
	maxRank      = 64
	maxKey       = 255 // bytes in a storage's key
)

// Any other error means that the file could not be read or understood.
var (
	// ErrTruncated means that part of the file is missing or was never written.
	ErrTruncated = errors.New("truncated")
	// ErrNotTorch means that a zip archive is not one of PyTorch's.
	ErrNotTorch = errors.New("a zip archive, but not PyTorch's")
	// ErrDistributed means that the file is for ReadDistributed.
	ErrDistributed = errors.New("several zip archives end to end")
)

// File is what a reader found.
type File struct {
	// Tensors is ordered by offset, size and first name. Tensors overlap only if
	// the entries of a zip archive do.
	Tensors []Tensor
	// Note says why some storages are not among the tensors, if any are not.
	Note string
	// Trailing counts the bytes after the end of a single archive or a legacy file.
	Trailing int64
}

// Tensor is a range of the file that holds one array in row-major order.
type Tensor struct {
	Names        []string // sorted; unique in the file; not checked for length or UTF-8
	DType        string   // safetensors' name; ends in "_BE" when big-endian
	Shape        []uint64
	Offset, Size int64
}
