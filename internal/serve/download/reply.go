package download

import (
	"context"
	"io"
	"net/http"
	"strconv"
	"time"

	"mstore/internal/net/link"
	"mstore/internal/serve/httpd"
)

// withSendBuffer lends use the only memory that a request holds while its client is slow.
func (s *Sender) withSendBuffer(ctx context.Context, use func(buf []byte) error) error {
	buf, err := s.memory.sends.Take(ctx, sendBufferSize)
	if err != nil {
		return err
	}
	defer s.memory.sends.GiveBack(buf)
	return use(*buf)
}

// send writes a send buffer. It drops a client that takes nothing for a minute, or
// for socketTurn if others wait for such a buffer.
func (s *Sender) send(w http.ResponseWriter, data []byte) error {
	// Only a closed connection refuses a deadline.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(link.DefaultStall))
	cancel := s.memory.sends.endTurnAfter(socketTurn, func() { dropClient(w) })
	defer cancel()
	_, err := w.Write(data)
	return err
}

// dropClient makes the reads and writes of a request fail, even one that is in progress.
func dropClient(w http.ResponseWriter) {
	control, past := http.NewResponseController(w), time.Unix(1, 0)
	_ = control.SetReadDeadline(past)
	_ = control.SetWriteDeadline(past)
}

// Reserve waits for n bytes, of at most [MaxReserved], in which the caller reads or parses something.
// If others wait for them, a request that has held them for two seconds is dropped.
func (s *Sender) Reserve(w http.ResponseWriter, r *http.Request, n int64) (release func(), err error) {
	if err := s.memory.reserved.reserve(r.Context(), n); err != nil {
		return nil, err
	}
	cancel := s.memory.reserved.endTurnAfter(socketTurn, func() { dropClient(w) })
	return func() {
		cancel()
		s.memory.reserved.release(n)
	}, nil
}

// Reply sends what write makes while it is made, so that a long listing takes one send buffer. If write
// fails before anything is sent, Reply returns its error, and the caller must answer. After that, the
// connection is broken, so that no client takes a part for the whole. Once one Write has failed, all do.
func (s *Sender) Reply(w http.ResponseWriter, r *http.Request, write func(body io.Writer) error) error {
	out := &reply{sender: s, w: w, ctx: r.Context()}
	defer out.giveBack()
	err := write(out)
	switch {
	case err != nil && !out.started:
		return err
	case err != nil:
		httpd.Failed(r, err)
		dropClient(w)
		return nil
	case out.err != nil && !out.started:
		return out.err
	case !out.started:
		w.Header().Set("Content-Length", strconv.Itoa(out.filled))
	}
	out.flush()
	return nil
}

type reply struct {
	sender  *Sender
	w       http.ResponseWriter
	ctx     context.Context
	buf     *[]byte // nil while there is nothing to send
	filled  int
	started bool
	err     error
}

func (out *reply) Write(p []byte) (n int, err error) {
	for n < len(p) && out.err == nil {
		if out.buf == nil {
			out.buf, out.err = out.sender.memory.sends.Take(out.ctx, sendBufferSize)
			continue
		}
		copied := copy((*out.buf)[out.filled:], p[n:])
		out.filled, n = out.filled+copied, n+copied
		if out.filled == len(*out.buf) {
			out.flush()
		}
	}
	return n, out.err
}

func (out *reply) flush() {
	if out.buf != nil {
		out.started = true
		out.err = out.sender.send(out.w, (*out.buf)[:out.filled])
	}
	out.giveBack()
}

func (out *reply) giveBack() {
	if out.buf != nil {
		out.sender.memory.sends.GiveBack(out.buf)
	}
	out.buf, out.filled = nil, 0
}
