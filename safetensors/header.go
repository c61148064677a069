// Package safetensors reads the header of a safetensors file and the index of
// a sharded model. It locates tensors and never reads their data.
//
// A file is an 8-byte little-endian length, that many bytes of JSON, and the
// data. [ReadHeader] accepts the files that the reference reader (version 0.8)
// accepts, and also those whose only fault is a dtype that it does not know.
package safetensors

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
)

// maxHeader is the reference reader's limit on the length of the JSON.
const maxHeader = 100_000_000

var (
	// ErrFormat matches every error that is the fault of the input's content.
	// An error that does not match it came from the reader.
	ErrFormat = errors.New("invalid safetensors file")
	// ErrTruncated matches, along with ErrFormat, when the file ends before its
	// header or its data does.
	ErrTruncated = errors.New("truncated safetensors file")
)

// Header describes one file.
type Header struct {
	// Tensors is ordered by offset, then size, then name. The ranges cover the
	// file from DataOffset to its end, without gaps or overlaps. Where the header
	// repeats a name, only its last entry is here.
	Tensors []Tensor
	// Repeated lists, sorted, the names that the header gives more than once. The
	// format forbids that, though the reference reader allows it.
	Repeated []string
	// Metadata holds the __metadata__ entry, and is nil when that is absent or null.
	Metadata map[string]string
	// DataOffset is where the header ends and the data begins.
	DataOffset int64
}

// Tensor locates the little-endian, row-major bytes of one tensor.
type Tensor struct {
	Name   string
	DType  string   // as written, such as "BF16"
	Shape  []uint64 // empty for a scalar
	Offset int64    // from the start of the file
	Size   int64    // in bytes; checked against Shape unless DType is unknown
}

// ReadHeader parses and checks the header of the file of the given size that r
// holds. It streams the JSON, so memory follows what the header holds and not
// the length that it claims.
func ReadHeader(r io.ReaderAt, size int64) (*Header, error) {
	return readHeader(r, size, reading{})
}

// ReadLayout accepts the same files as [ReadHeader], but keeps only what locates
// the tensors. Metadata is left empty. A shape of over 64 dimensions may be
// shortened, though never to 64 or fewer.
func ReadLayout(r io.ReaderAt, size int64) (*Header, error) {
	return readHeader(r, size, reading{layoutOnly: true})
}

// ReadLeading is [ReadLayout] for a file in which other bytes may follow the
// last tensor. The reference reader refuses such a file.
func ReadLeading(r io.ReaderAt, size int64) (*Header, error) {
	return readHeader(r, size, reading{layoutOnly: true, allowTrailing: true})
}

// A reading says how a header is read.
type reading struct{ layoutOnly, allowTrailing bool }

func readHeader(r io.ReaderAt, size int64, how reading) (*Header, error) {
	var prefix [8]byte
	if size < int64(len(prefix)) {
		return nil, truncated("the file has %d bytes, too few for a header", size)
	}
	if _, err := io.ReadFull(io.NewSectionReader(r, 0, size), prefix[:]); err != nil {
		return nil, fmt.Errorf("read header length: %w", err)
	}
	n := binary.LittleEndian.Uint64(prefix[:])
	if n > maxHeader {
		return nil, invalid("the header claims %d bytes, over the limit of %d", n, maxHeader)
	}
	h := &Header{DataOffset: 8 + int64(n)}
	if h.DataOffset > size {
		return nil, truncated("the header claims %d bytes, but only %d follow", n, size-8)
	}
	err := scanSection(io.NewSectionReader(r, 8, int64(n)), func(s *scanner) error {
		return h.decode(decoder{scanner: s, layoutOnly: how.layoutOnly})
	})
	if err != nil {
		return nil, err
	}
	if err := h.place(size, how.allowTrailing); err != nil {
		return nil, err
	}
	return h, nil
}

// place checks that the tensors tile the data, and turns the offsets that
// decode left relative to the data into offsets in the file.
func (h *Header) place(size int64, allowTrailing bool) error {
	slices.SortFunc(h.Tensors, func(a, b Tensor) int {
		if c := cmp.Or(cmp.Compare(a.Offset, b.Offset), cmp.Compare(a.Size, b.Size)); c != 0 {
			return c
		}
		return cmp.Compare(a.Name, b.Name)
	})
	for _, t := range h.Tensors {
		if t.Size < 0 {
			return invalid("tensor %.200q has data_offsets that are reversed or too large", t.Name)
		}
	}
	var end int64
	for i := range h.Tensors {
		t := &h.Tensors[i]
		switch {
		case t.Offset < end:
			return invalid("tensor %.200q overlaps tensor %.200q", t.Name, h.Tensors[i-1].Name)
		case t.Offset > end:
			return invalid("%d bytes before tensor %.200q belong to no tensor", t.Offset-end, t.Name)
		}
		if err := t.checkSize(); err != nil {
			return err
		}
		end += t.Size
		t.Offset += h.DataOffset
	}
	switch have := size - h.DataOffset; {
	case end > have:
		return truncated("the header describes %d bytes of data, but only %d follow", end, have)
	case end < have && !allowTrailing:
		return invalid("%d bytes follow the last tensor", have-end)
	}
	return nil
}

// setRange records data_offsets. An impossible range is marked by a negative
// size and refused only in place, because a later entry may still replace it.
func (t *Tensor) setRange(begin, end uint64) {
	if begin > end || end > math.MaxInt64-8-maxHeader {
		t.Offset, t.Size = 0, -1
		return
	}
	t.Offset, t.Size = int64(begin), int64(end-begin)
}

// formatError keeps the sentinels' words out of messages that say more.
type formatError struct {
	msg       string
	truncated bool
}

func (e *formatError) Error() string { return e.msg }

func (e *formatError) Is(target error) bool {
	return target == ErrFormat || e.truncated && target == ErrTruncated
}

func invalid(format string, args ...any) error {
	return &formatError{msg: fmt.Sprintf(format, args...)}
}

func truncated(format string, args ...any) error {
	return &formatError{msg: "truncated: " + fmt.Sprintf(format, args...), truncated: true}
}
