package hubapi

import (
	"encoding/json"
	"net/http"
	"strconv"
	"time"

	"mstore/internal/net/link"
	"mstore/internal/serve/httpd"
)

// withSendBuffer lends use the only memory that a request holds while its client is slow.
func (c *request) withSendBuffer(use func(buf []byte) error) error {
	buf, err := c.memory.sends.Take(c.r.Context(), sendBufferSize)
	if err != nil {
		return err
	}
	defer c.memory.sends.GiveBack(buf)
	return use(*buf)
}

// send writes a send buffer. It drops a client that takes nothing for a minute, or
// for socketTurn if others wait for such a buffer.
func (c *request) send(data []byte) error {
	// Only a closed connection refuses a deadline.
	_ = http.NewResponseController(c.w).SetWriteDeadline(time.Now().Add(link.DefaultStall))
	cancel := c.memory.sends.endTurnAfter(socketTurn, c.dropClient)
	defer cancel()
	_, err := c.w.Write(data)
	return err
}

// dropClient makes the reads and writes of the request fail, even one that is in progress.
func (c *request) dropClient() {
	control, past := http.NewResponseController(c.w), time.Unix(1, 0)
	_ = control.SetReadDeadline(past)
	_ = control.SetWriteDeadline(past)
}

// A jsonReply is sent while it is made, so that a long listing takes one send buffer.
type jsonReply struct {
	*request
	buf        *[]byte // nil while there is nothing to send
	filled     int
	started    bool
	needsComma bool
	err        error // of sending; it makes further writes do nothing
}

// replyJSON sends what write makes. If write fails before anything is sent, the client gets
// its error. After that, the connection is broken, so that no client takes a part for the whole.
func (c *request) replyJSON(write func(*jsonReply) error) error {
	out := &jsonReply{request: c}
	defer out.giveBack()
	c.w.Header().Set("Content-Type", "application/json")
	err := write(out)
	switch {
	case err != nil && !out.started:
		return err
	case err != nil:
		httpd.Failed(c.r, err)
		c.dropClient()
		return nil
	case out.err != nil && !out.started:
		return out.err
	case !out.started:
		c.w.Header().Set("Content-Length", strconv.Itoa(out.filled))
	}
	out.flush()
	return nil
}

// replyList sends the items that list adds. add reports whether the client still reads.
func replyList[T any](c *request, list func(add func(T) bool) error) error {
	return c.replyJSON(func(out *jsonReply) error {
		out.text("[")
		if err := list(func(item T) bool { return writeItem(out, item) }); err != nil {
			return err
		}
		out.text("]")
		return nil
	})
}

// writeItem writes the next item of a list, and reports whether the client still reads.
func writeItem[T any](out *jsonReply, item T) bool {
	data, _ := json.Marshal(item) // items hold only strings and integers
	if out.needsComma {
		out.text(",")
	}
	out.text(string(data))
	out.needsComma = true
	return out.err == nil
}

// text writes JSON as it is.
func (out *jsonReply) text(s string) {
	out.needsComma = false
	for len(s) > 0 && out.err == nil {
		if out.buf == nil {
			out.buf, out.err = out.memory.sends.Take(out.r.Context(), sendBufferSize)
			continue
		}
		n := copy((*out.buf)[out.filled:], s)
		out.filled, s = out.filled+n, s[n:]
		if out.filled == len(*out.buf) {
			out.flush()
		}
	}
}

func (out *jsonReply) flush() {
	if out.buf != nil {
		out.started = true
		out.err = out.send((*out.buf)[:out.filled])
	}
	out.giveBack()
}

func (out *jsonReply) giveBack() {
	if out.buf != nil {
		out.memory.sends.GiveBack(out.buf)
	}
	out.buf, out.filled = nil, 0
}
