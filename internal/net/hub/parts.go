package hub

import (
	"context"
	"io"
)

// One connection seldom fills the link to a CDN, so a large file comes in parts, several at once.
const (
	defaultPartSize = 8 << 20
	partsAhead      = 3 // of the one that is being read
	partBuffers     = 8 // the buffers that all of a Client's files share
)

// Open returns the file's bytes from offset to its end. A broken download goes on where it stopped.
func (f *File) Open(ctx context.Context, offset int64) io.ReadCloser {
	ctx, cancel := context.WithCancel(ctx)
	return &partsReader{ctx: ctx, cancel: cancel, file: f, next: offset}
}

// A partsReader reads a file as a series of parts.
type partsReader struct {
	ctx    context.Context
	cancel func()
	file   *File
	parts  []io.ReadCloser // the one that is being read, and those after it
	next   int64           // the first byte that is in no part yet
}

func (s *partsReader) Read(p []byte) (int, error) {
	for {
		s.startParts()
		if len(s.parts) == 0 {
			return 0, io.EOF
		}
		n, err := s.parts[0].Read(p)
		if err != io.EOF { //nolint:errorlint // only a bare EOF ends a part
			return n, err
		}
		_ = s.parts[0].Close()
		s.parts = s.parts[1:]
	}
}

// startParts starts more parts. It never waits for a buffer: the one at the front needs none.
func (s *partsReader) startParts() {
	for s.next < s.file.Size && len(s.parts) <= partsAhead {
		part := &rangeReader{ctx: s.ctx, file: s.file, offset: s.next, end: min(s.next+s.file.client.partSize, s.file.Size)}
		switch ranges := s.file.ranges.Load(); {
		case len(s.parts) == 0:
			if ranges == rangesIgnored {
				part.end = s.file.Size
			}
			s.parts = append(s.parts, part)
		case ranges != rangesWork:
			return
		default:
			select {
			case buf := <-s.file.client.buffers:
				s.parts = append(s.parts, prefetch(part, buf))
			default:
				return
			}
		}
		s.next = part.end
	}
}

func (s *partsReader) Close() error {
	s.cancel()
	for _, part := range s.parts {
		_ = part.Close()
	}
	s.parts, s.next = nil, s.file.Size
	return nil
}

// A prefetchedPart is downloaded into a buffer, ahead of its reader.
type prefetchedPart struct {
	freeBuffers chan<- []byte
	done        chan struct{}
	buf, rest   []byte
	err         error // follows rest
}

func prefetch(part *rangeReader, buf []byte) *prefetchedPart {
	if buf == nil {
		buf = make([]byte, part.file.client.partSize)
	}
	f := &prefetchedPart{freeBuffers: part.file.client.buffers, done: make(chan struct{}), buf: buf, err: io.EOF}
	size := part.end - part.offset
	go func() {
		defer close(f.done)
		defer part.Close()
		n, err := io.ReadFull(part, buf[:size])
		f.rest = buf[:n]
		if err != nil {
			f.err = err
		}
	}()
	return f
}

func (f *prefetchedPart) Read(p []byte) (int, error) {
	<-f.done
	if len(f.rest) == 0 {
		return 0, f.err
	}
	n := copy(p, f.rest)
	f.rest = f.rest[n:]
	return n, nil
}

func (f *prefetchedPart) Close() error {
	<-f.done
	f.freeBuffers <- f.buf
	return nil
}
