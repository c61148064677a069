// Package cursor reads a file forwards in small steps, and seeks over what nobody asks for.
package cursor

import (
	"bufio"
	"errors"
	"io"
)

// MaxPeek is the most that can be looked at in one step.
const MaxPeek = 16 << 10

// ErrShort means that the file ends before the bytes that were asked for.
var ErrShort = errors.New("it is cut short")

// A Cursor is a position in a file.
type Cursor struct {
	file     *io.SectionReader
	buffered *bufio.Reader
	pos      int64
}

// New returns a Cursor at the start of the file of the given size in r.
func New(r io.ReaderAt, size int64) *Cursor {
	file := io.NewSectionReader(r, 0, size)
	return &Cursor{file: file, buffered: bufio.NewReaderSize(file, MaxPeek)}
}

// Pos returns the offset of the next byte.
func (c *Cursor) Pos() int64 { return c.pos }

// Size returns the file's size.
func (c *Cursor) Size() int64 { return c.file.Size() }

// Left returns how many bytes follow.
func (c *Cursor) Left() int64 { return c.Size() - c.pos }

// Peek returns the next n bytes, at most MaxPeek. They are valid until the next call.
func (c *Cursor) Peek(n int) ([]byte, error) {
	if int64(n) > c.Left() {
		return nil, ErrShort
	}
	return c.buffered.Peek(n)
}

// Next is Peek, and moves past the bytes.
func (c *Cursor) Next(n int) ([]byte, error) {
	data, err := c.Peek(n)
	if err != nil {
		return nil, err
	}
	return data, c.Skip(uint64(n))
}

// Skip moves past n bytes.
func (c *Cursor) Skip(n uint64) (err error) {
	if n > uint64(c.Left()) {
		return ErrShort
	}
	c.pos += int64(n)
	if n <= uint64(c.buffered.Buffered()) {
		_, err = c.buffered.Discard(int(n))
		return err
	}
	_, err = c.file.Seek(c.pos, io.SeekStart)
	c.buffered.Reset(c.file)
	return err
}

// SkipTo moves forwards to an offset.
func (c *Cursor) SkipTo(pos int64) error { return c.Skip(uint64(pos - c.pos)) }
