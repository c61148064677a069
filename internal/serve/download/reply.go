package download

import (
	"io"
	"net/http"
	"strconv"
	"time"

	"mstore/internal/net/link"
	"mstore/internal/serve/httpd"
)

// takeBuffer returns the only memory that a response holds while its client is slow.
func (s *Sender) takeBuffer() *[sendBufferSize]byte {
	s.sending.Add(1)
	return s.buffers.Get().(*[sendBufferSize]byte)
}

func (s *Sender) giveBack(buf *[sendBufferSize]byte) {
	s.buffers.Put(buf)
	s.sending.Add(-1)
}

// send writes a send buffer. It drops a client that takes nothing for a minute, or for socketTurn if connections are short.
func (s *Sender) send(w http.ResponseWriter, data []byte) error {
	patience := link.DefaultStall
	if s.sending.Load() > s.crowd {
		patience = socketTurn
	}
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(patience)) // only a closed connection refuses
	_, err := w.Write(data)
	return err
}

// dropClient makes the reads and writes of a request fail, even one that is in progress.
func dropClient(w http.ResponseWriter) {
	control, past := http.NewResponseController(w), time.Unix(1, 0)
	_ = control.SetReadDeadline(past)
	_ = control.SetWriteDeadline(past)
}

// Reply sends what write makes while it is made, so that a long listing takes one send buffer. If write
// fails before anything is sent, Reply returns its error, and the caller must answer. After that, the
// connection is broken, so that no client takes a part for the whole. Once one Write has failed, all do.
func (s *Sender) Reply(w http.ResponseWriter, r *http.Request, write func(body io.Writer) error) error {
	out := &reply{sender: s, w: w, buf: s.takeBuffer()}
	defer s.giveBack(out.buf)
	err := write(out)
	switch {
	case err != nil && !out.started:
		return err
	case err != nil:
		httpd.Failed(r, err)
		dropClient(w)
		return nil
	case !out.started:
		w.Header().Set("Content-Length", strconv.Itoa(out.filled))
	}
	out.flush()
	return nil
}

type reply struct {
	sender  *Sender
	w       http.ResponseWriter
	buf     *[sendBufferSize]byte
	filled  int
	head    *responseHead // or nil for the status 200
	started bool
	err     error
}

func (out *reply) Write(p []byte) (n int, err error) {
	for n < len(p) && out.err == nil {
		copied := copy(out.buf[out.filled:], p[n:])
		out.filled, n = out.filled+copied, n+copied
		if out.filled == len(out.buf) {
			out.flush()
		}
	}
	return n, out.err
}

func (out *reply) flush() {
	if out.filled > 0 && out.err == nil {
		if !out.started && out.head != nil {
			out.head.writeTo(out.w)
		}
		out.started = true
		out.err = out.sender.send(out.w, out.buf[:out.filled])
	}
	out.filled = 0
}
