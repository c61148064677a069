package gguf

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"math/bits"
)

// decoder reads the header's fields. Its first error sticks, and after it every
// read returns zero.
type decoder struct {
	r         *bufio.Reader
	order     binary.ByteOrder
	pos, size uint64
	err       error
}

func (d *decoder) fail(class error, format string, args ...any) {
	if d.err == nil {
		d.err = fmt.Errorf("%w: %s", class, fmt.Sprintf(format, args...))
	}
}

// need checks that the file and the header's limit leave room for count values
// of the given width, so that no count is trusted further than that.
func (d *decoder) need(count, width uint64) bool {
	switch carry, n := bits.Mul64(count, width); {
	case carry != 0 || n > d.size-d.pos:
		d.fail(ErrTruncated, "the file ends at byte %d, inside its GGUF header", d.size)
	case n > maxHeader-d.pos:
		d.fail(ErrUnsupported, "a header of over %d bytes", maxHeader)
	}
	return d.err == nil
}

// take returns the next n bytes, valid until the next read. n fits the buffer.
func (d *decoder) take(n uint64) []byte {
	if !d.need(n, 1) {
		return nil
	}
	var b []byte
	b, d.err = d.r.Peek(int(n))
	if d.err != nil {
		return nil
	}
	d.skip(n, 1)
	return b
}

func (d *decoder) skip(count, width uint64) {
	if d.need(count, width) {
		d.pos += count * width
		_, d.err = d.r.Discard(int(count * width))
	}
}

func (d *decoder) uint32() uint32 {
	if b := d.take(4); d.err == nil {
		return d.order.Uint32(b)
	}
	return 0
}

func (d *decoder) uint64() uint64 {
	if b := d.take(8); d.err == nil {
		return d.order.Uint64(b)
	}
	return 0
}

// metadata passes over count key-value pairs and returns the alignment.
func (d *decoder) metadata(count uint64) uint64 {
	const smallest = 8 + 4 + 1
	alignment := uint64(defaultAlignment)
	for d.need(count, smallest); count > 0 && d.err == nil; count-- {
		isAlignment := false
		if n := d.uint64(); n == uint64(len(alignmentKey)) {
			isAlignment = string(d.take(n)) == alignmentKey
		} else {
			d.skip(n, 1)
		}
		kind := d.uint32()
		if !isAlignment {
			d.skipValues(kind, 1, 0)
			continue
		}
		alignment = uint64(d.uint32())
		if kind != valueUint32 || alignment == 0 {
			d.fail(ErrFormat, "%s is not a positive 32-bit integer", alignmentKey)
		}
	}
	return alignment
}

// skipValues passes over count values that lie inside depth arrays.
func (d *decoder) skipValues(kind uint32, count uint64, depth int) {
	switch width := valueWidth(kind); {
	case width != 0:
		d.skip(count, width)
	case kind == valueString:
		for d.need(count, 8); count > 0 && d.err == nil; count-- {
			d.skip(d.uint64(), 1)
		}
	case kind != valueArray:
		d.fail(ErrFormat, "unknown metadata type %d", kind)
	case depth == maxNesting:
		d.fail(ErrUnsupported, "arrays nested over %d deep", maxNesting)
	default:
		for d.need(count, 4+8); count > 0 && d.err == nil; count-- {
			inner := d.uint32()
			d.skipValues(inner, d.uint64(), depth+1)
		}
	}
}
