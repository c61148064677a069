package onnx

import (
	"encoding/binary"
	"fmt"
	"io"

	"mstore/internal/scan/cursor"
)

// Protobuf's wire types. The two for groups are obsolete, and ONNX has none.
const (
	wireVarint  = 0
	wireFixed64 = 1
	wireBytes   = 2
	wireFixed32 = 5
)

// A decoder reads protobuf fields from a file.
type decoder struct {
	*cursor.Cursor
	fields int // so far
}

// A field is one field of a message. One of type wireBytes has not been read yet.
type field struct {
	number, wire uint64
	value        uint64 // of a varint
	end          int64  // in the file
}

func newDecoder(r io.ReaderAt, size int64) *decoder {
	return &decoder{Cursor: cursor.New(r, size)}
}

// eachField calls visit for each field from here to end. visit may read a part of the field, or none.
func (d *decoder) eachField(end int64, visit func(field) error) error {
	for d.Pos() < end {
		f, err := d.field(end)
		if err != nil {
			return err
		}
		if err := visit(f); err != nil {
			return err
		}
		if err := d.SkipTo(f.end); err != nil {
			return err
		}
	}
	return nil
}

func (d *decoder) field(end int64) (f field, err error) {
	d.fields++
	if d.fields > maxFields {
		return f, fmt.Errorf("%w: over %d fields", ErrLimit, maxFields)
	}
	tag, err := d.varint(end)
	if err != nil {
		return f, err
	}
	f.number, f.wire = tag>>3, tag&7
	var length uint64
	switch {
	case f.number == 0:
		err = fmt.Errorf("%w: no field at byte %d", ErrFormat, d.Pos())
	case f.wire == wireVarint:
		f.value, err = d.varint(end)
	case f.wire == wireBytes:
		length, err = d.varint(end)
	case f.wire == wireFixed64:
		length = 8
	case f.wire == wireFixed32:
		length = 4
	default:
		err = fmt.Errorf("%w: wire type %d at byte %d", ErrFormat, f.wire, d.Pos())
	}
	if err == nil && length > uint64(end-d.Pos()) {
		err = d.overrun(end)
	}
	f.end = d.Pos() + int64(length)
	return f, err
}

// overrun is the error for a field that goes on beyond the end of its message.
func (d *decoder) overrun(end int64) error {
	if end == d.Size() {
		return ErrTruncated
	}
	return fmt.Errorf("%w: the field at byte %d leaves its message", ErrFormat, d.Pos())
}

func (d *decoder) varint(end int64) (uint64, error) {
	buf, err := d.Peek(int(min(binary.MaxVarintLen64, end-d.Pos())))
	if err != nil {
		return 0, err
	}
	value, n := binary.Uvarint(buf)
	if n == 0 && len(buf) < binary.MaxVarintLen64 {
		return 0, d.overrun(end)
	} else if n <= 0 {
		return 0, fmt.Errorf("%w: the number at byte %d is too long", ErrFormat, d.Pos())
	}
	return value, d.SkipTo(d.Pos() + int64(n))
}

// text returns the content of the field that has just been reached.
func (d *decoder) text(f field) (string, error) {
	if f.end-d.Pos() > maxText {
		return "", fmt.Errorf("%w: a string of over %d bytes", ErrLimit, maxText)
	}
	buf, err := d.Peek(int(f.end - d.Pos()))
	return string(buf), err
}

// pair reads one of the key-value pairs in external_data.
func (d *decoder) pair(end int64) (key, value string, err error) {
	err = d.eachField(end, func(f field) (err error) {
		switch {
		case f.wire != wireBytes:
		case f.number == pairKey:
			key, err = d.text(f)
		case f.number == pairValue:
			value, err = d.text(f)
		}
		return err
	})
	return key, value, err
}
