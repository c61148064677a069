// Package gguf locates the tensors in a GGUF file of version 2 or 3, in either
// byte order. It skips the metadata, apart from the alignment.
package gguf

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"math/bits"
	"slices"

	"mstore/internal/chunk/ggml"
)

const (
	maxHeader  = 256 << 20 // large vocabularies take about 15 MB
	maxTensors = 1 << 20
	maxName    = 4096
	maxRank    = 64
	maxNesting = 16

	alignmentKey     = "general.alignment"
	defaultAlignment = 32
)

// Errors that match none of these came from the reader.
var (
	ErrTruncated   = errors.New("truncated")
	ErrFormat      = errors.New("bad GGUF header")
	ErrUnsupported = errors.New("unsupported GGUF file") // perhaps sound, but beyond a limit or of another version
)

// Tensor locates one tensor.
type Tensor struct {
	Name         string   // unique, but not checked to be UTF-8
	DType        string   // "GGML_<id>" when unknown; ends in "_BE" in a big-endian file, but for I8
	Shape        []uint64 // slowest-varying first: the reverse of the file's order
	Offset, Size int64    // in the file
}

// HasMagic reports whether a file that starts with head is GGUF of any
// version, as opposed to text that starts with that word.
func HasMagic(head []byte) bool {
	order, _ := sniff(head)
	return order != nil
}

func sniff(head []byte) (binary.ByteOrder, uint32) {
	if len(head) >= 8 && bytes.HasPrefix(head, []byte("GGUF")) {
		for _, order := range []binary.ByteOrder{binary.LittleEndian, binary.BigEndian} {
			version := order.Uint32(head[4:])
			if 0 < version && version < 256 {
				return order, version
			}
		}
	}
	return nil, 0
}

// Read returns the tensors of the file of the given size that r holds, ordered
// by offset, size and name. They lie inside the file and do not overlap.
func Read(r io.ReaderAt, size int64) ([]Tensor, error) {
	records, data, alignment, err := readHeader(r, size)
	if err != nil {
		return nil, err
	}
	tensors, err := place(records, data, uint64(size))
	if err != nil && usesOtherType42(records, data, alignment, uint64(size)) {
		return nil, errOtherType42
	}
	return tensors, err
}

// Alignment returns where the file's data starts, and what its tensors are aligned to.
func Alignment(r io.ReaderAt, size int64) (data, alignment int64, err error) {
	_, start, align, err := readHeader(r, size)
	return int64(start), int64(align), err
}

func readHeader(r io.ReaderAt, size int64) (records []record, data, alignment uint64, err error) {
	d := &decoder{r: bufio.NewReaderSize(io.NewSectionReader(r, 0, size), 64<<10), size: uint64(max(size, 0))}
	var version uint32
	d.order, version = sniff(d.take(8))
	switch {
	case d.err != nil:
		return nil, 0, 0, d.err
	case d.order == nil:
		return nil, 0, 0, fmt.Errorf("%w: no magic number", ErrFormat)
	case version != 2 && version != 3:
		return nil, 0, 0, fmt.Errorf("%w: version %d", ErrUnsupported, version)
	}
	tensors := d.uint64()
	alignment = d.metadata(d.uint64())
	records = d.records(tensors)
	if d.err != nil {
		return nil, 0, 0, d.err
	}
	return records, (d.pos + alignment - 1) / alignment * alignment, alignment, nil
}

// record is a tensor as the header gives it.
type record struct {
	Tensor
	start  uint64 // from the start of the data
	length uint64 // or unknownLength
}

const unknownLength = math.MaxUint64

func (d *decoder) records(count uint64) []record {
	const smallest = 8 + 4 + 4 + 8
	d.need(count, smallest)
	if count > maxTensors {
		d.fail(ErrUnsupported, "over %d tensors", maxTensors)
	}
	var records []record
	seen := make(map[string]bool)
	for ; count > 0 && d.err == nil; count-- {
		rec := d.record()
		if seen[rec.Name] {
			d.fail(ErrFormat, "tensor %.200q is given twice", rec.Name)
		}
		seen[rec.Name] = true
		records = append(records, rec)
	}
	return records
}

func (d *decoder) record() (rec record) {
	n := d.uint64()
	d.need(n, 1)
	if n > maxName {
		d.fail(ErrUnsupported, "a tensor name of over %d bytes", maxName)
	}
	rec.Name = string(d.take(n))
	rank := uint64(d.uint32())
	d.need(rank, 8)
	if rank > maxRank {
		d.fail(ErrUnsupported, "tensor %.200q has over %d dimensions", rec.Name, maxRank)
	}
	if d.err != nil {
		return rec
	}
	rec.Shape = make([]uint64, rank)
	for i := range slices.Backward(rec.Shape) {
		rec.Shape[i] = d.uint64()
	}
	kind := ggml.ByID(d.uint32())
	rec.start = d.uint64()
	rec.DType = kind.Name
	if d.order == binary.BigEndian && kind.Bytes != 1 {
		rec.DType += "_BE"
	}
	var ok bool
	rec.length, ok = byteLength(kind, rec.Shape)
	if !ok {
		d.fail(ErrFormat, "tensor %.200q has the shape %v, impossible for %s", rec.Name, rec.Shape, kind.Name)
	}
	return rec
}

// byteLength returns the bytes that a tensor takes, if its rows are whole blocks
// and neither its elements nor its bytes reach 2^63.
func byteLength(t ggml.Type, shape []uint64) (uint64, bool) {
	if slices.Contains(shape, 0) {
		return 0, true
	}
	count, row := uint64(1), uint64(1)
	for _, row = range shape {
		var carry uint64
		carry, count = bits.Mul64(count, row)
		if carry != 0 || count > math.MaxInt64 {
			return 0, false
		}
	}
	if t.Elements == 0 {
		return unknownLength, true
	}
	carry, length := bits.Mul64(count/uint64(t.Elements), uint64(t.Bytes))
	return length, row%uint64(t.Elements) == 0 && carry == 0 && length <= math.MaxInt64
}

// place turns records into ranges of the file, whose data starts at data. A
// tensor of unknown type reaches to the next tensor or the end of the file.
func place(records []record, data, size uint64) ([]Tensor, error) {
	slices.SortFunc(records, func(a, b record) int {
		return cmp.Or(cmp.Compare(a.start, b.start), cmp.Compare(a.length, b.length), cmp.Compare(a.Name, b.Name))
	})
	tensors := make([]Tensor, len(records))
	have := size - min(data, size)
	var end uint64
	for i, rec := range records {
		if rec.start < end {
			return nil, fmt.Errorf("%w: tensor %.200q overlaps tensor %.200q", ErrFormat, rec.Name, records[i-1].Name)
		}
		if rec.length == unknownLength {
			next := have
			if i+1 < len(records) {
				next = records[i+1].start
			}
			rec.length = max(next-min(rec.start, next), 1)
		}
		if data > size || rec.start > have || rec.length > have-rec.start {
			return nil, fmt.Errorf("%w: the file ends at byte %d, before tensor %.200q does", ErrTruncated, size, rec.Name)
		}
		end = rec.start + rec.length
		rec.Offset, rec.Size = int64(data+rec.start), int64(rec.length)
		tensors[i] = rec.Tensor
	}
	return tensors, nil
}
