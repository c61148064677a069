package bridge

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// Protocol is the version of docs/python-protocol.md that this package speaks.
const Protocol = 1

// A frame is the lengths of its two parts, a header in JSON, and a payload.
const (
	lengthsSize = 8
	maxHeader   = 128 << 20
	maxPayload  = 16 << 20
)

var errFrame = errors.New("malformed frame")

// A request is a frame from the parent.
type request struct {
	ID   uint64          `json:"id"`
	Op   string          `json:"op"`
	Args json.RawMessage `json:"args"`

	payload []byte
}

// A reply is a frame to the parent. Each request gets any number with Progress, and then one without.
type reply struct {
	ID       uint64    `json:"id"`
	Progress *progress `json:"progress,omitempty"`
	Result   any       `json:"result,omitempty"`
	Error    any       `json:"error,omitempty"`
}

type progress struct {
	Phase string `json:"phase"`
	Done  int64  `json:"done"`
	Total int64  `json:"total"`
}

// readRequest returns io.EOF if the stream ends between two frames.
func readRequest(r io.Reader) (*request, error) {
	var lengths [lengthsSize]byte
	if _, err := io.ReadFull(r, lengths[:]); err != nil {
		return nil, err
	}
	headerSize, payloadSize := binary.LittleEndian.Uint32(lengths[:]), binary.LittleEndian.Uint32(lengths[4:])
	if headerSize > maxHeader || payloadSize > maxPayload {
		return nil, fmt.Errorf("%w: it claims a header of %d bytes and a payload of %d", errFrame, headerSize, payloadSize)
	}
	var header bytes.Buffer // which grows only as bytes arrive
	if _, err := io.CopyN(&header, r, int64(headerSize)); err != nil {
		return nil, cutShort(err)
	}
	req := new(request)
	if err := json.Unmarshal(header.Bytes(), req); err != nil {
		return nil, fmt.Errorf("%w: %w", errFrame, err)
	}
	req.payload = make([]byte, payloadSize)
	if _, err := io.ReadFull(r, req.payload); err != nil {
		return nil, cutShort(err)
	}
	return req, nil
}

func cutShort(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

func writeFrame(w io.Writer, header any, payload []byte) error {
	text, err := json.Marshal(header)
	if err != nil {
		return err
	}
	start := binary.LittleEndian.AppendUint32(nil, uint32(len(text)))
	start = binary.LittleEndian.AppendUint32(start, uint32(len(payload)))
	if _, err := w.Write(append(start, text...)); err != nil || len(payload) == 0 {
		return err
	}
	_, err = w.Write(payload)
	return err
}
