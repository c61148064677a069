// Package npy locates the arrays in NumPy's .npy files, and in .npz files that
// are not compressed. Headers are matched as text, and never evaluated.
package npy

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"mstore/internal/scan/array"
	"mstore/internal/scan/cursor"
)

const (
	magic     = "\x93NUMPY"
	maxHeader = 4096 // 64 dimensions of 20 digits fit easily
)

// ErrUnsupported means that an entry is no array of plain numbers, such as one of records or of pickled objects.
var ErrUnsupported = errors.New("it is not an array of plain numbers")

// header matches the header of a plain array, once its white space is gone and its quotes are single.
var header = regexp.MustCompile(`^\{'descr':'([<>|])([a-zA-Z][0-9]+)','fortran_order':(True|False),'shape':\(((?:[0-9]+L?,)*(?:[0-9]+L?)?)\),?\}$`)

// HasMagic reports whether a file that starts with head is a .npy file.
func HasMagic(head []byte) bool { return bytes.HasPrefix(head, []byte(magic)) }

// Read returns the array of a .npy file. It has no name.
func Read(r io.ReaderAt, size int64) (array.Tensor, error) {
	return readArray(cursor.New(r, size), size)
}

// readArray reads a header, and stops at the data, which must not go beyond end.
func readArray(c *cursor.Cursor, end int64) (t array.Tensor, err error) {
	text, err := readHeader(c, end)
	if err != nil {
		return t, err
	}
	fields := header.FindStringSubmatch(text)
	if fields == nil {
		return t, ErrUnsupported
	}
	order, code, fortran, dims := fields[1], fields[2], fields[3], fields[4]
	t = array.Tensor{DType: dtypeOf(code), Shape: []uint64{}, Offset: c.Pos()}
	if order == ">" && code[1:] != "1" {
		t.DType += "_BE"
	}
	for _, digits := range strings.FieldsFunc(dims, func(r rune) bool { return r == ',' || r == 'L' }) {
		dim, err := strconv.ParseUint(digits, 10, 64)
		if err != nil {
			return t, ErrUnsupported
		}
		t.Shape = append(t.Shape, dim)
	}
	if fortran == "True" {
		slices.Reverse(t.Shape) // the bytes are those of its transpose
	}
	var ok bool
	t.Size, ok = array.Size(t.DType, t.Shape)
	switch {
	case !ok:
		return t, ErrUnsupported
	case t.Size > end-t.Offset:
		return t, cursor.ErrShort
	}
	return t, nil
}

// readHeader returns the header's text in the form that the pattern expects.
func readHeader(c *cursor.Cursor, end int64) (string, error) {
	const longestPrefix = len(magic) + 2 + 4
	if end-c.Pos() < int64(longestPrefix) {
		return "", ErrUnsupported
	}
	prefix, err := c.Peek(longestPrefix)
	if err != nil {
		return "", err
	}
	version, lengthField := prefix[len(magic)], prefix[len(magic)+2:]
	start, length := longestPrefix, binary.LittleEndian.Uint32(lengthField)
	if version == 1 {
		start, length = longestPrefix-2, uint32(binary.LittleEndian.Uint16(lengthField))
	}
	switch {
	case !HasMagic(prefix) || version < 1 || version > 3 || length > maxHeader:
		return "", ErrUnsupported
	case int64(start)+int64(length) > end-c.Pos():
		return "", cursor.ErrShort
	}
	whole, err := c.Next(start + int(length))
	if err != nil {
		return "", err
	}
	text := make([]byte, 0, length)
	for _, b := range whole[start:] {
		switch b {
		case ' ', '\t', '\r', '\n':
		case '"':
			text = append(text, '\'')
		default:
			text = append(text, b)
		}
	}
	return string(text), nil
}

// dtypeOf maps a kind and a size in bytes. It returns "" for any other type.
func dtypeOf(code string) string {
	switch code {
	case "b1":
		return "BOOL"
	case "V2": // NumPy has no name for bfloat16
		return "BF16"
	case "V1", "f1": // nor for any float of 8 bits, and these do not say which it is
		return "U8"
	case "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8":
		return strings.ToUpper(code[:1]) + strconv.Itoa(8*int(code[1]-'0'))
	case "c8":
		return "C64"
	case "c16":
		return "C128"
	}
	return ""
}
