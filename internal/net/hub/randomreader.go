package hub

import (
	"context"
	"io"
	"slices"
)

const (
	headWindow = 64 << 10
	minWindow  = 16 << 10 // a PyTorch file has a small header before every tensor
	maxWindow  = 4 << 20
	// maxHeadBytes bounds the heads that a Client keeps. With its head kept, a small file costs one request, not two.
	maxHeadBytes = 32 << 20
)

// A RandomReader gives random access to a File, for parsing headers. It is for one goroutine.
type RandomReader struct {
	ctx    context.Context
	file   *File
	start  int64 // of window, in the file
	window []byte
}

// RandomReader sends no request yet.
func (f *File) RandomReader(ctx context.Context) *RandomReader {
	return &RandomReader{ctx: ctx, file: f}
}

// ReadAt implements [io.ReaderAt].
func (p *RandomReader) ReadAt(buf []byte, offset int64) (n int, err error) {
	for n < len(buf) {
		at := offset + int64(n)
		if at < 0 || at >= p.file.Size {
			return n, io.EOF
		}
		if at < p.start || at >= p.start+int64(len(p.window)) {
			if err := p.fillWindow(at, len(buf)-n); err != nil {
				return n, err
			}
		}
		n += copy(buf[n:], p.window[at-p.start:])
	}
	return n, nil
}

// fillWindow fills the window from offset on. It doubles while reads follow each other.
func (p *RandomReader) fillWindow(offset int64, wanted int) error {
	size := max(wanted, minWindow)
	if offset == 0 {
		size = max(size, headWindow)
	} else if offset == p.start+int64(len(p.window)) {
		size = max(size, 2*len(p.window))
	}
	size = int(min(int64(size), maxWindow, p.file.Size-offset))
	s := rangeReader{ctx: p.ctx, file: p.file, offset: offset, end: offset + int64(size)}
	defer s.Close()
	p.start, p.window = offset, slices.Grow(p.window[:0], size)
	if _, err := io.ReadFull(&s, p.window[:size]); err != nil {
		return err
	}
	p.window = p.window[:size]
	if offset == 0 {
		p.file.keepHead(p.window)
	}
	return nil
}

// Close implements [io.Closer].
func (p *RandomReader) Close() error { return nil }

func (f *File) keepHead(head []byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.head == nil && f.client.headBytes.Add(int64(len(head))) <= maxHeadBytes {
		f.head = slices.Clone(head)
	}
}

func (f *File) readHead(p []byte, offset int64) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return copy(p, f.head[min(offset, int64(len(f.head))):])
}

// Forget drops what has been read of the file, which has proved wrong.
func (f *File) Forget() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.head, f.location = nil, ""
}
