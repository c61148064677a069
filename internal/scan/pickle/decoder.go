package pickle

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
)

// The limits leave room for a state_dict of 250,000 tensors, each of which
// takes about 31 opcodes and 7 containers.
const (
	maxString     = 8192 // bytes kept of a string
	maxBytes      = 256 << 20
	maxOpcodes    = 1 << 24
	maxContainers = 1 << 21
	maxStack      = 1 << 20 // values and marks together
	maxMemo       = 1 << 22
)

// Errors that match none of these came from the reader.
var (
	ErrTruncated = errors.New("the pickle ends early")
	ErrFormat    = errors.New("unreadable pickle")
	ErrLimit     = errors.New("the pickle is too large")
)

// Pickle is one decoded pickle.
type Pickle struct {
	Root       Value
	Persistent []*Persistent // every one that was made, in order
}

// Decoder reads pickles of protocols 1 to 5 that lie end to end. Time and
// memory are linear in the bytes read, and bounded for each pickle.
type Decoder struct {
	r         *bufio.Reader
	pos, size int64
	limit     int64 // the position that the current pickle must not pass
	err       error // sticks; reads then return nothing
}

// NewDecoder returns a Decoder of the size bytes that r holds. It reads ahead.
func NewDecoder(r io.Reader, size int64) *Decoder {
	return &Decoder{r: bufio.NewReaderSize(r, int(min(max(size, 0), 64<<10))), size: max(size, 0)}
}

// Offset returns the number of bytes in the pickles decoded so far.
func (d *Decoder) Offset() int64 { return d.pos }

// Decode reads the next pickle.
func (d *Decoder) Decode() (Pickle, error) {
	d.limit = d.pos + maxBytes
	m := machine{Decoder: d}
	for d.err == nil {
		op := byte(d.uint(1))
		m.opcodes++
		if m.opcodes > maxOpcodes {
			d.fail(ErrLimit, "over %d opcodes", maxOpcodes)
		}
		if op != opStop {
			m.step(op)
		} else if root := m.pop(); d.err == nil {
			return Pickle{Root: root, Persistent: m.persistent}, nil
		}
	}
	return Pickle{}, d.err
}

func (d *Decoder) fail(class error, format string, args ...any) {
	if d.err == nil {
		d.err = fmt.Errorf("%w: %s", class, fmt.Sprintf(format, args...))
	}
}

// read consumes n bytes and returns the first maxString of them, valid until
// the next read.
func (d *Decoder) read(n uint64) []byte {
	switch {
	case d.err != nil:
	case n > uint64(d.size-d.pos):
		d.fail(ErrTruncated, "at byte %d", d.size)
	case n > uint64(d.limit-d.pos):
		d.fail(ErrLimit, "over %d bytes", maxBytes)
	}
	if d.err != nil {
		return nil
	}
	var b []byte
	b, d.err = d.r.Peek(int(min(n, maxString)))
	if d.err != nil {
		return nil
	}
	if n > maxString {
		b = bytes.Clone(b) // skipping the rest refills the buffer
	}
	_, d.err = d.r.Discard(int(n))
	d.pos += int64(n)
	return b
}

// uint reads a little-endian integer of width bytes.
func (d *Decoder) uint(width uint64) (n uint64) {
	for i, b := range d.read(width) {
		n |= uint64(b) << (8 * i)
	}
	return n
}

// counted reads bytes that follow their count, an integer of width bytes.
func (d *Decoder) counted(width uint64) []byte { return d.read(d.uint(width)) }

func (d *Decoder) line() string {
	var line []byte
	for c := d.uint(1); c != '\n' && d.err == nil; c = d.uint(1) {
		line = append(line, byte(c))
		if len(line) > maxString {
			d.fail(ErrLimit, "a line of over %d bytes", maxString)
		}
	}
	return string(line)
}
