package download

import (
	"context"
	"io"
	"net/http"
	"time"

	"mstore/internal/repo"
	"mstore/internal/serve/httpd"
)

// An Arrival is a file that the server is itself receiving, and can check only once it is whole.
type Arrival interface {
	io.ReaderAt
	// Progress returns how many bytes can be read, and whether the file has passed
	// its check. Until it has, or there is an error, changed is closed at the next change.
	Progress() (arrived int64, checked bool, changed <-chan struct{}, err error)
}

// The end of a reply waits for the check. When the reply is for a range, that can take much longer than its
// client waits in silence. So the bytes that are held back, but for the last, go one by one as signs of life.
const (
	heldBack  = 4 << 10
	lifeSigns = 3 * time.Second
)

// Head answers a HEAD as [Sender.FileWithETag] would. It takes only the path and the size from f.
func Head(w http.ResponseWriter, r *http.Request, f repo.File, etag string) {
	responseHeadFor(r, f, etag).writeTo(w)
}

// Arriving is [Sender.FileWithETag] for an Arrival, whose path and size f has. Its bytes are
// sent as they come, but no reply is complete before the whole file has passed its check.
func (s *Sender) Arriving(w http.ResponseWriter, r *http.Request, a Arrival, f repo.File, etag string) error {
	head := responseHeadFor(r, f, etag)
	if head.offset == head.end {
		head.writeTo(w)
		return nil
	}
	// A small file's client gets a proper error if it fails.
	waitsForCheck := f.Size <= smallFileSize
	buf := s.takeBuffer()
	defer s.giveBack(buf)
	for at := head.offset; at < head.end; {
		until, err := sendableUpTo(r.Context(), a, at, head.end, waitsForCheck)
		for err == nil && at < until {
			piece := buf[:min(sendBufferSize, until-at)]
			if _, err = a.ReadAt(piece, at); err != nil {
				break
			}
			if at == head.offset {
				head.writeTo(w)
			}
			at += int64(len(piece))
			err = s.send(w, piece)
		}
		if err == nil && at < head.end {
			err = http.NewResponseController(w).Flush()
		}
		if err != nil && at == head.offset {
			return err
		} else if err != nil {
			httpd.Failed(r, err) // the body falls short of its Content-Length, and net/http closes the connection
			return nil
		}
	}
	return nil
}

// sendableUpTo waits until some of the bytes from at up to end may be sent.
func sendableUpTo(ctx context.Context, a Arrival, at, end int64, waitsForCheck bool) (int64, error) {
	for silence := time.After(lifeSigns); ; {
		arrived, checked, changed, err := a.Progress()
		var due <-chan time.Time
		switch {
		case err != nil || checked:
			return end, err
		case waitsForCheck:
		case at < min(arrived, end-heldBack):
			return min(arrived, end-heldBack), nil
		case at < min(arrived, end-1):
			due = silence
		}
		select {
		case <-changed:
		case <-due:
			return at + 1, nil
		case <-ctx.Done():
			return at, context.Cause(ctx)
		}
	}
}
