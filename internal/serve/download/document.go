package download

import (
	"io"
	"net/http"

	"mstore/internal/repo"
	"mstore/internal/serve/httpd"
	"mstore/merkle"
)

// Document is [Sender.File] for bytes that write makes, whose SHA-256 and size are known.
// It keeps a Content-Type that the caller has set.
func (s *Sender) Document(w http.ResponseWriter, r *http.Request, sum merkle.ID, size int64, write func(io.Writer) error) error {
	head := responseHeadFor(r, repo.File{Size: size}, sum.String())
	if own := w.Header().Get("Content-Type"); own != "" && head.status < http.StatusBadRequest {
		head.header.Set("Content-Type", own)
	}
	if head.offset == head.end {
		head.writeTo(w)
		return nil
	}
	out := &reply{sender: s, w: w, head: head, buf: s.takeBuffer()}
	defer s.giveBack(out.buf)
	err := write(&window{out, head.offset, head.end})
	switch {
	case err == nil:
		out.flush()
	case out.started:
		httpd.Failed(r, err) // the body falls short of its Content-Length, and net/http closes the connection
	default:
		return err
	}
	return nil
}

// A window passes on the bytes from start up to end, which count from the next that is written.
type window struct {
	w          io.Writer
	start, end int64
}

func (w *window) Write(p []byte) (int, error) {
	size := int64(len(p))
	_, err := w.w.Write(p[min(max(w.start, 0), size):min(max(w.end, 0), size)])
	w.start, w.end = w.start-size, w.end-size
	return len(p), err
}
