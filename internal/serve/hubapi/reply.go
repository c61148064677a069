package hubapi

import (
	"encoding/json"
	"io"
)

// A jsonReply is sent while it is made.
type jsonReply struct {
	body       io.Writer
	needsComma bool
	err        error // of sending
}

// replyJSON sends what write makes, as [download.Sender.Reply] does.
func (c *request) replyJSON(write func(*jsonReply) error) error {
	c.w.Header().Set("Content-Type", "application/json")
	return c.sender.Reply(c.w, c.r, func(body io.Writer) error { return write(&jsonReply{body: body}) })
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
	_, out.err = io.WriteString(out.body, s)
}
