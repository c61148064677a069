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

	"mstore/internal/lib/budget"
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
	frameBusy    = 'B' // the request waits for room; only for a client that has stated its timeout
	frameEnd     = 'Z'
)

// MaxMessage bounds a message, before and after compression. It is enough for
// the tree of a million tensors.
const MaxMessage = 256 << 20

// maxData is enough for a chunk and its recipe.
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
	_, _ = w.out.Write(frameHead(kind, len(head)+len(body)))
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

func frameHead(kind byte, size int) []byte { return binary.AppendUvarint([]byte{kind}, uint64(size)) }

// Data writes head and body as one data frame. It has no checksum: chunks carry their IDs.
func (w *Writer) Data(head, body []byte) error { return w.frame(frameData, head, body) }

// DataInPieces writes a data frame of size bytes, which fill copies into the Writer's own buffer a piece
// at a time. So the caller need not hold them while the peer is slow. If fill fails, zeros
// complete the frame, so that an error can follow it.
func (w *Writer) DataInPieces(size int, fill func(piece []byte, offset int) error) (failure error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	_, _ = w.out.Write(frameHead(frameData, size))
	for offset := 0; offset < size; {
		piece := w.out.AvailableBuffer()[:min(w.out.Available(), size-offset)]
		if failure == nil {
			failure = fill(piece, offset)
		}
		if failure != nil {
			clear(piece)
		}
		_, err := w.out.Write(piece)
		if err == nil && w.out.Available() == 0 {
			err = w.out.Flush()
		}
		if err != nil {
			return Broken(err)
		}
		offset += len(piece)
	}
	return failure
}

// End finishes the run.
func (w *Writer) End() error { return w.frame(frameEnd, nil, nil) }

// A Reader reads one run of frames.
type Reader struct {
	in    byteReader
	body  bytes.Buffer
	ended bool

	lease *budget.Lease // nil unless memory is rationed
	paid  int64         // the length of body that the lease covers
	atEnd func()        // or nil

	onBusy func() // or nil
}

// OnBusy has tell called when the request is held up for lack of room.
func (r *Reader) OnBusy(tell func()) { r.onBusy = tell }

// Charge makes the Reader take memory from lease before it allocates any.
func (r *Reader) Charge(lease *budget.Lease) {
	r.lease = lease
	lease.OnLongWait(r.onBusy)
}

// end notes that nothing more will be read.
func (r *Reader) end() {
	r.ended, r.body = true, bytes.Buffer{}
	if r.atEnd != nil {
		r.atEnd()
	}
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
		if kind, err = r.readFrame(); err != nil {
			return 0, nil, err
		}
		switch kind {
		case frameEnd:
			r.end()
		case frameError:
			err := decodeError(r.body.Bytes(), r.lease)
			r.end()
			return 0, nil, err
		case frameBusy:
			if r.onBusy != nil && r.lease == nil {
				r.onBusy()
			}
		case frameMessage, frameData:
			return kind, r.body.Bytes(), nil
		}
	}
	return 0, nil, io.EOF
}

func (r *Reader) readFrame() (byte, error) {
	kind, size, err := r.readHead()
	if err != nil {
		return 0, readFailure(err)
	}
	// The buffer grows with what arrives, not with what is claimed.
	const firstStep = 4 << 10
	r.body.Reset()
	for have := int64(0); have < size; have = int64(r.body.Len()) {
		next := min(size, max(2*have, firstStep, r.paid))
		if err := r.payForBuffer(kind, next); err != nil {
			return 0, err
		}
		if _, err := io.CopyN(&r.body, r.in, next-have); err != nil {
			return 0, readFailure(err)
		}
	}
	return kind, nil
}

func readFailure(err error) error {
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return Broken(err)
}

func (r *Reader) payForBuffer(kind byte, size int64) error {
	const growth = 3 // a buffer that doubles, and the one that it is copied from
	if size <= r.paid {
		return nil
	}
	class := classOf(size)
	if kind == frameData {
		class = budget.Stream
	}
	if err := r.lease.Grow(class, growth*(size-r.paid)); err != nil {
		return err
	}
	r.paid = size
	return nil
}

// classOf keeps a message that a slow peer could take long over out of the small requests' memory.
func classOf(size int64) budget.Class {
	if size > 256<<10 {
		return budget.Large
	}
	return budget.Small
}

func (r *Reader) readHead() (kind byte, size int64, err error) {
	if kind, err = r.in.ReadByte(); err != nil {
		return 0, 0, err
	}
	var limit uint64
	switch kind {
	case frameMessage:
		limit = MaxMessage
	case frameData, frameError:
		limit = maxData
	case frameAlive, frameBusy, frameEnd:
	default:
		return 0, 0, errors.New("what arrived is not mstore's protocol")
	}
	n, err := binary.ReadUvarint(r.in)
	if err != nil {
		return 0, 0, err
	}
	if n > limit {
		return 0, 0, fmt.Errorf("a frame claims %d bytes, and the limit is %d", n, limit)
	}
	return kind, int64(n), nil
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
