package container

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
)

// reader is the first size bytes of an open input. It remembers its first
// failure, which then overrides whatever a parser concluded: a disk error must
// never pass for a fact about content, or it would change a root.
type reader struct {
	ctx  context.Context
	r    io.ReaderAt
	size int64
	err  error

	requested  int64       // bytes so far
	largeParse *sync.Mutex // held from when requested passes smallParse
}

// count waits, if these n bytes make the parse a large one, until no other is running.
func (r *reader) count(n int) {
	wasSmall := r.requested <= smallParse
	r.requested += int64(n)
	if wasSmall && r.requested > smallParse {
		r.largeParse.Lock()
	}
}

// release ends the parse.
func (r *reader) release() {
	if r.requested > smallParse {
		r.largeParse.Unlock()
	}
}

func (r *reader) ReadAt(p []byte, off int64) (int, error) {
	if r.err == nil {
		r.err = r.ctx.Err()
	}
	if r.err != nil {
		return 0, r.err
	}
	if off < 0 || off >= r.size {
		return 0, io.EOF
	}
	want := int(min(int64(len(p)), r.size-off))
	r.count(want)
	n, err := r.r.ReadAt(p[:want], off)
	switch {
	case n == len(p):
		return n, nil
	case n == want:
		return n, io.EOF
	case err == nil || errors.Is(err, io.EOF):
		err = fmt.Errorf("the file shrank from %d bytes while it was read: %w", r.size, io.ErrUnexpectedEOF)
	}
	r.err = err
	return n, err
}

// head returns the file's first kibibyte, or less of a shorter file.
func (r *reader) head() []byte {
	buf := make([]byte, min(r.size, 1024))
	n, _ := r.ReadAt(buf, 0) // a failure is kept in r.err
	return buf[:n]
}

// zeros reports whether n bytes at off are all zero, reading no further than
// the block with the first byte that is not.
func (r *reader) zeros(off, n int64) bool {
	var buf []byte
	for block := int64(4 << 10); n > 0; block = min(4*block, 1<<20) {
		step := min(block, n)
		if int64(len(buf)) < step {
			buf = make([]byte, step)
		}
		_, err := r.ReadAt(buf[:step], off)
		if err != nil || bytes.Count(buf[:step], []byte{0}) != int(step) {
			return false
		}
		off, n = off+step, n-step
	}
	return true
}
