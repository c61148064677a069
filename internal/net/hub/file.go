package hub

import (
	"context"
	"crypto/sha1"
	"errors"
	"fmt"
	"hash"
	"io"
	"net/http"
	"sync"
	"sync/atomic"

	"mstore/internal/lib/fault"
	"mstore/merkle"
)

const (
	gitHashSize = sha1.Size
	sha256Size  = len(merkle.ID{})
)

// Some mirrors answer a request for a range with the whole file.
const (
	rangesWork = iota + 1
	rangesIgnored
)

// A File is one file of a Snapshot. It is safe for concurrent use. What it reads
// is unchecked: that takes the whole file, some of which the caller may have already.
type File struct {
	Path string
	Size int64
	Hash string // in hex: the SHA-256, or git's hash, or empty if the hub withholds it

	client    *Client
	repo, url string
	ranges    atomic.Int32 // what the last response showed

	mu       sync.Mutex
	location string // where url last led, which spares the hub's rate limit until it expires
	head     []byte // its first bytes, if they have been read
}

// SHA256 returns the file's SHA-256, if the hub gives that.
func (f *File) SHA256() (merkle.ID, bool) {
	id, err := merkle.ParseID(f.Hash)
	return id, err == nil
}

// NewGitHash returns the running hash that git gives a file of this size.
func NewGitHash(size int64) hash.Hash {
	h := sha1.New()
	_, _ = fmt.Fprintf(h, "blob %d\x00", size)
	return h
}

// A rangeReader is a range of a file, over one connection at a time.
type rangeReader struct {
	ctx         context.Context
	file        *File
	offset, end int64
	body        io.ReadCloser // at offset, or nil
}

func (s *rangeReader) Read(p []byte) (n int, err error) {
	if s.offset >= s.end {
		return 0, io.EOF
	}
	p = p[:min(int64(len(p)), s.end-s.offset)]
	n = s.file.readHead(p, s.offset)
	if n == 0 && len(p) > 0 {
		n, err = s.download(p)
	} else {
		_ = s.Close() // its body would be behind the offset
	}
	s.offset += int64(n)
	return n, err
}

// download reads from the open response, or else from a new one. Tries are counted
// from the last progress, so a link may break any number of times.
func (s *rangeReader) download(p []byte) (n int, err error) {
	n, err = s.receive(p)
	if err == nil {
		return n, nil
	}
	err = s.file.client.retry(s.ctx, func() (err error) {
		s.body, err = s.file.request(s.ctx, s.offset, s.end)
		if err == nil {
			n, err = s.receive(p)
		}
		return err
	})
	return n, err
}

// receive returns some bytes or an error, never both.
func (s *rangeReader) receive(p []byte) (int, error) {
	if s.body == nil {
		return 0, io.ErrClosedPipe
	}
	n, err := io.ReadAtLeast(s.body, p, 1)
	s.file.client.received.Add(int64(n))
	if err != nil {
		_ = s.Close()
		// Not wrapped, or a reader might take it for the end of the file.
		return 0, networkError(fmt.Errorf("the download broke off at byte %d: %s", s.offset, err.Error()))
	}
	return n, nil
}

func (s *rangeReader) Close() error {
	if s.body != nil {
		_ = s.body.Close()
		s.body = nil
	}
	return nil
}

// request makes one attempt to get the bytes from offset up to end.
func (f *File) request(ctx context.Context, offset, end int64) (io.ReadCloser, error) {
	response, err := f.getRange(ctx, offset, end)
	if err != nil {
		return nil, err
	}
	if err := f.checkAndSkip(response, offset); err != nil {
		_ = response.Body.Close()
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.location = response.Request.URL.String()
	return response.Body, nil
}

// getRange asks where the file was found last. It turns to the resolve route, whose
// calls count towards the rate limit, only at first and when that place fails.
func (f *File) getRange(ctx context.Context, offset, end int64) (*http.Response, error) {
	byteRange := fmt.Sprintf("bytes=%d-%d", offset, end-1)
	f.mu.Lock()
	location := f.location
	f.mu.Unlock()
	if location != "" {
		response, err := f.client.get(ctx, f.repo, location, getOptions{byteRange: byteRange})
		if err == nil || location == f.url {
			return response, err
		}
	}
	response, err := f.client.get(ctx, f.repo, f.url, getOptions{byteRange: byteRange, resolving: true})
	if err != nil || offset == 0 || askedForRange(response) {
		return response, err
	}
	// The hub sends the file itself, and has begun at its start.
	_ = response.Body.Close()
	return f.client.get(ctx, f.repo, response.Request.URL.String(), getOptions{byteRange: byteRange})
}

func askedForRange(r *http.Response) bool { return r.Request.Header.Get("Range") != "" }

// checkAndSkip checks that a response is of this file, and brings its body to offset.
func (f *File) checkAndSkip(r *http.Response, offset int64) error {
	if f.Hash == "" {
		return fault.WithHint(errors.New("the hub gives no hash to check it against"), "download it with `hf download`, then use `mstore add`")
	}
	first, last, size := int64(0), int64(0), r.ContentLength
	if r.StatusCode == http.StatusPartialContent {
		f.ranges.Store(rangesWork)
		given := r.Header.Get("Content-Range")
		size = -1 // it may be given as *
		fields, _ := fmt.Sscanf(given, "bytes %d-%d/%d", &first, &last, &size)
		if fields < 2 || first < 0 || first > offset {
			return notAHub(fmt.Errorf("asked for byte %d on, it sends %.60q", offset, given))
		}
	} else if askedForRange(r) {
		f.ranges.Store(rangesIgnored)
	}
	if size >= 0 && size != f.Size {
		return Mismatch(fmt.Errorf("the hub lists %d bytes, and offers %d", f.Size, size))
	}
	skipped, err := io.CopyN(io.Discard, r.Body, offset-first)
	f.client.received.Add(skipped)
	if err != nil {
		return networkError(fmt.Errorf("the download broke off before byte %d: %s", offset, err.Error()))
	}
	return nil
}

// Mismatch marks an error about a file that is not what the hub lists.
func Mismatch(err error) error {
	return fault.WithHint(fault.Errorf(fault.ErrCorrupt, "%w", err), "run the command again; if it fails again, the hub or a proxy has a damaged copy")
}
