package wire

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"sync"

	"github.com/fxamacker/cbor/v2"
	"github.com/klauspost/compress/zstd"

	"mstore/internal/lib/budget"
	"mstore/internal/lib/fault"
)

// A message's body is the length that it inflates to, or 0 if it is not
// compressed; then its CBOR; then a CRC-32 of both.
const (
	minCompressed = 128
	maxInflation  = 64 // so that a few bytes cannot claim much memory
	maxElements   = 1 << 24
	// Every entry in a long list of a request has an ID, and takes at most a few
	// times as much in memory. So beyond freeElements, a request must pay for each.
	freeElements    = 1 << 16
	bytesPerElement = 16
)

type coders struct {
	marshal cbor.EncMode
	deflate *zstd.Encoder
	inflate *zstd.Decoder
}

var loadCoders = sync.OnceValue(func() (c coders) {
	var errs [3]error
	c.marshal, errs[0] = cbor.EncOptions{Time: cbor.TimeRFC3339Nano}.EncMode()
	c.deflate, errs[1] = zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithEncoderCRC(false), zstd.WithLowerEncoderMem(true), zstd.WithWindowSize(1<<20))
	c.inflate, errs[2] = zstd.NewReader(nil, zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderMaxMemory(MaxMessage))
	if err := errors.Join(errs[:]...); err != nil {
		panic(err) // the options are constants
	}
	return c
})

// Encode returns the body of the message frame for v.
func Encode[T any](v T) ([]byte, error) {
	c := loadCoders()
	plain, err := c.marshal.Marshal(v)
	if err != nil {
		return nil, err
	}
	if len(plain) > MaxMessage-16 {
		return nil, fmt.Errorf("a message of %d bytes exceeds the protocol's limit of %d", len(plain), MaxMessage)
	}
	var body []byte
	if len(plain) >= minCompressed {
		body = c.deflate.EncodeAll(plain, binary.AppendUvarint(nil, uint64(len(plain))))
	}
	if len(body) > len(plain) || len(body)*maxInflation < len(plain) {
		body = append(append(body[:0], 0), plain...)
	}
	return binary.LittleEndian.AppendUint32(body, crc32.ChecksumIEEE(body)), nil
}

// Decode is the inverse of Encode. It ignores fields that T lacks.
func Decode[T any](body []byte) (T, error) { return decode[T](body, 1, nil) }

// decodedSize bounds what a request of this much CBOR takes once it is inflated and decoded.
func decodedSize(plain int64) int64 {
	const perByte, perFreeElement = 9, 96 // no entry of a list takes over 96 bytes
	return perByte*plain + perFreeElement*min(plain, freeElements)
}

func decode[T any](body []byte, perElement int, lease *budget.Lease) (v T, err error) {
	end := len(body) - 4
	if end < 1 || binary.LittleEndian.Uint32(body[end:]) != crc32.ChecksumIEEE(body[:end]) {
		return v, Broken(errors.New("a message fails its checksum"))
	}
	c := loadCoders()
	size, n := binary.Uvarint(body[:end])
	if n <= 0 || size > uint64(min(MaxMessage, end*maxInflation)) {
		return v, Violation("a message claims to inflate to %d bytes", size)
	}
	plain := body[n:end]
	if err := lease.Grow(budget.Small, decodedSize(max(int64(size), int64(len(plain))))); err != nil {
		return v, err
	}
	if size > 0 {
		plain, err = c.inflate.DecodeAll(plain, make([]byte, 0, size))
	}
	if err == nil {
		limits := cbor.DecOptions{MaxArrayElements: min(maxElements, freeElements+len(plain)/perElement), UTF8: cbor.UTF8DecodeInvalid}
		mode, _ := limits.DecMode() // both are within its ranges
		err = mode.Unmarshal(plain, &v)
	}
	if err != nil {
		return v, Violation("a message is malformed: %v", err)
	}
	return v, nil
}

// Violation returns the error for something that arrived intact, yet is wrong.
func Violation(format string, args ...any) error {
	return fault.Errorf(fault.ErrCorrupt, "the peer broke the protocol: "+format, args...)
}

// Send writes v as a message.
func Send[T any](w *Writer, v T) error {
	body, err := Encode(v)
	if err != nil {
		return err
	}
	return w.frame(frameMessage, nil, body)
}

// SendLast is [Send] for the end of a request that may be made again. While the
// peer takes its time to read, lease holds just the message.
func SendLast[T any](w *Writer, v T, lease *budget.Lease) error {
	body, err := Encode(v)
	if err != nil {
		return err
	}
	size := int64(cap(body))
	if err := lease.Resize(classOf(size), size); err != nil {
		return err
	}
	return w.frame(frameMessage, nil, body)
}

// Receive reads a message.
func Receive[T any](r *Reader) (T, error) { return receive[T](r, 1) }

// ReceiveRequest is Receive for a server, which a short message must not cost much memory.
func ReceiveRequest[T any](r *Reader) (T, error) { return receive[T](r, bytesPerElement) }

func receive[T any](r *Reader, perElement int) (v T, err error) {
	kind, body, err := r.next()
	if err == io.EOF || err == nil && kind != frameMessage { //nolint:errorlint // a wrapped EOF is a broken link
		return v, Broken(errors.New("a message did not arrive"))
	} else if err != nil {
		return v, err
	}
	return decode[T](body, perElement, r.lease)
}
