// Package download sends stored files and long replies to HTTP clients, within one budget of
// memory for all routes. It knows nothing of names or tokens: its callers say what may be sent.
package download

import (
	"context"
	"fmt"
	"io"
	"net/http"

	"mstore/internal/chunk"
	"mstore/internal/repo"
	"mstore/internal/serve/httpd"
	"mstore/internal/source"
)

// A Sender uses at most [BufferBytes] of buffers, and one scratch for each worker. A server has one.
type Sender struct {
	scratches chunk.Pool
	memory    memory
}

// NewSender returns the Sender of a server that has so many connections.
func NewSender(connections int) *Sender {
	return &Sender{chunk.NewPool(), newMemory(connections)}
}

// File answers a GET or HEAD with a file, as an attachment whose ETag is its SHA-256. It honours
// ranges and conditions. If it returns an error, nothing has been sent, and the caller must answer.
// A later failure goes to the request's log line, and breaks the connection.
func (s *Sender) File(w http.ResponseWriter, r *http.Request, view *repo.View, f repo.File) error {
	return s.FileWithETag(w, r, view, f, f.SHA256.String())
}

// FileWithETag is [Sender.File] for a file that its clients know by another hash.
func (s *Sender) FileWithETag(w http.ResponseWriter, r *http.Request, view *repo.View, f repo.File, etag string) error {
	head := responseHeadFor(r, f, etag)
	if head.offset == head.end {
		head.writeTo(w)
		return nil
	}
	body := s.Open(r.Context(), view, f, head.offset, head.end)
	defer body.Close()
	sent, err := s.sendBody(w, r, head, body)
	if err == nil {
		return nil
	}
	err = fmt.Errorf("%q: %w", f.Path, err)
	if sent == 0 {
		return err
	}
	httpd.Failed(r, err) // the body falls short of its Content-Length, and net/http closes the connection
	return nil
}

// Open reads a file from offset up to end, within the Sender's memory. The caller must close the result.
func (s *Sender) Open(ctx context.Context, view *repo.View, f repo.File, offset, end int64) io.ReadCloser {
	memory := s.memory.largeChunks
	if end-offset <= smallBodySize {
		memory = s.memory.smallChunks
	}
	reader := source.Reader{Source: view, Pool: s.scratches}
	return reader.Stream(ctx, source.Range(view, f.Node, offset, end), memory)
}

// sendBody returns how many bytes it has tried to send. The head waits for the first of
// them, so that a client which comes back for a damaged chunk is told.
func (s *Sender) sendBody(w http.ResponseWriter, r *http.Request, head *responseHead, body io.Reader) (sent int64, err error) {
	for sent < head.end-head.offset && err == nil {
		err = s.withSendBuffer(r.Context(), func(buf []byte) error {
			n, err := body.Read(buf)
			if err != nil {
				return err
			}
			if sent == 0 {
				head.writeTo(w)
			}
			sent += int64(n)
			return s.send(w, buf[:n])
		})
	}
	return sent, err
}
