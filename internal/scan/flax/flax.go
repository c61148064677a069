// Package flax locates the arrays in a file that flax.serialization wrote: nested
// msgpack maps, with each array as an extension value.
package flax

import (
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"

	"mstore/internal/scan/array"
	"mstore/internal/scan/cursor"
)

const (
	extensionArray  = 1
	extensionScalar = 3

	maxDepth = 256
	maxDType = 64
)

// HasMagic stands in for the magic number that the format lacks. It reports whether
// a file starts with a map that is not empty, and whose first key is a string.
func HasMagic(head []byte) bool {
	if len(head) == 0 {
		return false
	}
	top, width, _ := classify(head[0])
	if top.kind != kindMap || top.n == 0 && width == 0 || len(head) < width+2 {
		return false
	}
	key, _, _ := classify(head[width+1])
	return key.kind == kindString
}

// Read returns the arrays of the file of the given size in r, in the file's order.
func Read(r io.ReaderAt, size int64) ([]array.Tensor, error) {
	w := walker{decoder: decoder{Cursor: cursor.New(r, size)}}
	if err := w.value(0); err != nil {
		return nil, err
	}
	if w.Left() > 0 {
		return nil, fmt.Errorf("%d bytes follow its one value", w.Left())
	}
	return w.list.Tensors, nil
}

type walker struct {
	decoder
	list array.List
	name []byte // of the value that is being read
}

func (w *walker) value(depth int) error {
	if depth > maxDepth {
		return fmt.Errorf("its values nest over %d deep", maxDepth)
	}
	t, err := w.token()
	switch {
	case err != nil, t.kind == kindUint:
		return err
	case t.kind == kindMap, t.kind == kindArray:
		return w.children(t, depth)
	case t.kind == kindExtension && (t.extension == extensionArray || t.extension == extensionScalar):
		return w.array(t.n)
	}
	return w.Skip(t.n)
}

func (w *walker) children(parent token, depth int) error {
	parentName := len(w.name)
	for i := range parent.n {
		w.name = w.name[:parentName]
		if depth > 0 {
			w.name = append(w.name, '.')
		}
		if parent.kind == kindArray {
			w.name = strconv.AppendUint(w.name, i, 10)
		} else if err := w.key(); err != nil {
			return err
		}
		if err := w.value(depth + 1); err != nil {
			return err
		}
	}
	return nil
}

// key appends a map's key to the name.
func (w *walker) key() error {
	t, err := w.token()
	switch {
	case err != nil:
		return err
	case t.kind == kindUint:
		w.name = strconv.AppendUint(w.name, t.n, 10)
		return nil
	case t.kind != kindString:
		return errors.New("it has a key that is neither a string nor a whole number from 0")
	case t.n > array.MaxName:
		return fmt.Errorf("it has a key of over %d bytes", array.MaxName)
	}
	text, err := w.Next(int(t.n))
	w.name = append(w.name, text...)
	return err
}

// array reads an extension value of the given size, which holds a shape, a dtype's name and the data.
func (w *walker) array(size uint64) error {
	start := w.Pos()
	if parts, err := w.expect(kindArray, 3); err != nil || parts != 3 {
		return w.malformed(err)
	}
	rank, err := w.expect(kindArray, array.MaxRank)
	if err != nil {
		return err
	}
	t := array.Tensor{Shape: make([]uint64, rank)}
	for i := range t.Shape {
		t.Shape[i], err = w.expect(kindUint, math.MaxUint64)
		if err != nil {
			return err
		}
	}
	length, err := w.expect(kindString, maxDType)
	if err != nil {
		return err
	}
	dtype, err := w.Next(int(length))
	if err != nil {
		return err
	}
	t.DType = dtypeOf(string(dtype))
	length, err = w.expect(kindBinary, size)
	if err != nil || uint64(w.Pos()-start)+length != size {
		return w.malformed(err)
	}
	t.Offset, t.Size = w.Pos(), int64(length)
	if err := w.Skip(length); err != nil {
		return err
	}
	if needed, ok := array.Size(t.DType, t.Shape); !ok || needed != t.Size {
		return nil // it stays plain bytes
	}
	t.Name = string(w.name)
	return w.list.Add(t)
}

// expect reads a token that must be of one kind, and returns its number.
func (w *walker) expect(want kind, most uint64) (uint64, error) {
	t, err := w.token()
	if err != nil || t.kind != want || t.n > most {
		return 0, w.malformed(err)
	}
	return t.n, nil
}

// malformed returns err, or else the error about an array that is not laid out as flax does it.
func (w *walker) malformed(err error) error {
	if err != nil {
		return err
	}
	return fmt.Errorf("%.200q is not an array as flax writes them", w.name)
}

// dtypeOf maps NumPy's name for a type. It returns "" for any other.
func dtypeOf(name string) string {
	for _, row := range [...][2]string{
		{"float32", "F32"}, {"bfloat16", "BF16"}, {"float16", "F16"}, {"float64", "F64"}, {"bool", "BOOL"},
		{"int8", "I8"}, {"int16", "I16"}, {"int32", "I32"}, {"int64", "I64"},
		{"uint8", "U8"}, {"uint16", "U16"}, {"uint32", "U32"}, {"uint64", "U64"},
		{"complex64", "C64"}, {"complex128", "C128"},
		{"float8_e4m3fn", "F8_E4M3"}, {"float8_e5m2", "F8_E5M2"}, {"float8_e8m0fnu", "F8_E8M0"},
		{"float8_e4m3fnuz", "F8_E4M3FNUZ"}, {"float8_e5m2fnuz", "F8_E5M2FNUZ"},
	} {
		if row[0] == name {
			return row[1]
		}
	}
	return ""
}
