// Package wire is the framing of the sync protocol. A request and its reply are
// each a run of frames, whatever carries them. docs/protocol.md specifies both.
package wire

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"

	"mstore/internal/lib/fault"
	"mstore/merkle"
)

// Version numbers the protocol.
const Version = 1

// A frame is its kind, the length of its body as a varint, and the body.
const (
	frameMessage = 'M'
	frameData    = 'D'
	frameError   = 'E' // takes the place of the rest of a run
	frameAlive   = 'A' // the peer is still at work
	frameEnd     = 'Z'
)

// MaxMessage bounds a message, before and after compression. It is enough for
// the tree of a million tensors.
const MaxMessage = 256 << 20

// maxData is enough for a chunk and its factors.
const maxData = 2*merkle.MaxChunkSize + 4096

// ErrBroken marks a failure that may pass: the link broke, stalled or garbled
// what it carried. Such errors are also fault.ErrUnreachable.
var ErrBroken = errors.New("the connection failed")

// Broken returns an ErrBroken with the given cause.
func Broken(cause error) error {
	if errors.Is(cause, ErrBroken) {
		return cause
	}
	return fault.Errorf(fault.ErrUnreachable, "%w: %w", ErrBroken, cause)
}

// A Writer writes one run of frames. It is safe for concurrent use.
type Writer struct {
	mu  sync.Mutex
	out *bufio.Writer
}

// NewWriter writes frames to w.
func NewWriter(w io.Writer) *Writer { return &Writer{out: bufio.NewWriterSize(w, 64<<10)} }

func (w *Writer) frame(kind byte, head, body []byte) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	// A bufio.Writer repeats its first error, so only the last is looked at.
	_, _ = w.out.Write(binary.AppendUvarint([]byte{kind}, uint64(len(head)+len(body))))
	_, _ = w.out.Write(head)
	_, err := w.out.Write(body)
	if err == nil && kind != frameMessage && kind != frameData {
		err = w.out.Flush()
	}
	if err != nil {
		return Broken(err)
	}
	return nil
}

// Data writes head and body as one data frame. It has no checksum: chunks carry their IDs.
func (w *Writer) Data(head, body []byte) error { return w.frame(frameData, head, body) }

// End finishes the run.
func (w *Writer) End() error { return w.frame(frameEnd, nil, nil) }

// A Reader reads one run of frames.
type Reader struct {
	in    byteReader
	body  bytes.Buffer
	ended bool
}

// NewReader reads frames from r, which should be buffered. It never reads past the end of the run.
func NewReader(r io.Reader) *Reader { return &Reader{in: byteReader{r}} }

type byteReader struct{ io.Reader }

func (r byteReader) ReadByte() (byte, error) {
	var b [1]byte
	_, err := io.ReadFull(r.Reader, b[:])
	return b[0], err
}

// next returns a message or data frame, or io.EOF at the end of the run. The
// body lasts until the next call.
func (r *Reader) next() (kind byte, body []byte, err error) {
	for !r.ended {
		if kind, err = r.readFrame(); errors.Is(err, io.EOF) {
			return 0, nil, Broken(io.ErrUnexpectedEOF)
		} else if err != nil {
			return 0, nil, Broken(err)
		}
		switch kind {
		case frameEnd:
			r.ended = true
		case frameError:
			r.ended = true
			return 0, nil, decodeError(r.body.Bytes())
		case frameMessage, frameData:
			return kind, r.body.Bytes(), nil
		}
	}
	return 0, nil, io.EOF
}

func (r *Reader) readFrame() (kind byte, err error) {
	if kind, err = r.in.ReadByte(); err != nil {
		return 0, err
	}
	var limit uint64
	switch kind {
	case frameMessage:
		limit = MaxMessage
	case frameData, frameError:
		limit = maxData
	case frameAlive, frameEnd:
	default:
		return 0, errors.New("what arrived is not mstore's protocol")
	}
	n, err := binary.ReadUvarint(r.in)
	if err != nil {
		return 0, err
	}
	if n > limit {
		return 0, fmt.Errorf("a frame claims %d bytes, and the limit is %d", n, limit)
	}
	// The buffer grows with what arrives, not with what is claimed.
	r.body.Reset()
	_, err = io.CopyN(&r.body, r.in, int64(n))
	return kind, err
}

// Data returns the next data frame, which lasts until the next call, or io.EOF at the end of the run.
func (r *Reader) Data() ([]byte, error) {
	kind, body, err := r.next()
	if err == nil && kind != frameData {
		return nil, Broken(errors.New("a message arrived in place of data"))
	}
	return body, err
}

// Drain reads to the end of the run. It skips frames that a later version may have added.
func (r *Reader) Drain() error {
	for {
		if _, _, err := r.next(); err == io.EOF { //nolint:errorlint // a wrapped EOF is a broken link
			return nil
		} else if err != nil {
			return err
		}
	}
}
