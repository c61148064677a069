package varbuf

import "encoding/binary"

// A Cursor reads the fields of a chunk's payload. Unlike a [Reader], it takes
// padded varints, as the payload formats allow, and never allocates.
//
// A field that is missing or out of range sets Bad and reads as its least
// value, so that a header needs only one check.
type Cursor struct {
	Rest []byte
	Bad  bool
}

// Take returns the next n bytes, or nil.
func (c *Cursor) Take(n int) []byte {
	if n > len(c.Rest) {
		c.Bad = true
		return nil
	}
	field := c.Rest[:n:n]
	c.Rest = c.Rest[n:]
	return field
}

// Byte returns the next byte.
func (c *Cursor) Byte() byte {
	if b := c.Take(1); b != nil {
		return b[0]
	}
	return 0
}

// Number reads a varint from low, which is not negative, to high.
func (c *Cursor) Number(low, high int) int {
	v, n := binary.Uvarint(c.Rest)
	if n <= 0 || high < low || v < uint64(low) || v > uint64(high) {
		c.Bad = true
		return low
	}
	c.Rest = c.Rest[n:]
	return int(v)
}

// Section reads what [AppendString] wrote. The result is Bad if c is.
func (c *Cursor) Section() Cursor {
	field := c.Take(c.Number(0, len(c.Rest)))
	return Cursor{field, c.Bad}
}
