// Package download sends stored files and long replies to HTTP clients, within one budget of
// memory for all routes. It knows nothing of names or tokens: its callers say what may be sent.
package download

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"mstore/internal/chunk"
	"mstore/internal/lib/cache"
	"mstore/internal/repo"
	"mstore/internal/serve/httpd"
	"mstore/internal/source"
	"mstore/merkle"
)

// A Sender uses at most [BufferBytes] of buffers, and one scratch for each worker. A server has one.
type Sender struct {
	large, small *source.Cache // by the size of the file
	lookUps      *cache.Cache[merkle.ID, *lookUp]
	reserved     reserved
	buffers      sync.Pool    // of *[sendBufferSize]byte
	sending      atomic.Int64 // responses
	crowd        int64        // so many of them leave too few connections for others
}

// NewSender returns the Sender of a server that has so many connections.
// Stalled clients can keep about three quarters of them from others.
func NewSender(connections int) *Sender {
	return &Sender{
		large:    source.NewCache(largeChunkBytes, chunk.NewPool()),
		small:    source.NewCache(smallChunkBytes, newSmallPool()),
		lookUps:  cache.New[merkle.ID, *lookUp](lookUpBytes),
		reserved: reserved{free: semaphore.NewWeighted(MaxReserved)},
		buffers:  sync.Pool{New: func() any { return new([sendBufferSize]byte) }},
		crowd:    int64(connections) * 3 / 4,
	}
}

// File answers a GET or HEAD with a file, as an attachment whose ETag is its SHA-256. It honours
// ranges and conditions. If it returns an error, nothing has been sent, and the caller must answer.
// A later failure goes to the request's log line, and breaks the connection.
func (s *Sender) File(w http.ResponseWriter, r *http.Request, view *repo.View, f repo.File) error {
	return s.FileWithETag(w, r, view, f, f.SHA256.String())
}

// FileWithETag is [Sender.File] for a file that its clients know by another hash.
func (s *Sender) FileWithETag(w http.ResponseWriter, r *http.Request, view *repo.View, f repo.File, etag string) error {
	if asksForRange(r) {
		s.rememberLookUp(w, r, view, f, etag)
	}
	return s.sendFile(w, r, view, f, etag)
}

func (s *Sender) sendFile(w http.ResponseWriter, r *http.Request, view *repo.View, f repo.File, etag string) error {
	head := responseHeadFor(r, f, etag)
	if head.offset == head.end {
		head.writeTo(w)
		return nil
	}
	body := s.Open(r.Context(), view, f, head.offset, head.end)
	defer body.Close()
	sent, err := s.sendBody(w, head, body)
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
	chunks := s.large
	if f.Size <= smallFileSize {
		chunks = s.small
	}
	return chunks.Range(ctx, view, f.Node, offset, end)
}

// sendBody returns how many bytes it has tried to send. The head waits for the first of
// them, so that a client which comes back for a damaged chunk is told.
func (s *Sender) sendBody(w http.ResponseWriter, head *responseHead, body io.Reader) (sent int64, err error) {
	buf := s.takeBuffer()
	defer s.giveBack(buf)
	for sent < head.end-head.offset && err == nil {
		var n int
		if n, err = body.Read(buf[:]); err != nil {
			break
		}
		if sent == 0 {
			head.writeTo(w)
		}
		sent += int64(n)
		err = s.send(w, buf[:n])
	}
	return sent, err
}
