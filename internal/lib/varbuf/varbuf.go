// Package varbuf reads and writes the fields of mstore's binary formats:
// bytes, varints and length-prefixed strings.
package varbuf

import (
	"encoding/binary"
	"errors"
	"fmt"
)

var errShort = errors.New("ends too soon")

// AppendString appends the length of s, then s.
func AppendString[S string | []byte](b []byte, s S) []byte {
	return append(binary.AppendUvarint(b, uint64(len(s))), s...)
}

// A Reader consumes untrusted bytes. After its first failure it returns zero
// values, so a parser reads every field and then checks End once.
type Reader struct {
	rest []byte
	err  error
}

// NewReader reads data. Slices that the Reader returns refer to it.
func NewReader(data []byte) Reader { return Reader{rest: data} }

func (r *Reader) fail(err error) {
	r.rest = nil
	if r.err == nil {
		r.err = err
	}
}

// Fixed returns the next n bytes. n is trusted: a failure yields n zeros.
func (r *Reader) Fixed(n int) []byte {
	if n > len(r.rest) {
		r.fail(errShort)
		return make([]byte, n)
	}
	b := r.rest[:n:n]
	r.rest = r.rest[n:]
	return b
}

// Byte returns the next byte.
func (r *Reader) Byte() byte { return r.Fixed(1)[0] }

// Uint returns the next varint, which must be minimal and at most limit.
func (r *Reader) Uint(limit uint64) uint64 {
	v, n := binary.Uvarint(r.rest)
	switch {
	case n <= 0:
		r.fail(errShort)
	case n > 1 && r.rest[n-1] == 0:
		r.fail(errors.New("has a padded number"))
	case v > limit:
		r.fail(fmt.Errorf("has %d where the limit is %d", v, limit))
	default:
		r.rest = r.rest[n:]
		return v
	}
	return 0
}

// String returns the next length-prefixed string, of at most limit bytes.
func (r *Reader) String(limit int) []byte {
	n := int(r.Uint(uint64(limit)))
	if n > len(r.rest) {
		r.fail(errShort)
		return nil
	}
	return r.Fixed(n)
}

// More reports whether bytes remain and nothing has failed.
func (r *Reader) More() bool { return len(r.rest) > 0 }

// End returns the first failure, or an error if bytes remain.
func (r *Reader) End() error {
	if r.More() {
		r.fail(fmt.Errorf("has %d bytes too many", len(r.rest)))
	}
	return r.err
}
